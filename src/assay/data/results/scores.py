"""Scores as people write them: 0.85, 0,85, 85%, true, PASS."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assay.core.errors import InputError
from assay.core.text import shorten
from assay.data.limits import MAX_SCORE
from assay.data.numbers import plain_numbers
from assay.data.results.base import Reading
from assay.data.table import Table, cell_text

_RIGHT = "true yes y t pass passed correct right success ok c wahr vrai verdadero ✓ ✔ ✅"
_WRONG = "false no n f fail failed incorrect wrong failure i falsch faux falso ✗ ✘ ❌"
_ABSENT = "na n/a #n/a <na> nan null none error err timeout - – — ?"
SCORE_WORDS = {
    **dict.fromkeys(_RIGHT.split(), 1.0),
    **dict.fromkeys(_WRONG.split(), 0.0),
    **dict.fromkeys(["", *_ABSENT.split()], math.nan),
}


def read_scores(table: Table, column: str, reading: Reading) -> NDArray[np.float64]:
    """A column as numbers, with NaN where a score is missing."""
    cells = table.columns[column]
    scores = None
    if table.delimiter != ";" and reading.decimal != "comma":
        scores = _plain(cells)
    if scores is None:
        scores = _spelled(table, cells, column, reading)
    if (endless := np.abs(scores) > MAX_SCORE).any():
        raise InputError(
            f"{table.where(int(endless.argmax()))}: {column} is infinite or vast. Give a number, "
            "or leave the cell empty for an error."
        )
    return scores


def _plain(cells: Sequence[Any]) -> NDArray[np.float64] | None:
    try:
        return np.fromiter((math.nan if c is None or c == "" else float(c) for c in cells), float)
    except (ValueError, TypeError, OverflowError):
        return None


def _spelled(
    table: Table, cells: Sequence[Any], column: str, reading: Reading
) -> NDArray[np.float64]:
    texts = [cell_text(cell) for cell in cells]
    forms = {text: text.strip().casefold() for text in texts}
    numeric = [text for text, form in forms.items() if form not in SCORE_WORDS]

    def where(position: int) -> str:
        return table.where(texts.index(numeric[position]))

    plain = plain_numbers(
        [forms[text].removesuffix("%") for text in numeric],
        where,
        may_use_comma=table.delimiter == ";"
        or (table.delimiter == "\t" and "," in "".join(numeric)),
        decimal=reading.decimal,
    )
    # On a scale that runs to 100, 85% is 85.
    percent = 1 if reading.range and reading.range[1] == 100 else 100
    values = {text: SCORE_WORDS[form] for text, form in forms.items() if form in SCORE_WORDS}
    for position, (text, number) in enumerate(zip(numeric, plain, strict=True)):
        if number is None:
            raise InputError(
                f"{where(position)}: {shorten(text)!r} in {column} is not a score. Write a number, "
                "a percentage, true or false, pass or fail; leave the cell empty for an error."
            )
        values[text] = float(number) / (percent if forms[text].endswith("%") else 1)
    return np.fromiter(map(values.__getitem__, texts), float, len(texts))
