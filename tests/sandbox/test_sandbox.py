import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from assay import InputError
from assay.sandbox.box import Sandbox, require_sandbox
from assay.sandbox.limits import Limits
from assay.sandbox.shell import Shell, Terminal
from assay.sandbox.walls import PYTHON

SMALL = Limits(cpu_seconds=5, memory_mb=128, processes=6, disk_mb=2, output_bytes=10_000)


@pytest.fixture
def sandbox(monkeypatch):
    monkeypatch.setenv("ASSAY_TEST_SECRET", "quokka")
    with Sandbox(SMALL, {"notes/a.txt": "hello"}) as box:
        yield box


def python(sandbox, source, **settings):
    return sandbox.run([PYTHON, "-c", source], **settings)


def test_files_last_and_only_the_work_folder_can_be_written(sandbox, tmp_path):
    shell = Shell(sandbox)
    assert shell.enter("cp notes/a.txt b.txt; exit 3").status == 3
    assert shell.enter("cat b.txt").output == "hello"
    for path in ("/x", "../x", "/usr/bin/x", "/dev/x", "/dev/shm/x", "/python/x", tmp_path / "x"):
        assert shell.enter(f"echo > {path}").status == 1, path
    assert not (tmp_path / "x").exists()


def test_nothing_of_the_users_can_be_seen(sandbox, tmp_path):
    (tmp_path / "private.txt").write_text("mine")
    shell = Shell(sandbox)
    for path in (tmp_path / "private.txt", __file__, Path.home(), "/etc/passwd", "/usr/local"):
        assert shell.enter(f"test -e {path}").status == 1, path
    assert sys.prefix == sys.base_prefix or shell.enter(f"test -e {sys.prefix}").status == 1
    variables = shell.enter("env; cat /proc/*/environ").output
    assert "PATH=" in variables
    assert "quokka" not in variables
    assert "ModuleNotFoundError" in python(sandbox, "import pip").output
    assert python(sandbox, "import hashlib, sqlite3, zlib, decimal").status == 0


def test_a_server_on_the_host_cannot_be_reached(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        socket.create_connection(address).close()
        result = python(sandbox, f"import socket; socket.create_connection({address}, 2)")
    assert "ConnectionRefusedError" in result.output


@pytest.mark.parametrize(
    ("command", "end"),
    [
        ("trap '' TERM XCPU; while :; do :; done", "cpu-time"),
        ("while :; do /bin/true; done", "cpu-time"),
        ("yes", "output"),
    ],
)
def test_a_limit_ends_the_program_and_not_the_sandbox(sandbox, command, end):
    result = sandbox.run(["bash", "-c", command], cpu_seconds=0.1)
    assert (result.end, result.status) == (end, None)
    assert len(result.output) <= SMALL.output_bytes
    assert Shell(sandbox).enter("echo /proc/[0-9]*").output.count("/proc") == 2


def test_waiting_costs_wall_time_and_no_cpu_time():
    with Sandbox(Limits(cpu_seconds=0.1, wall_seconds=0.6)) as sandbox:
        assert sandbox.run(["sleep", "0.2"]).status == 0
        assert sandbox.run(["sleep", "60"]).end == "wall-time"


def test_memory_is_limited_for_one_process_and_for_all_together(sandbox):
    assert "MemoryError" in python(sandbox, "b'x' * 200_000_000").output
    share = "import os, time; os.fork(); os.fork(); held = b'x' * 50_000_000; time.sleep(20)"
    assert python(sandbox, share).end == "memory"
    assert "not implemented" in python(sandbox, "import os; os.memfd_create('x')").output


def test_processes_are_limited_in_each_sandbox_alone(sandbox):
    count = (
        "import os, subprocess\nfor n in range(20):\n"
        "    try: subprocess.Popen(['sleep', '20'])\n    except OSError: break\n"
        "os.write(3, b'%d\\n' % n); os.read(3, 1)"
    )
    with Sandbox(SMALL) as other:
        assert [python(each, count).reply for each in (sandbox, other)] == ["5", "5"]


def test_the_disk_is_limited(sandbox):
    assert "No space left" in Shell(sandbox).enter("head -c 3000000 /dev/zero > big").output
    with pytest.raises(InputError, match="must fit in 2 MB"):
        Sandbox(SMALL, {"big": "x" * 3_000_000})
    with pytest.raises(InputError, match="leaves the work folder"):
        Sandbox(SMALL, {"../x": ""})


def test_a_program_cannot_answer_for_the_supervisor_or_make_namespaces(sandbox):
    shell = Shell(sandbox)
    assert "Permission denied" in shell.enter("echo {} > /proc/1/fd/1").output
    assert shell.enter("kill -INT 1; kill -KILL 1; echo alive").output == "alive\n"
    assert "not implemented" in shell.enter("unshare --user true").output
    assert "CapEff:\t0000000000000000" in shell.enter("cat /proc/self/status").output


def test_nothing_runs_between_requests(sandbox):
    terminal = Terminal(sandbox)
    terminal.enter("(while :; do echo >> ticks; sleep 0.01; done) &")
    time.sleep(0.5)
    assert int(terminal.enter("cat ticks 2>/dev/null | wc -l").output) < 15


def test_a_sandbox_dies_with_its_owner():
    owner = (
        "import os, threading; from assay.sandbox.box import Limits, Sandbox\n"
        "box = Sandbox(Limits(wall_seconds=20)); print(box._first_process, flush=True)\n"
        "threading.Timer(0.2, os._exit, [0]).start(); box.run(['sleep', '20'])"
    )
    first = Path("/proc", subprocess.check_output([sys.executable, "-c", owner], text=True).strip())
    deadline = time.monotonic() + 5
    while first.exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_terminal_keeps_its_state_and_a_plain_shell_does_not(sandbox):
    for shell, shown in ((Shell(sandbox), "/task\n"), (Terminal(sandbox), "/task/notes 4\n")):
        shell.enter("cd notes\nx=4")
        assert shell.enter("echo $PWD $x").output == shown
    assert shell.enter("if then").reply == "2"
    assert shell.enter("read -p 'Name? ' name; echo hi $name").end == "waiting"
    assert shell.enter("Ada\necho unread").output == "hi Ada\nunread\n"
    assert shell.enter("sleep 60").end == "waiting"
    assert shell.enter("^C").reply == "130"
    assert shell.enter("exit").end == "exited"
    assert shell.enter("echo $PWD").output == "/task\n"


def test_without_a_working_bubblewrap_the_refusal_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"not on PATH.*apt install bubblewrap"):
        require_sandbox()
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(InputError, match=r"No permissions.*allow user namespaces"):
        require_sandbox()
