"""The two sides of a marking, each in a sandbox of its own: a solution, and the suite's code."""

import json
import math
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from assay.checks.builtin.code.extraction import Parts, runnable
from assay.checks.builtin.code.problems import Problem
from assay.core.text import well_formed
from assay.sandbox.box import Sandbox
from assay.sandbox.limits import Limits
from assay.sandbox.walls import PYTHON

Fault = Literal["wrong", "error", "time", "memory", "output", "exit"]
_FAULTS: dict[str, Fault] = {
    "cpu-time": "time",
    "wall-time": "time",
    "memory": "memory",
    "output": "output",
    "exited": "exit",
}
_LOADING_SECONDS = 0.5


class Failure(Exception):
    """Its text goes on from "the code"."""

    def __init__(self, fault: Fault, text: str) -> None:
        super().__init__(well_formed(text))
        self.fault = fault


class Calls(BaseModel):
    """What a solution's process says of itself, which is not to be trusted."""

    outputs: list[str] = []
    seconds: list[Annotated[float, Field(ge=0, allow_inf_nan=False)]] = []
    raised: str = ""
    message: str = ""


@cache
def _harness() -> dict[str, str]:
    sources = Path(__file__).with_name("inside").glob("*.py")
    return {f"harness/{path.name}": path.read_text("utf-8") for path in sources}


class _Worker:
    def __init__(self, program: str, setup: dict[str, Any], limits: Limits) -> None:
        self._command = [PYTHON, "-s", "-m", f"harness.{program}"]
        self._setup = setup
        self._sandbox = Sandbox(limits, _harness())
        self._running = False

    def close(self) -> None:
        self._sandbox.close()

    def _ask(self, request: dict[str, Any], cpu_seconds: float) -> str:
        if self._running:
            result = self._sandbox.ask(json.dumps(request) + "\n", cpu_seconds=cpu_seconds)
        else:
            line = json.dumps(self._setup | request) + "\n"
            result = self._sandbox.run(self._command, line, cpu_seconds=cpu_seconds)
        self._running = result.running
        if not result.running:
            early = " before it gave an answer" * (result.end == "exited")
            raise Failure(_FAULTS.get(result.end, "error"), result.cause + early)
        return result.reply


class Solution(_Worker):
    def __init__(self, parts: Parts, entry_point: str, limits: Limits) -> None:
        super().__init__("runner", {"parts": parts, "entry_point": entry_point}, limits)

    def call(self, arguments: str, limit: float, *, repeats: int = 1, fresh: bool = True) -> Calls:
        """`limit` is for each call. The sandbox enforces the sum, whatever the process reports."""
        request = {"arguments": arguments, "repeats": repeats, "limit": limit, "fresh": fresh}
        allowed = repeats * limit + _LOADING_SECONDS * math.sqrt(repeats)
        try:
            calls = Calls.model_validate(json.loads(self._ask(request, allowed)))
        except (ValueError, RecursionError):
            calls = Calls()
        if sum(each > limit for each in calls.seconds) >= min(2, repeats):
            raise Failure("time", f"took more than {limit:.3g} s of CPU time")
        if not (calls.raised or (calls.outputs and len(calls.seconds) == repeats)):
            raise Failure("error", "wrote to the harness's channel")
        if calls.raised == "MemoryError":
            raise Failure("memory", "ran past the limit on memory")
        return calls


class Judge(_Worker):
    def __init__(self, problem: Problem, limits: Limits) -> None:
        sources = {
            name: getattr(problem, name) for name in ("entry_point", "test", "inputs", "checker")
        }
        super().__init__("judge", {"problem": {**sources, "stub": runnable(problem.stub)}}, limits)
        self._awaits_call = False

    def do(self, job: str, seed: str, **details: object) -> dict[str, Any]:
        # A test that was left waiting for a failed solution is ended by starting afresh.
        self._running &= not self._awaits_call
        return self._answer({"job": job, "seed": seed, "details": details})

    def tell(self, calls: Calls) -> dict[str, Any]:
        """Give a running test the outcome of the call that it asked for."""
        return self._answer(calls.model_dump())

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        answer = dict(json.loads(self._ask(request, self._sandbox.limits.cpu_seconds)))
        self._awaits_call = "call" in answer
        return answer
