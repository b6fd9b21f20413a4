"""`assay compare` and `assay watch`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import assay
from assay.cli import options as o
from assay.cli.console import conclude, guarded

_RESULTS = "A table, an assay run, or a log of lm-eval, Inspect or promptfoo."
_NAME = "Its model or column, where a file holds several."
_WATCH = "Watching"

Range = Annotated[
    tuple[float, float] | None,
    o.option(o.VERDICT, "The lowest and highest possible score. Default: 0 1.", metavar="LO HI"),
]
BaselineName = Annotated[str | None, o.option(o.READING, _NAME, "--baseline", metavar="NAME")]
CandidateName = Annotated[str | None, o.option(o.READING, _NAME, "--candidate", metavar="NAME")]


def compare(
    baseline: Annotated[str, typer.Argument(help=_RESULTS)],
    candidate: Annotated[
        str | None, typer.Argument(help="Likewise, unless BASELINE holds both.")
    ] = None,
    metric: Annotated[
        o.Texts,
        o.option(None, "A metric or score column. Repeatable. Default: each.", metavar="NAME"),
    ] = None,
    slices: o.Slice = None,
    out: Annotated[
        Path | None, o.option(None, "Where to write the reports.", metavar="DIR")
    ] = None,
    as_json: o.Json = False,
    tolerance: o.Tolerance = None,
    alpha: o.Alpha = None,
    range: Range = None,
    lower_is_better: Annotated[
        bool, o.option(o.VERDICT, "A rise is the harm.", "--lower-is-better")
    ] = False,
    common: Annotated[
        bool, o.option(o.VERDICT, "Compare only items scored on both sides.", "--common")
    ] = False,
    allow_undecided: o.AllowUndecided = False,
    baseline_name: BaselineName = None,
    candidate_name: CandidateName = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
) -> None:
    """Decide as an audit does, from results that you already have."""
    flags = dict(locals())
    with guarded():
        report = assay.compare(**o.library_arguments(flags))
        conclude(report, out, as_json=as_json, allow_undecided=allow_undecided)


@o.with_flags_of(o.model_flags)
def watch(
    baseline: Annotated[
        str, typer.Argument(help="A table of paired scores, - for standard input, or a model.")
    ],
    candidate: Annotated[
        str | None, typer.Argument(help="A model to poll with fresh prompts.")
    ] = None,
    state: Annotated[
        Path | None,
        o.option(_WATCH, "Keeps the evidence across restarts, and the reports.", metavar="DIR"),
    ] = None,
    follow: Annotated[
        bool, o.option(_WATCH, "Wait for more rows or prompts at the end.", "--follow")
    ] = False,
    every: Annotated[
        float | None, o.option(_WATCH, "Seconds between polls, or looks at a file.", metavar="S")
    ] = None,
    prompts: Annotated[
        int | None, o.option(_WATCH, "Prompts in each poll. Default: 16.", metavar="N")
    ] = None,
    bettor: Annotated[
        Literal["histogram", "network"] | None,
        o.option(_WATCH, "histogram (default), or network, which needs PyTorch.", metavar="NAME"),
    ] = None,
    tolerance: Annotated[
        float | None,
        o.option(
            o.VERDICT,
            "The shift to allow, as total variation from 0 to 1. Default: 0.",
            metavar="T",
        ),
    ] = None,
    calibrate: Annotated[
        o.Texts,
        o.option(
            o.VERDICT,
            "Set the tolerance from results of an acceptable change. Twice for two files.",
            metavar="FILE",
        ),
    ] = None,
    range: Range = None,
    baseline_name: BaselineName = None,
    candidate_name: CandidateName = None,
    baseline_key_env: o.SideKeyEnv = None,
    candidate_key_env: o.SideKeyEnv = None,
    **shared: Any,
) -> None:
    """Raise an alarm when the distribution of scores shifts."""
    flags = {**locals(), **shared, "shared": None}
    with guarded():
        from assay.cli.progress import progress_display

        arguments = o.library_arguments(flags)
        for role in ("baseline", "candidate"):
            if (variable := arguments.pop(f"{role}_key_env", None)) and candidate:
                arguments[role] = {"model": arguments[role], "key_env": variable}
        with progress_display() as progress:
            report = assay.watch(**arguments, progress=progress)
        conclude(report, state, as_json=shared["as_json"])
