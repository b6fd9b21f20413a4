"""bubblewrap's arguments: what a sandbox can see, and whom it runs as."""

import os
import random
import sys
import sysconfig
from functools import cache
from pathlib import Path

from assay.sandbox.limits import Limits

WORK_FOLDER = "/task"
PYTHON = "/python/bin/python3"

# Not all of /usr, since container images keep applications in /usr/src and /usr/local.
_SYSTEM = (
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/bin", "/lib", "/lib64"),
    *("/etc/alternatives", "/etc/ld.so.cache"),
)
# What conda and the like install beside Python for its standard library.
_LIBRARIES = (
    *("python3*", "z", "zstd", "bz2", "lzma", "ffi", "ssl", "crypto"),
    *("sqlite3", "expat", "mpdec", "uuid", "gcc_s"),
)
_ENVIRONMENT = {
    "PATH": "/python/bin:/usr/bin:/bin",
    "HOME": WORK_FOLDER,
    "TMPDIR": WORK_FOLDER,
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "LD_LIBRARY_PATH": "/python/lib",
    "MALLOC_ARENA_MAX": "1",  # Each further arena would take 64 MB of the address space.
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
}


def spare_user() -> int | None:
    """For root, whom no limit on processes binds, a user id to become.

    It is drawn for each sandbox, because the kernel counts all of a user's processes together.
    """
    if os.getuid() != 0:
        return None
    ranges = (line.split() for line in Path("/proc/self/uid_map").read_text().splitlines())
    count, first = max((min(int(count), 2**31), int(first)) for first, _, count in ranges)
    # A lone id is an ordinary user who only looks like root.
    return first + random.SystemRandom().randrange(count // 2, count) if count > 1 else None


def walls(limits: Limits, user: int | None) -> list[str]:
    # The supervisor needs these to become `user`, and loses them in doing so.
    becoming = ["--cap-add", "CAP_CHOWN", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    return [
        *("--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts"),
        *("--unshare-cgroup-try", "--hostname", "sandbox", "--new-session", "--as-pid-1"),
        *("--cap-drop", "ALL", *(becoming if user else ["--unshare-user"])),
        "--clearenv",
        *(word for pair in _ENVIRONMENT.items() for word in ("--setenv", *pair)),
        *_system(),
        *_interpreter(),
        *("--proc", "/proc", "--dev", "/dev", "--remount-ro", "/dev"),
        *("--size", str(limits.disk_mb * 2**20), "--tmpfs", WORK_FOLDER),
        *("--remount-ro", "/", "--chdir", WORK_FOLDER),
    ]


@cache
def _system() -> tuple[str, ...]:
    words = ["--dir", "/usr", "--dir", "/etc"]
    for path in map(Path, _SYSTEM):
        if path.is_symlink() and path.parent == Path("/"):
            words += ["--symlink", str(path.readlink()), str(path)]
        elif path.exists():
            words += ["--ro-bind", str(path), str(path)]
    return tuple(words)


@cache
def _interpreter() -> tuple[str, ...]:
    """Python and its standard library alone, moved out of the home folder that may hold them."""
    executable = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    standard = Path(sysconfig.get_path("stdlib"))
    inside = f"/python/{standard.parent.name}/{standard.name}"
    words = ["--dir", "/python", "--dir", "/python/bin", "--dir", "/python/lib"]
    words += ["--dir", f"/python/{standard.parent.name}", "--ro-bind", str(standard), inside]
    words += ["--ro-bind", str(executable), PYTHON, "--symlink", "python3", "/python/bin/python"]
    if (standard / "site-packages").is_dir():
        words += ["--tmpfs", f"{inside}/site-packages", "--remount-ro", f"{inside}/site-packages"]
    if str(standard.parent) not in _SYSTEM:
        for name in _LIBRARIES:
            for path in filter(Path.exists, standard.parent.glob(f"lib{name}.so*")):
                words += ["--ro-bind", str(path), f"/python/lib/{path.name}"]
    return tuple(words)
