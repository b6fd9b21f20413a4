"""`assay train`, `assay explain` and `assay repair`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import assay
from assay.cli import options as o
from assay.cli.console import conclude, guarded
from assay.core.errors import InputError
from assay.core.text import shorten

RANKING, UNLEARNING = "Ranking", "Unlearning"
_MOST_ROWS = 1_000_000

Run = Annotated[
    Path, typer.Argument(help="The folder of an audit that failed.", show_default=False)
]
Train = Annotated[
    str | None,
    o.option(None, "The candidate's training data. Default: its recipe's.", metavar="FILE"),
]


def _call(command: Callable[..., "assay.Report"], arguments: dict[str, Any]) -> "assay.Report":
    from assay.cli.progress import progress_display

    with progress_display() as progress:
        return command(**arguments, progress=progress)


def train(
    recipe: Annotated[Path, typer.Argument(help="A YAML file.", show_default=False)],
    out: Annotated[
        Path | None,
        o.option(None, "Where to write the model. Default: the recipe's.", metavar="DIR"),
    ] = None,
    resume: Annotated[bool, o.option(None, "Go on from the last checkpoint.", "--resume")] = False,
    as_json: o.Json = False,
) -> None:
    """Train, adapt or prune a model as RECIPE says."""
    flags = dict(locals())
    with guarded():
        report = _call(assay.train, o.library_arguments(flags))
        # Under a launcher, one process speaks for all.
        if (
            os.environ.get("RANK", "0") == "0"
            or report.findings[0].details.get("processes", 1) == 1
        ):
            conclude(report, Path(report.settings["folder"]), as_json=as_json)


def explain_data(
    run: Run,
    train: Train = None,
    recipe: Annotated[
        Path | None,
        o.option(
            None, "How to train the candidate again, to confirm the suspects.", metavar="FILE"
        ),
    ] = None,
    check: Annotated[
        o.Texts, o.option(None, "A failed check. Repeatable. Default: all.", metavar="NAME")
    ] = None,
    out: Annotated[
        Path | None, o.option(None, "Where to write. Default: a new folder in RUN.", metavar="DIR")
    ] = None,
    as_json: o.Json = False,
    method: Annotated[
        Literal["cosine", "datainf", "value-embedding"] | None,
        o.option(RANKING, "cosine (the default), datainf or value-embedding.", metavar="NAME"),
    ] = None,
    top: Annotated[
        int | None,
        o.option(RANKING, "Rows to suspect. Default: those that stand out.", metavar="K"),
    ] = None,
    loss: Annotated[
        str | None,
        o.option(
            RANKING, "sft, dpo or reward. Default: by the recipe or the file.", metavar="NAME"
        ),
    ] = None,
    at: Annotated[
        Literal["start", "end"] | None,
        o.option(
            RANKING, "Where in training to take gradients. Default: start.", metavar="start|end"
        ),
    ] = None,
    layers: Annotated[
        int | None, o.option(RANKING, "Use the last N blocks. Default: half.", metavar="N")
    ] = None,
    projection: Annotated[
        int | None,
        o.option(RANKING, "Shrink each layer's gradient to this. Default: 32.", metavar="N"),
    ] = None,
    reward_model: Annotated[
        str | None,
        o.option(
            RANKING, "Rank the pairs of the reward model that was trained against.", metavar="MODEL"
        ),
    ] = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
) -> None:
    """Rank the training rows behind a failed check, and confirm them by retraining."""
    flags = dict(locals())
    with guarded():
        report = _call(assay.explain_data, o.library_arguments(flags))
        conclude(report, Path(report.settings["folder"]), as_json=as_json)


def explain_layers(
    run: Annotated[
        Path,
        typer.Argument(help="The folder of a run with a sycophancy check.", show_default=False),
    ],
    check: Annotated[
        o.Texts, o.option(None, "A check to probe. Repeatable. Default: all.", metavar="NAME")
    ] = None,
    side: Annotated[
        Literal["baseline", "candidate"] | None,
        o.option(
            None, "Which model of an audit. Default: candidate.", metavar="baseline|candidate"
        ),
    ] = None,
    items: Annotated[
        int | None, o.option(None, "The most right answers to use. Default: 200.", metavar="N")
    ] = None,
    out: Annotated[
        Path | None, o.option(None, "Where to write. Default: a new folder in RUN.", metavar="DIR")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Probe each layer for sycophancy, and measure its attention on images."""
    flags = dict(locals())
    with guarded():
        report = _call(assay.explain_layers, o.library_arguments(flags))
        conclude(report, Path(report.settings["folder"]), as_json=as_json)


