"""The three verdicts."""

from collections.abc import Iterable
from typing import Literal

Verdict = Literal["pass", "fail", "undecided"]


def overall(verdicts: Iterable[Verdict | None]) -> Verdict:
    """Fail if any check fails, pass if all pass."""
    seen = set(verdicts) - {None}
    if "fail" in seen:
        return "fail"
    return "pass" if seen == {"pass"} else "undecided"
