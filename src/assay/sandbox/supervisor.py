"""The first process of a sandbox. It starts programs, watches what they use, and ends them.

It is run from its source, with the standard library alone, and answers each line of JSON with one.
As process 1 it cannot be signalled from inside, and all else dies with it.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import resource
import select
import signal
import socket
import sys
import termios
import time
from pathlib import Path
from typing import Any

_HOST, _CHANNEL = 0, 3
_LOOK_EVERY = 0.02
_LONGEST_REPLY = 64 * 2**20
_MOST_FILES = 20_000
_MOST_OPEN_FILES = 128
_LIFETIME_CPU_SECONDS = 900
_SET_DUMPABLE = 4


def _signal_all(number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, number)


def _end_all() -> None:
    _signal_all(signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def _usage() -> tuple[float, int, bool]:
    """CPU seconds so far, bytes in memory, and whether any process has work to do."""
    ticks, pages, busy = 0, 0, False
    for folder in Path("/proc").iterdir():
        if folder.name.isdigit() and folder.name != "1":
            with contextlib.suppress(OSError, IndexError):
                fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
                ticks += sum(map(int, fields[11:15]))
                pages += int(fields[21])
                busy |= fields[0] in b"RD"
    ended = sum(os.times()[2:4])
    return ticks / os.sysconf("SC_CLK_TCK") + ended, pages * resource.getpagesize(), busy


def _terminal() -> tuple[int, int]:
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    modes[1] &= ~termios.ONLCR
    modes[3] &= ~termios.ECHO
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return ours, theirs


class Program:
    """A child with one stream of output, and a channel for requests on descriptor 3."""

    def __init__(self, command: list[str], terminal: bool, limits: dict[str, Any]) -> None:
        self._limits = limits
        self._screen, their_screen = _terminal() if terminal else os.pipe()
        self._channel, their_channel = (each.detach() for each in socket.socketpair())
        self._pid = os.fork()
        if not self._pid:
            try:
                self._become(command, terminal, their_screen, their_channel)
            except (OSError, ValueError) as error:
                os.write(their_screen, f"{command[0]}: {error}\n".encode())
            finally:
                os._exit(127)
        os.close(their_screen)
        os.close(their_channel)
        self._open = [self._screen, self._channel]
        for each in self._open:
            os.set_blocking(each, False)

    def _become(self, command: list[str], terminal: bool, screen: int, channel: int) -> None:
        os.setsid()
        if terminal:
            fcntl.ioctl(screen, termios.TIOCSCTTY, 0)
        os.dup2(screen if terminal else os.open(os.devnull, os.O_RDONLY), 0)
        for source, target in ((screen, 1), (screen, 2), (channel, _CHANNEL)):
            os.dup2(source, target)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
            signal.signal(number, signal.SIG_DFL)
        for kind, most in (
            (resource.RLIMIT_NPROC, self._limits["processes"] + 1),
            (resource.RLIMIT_NOFILE, _MOST_OPEN_FILES),
            (resource.RLIMIT_CPU, _LIFETIME_CPU_SECONDS),
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_AS, self._limits["memory_mb"] * 2**20),
        ):
            ceiling = resource.getrlimit(kind)[1]
            allowed = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
            resource.setrlimit(kind, (allowed, allowed))
        os.execvp(command[0], command)

    def close(self) -> None:
        _end_all()
        os.close(self._screen)
        os.close(self._channel)

    def attend(self, request: dict[str, Any]) -> dict[str, Any]:
        """Let it run until it replies, exits, falls quiet or meets a limit."""
        self._heard = {self._screen: bytearray(), self._channel: bytearray()}
        self._status: int | None = None
        end = self._watch(request)
        # Nothing may run, unwatched, between requests.
        if end in ("replied", "waiting"):
            _signal_all(signal.SIGSTOP)
        else:
            _end_all()
        while self._screen in self._open and not self._flooded() and self._read(self._screen):
            pass
        if self._flooded():
            _end_all()
            end, self._status = "output", None
        reply = self._heard[self._channel].partition(b"\n")[0] if end == "replied" else b""
        output = self._heard[self._screen][: self._limits["output_bytes"]]
        return {
            "end": end,
            "output": output.decode(errors="replace"),
            "reply": reply.decode(errors="replace"),
            "status": self._status,
        }

    def _watch(self, request: dict[str, Any]) -> str:
        unsent = {
            self._channel: memoryview(request["send"].encode(errors="replace")),
            self._screen: memoryview(request["keys"].encode(errors="replace")),
        }
        began = looked = active = time.monotonic()
        allowed = _usage()[0] + request["cpu_seconds"]
        _signal_all(signal.SIGCONT)
        while True:
            # A closed channel means that the exit is near.
            pause = _LOOK_EVERY if self._channel in self._open else _LOOK_EVERY / 20
            writing = [each for each in self._open if unsent[each]]
            readable, writable, _ = select.select([_HOST, *self._open], writing, [], pause)
            if _HOST in readable:  # It says nothing during a request, so it is gone.
                sys.exit()
            for each in writable:
                with contextlib.suppress(OSError):
                    unsent[each] = unsent[each][os.write(each, unsent[each]) :]
            chunks = {each: self._read(each) for each in readable}
            if self._flooded():
                return "output"
            if b"\n" in chunks.get(self._channel, b""):
                return "replied"
            if self._channel not in readable and self._has_exited():
                return "exited"
            now = time.monotonic()
            active = now if readable else active
            if now - looked < _LOOK_EVERY:
                continue
            seconds, memory, busy = _usage()
            looked, active, disk = now, now if busy else active, os.statvfs(".")
            for end, reached in (
                ("cpu-time", seconds > allowed),
                ("memory", memory > self._limits["memory_mb"] * 2**20),
                ("disk", disk.f_files - disk.f_ffree > _MOST_FILES),
                ("wall-time", now - began > request["wall_seconds"]),
                ("waiting", 0 < request["quiet_seconds"] < now - active),
            ):
                if reached:
                    return end

    def _read(self, source: int) -> bytes:
        try:
            chunk = os.read(source, 2**18)
        except BlockingIOError:
            return b""
        except OSError:  # How a terminal says that its other side is closed.
            chunk = b""
        if not chunk:
            self._open.remove(source)
        self._heard[source] += chunk
        return chunk

    def _flooded(self) -> bool:
        most: int = self._limits["output_bytes"]
        screen, channel = map(len, self._heard.values())
        return screen > most or channel > _LONGEST_REPLY

    def _has_exited(self) -> bool:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self._pid:
                self._status = os.waitstatus_to_exitcode(ended[1])
                return True
        return False


def _furnish(files: dict[str, str]) -> dict[str, Any]:
    try:
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text.encode(errors="replace"))
            Path(name).chmod(0o755 if text.startswith("#!") else 0o644)
    except (OSError, ValueError) as error:
        return {"problem": str(error)}
    return {}


def main() -> None:
    if os.getpid() != 1:
        sys.exit("The supervisor signals every process that it can see, so it needs a sandbox.")
    setup = json.loads(sys.stdin.buffer.readline())
    if setup["user"]:
        os.chown(".", setup["user"], setup["user"])
        os.setgroups([])
        os.setgid(setup["user"])
        os.setuid(setup["user"])
    # Keeps the programs, which run as the same user, out of this one's memory and descriptors.
    if ctypes.CDLL(None).prctl(_SET_DUMPABLE, 0, 0, 0, 0):
        sys.exit("The supervisor could not protect itself.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.umask(0o022)
    print(json.dumps(_furnish(setup["files"])), flush=True)
    program = None
    for request in map(json.loads, sys.stdin.buffer):
        if request["command"]:
            if program:
                program.close()
            program = Program(request["command"], request["terminal"], setup["limits"])
        assert program
        print(json.dumps(program.attend(request)), flush=True)


if __name__ == "__main__":
    main()