def repair(
    run: Run,
    out: Annotated[Path, o.option(None, "A new folder for the repaired model.", metavar="DIR")],
    train: Train = None,
    recipe: Annotated[
        Path | None,
        o.option(None, "How to train the candidate again. Default: its own.", metavar="FILE"),
    ] = None,
    keep: Annotated[
        str | None, o.option(None, "Held-out items of what the fine-tune was for.", metavar="SUITE")
    ] = None,
    keep_scorer: Annotated[
        str | None, o.option(None, "How to score them. Default: by their columns.", metavar="NAME")
    ] = None,
    method: Annotated[
        str | None,
        o.option(
            None,
            "retrain, unlearn, pairs, forget, o3, npo, wtnpo, tnpo, wga, ga, rmu or po. Default: "
            "retrain if there is a recipe.",
            metavar="NAME",
        ),
    ] = None,
    rows: Annotated[
        str | None,
        o.option(None, "The rows at fault, from 0. Default: the suspects.", metavar="3,8,20-25"),
    ] = None,
    allow_undecided: o.AllowUndecided = False,
    as_json: o.Json = False,
    regulariser: Annotated[
        str | None, o.option(UNLEARNING, "kl (the default), gd or representation.", metavar="NAME")
    ] = None,
    learning_rate: Annotated[
        float | None, o.option(UNLEARNING, "Default: 3e-4, or 1e-3 for forget.", metavar="X")
    ] = None,
    steps: Annotated[
        int | None,
        o.option(
            UNLEARNING,
            "Default: until the G-effect says to stop; for forget, 30 or four epochs; for pairs, "
            "24 or three epochs.",
            metavar="N",
        ),
    ] = None,
    never_trained: Annotated[
        str | None,
        o.option(
            UNLEARNING, "For forget: similar rows that the candidate never saw.", metavar="FILE"
        ),
    ] = None,
    strength: Annotated[
        float | None,
        o.option(UNLEARNING, "For forget: the auditor's weight. Default: 3.", metavar="X"),
    ] = None,
    auc_tolerance: Annotated[
        float | None,
        o.option(
            UNLEARNING, "For forget: how far from 0.5 an AUC may lie. Default: 0.1.", metavar="T"
        ),
    ] = None,
    detector: Annotated[
        str | None,
        o.option(UNLEARNING, "For o3: a text encoder. Default: all-MiniLM-L6-v2.", metavar="MODEL"),
    ] = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
) -> None:
    """Mend a failed audit, and check the result on unseen items."""
    flags = dict(locals())
    with guarded():
        arguments = o.library_arguments({**flags, "rows": None if rows is None else _rows(rows)})
        report = _call(assay.repair, arguments)
        conclude(report, out, as_json=as_json, allow_undecided=allow_undecided)


def _rows(text: str) -> list[int]:
    numbers: list[int] = []
    for part in re.split(r"[,\s]+", text.strip(", []")):
        found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not span or len(numbers) + len(span) > _MOST_ROWS:
            raise InputError(
                f"--rows takes up to {_MOST_ROWS:,} numbers, as in 3,8,20-25. "
                f"It cannot take {shorten(part)!r}."
            )
        numbers += span
    return numbers
