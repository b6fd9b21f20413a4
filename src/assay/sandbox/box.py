"""A sandbox: a private work folder, and one program at a time."""

import json
import os
import platform
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Self

from assay.core.errors import InputError, RunError
from assay.core.text import shorten
from assay.sandbox.limits import Limits, Result
from assay.sandbox.syscalls import MACHINES, syscall_filter
from assay.sandbox.walls import PYTHON, spare_user, walls

_GRACE_SECONDS = 30
_HOW_TO_GET_ONE = (
    "It needs Linux 5.14 and bubblewrap 0.7, or newer: apt install bubblewrap, dnf install "
    "bubblewrap, or conda install -c conda-forge bubblewrap. On Ubuntu 24.04, also allow user "
    "namespaces: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0. A container must be "
    "allowed to make namespaces (docker run --privileged). On macOS or Windows, use a Linux "
    "virtual machine or WSL 2."
)
_COUNT_FORKS = """
import os, time
for count in range(5):
    try:
        if not os.fork():
            time.sleep(60)
            os._exit(0)
    except OSError:
        break
print(count)
"""


class Sandbox:
    """No network, none of the user's files or variables, and `limits` on all that runs in it.

    Files last until it is closed. Between requests, its processes are frozen.
    """

    def __init__(self, limits: Limits, files: Mapping[str, str] | None = None) -> None:
        self.limits = limits
        self._running = False
        for name in files or ():
            check_file_name(name)
        user = spare_user()
        self._launch(walls(limits, user))
        setup = {"user": user, "limits": vars(limits), "files": dict(files or {})}
        if (answer := self._exchange(setup, _GRACE_SECONDS)) is None:
            raise RunError(f"A sandbox did not start: {self._stop() or 'it gave no reason'}.")
        if answer:
            self.close()
            raise InputError(
                f"The files could not be put in the sandbox: {answer['problem']}. They need "
                f"distinct names, and must fit in {limits.disk_mb} MB."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self,
        command: Sequence[str],
        send: str = "",
        *,
        terminal: bool = False,
        cpu_seconds: float | None = None,
        quiet_seconds: float = 0,
    ) -> Result:
        """End the last program and start this one. The rest is as in `ask`."""
        if not command or any("\0" in word for word in command):
            raise ValueError("A command needs a program's name, and cannot hold NUL.")
        return self._attend(list(command), terminal, send, "", cpu_seconds, quiet_seconds)

    def ask(
        self,
        send: str = "",
        *,
        keys: str = "",
        cpu_seconds: float | None = None,
        quiet_seconds: float = 0,
    ) -> Result:
        """Write `send` to the program's descriptor 3, and `keys` to its terminal.

        It then runs until it writes a line to descriptor 3, exits, meets a limit, or has done
        nothing for `quiet_seconds`.
        """
        if not self._running:
            raise ValueError("No program is running in this sandbox. Start one with `run`.")
        return self._attend([], False, send, keys, cpu_seconds, quiet_seconds)

    def close(self) -> None:
        self._stop()

    def _attend(
        self,
        command: list[str],
        terminal: bool,
        send: str,
        keys: str,
        cpu_seconds: float | None,
        quiet_seconds: float,
    ) -> Result:
        cpu = cpu_seconds or self.limits.cpu_seconds
        wall = self.limits.wall(cpu)
        request = {"command": command, "terminal": terminal, "send": send, "keys": keys}
        times = {"cpu_seconds": cpu, "wall_seconds": wall, "quiet_seconds": quiet_seconds}
        if (answer := self._exchange(request | times, wall + _GRACE_SECONDS)) is None:
            self.close()
        result = Result("broken") if answer is None else Result(**answer)
        self._running = result.running
        return result

    def _launch(self, arguments: list[str]) -> None:
        rules, rules_in = os.pipe()
        facts, facts_in = os.pipe()
        os.write(rules_in, syscall_filter(platform.machine()))
        os.close(rules_in)
        arguments += ["--seccomp", str(rules), "--info-fd", str(facts_in)]
        with os.fdopen(facts, "rb") as told:
            try:
                # No --die-with-parent, which follows the launching thread. The supervisor leaves
                # when its input closes, and that follows the process.
                self._process = subprocess.Popen(
                    [shutil.which("bwrap") or "bwrap", *arguments, *_supervisor()],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=(rules, facts_in),
                    env={},
                    start_new_session=True,
                )
            except OSError as error:
                raise RunError(f"A sandbox did not start: {error}.") from None
            finally:
                os.close(rules)
                os.close(facts_in)
            self._first_process: int | None = None
            with suppress(ValueError, KeyError):
                self._first_process = json.load(told)["child-pid"]

    def _exchange(self, request: Mapping[str, object], seconds: float) -> dict[str, Any] | None:
        """The supervisor's answer, or `None` if it is gone or stuck."""
        into, out = self._process.stdin, self._process.stdout
        assert into
        assert out
        try:
            into.write(json.dumps(request).encode() + b"\n")
            into.flush()
        except (BrokenPipeError, ValueError):
            return None
        line, deadline, waiting = bytearray(), time.monotonic() + seconds, select.poll()
        waiting.register(out, select.POLLIN)
        while not line.endswith(b"\n"):
            ready = waiting.poll(1000 * max(deadline - time.monotonic(), 0))
            if not (chunk := ready and os.read(out.fileno(), 2**18)):
                return None
            line += chunk
        return dict(json.loads(line))

    def _stop(self) -> str:
        """End everything, and return what bubblewrap or the supervisor complained of."""
        process, self._running = self._process, False
        assert process.stdout
        if process.stdout.closed:
            return ""
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self._first_process or process.pid, signal.SIGKILL)
        return shorten(process.communicate()[1].decode(errors="replace").strip(), 300)


def check_file_name(name: str) -> None:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise InputError(f"The file name {name!r} leaves the work folder. Make it relative to it.")


def require_sandbox() -> None:
    """Refuse, unless a sandbox starts and holds."""
    if sys.platform != "linux" or platform.machine() not in MACHINES:
        problem: str | None = f"This is {sys.platform} on {platform.machine()}."
    elif not (program := shutil.which("bwrap")):
        problem = "bubblewrap (bwrap) is not on PATH."
    else:
        try:
            _try_out(program)
            return
        except RunError as error:
            problem = str(error)
    raise InputError(
        f"Code that a model writes runs only in a sandbox, and there is none. {problem} "
        + _HOW_TO_GET_ONE
    )


@cache
def _try_out(program: str) -> None:
    with Sandbox(Limits(processes=3)) as sandbox:
        result = sandbox.run([PYTHON, "-c", _COUNT_FORKS])
    if result.output.strip() != "2":
        said = shorten(result.output.strip(), 300) or result.cause
        raise RunError(f"In {program}, a program allowed 2 children reported: {said}.")


@cache
def _supervisor() -> tuple[str, ...]:
    return PYTHON, "-I", "-S", "-c", Path(__file__).with_name("supervisor.py").read_text("utf-8")
