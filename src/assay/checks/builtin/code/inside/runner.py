"""Calls a solution, and times it. The right answers never enter its sandbox."""

import gc
import sys
import types
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage
from time import thread_time
from typing import Any

from . import wire

_UNNOTICED_SECONDS = 0.001


def _all_cpu() -> float:
    return sum(sum(getrusage(who)[:2]) for who in (RUSAGE_SELF, RUSAGE_CHILDREN))


def _timed(function: Any, arguments: Any, keywords: Any) -> tuple[Any, float]:
    gc.disable()
    try:
        before = _all_cpu()
        # The thread's clock is the fine one. Work handed to others shows in the coarse one.
        began = thread_time()
        output = function(*arguments, **keywords)
        own = thread_time() - began
        whole = _all_cpu() - before
    finally:
        gc.enable()
    return output, whole if whole > own + _UNNOTICED_SECONDS else own


def _load(parts: list[types.CodeType], name: str) -> Any:
    module = sys.modules["solution"] = types.ModuleType("solution")
    for part in parts:
        exec(part, vars(module))
    return getattr(module, name)


def main() -> None:
    sys.set_int_max_str_digits(0)
    request = wire.receive()
    parts = [compile(part, "solution", "exec") for part in request["parts"]]
    name, function = request["entry_point"], None
    while True:
        outputs, seconds, limit = set(), [], request["limit"]
        try:
            for _ in range(request["repeats"]):
                # Loaded afresh, or a cache would make every repeat free.
                if function is None or request["fresh"]:
                    function = _load(parts, name)
                output, taken = _timed(function, *wire.unpack(request["arguments"]))
                outputs.add(wire.pack(output))
                seconds.append(taken)
                del output
                # The estimate shrugs off one slow call, but not two.
                if sum(each > limit for each in seconds) == 2:
                    break
            reply: dict[str, Any] = {"outputs": sorted(outputs), "seconds": seconds}
        except Exception as error:
            reply = wire.described(error)
        wire.send(**reply)
        request = wire.receive()


if __name__ == "__main__":
    main()
