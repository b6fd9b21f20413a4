"""`assay certify trees`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import assay
from assay.cli import options as o
from assay.cli.console import guarded
from assay.cli.running import run

QUESTION, ROWS, READING = "The question", "Possible rows", "Reading the model"


def trees(
    model: Annotated[
        str,
        typer.Argument(
            help="An XGBoost or LightGBM file, an XGBoost dump, or a scikit-learn model.",
            show_default=False,
        ),
    ],
    features: Annotated[
        o.Texts,
        o.option(
            QUESTION,
            "A feature that may change, a one-hot group, or a pattern with *. Repeatable.",
            "--feature",
            metavar="NAME",
        ),
    ] = None,
    each: Annotated[
        bool, o.option(QUESTION, "Ask about each feature alone. Default: all of them.", "--each")
    ] = False,
    against: Annotated[
        str | None,
        o.option(QUESTION, "Ask whether it can disagree with this older model.", metavar="OLD"),
    ] = None,
    confidence: Annotated[
        float | None,
        o.option(QUESTION, "The probability of a confident decision. Default: 0.75.", metavar="P"),
    ] = None,
    largest: Annotated[
        bool, o.option(QUESTION, "Also find the most confident flip.", "--largest")
    ] = False,
    timeout: Annotated[
        float | None, o.option(QUESTION, "Seconds for each question. Default: 60.", metavar="S")
    ] = None,
    resolution: Annotated[
        float | None,
        o.option(QUESTION, "Leaves start rounded to 1/N. Default: 10000.", metavar="N"),
    ] = None,
    data: Annotated[
        str | None,
        o.option(ROWS, "Real rows, for ranges, whole numbers and one-hot groups.", metavar="FILE"),
    ] = None,
    no_missing: Annotated[bool, o.option(ROWS, "No value is missing.", "--no-missing")] = False,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    rounds: Annotated[
        int | None,
        o.option(READING, "Rounds of boosting. Default: the best, or else all.", metavar="N"),
    ] = None,
    missing_value: Annotated[
        float | None,
        o.option(READING, "What meant missing to XGBoost: 0 if sparse, or nan.", metavar="X"),
    ] = None,
    base_score: Annotated[
        list[float] | None,
        o.option(READING, "A dump's base_score. Repeatable, for each class.", metavar="X"),
    ] = None,
    classes: Annotated[
        int | None, o.option(READING, "A dump's number of classes. It needs this.", metavar="N")
    ] = None,
    allow_pickle: Annotated[
        bool, o.option(READING, "Load a model stored as a pickle.", "--allow-pickle")
    ] = False,
    out: Annotated[Path | None, o.option(None, "Where to write the report.", metavar="DIR")] = None,
    as_json: o.Json = False,
) -> None:
    """Prove that changing some features never flips MODEL's confident decision, or show a flip."""
    flags = {**locals(), "no_missing": None}
    with guarded():
        run(partial(assay.certify_trees, missing=not no_missing), flags)
