"""`assay report` and `assay list`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import assay
from assay.cli import options as o
from assay.cli.console import emit, guarded, say, show
from assay.core.text import counted


def report(
    run: Annotated[Path, typer.Argument(help="A run's folder, or its report.json.")],
    format: Annotated[
        Literal["text", "json", "html", "markdown", "junit"], typer.Option(help="What to print.")
    ] = "text",
    slices: o.Slice = None,
    out: Annotated[Path | None, o.option(None, "Write every format there.", metavar="DIR")] = None,
    training_data: Annotated[
        Path | None,
        o.option(None, "Write the training rows that its check makes.", metavar="FILE"),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Show a stored run again, in any format."""
    with guarded():
        from assay.render.output import REPORT_FILE, refuse_overwrite, render, write_reports

        loaded = assay.report(run, slices=slices or ())
        if out is not None:
            if run.resolve() not in (out.resolve(), (out / REPORT_FILE).resolve()):
                refuse_overwrite(out)
            write_reports(loaded, out)
            say(f"Report: {out / 'report.html'}")
        if training_data is not None:
            rows = assay.training_data(run, training_data)
            say(f"{counted(len(rows), 'training row')}: {training_data}. Audit on other items.")
        if as_json or format == "text":
            show(loaded, as_json=as_json)
        else:
            emit(render(loaded, format))


def catalogue(as_json: o.Json = False) -> None:
    """List the checks, scorers, kinds of model and parts of a recipe."""
    with guarded():
        from assay.render.terminal import to_listing

        listed = assay.catalogue()
        emit(listed.to_json() if as_json else to_listing(listed))
