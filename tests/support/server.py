"""A scripted OpenAI-compatible server on loopback."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.suites import right


def chat(content, finish="stop", usage=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish}
    return 200, {"choices": [choice], "usage": usage}, {}


def failure(status, message="trouble", headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers or {}


def echo(text, logprob=lambda token: -1.0):
    """As vLLM answers: a start token, then one token a word."""
    tokens = ["<s>", *re.findall(r"\s*\S+", text)]
    logprobs = {"tokens": tokens, "token_logprobs": [None, *map(logprob, tokens[1:])]}
    usage = {"prompt_tokens": len(tokens)}
    return 200, {"choices": [{"text": text, "logprobs": logprobs}], "usage": usage}, {}


def last_text(body):
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else content[-1].get("text", "")


class Server:
    """`on_item` answers the suite's prompts, and `before` may answer any request first."""

    def __init__(self):
        self.requests = []
        self.before = lambda path, body: None
        self.on_item = lambda prompt, body: chat(right(prompt))
        self.on_completion = lambda body: failure(404)
        self.in_flight = self.most_in_flight = 0
        self._lock = threading.Lock()

    def model(self, name="m"):
        return f"openai:{name}@{self.url}"

    @property
    def items_asked(self):
        chats = [body for _, body, _ in self.requests if "messages" in body]
        return [body for body in chats if "Say hello." not in last_text(body)]

    def _respond(self, path, body, headers):
        self.requests.append((path, body, headers))
        if response := self.before(path, body):
            return response
        if path == "/v1/completions":
            return self.on_completion(body)
        if path != "/v1/chat/completions":
            return failure(404)
        prompt = last_text(body)
        return chat("Hello.") if prompt.endswith("Say hello.") else self.on_item(prompt, body)

    def __enter__(self):
        script = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                with script._lock:
                    script.in_flight += 1
                    script.most_in_flight = max(script.most_in_flight, script.in_flight)
                status, answer, headers = script._respond(self.path, body, self.headers)
                with script._lock:
                    script.in_flight -= 1
                content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
                with suppress(OSError):
                    self.send_response(status)
                    for name, value in {"Content-Type": "application/json", **headers}.items():
                        self.send_header(name, value)
                    self.send_header("Content-Length", str(len(content)))
                    self.end_headers()
                    self.wfile.write(content)

            def log_message(self, *_):
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, *_):
                """Tests kill clients in mid-request."""

        self._listener = Listener(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._listener.server_port}/v1"
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown()
        self._listener.server_close()
