"""`assay judge calibrate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import assay
from assay.cli import options as o
from assay.cli.console import conclude, guarded
from assay.core.errors import InputError

METRICS, FIT = "Metrics (* in a name is any text)", "Fit"


def calibrate(
    file: Annotated[
        str,
        typer.Argument(help="A row for each rated reply or compared pair.", show_default=False),
    ],
    human: Annotated[
        o.Texts,
        o.option(
            None,
            "The judgments. Several are averaged. Default: rating or winner.",
            metavar="COLUMN",
        ),
    ] = None,
    out: Annotated[
        Path | None, o.option(None, "Where to write the calibration and the report.", metavar="DIR")
    ] = None,
    as_json: o.Json = False,
    metrics: Annotated[
        o.Texts,
        o.option(
            METRICS,
            "A column of a metric. Repeatable. Default, without --scorer: all with numbers.",
            "--metric",
            metavar="COLUMN",
        ),
    ] = None,
    ignore: Annotated[
        o.Texts, o.option(METRICS, "A column that is no metric. Repeatable.", metavar="COLUMN")
    ] = None,
    scorers: Annotated[
        o.Texts,
        o.option(
            METRICS,
            "A metric to compute from the text; see `assay list`. Repeatable.",
            "--scorer",
            metavar="[NAME=]SCORER",
        ),
    ] = None,
    scorer_option: Annotated[
        o.Texts,
        o.option(METRICS, "As in reward.model=./rewards. Repeatable.", metavar="NAME.OPTION=VALUE"),
    ] = None,
    ranges: Annotated[
        o.Texts,
        o.option(
            METRICS,
            "A metric's range. Repeatable. Default: its scorer's, or the values seen.",
            "--range",
            metavar="NAME=LO,HI",
        ),
    ] = None,
    lower_is_better: Annotated[
        o.Texts,
        o.option(
            METRICS,
            "A metric, or the ratings, that fall as replies improve. Repeatable. Default: a "
            "metric's scorer or the training rows say.",
            metavar="NAME",
        ),
    ] = None,
    higher_is_better: Annotated[
        o.Texts, o.option(METRICS, "One that rises. Repeatable.", metavar="NAME")
    ] = None,
    method: Annotated[
        Literal["bayesian", "boosting"] | None,
        o.option(
            FIT,
            "bayesian optimisation of a weighted sum, or boosting of trees. Default: bayesian.",
            metavar="NAME",
        ),
    ] = None,
    no_prune: Annotated[bool, o.option(FIT, "Skip the pruning of metrics.", "--no-prune")] = False,
    alpha: Annotated[
        float | None, o.option(FIT, "One minus the intervals' level. Default: 0.05.", metavar="A")
    ] = None,
    seed: Annotated[
        int | None, o.option(FIT, "Splits the prompts, and seeds the fit. Default: 0.", metavar="N")
    ] = None,
    codes: o.Codes = None,
    column: o.Column = None,
    prompt_template: o.PromptTemplate = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    no_cache: o.NoCache = False,
) -> None:
    """Fit a mix of metrics to the human judgments in FILE, and save it as a scorer."""
    flags = dict(locals())
    from assay.cli.progress import progress_display

    with guarded():
        arguments = o.library_arguments(flags)
        arguments["prune"] = not arguments.pop("no_prune", False)
        arguments["ranges"] = dict(map(_range, ranges or ()))
        with progress_display() as progress:
            report = assay.judge_calibrate(**arguments, progress=progress)
        conclude(report, out, as_json=as_json)


def _range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.rpartition("=")
    try:
        low, high = map(float, ends.strip("[]").split(","))
    except ValueError:
        raise InputError(f"--range takes NAME=LO,HI, as in bleu=0,100; got {text!r}.") from None
    return name, (low, high)
