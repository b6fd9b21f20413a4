"""Assertions for a test suite."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from assay.core.report import Report

__all__ = ["assert_not_worse"]


def assert_not_worse(report: "Report", *, allow_undecided: bool = False) -> None:
    """Fail the test, showing the report, unless an audit or a comparison passed.

    With `allow_undecided`, only a candidate that is shown to be worse fails it.
    """
    __tracebackhide__ = True
    from assay.render import render

    if report.verdict is None:
        raise ValueError(f"A report of {report.command} has no verdict. Use audit or compare.")
    if report.verdict == "fail" or (report.verdict == "undecided" and not allow_undecided):
        raise AssertionError(f"{report.summary}\n\n{render(report)}")
