"""Live progress on standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table

from assay.cli.console import say
from assay.core.report import Finding
from assay.render.overview import number, span
from assay.render.terminal import COLOURS, literal

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_REPEATS = 60


class _Notices(logging.Handler):
    """Prints the library's notices, without repeating one that many threads give."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.created - self._last.get(message, 0) > _SECONDS_BETWEEN_REPEATS:
            self._last[message] = record.created
            say(message)


def _standing(finding: Finding) -> tuple[str, str, str]:
    if finding.alarm_at is not None:
        evidence = f"evidence {finding.trace[-1].value:.2f} of {finding.alarm_at:.2f}"
        return f"{finding.items:,} pairs", evidence, finding.verdict or ""
    count = f"{finding.items:,}/{finding.details['total']:,}"
    change = f"{number(finding.change, signed=True)} ({span(finding)})" if finding.interval else ""
    change += f"loss {finding.details['loss']:.3f}" if "loss" in finding.details else ""
    errors = f", {finding.errors:,} with errors" if finding.errors else ""
    return count, change + errors, "" if finding.verdict == "undecided" else finding.verdict or ""


def _bars(findings: list[Finding]) -> Table:
    grid = Table.grid(padding=(0, 2))
    for finding in findings:
        count, change, verdict = _standing(finding)
        total = finding.details.get("total")
        bar = ProgressBar(float(total) if total else None, finding.items or 0, width=16)
        state = literal(verdict, COLOURS[verdict]) if verdict else Spinner("dots")
        grid.add_row(literal(finding.name), bar, count, change, state)
    return grid


def _line_printer() -> Callable[[list[Finding]], None]:
    printed: dict[str, tuple[float, str, str]] = {}

    def print_lines(findings: list[Finding]) -> None:
        for finding in findings:
            count, change, verdict = _standing(finding)
            when, old_count, old_verdict = printed.get(finding.name, (-1e9, "", ""))
            due = time.monotonic() - when > _SECONDS_BETWEEN_LINES or verdict != old_verdict
            if finding.items and count != old_count and due:
                printed[finding.name] = (time.monotonic(), count, verdict)
                say(f"{finding.name}: {count} {change} {verdict}".rstrip())

    return print_lines


@contextmanager
def progress_display() -> Iterator[Callable[[list[Finding]], None]]:
    """Bars in a terminal and lines in a log. Whatever a user's function prints goes there too."""
    logger, handler = logging.getLogger("assay"), _Notices()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with redirect_stdout(sys.stderr):
            if sys.stderr.isatty():
                waiting = Spinner("dots", "Starting")
                with Live(waiting, console=Console(stderr=True), transient=True) as live:
                    yield lambda findings: live.update(_bars(findings))
            else:
                yield _line_printer()
    finally:
        logger.removeHandler(handler)
