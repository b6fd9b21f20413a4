"""Exit statuses, error messages, and what goes to which stream."""

import errno
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from assay.core.errors import AssayError, InputError
from assay.core.text import printable, shorten

if TYPE_CHECKING:
    from assay.core.report import Report

STATUS = {None: 0, "pass": 0, "fail": 1, "undecided": 3}
BAD_INPUT = 2
BROKE = 4


def say(message: str) -> None:
    # A closed or full standard error must not turn into status 1, which means "fail".
    with suppress(OSError):
        print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def guarded() -> Iterator[None]:
    """Turn every way of going wrong into one message, and a status that is never 1."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler) if in_main_thread else None
    try:
        yield
    except typer.Exit:
        raise
    except BaseException as error:
        if os.environ.get("ASSAY_DEBUG"):
            traceback.print_exc()
        say("\n".join([_explain(error), *getattr(error, "__notes__", [])]))
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else BROKE) from None
    finally:
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)


def _explain(error: BaseException) -> str:
    if isinstance(error, AssayError):
        return f"Error: {error}"
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"Error: {error.strerror}. Free some space."
    if isinstance(error, MemoryError):
        return "Error: out of memory. Lower --batch-size, or use a smaller file."
    return (
        f"Error: assay broke on {type(error).__name__}: {shorten(str(error), 500)}\n"
        "Run again with ASSAY_DEBUG=1 to see where."
    )


def emit(text: str) -> None:
    """Write to standard output. A reader that has left, such as `head`, changes no status."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def show(report: "Report", *, as_json: bool) -> None:
    from rich.console import Console

    from assay.render.terminal import print_report, to_text

    if as_json:
        emit(report.to_json())
    elif sys.stdout.isatty():
        print_report(report, Console(width=min(Console().width, 120)))
    else:
        emit(to_text(report))


def conclude(
    report: "Report", folder: Path | None, *, as_json: bool, allow_undecided: bool = False
) -> None:
    """Print the report, and exit with its verdict's status."""
    show(report, as_json=as_json)
    if folder is not None:
        say(f"Report: {folder / 'report.html'}")
    raise typer.Exit(
        0 if allow_undecided and report.verdict == "undecided" else STATUS[report.verdict]
    )
