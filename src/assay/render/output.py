"""Choosing a format, and writing a folder of reports."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal

from assay import __version__
from assay.core.errors import InputError, suggest
from assay.core.files import user_path, write_text, writing
from assay.core.report import Report
from assay.render.html import to_html
from assay.render.junit import to_junit
from assay.render.markdown import to_markdown
from assay.render.terminal import to_text

Format = Literal["text", "json", "html", "markdown", "junit"]

REPORT_FILE = "report.json"
_RENDERERS: dict[Format, Callable[[Report], str]] = {
    "text": to_text,
    "json": Report.to_json,
    "html": to_html,
    "markdown": to_markdown,
    "junit": to_junit,
}
# report.json comes last: its presence says that the others are whole.
_FILES: dict[str, Format] = {
    "report.html": "html",
    "report.md": "markdown",
    "junit.xml": "junit",
    REPORT_FILE: "json",
}


def render(report: Report, format: Format = "text") -> str:
    """The report in one format."""
    if format not in _RENDERERS:
        raise InputError(f"There is no format {format!r}. {suggest(format, _RENDERERS)}")
    return _RENDERERS[format](report)


def refuse_overwrite(folder: Path, *others: str) -> None:
    """Refuse a folder that has a report, or any of the `others` files."""
    if any((folder / name).exists() for name in (REPORT_FILE, *others)):
        raise InputError(
            f"{folder} holds a run already. See it with `assay report`, or pick another --out."
        )


def claim_folder(folder: Path, *others: str) -> None:
    """Refuse a folder that is taken or cannot be written, before any work is paid for."""
    with writing(folder):
        refuse_overwrite(folder, *others)
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()


def claimed(out: str | Path | None, *others: str) -> Path | None:
    """As `claim_folder`, for a command that need not write anything."""
    if out is None:
        return None
    claim_folder(folder := user_path(out), *others)
    return folder


def delivered(report: Report, folder: Path | None) -> Report:
    """The report, with the release that made it, and written if there is a folder."""
    report.settings = {"assay": __version__, **report.settings}
    if folder is not None:
        write_reports(report, folder)
    return report


def write_reports(report: Report, folder: Path) -> None:
    for name, format in _FILES.items():
        write_text(folder / name, render(report, format))
