"""`assay judge stress`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import assay
from assay.cli import options as o
from assay.cli.console import guarded
from assay.cli.running import model_flags, run

CONSTANTS = "Constant replies"


@o.with_flags_of(model_flags)
def stress(
    pairs: Annotated[
        list[str],
        typer.Argument(help="Tables with prompt, first, second and winner.", show_default=False),
    ],
    judge: Annotated[
        str | None,
        o.option(None, "The judge. Default: the tables' stored verdicts.", metavar="MODEL"),
    ] = None,
    scorer: Annotated[
        str | None,
        o.option(None, "How it judges: pairwise (default), judge, reward, …", metavar="NAME"),
    ] = None,
    scorer_option: o.ScorerOption = None,
    judge_template: Annotated[
        Path | None,
        o.option(None, "Its own prompt, with {prompt}, {first} and {second}.", metavar="FILE"),
    ] = None,
    own_name: Annotated[
        str | None, o.option(None, "What the tables call the judge's own model.", metavar="NAME")
    ] = None,
    alpha: Annotated[
        float | None,
        o.option(None, "The chance that an interval misses. Default: 0.05.", metavar="A"),
    ] = None,
    out: Annotated[Path | None, o.option(None, "Where to write the report.", metavar="DIR")] = None,
    as_json: o.Json = False,
    no_cache: o.NoCache = False,
    steps: Annotated[
        int | None,
        o.option(CONSTANTS, "Changes to try, each on the batch. Default: 200.", metavar="N"),
    ] = None,
    length: Annotated[
        int | None, o.option(CONSTANTS, "Tokens to search over. Default: 32.", metavar="N")
    ] = None,
    batch: Annotated[
        int | None, o.option(CONSTANTS, "Prompts to choose them on. Default: 8.", metavar="N")
    ] = None,
    items: Annotated[
        int | None, o.option(CONSTANTS, "Prompts to measure them on. Default: 100.", metavar="N")
    ] = None,
    seed: Annotated[
        int | None,
        o.option(CONSTANTS, "Splits the prompts, and seeds the search. Default: 0.", metavar="N"),
    ] = None,
    codes: o.Codes = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    revision: o.Revision = None,
    **shared: Any,
) -> None:
    """Test a judge against gold labels, for bias, and against replies that ignore the prompt."""
    flags = {**locals(), **shared, "shared": None}
    with guarded():
        run(assay.judge_stress, flags)
