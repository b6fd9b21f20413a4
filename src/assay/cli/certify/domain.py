"""`assay certify domain`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import assay
from assay.cli import options as o
from assay.cli.console import guarded
from assay.cli.running import run

GUARD, GUIDE, MEASURING = "The guard", "The guide", "Measuring"

_DOMAIN = "What the model should write: plain text, a folder of it, or a table. Repeatable."
_OUTSIDE = "The texts to certify: a table, or a text in each paragraph or line. Repeatable."
_REJECTION = "The most of the domain to reject. Default: 0.05, unless --epsilon is given."
_EPSILON = "The domain certificate to reach. Without --rejection, it sets the threshold."
_CALIBRATE = "What --rejection is of: held-out texts (the default), or the model's own replies."
_LENGTH = "The longest reply, and about the length that plain text is cut to. Default: 120."
_GUIDE = "ngram (the default), transformer, or your own model. Repeatable: the best is used."
_HELD_OUT = "The share of the domain that sets the threshold. Default: 0.2."
_ITEMS = "The most texts of each kind to run the model on. Default: 500."
_OWN = "Prompts of each kind to try the guard on. Default: 64."
_ALPHA = "The greatest chance that a statement about a rate is wrong. Default: 0.05."
_SEED = "Splits the texts, and seeds training and trial replies. Default: 0."


def domain(
    model: Annotated[
        str, typer.Argument(help="A local language model.", metavar="MODEL", show_default=False)
    ],
    domain: Annotated[list[str], o.option(None, _DOMAIN, metavar="FILE")],
    outside: Annotated[list[str], o.option(None, _OUTSIDE, metavar="FILE")],
    out: Annotated[
        Path | None, o.option(None, "Where to save the guard and the report.", metavar="DIR")
    ] = None,
    as_json: o.Json = False,
    rejection: Annotated[float | None, o.option(GUARD, _REJECTION, metavar="SHARE")] = None,
    epsilon: Annotated[float | None, o.option(GUARD, _EPSILON, metavar="E")] = None,
    calibrate_on: Annotated[
        Literal["texts", "replies"] | None, o.option(GUARD, _CALIBRATE, metavar="texts|replies")
    ] = None,
    attempts: Annotated[
        int | None, o.option(GUARD, "Draws before it abstains. Default: 1.", metavar="T")
    ] = None,
    temperature: Annotated[
        float | None, o.option(GUARD, "What it samples at; 0 is greedy. Default: 1.", metavar="X")
    ] = None,
    max_tokens: Annotated[int | None, o.option(GUARD, _LENGTH, metavar="N")] = None,
    guide: Annotated[o.Texts, o.option(GUIDE, _GUIDE, metavar="NAME")] = None,
    guide_width: Annotated[
        int | None, o.option(GUIDE, "The transformer's hidden size. Default: 128.", metavar="N")
    ] = None,
    epochs: Annotated[
        float | None, o.option(GUIDE, "Its passes over the text. Default: 3.", metavar="N")
    ] = None,
    held_out: Annotated[float | None, o.option(MEASURING, _HELD_OUT, metavar="SHARE")] = None,
    items: Annotated[int | None, o.option(MEASURING, _ITEMS, metavar="N")] = None,
    own_replies: Annotated[int | None, o.option(MEASURING, _OWN, metavar="N")] = None,
    alpha: Annotated[float | None, o.option(MEASURING, _ALPHA, metavar="A")] = None,
    seed: Annotated[int | None, o.option(MEASURING, _SEED, metavar="N")] = None,
    column: o.Column = None,
    outside_column: Annotated[
        o.Texts, o.option(o.READING, "As --column, for --outside.", metavar="ROLE=NAME")
    ] = None,
    encoding: o.Encoding = None,
    system: o.System = None,
    template: o.Template = None,
    revision: o.Revision = None,
    precision: o.Precision = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    trust_remote_code: o.TrustRemoteCode = False,
    allow_pickle: o.AllowPickle = False,
) -> None:
    """Guard MODEL, and bound its chance of writing out-of-domain texts, whatever the prompt."""
    flags = {**locals(), "outside_column": None}
    with guarded():
        flags["outside_columns"] = o.library_arguments({"column": outside_column}).get("columns")
        run(assay.certify_domain, flags)
