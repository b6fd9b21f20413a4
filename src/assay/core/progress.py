"""Telling a caller how far the work has come."""

from collections.abc import Callable

from assay.core.report import Finding

Progress = Callable[[list[Finding]], None]
"""Takes the standing of each check or stage; `details["total"]` is its size."""
Tell = Callable[[str, int, int], None]
"""Takes a stage's name, how much of it is done, and its total."""


def teller(progress: Progress | None) -> Tell:
    def tell(stage: str, done: int, total: int) -> None:
        if progress is not None:
            progress([Finding(name=stage, items=done, details={"total": total})])

    return tell
