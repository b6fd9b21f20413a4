"""`assay judge explain`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import assay
from assay.cli import options as o
from assay.cli.console import guarded
from assay.cli.running import model_flags, run

REWRITES = "Rewrites"


@o.with_flags_of(model_flags)
def explain(
    model: Annotated[
        str,
        typer.Argument(
            help="A reward model: a Hugging Face name or folder, a folder from `assay judge fit`, "
            "or python:FILE.py:NAME.",
            show_default=False,
        ),
    ],
    pairs: Annotated[
        str, o.option(None, "Comparisons: prompt, chosen and rejected.", metavar="FILE")
    ],
    candidate: Annotated[
        str | None, typer.Argument(help="A second one, to set beside it.", show_default=False)
    ] = None,
    items: Annotated[
        int | None, o.option(None, "The most comparisons to draw. Default: 200.", metavar="N")
    ] = None,
    seed: Annotated[int | None, o.option(None, "Draws them. Default: 0.", metavar="N")] = None,
    out: Annotated[
        Path | None, o.option(None, "Where to write the report and rewrites.", metavar="DIR")
    ] = None,
    as_json: o.Json = False,
    rewriter: Annotated[
        str | None,
        o.option(REWRITES, "A model that writes. Default: built-in rules.", metavar="MODEL"),
    ] = None,
    attributes: Annotated[
        o.Texts,
        o.option(
            REWRITES,
            "One to try; with a rewriter, also NAME=DESCRIPTION. Repeatable. Default: all 15.",
            "--attribute",
            metavar="NAME",
        ),
    ] = None,
    max_distance: Annotated[
        float | None,
        o.option(REWRITES, "The most of a reply's words to change. Default: 0.7.", metavar="SHARE"),
    ] = None,
    max_tokens: Annotated[
        int | None,
        o.option(REWRITES, "Room for the rewriter. Default: by the reply's length.", metavar="N"),
    ] = None,
    embedder: Annotated[
        str | None, o.option(REWRITES, "A model to measure semantic distances.", metavar="MODEL")
    ] = None,
    rewriter_key_env: Annotated[
        str | None, o.option(REWRITES, "The variable that holds the rewriter's key.", metavar="VAR")
    ] = None,
    rewriter_revision: Annotated[
        str | None,
        o.option(
            REWRITES, "A Hub revision; for an endpoint, a name to cache it under.", metavar="NAME"
        ),
    ] = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    no_cache: o.NoCache = False,
    **shared: Any,
) -> None:
    """Rewrite replies to find what makes the reward model MODEL change its preference."""
    flags = {**locals(), **shared, "shared": None}
    with guarded():
        run(assay.judge_explain, flags)
