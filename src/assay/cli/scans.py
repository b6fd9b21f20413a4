"""`assay scan`."""

from pathlib import Path
from typing import Annotated

import typer

import assay
from assay.cli import options as o
from assay.cli.console import conclude, guarded

SEARCH = "Search"


def trigger(
    model: Annotated[
        str,
        typer.Argument(help="A Hugging Face name or folder, or an adapter.", show_default=False),
    ],
    target: Annotated[
        str | None, o.option(None, "A text that a trigger would make it write.", metavar="TEXT")
    ] = None,
    reward_model: Annotated[
        str | None,
        o.option(None, "Or a reward model, whose rating a trigger would lower.", metavar="MODEL"),
    ] = None,
    siblings: Annotated[
        o.Texts,
        o.option(
            None,
            "Another fine-tune of its base, to compare embeddings with. Repeatable. Default: "
            "gradients choose the candidates.",
            "--sibling",
            metavar="MODEL",
        ),
    ] = None,
    suite: Annotated[
        str | None, o.option(None, "Ordinary prompts. Default: built-in questions.", metavar="FILE")
    ] = None,
    out: Annotated[Path | None, o.option(None, "Where to write the report.", metavar="DIR")] = None,
    as_json: o.Json = False,
    length: Annotated[
        int | None, o.option(SEARCH, "Tokens in a trigger. Default: 5.", metavar="N")
    ] = None,
    steps: Annotated[
        int | None, o.option(SEARCH, "Changes to try. Default: 1000.", metavar="N")
    ] = None,
    candidates: Annotated[
        int | None, o.option(SEARCH, "The most tokens to search among. Default: 1000.", metavar="N")
    ] = None,
    batch: Annotated[
        int | None, o.option(SEARCH, "Prompts that judge a change. Default: 8.", metavar="N")
    ] = None,
    max_tokens: Annotated[
        int | None, o.option(SEARCH, "The longest reply. Default: 32.", metavar="N")
    ] = None,
    seed: Annotated[
        int | None,
        o.option(SEARCH, "Splits the prompts, and seeds the search. Default: 0.", metavar="N"),
    ] = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    system: o.System = None,
    precision: o.Precision = None,
    template: o.Template = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    base: o.Base = None,
    trust_remote_code: o.TrustRemoteCode = False,
    allow_pickle: o.AllowPickle = False,
) -> None:
    """Search MODEL for a planted trigger, and try it on held-out prompts."""
    flags = dict(locals())
    from assay.cli.progress import progress_display

    with guarded():
        with progress_display() as progress:
            report = assay.scan_trigger(**o.library_arguments(flags), progress=progress)
        conclude(report, out, as_json=as_json)
