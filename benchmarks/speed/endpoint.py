"""How busy assay keeps a server on loopback that takes a fixed time over each reply."""

import asyncio
import json
import re
import threading
import time
from contextlib import suppress

from benchmarks.speed.commands import run
from benchmarks.speed.workloads import write_jsonl

DELAY, AT_ONCE, ITEMS = 0.2, 64, 6400
BODY = json.dumps({"choices": [{"message": {"content": "4"}, "finish_reason": "stop"}]})
HEAD = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(BODY)}\r\n\r\n"


class SlowServer:
    def __init__(self):
        self.arrivals = []
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(
            asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=512)
        )
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = int(re.search(rb"(?i)content-length: *(\d+)", head)[1])
                if b"What is" in await reader.readexactly(length):
                    self.arrivals.append(time.perf_counter())
                await asyncio.sleep(DELAY)
                writer.write((HEAD + BODY).encode())
        writer.close()


def endpoint(settings):
    rows = [{"prompt": f"What is {n} + 2?", "answer": n + 2} for n in range(ITEMS)]
    suite = write_jsonl(settings.work / "sums.jsonl", rows)
    for command, names in ((["profile"], "a"), (["audit", "--all-items"], "ab")):
        server = SlowServer()
        models = [f"openai:{name}@{server.url}" for name in names]
        run("assay", *command, *models, "--suite", suite, "--concurrency", AT_ONCE)
        rate = len(server.arrivals) / (server.arrivals[-1] - server.arrivals[0] + DELAY)
        possible = len(models) * AT_ONCE / DELAY
        yield (
            f"Endpoint, {command[0]}, {AT_ONCE} at once for each model: {rate:.0f} requests a "
            f"second, {rate / possible:.0%} of the possible {possible:.0f}."
        )
