"""`assay judge rank`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import assay
from assay.cli import options as o
from assay.cli.console import guarded
from assay.cli.running import model_flags, run

POOL, PICO = "A pool that reviews itself", "Weighting the reviewers (PiCO)"


@o.with_flags_of(model_flags)
def rank(
    judgments: Annotated[
        str | None,
        typer.Argument(
            help="A table with left, right and winner, and optional prompt and judge.",
            metavar="FILE",
            show_default=False,
        ),
    ] = None,
    alpha: Annotated[
        float | None, o.option(None, "One minus the intervals' level. Default: 0.05.", metavar="A")
    ] = None,
    seed: Annotated[
        int | None,
        o.option(None, "Draws prompts, rivals, reviewers and starts. Default: 0.", metavar="N"),
    ] = None,
    out: Annotated[
        Path | None,
        o.option(
            None,
            "Where to write the report, and a pool's answers and judgments. Default for a pool: "
            "a new folder in assay-runs.",
            metavar="DIR",
        ),
    ] = None,
    as_json: o.Json = False,
    codes: o.Codes = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    models: Annotated[
        o.Texts,
        o.option(
            POOL, "A model that answers and reviews. Give at least 3.", "--model", metavar="MODEL"
        ),
    ] = None,
    suite: Annotated[
        str | None, o.option(POOL, "The prompts. They need no answers.", metavar="FILE")
    ] = None,
    items: Annotated[
        int | None, o.option(POOL, "The most prompts to use. Default: all.", metavar="N")
    ] = None,
    rivals: Annotated[
        int | None, o.option(POOL, "Other answers that each one draws. Default: 4.", metavar="N")
    ] = None,
    reviewers: Annotated[
        int | None, o.option(POOL, "Reviewers for each pair. Default: 5.", metavar="N")
    ] = None,
    rubric: Annotated[
        str | None, o.option(POOL, "What makes an answer good.", metavar="TEXT")
    ] = None,
    max_tokens: Annotated[
        int | None, o.option(POOL, "The longest answer. Default: 256.", metavar="N")
    ] = None,
    no_cache: Annotated[
        bool, o.option(POOL, "Neither read nor write replies of other runs.", "--no-cache")
    ] = False,
    eliminate: Annotated[
        float | None,
        o.option(PICO, "Remove this share of the reviewers. Default: 0.6.", metavar="SHARE"),
    ] = None,
    starts: Annotated[
        int | None, o.option(PICO, "Random starts, for the spread. Default: 20.", metavar="N")
    ] = None,
    **shared: Any,
) -> None:
    """Rank models from pairwise judgments, or from their reviews of each other."""
    flags = {**locals(), **shared, "shared": None}
    if models and out is None:  # Reviews are paid for, so they are always kept.
        flags["out"] = o.new_run_folder()
    with guarded():
        run(assay.judge_rank, flags)
