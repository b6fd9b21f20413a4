"""Metrics that the table holds already."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assay.checks.calibrated import Source
from assay.core.errors import InputError
from assay.data.results.base import Reading
from assay.data.results.scores import read_scores
from assay.data.suite import SUITE_COLUMNS
from assay.data.table import cell_text, is_blank, plain_name
from assay.data.winners import SIDES
from assay.judges.calibrating.judgments import PROMPT_NAMES, Judgments, listed, matching
from assay.stats.arguments import Floats

_NO_METRIC = re.compile(
    r"(.*_)?(id|idx|index)|(unnamed|column)(_\d+)?|answer|reference"
    r"|(.*_)?(human|annotator|rater|worker|rating|winner)s?\d*(_.*)?"
)


@dataclass(frozen=True)
class Measured:
    """One metric's values, by judged row and side."""

    name: str
    values: Floats
    source: Source | None = None
    range: tuple[float, float] | None = None
    lower_is_better: bool | None = None
    trouble: str | None = None
    """Why the first missing value is missing."""


def column_metrics(judged: Judgments, reading: Reading, ignore: Sequence[str]) -> list[Measured]:
    """The metrics that `reading` names, or else every column of numbers that could be one."""
    table, rows = judged.table, judged.rows
    taken = {*judged.columns, *judged.roles.values()}
    taken |= {table.column_named(name) for name in reading.columns.values() if name}
    taken |= set(table.matching(PROMPT_NAMES | {*SUITE_COLUMNS["id"]}))
    for name in taken.intersection(reading.metrics):
        raise InputError(f"{name!r} holds the judgments or the text, so it cannot be a --metric.")
    free = [name for name in table.columns if name not in taken]
    offered = _pairs(free) if judged.paired else {name: [name] for name in free}
    if not offered and reading.metrics:
        raise InputError(_none_found(judged))
    what = "pair of columns for the metric" if judged.paired else "metric column"
    skipped = matching(ignore, offered, what)
    names = [x for x in matching(reading.metrics or offered, offered, what) if x not in skipped]
    if not reading.metrics:
        numeric = [name for name in free if _holds_numbers(table.columns[name])]
        names = [
            name
            for name in names
            if set(offered[name]) <= set(numeric) and not _NO_METRIC.fullmatch(plain_name(name))
        ]
        _note_the_guess(judged, names, numeric, [x for y in names + skipped for x in offered[y]])
    return [
        Measured(
            name, np.column_stack([read_scores(table, x, reading)[rows] for x in offered[name]])
        )
        for name in names
    ]


def _note_the_guess(
    judged: Judgments, names: list[str], numeric: list[str], settled: list[str]
) -> None:
    if not names:
        raise InputError(_none_found(judged))
    unused = [name for name in numeric if name not in settled]
    judged.table.notes.append(
        f"Columns of numbers were taken as metrics: {listed(names)}. If people wrote any of them, "
        "leave it out with --ignore, or name the metrics with --metric."
        + (f" Not taken: {listed(unused)}." if unused else "")
    )


def _none_found(judged: Judgments) -> str:
    form = "two columns, such as bleu_left and bleu_right" if judged.paired else "a column"
    return (
        f"{judged.table.source} has no columns of metrics. Give each metric {form}, or compute "
        "some from the text, as in --scorer chrf."
    )


def _holds_numbers(cells: Sequence[object]) -> bool:
    """Mostly, so that a stray text is pointed out and does not hide its column."""
    texts = [cell_text(cell).strip() for cell in cells[:: len(cells) // 1000 + 1]]
    texts = [text for text in texts if not is_blank(text) and text.casefold() not in ("na", "n/a")]
    number = re.compile(r"[-+−]?[.,]?\d[\d.,' ]*(e[-+]?\d+)?%?|true|false|nan", re.IGNORECASE)
    return 2 * sum(bool(number.fullmatch(text)) for text in texts) >= len(texts)


def _pairs(columns: list[str]) -> dict[str, list[str]]:
    """Such as `bleu` for `bleu_a` and `bleu_b`. Digits come last, because of `rouge1`."""
    found: dict[str, list[str]] = {}
    free = {name.casefold(): name for name in columns}
    for first, second in SIDES:
        gap = "[ _.-]*" if first.isdigit() else "[ _.-]+"
        for form in (
            rf"(?P<name>.+?){gap}(?P<side>{first})",
            rf"(?P<side>{first}){gap}(?P<name>.+)",
        ):
            for column in list(free.values()):
                if not (match := re.fullmatch(form, column, re.IGNORECASE)):
                    continue
                start, end = match.span("side")
                twin = (column[:start] + second + column[end:]).casefold()
                if twin in free and column.casefold() in free and match["name"] not in found:
                    found[match["name"]] = [free.pop(column.casefold()), free.pop(twin)]
    return found
