"""What a sandboxed program may use, and how its run can end."""

from dataclasses import dataclass
from typing import Literal

End = Literal[
    "replied", "waiting", "exited", "cpu-time", "wall-time", "memory", "disk", "output", "broken"
]
_CAUSES: dict[End, str] = {
    "cpu-time": "ran past the limit on CPU time",
    "wall-time": "ran past the limit on wall time",
    "memory": "ran past the limit on memory",
    "disk": "made too many files",
    "output": "ran past the limit on output",
    "broken": "brought its sandbox down",
}


@dataclass(frozen=True)
class Limits:
    """Time and output count for each request. All of a sandbox's processes count together."""

    cpu_seconds: float = 10
    wall_seconds: float | None = None
    """Default: generous, so that a busy machine does not change what is scored."""
    memory_mb: int = 1024
    processes: int = 32
    """Threads included."""
    disk_mb: int = 64
    output_bytes: int = 1_000_000

    def wall(self, cpu_seconds: float) -> float:
        return self.wall_seconds or 5 * cpu_seconds + 5


@dataclass(frozen=True)
class Result:
    """After any end but `replied` and `waiting`, the program and its children are gone."""

    end: End
    output: str = ""
    """Standard output and standard error, together."""
    reply: str = ""
    status: int | None = None
    """The exit status, or minus the signal that ended it."""

    @property
    def running(self) -> bool:
        return self.end in ("replied", "waiting")

    @property
    def cause(self) -> str:
        """Why the program is gone. It goes on from the program's name."""
        if self.status is not None and self.status < 0:
            return f"was ended by signal {-self.status}"
        return _CAUSES.get(self.end, f"exited with status {self.status}")
