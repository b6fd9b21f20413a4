"""What a reader needs to believe a finding: slices and examples."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from assay.core.report import Example, Slice
from assay.core.text import shorten
from assay.gate.scores import Scores

ExampleKind = Literal["worse", "better", "error", "low"]

LONGEST_TEXT = 2000
MOST_SLICES = 40
_MOST_COLUMNS = 8
_MOST_EXAMPLES: dict[ExampleKind, int] = {"worse": 40, "better": 15, "error": 10, "low": 40}


def slices_of(scores: Scores, columns: Mapping[str, Sequence[str]], *, chosen: bool) -> list[Slice]:
    """Mean scores by each column's values. Columns not `chosen` are used only if they have few."""
    by_column = []
    for column, cells in columns.items():
        counts = Counter(cells)
        if chosen:
            by_column.append(_slices(scores, column, _few_labels(cells, counts)))
        elif 1 < len(counts) <= min(MOST_SLICES, len(cells) / 3) and max(map(len, counts)) <= 60:
            by_column.append(_slices(scores, column, cells))
    return [each for slices in by_column[: None if chosen else _MOST_COLUMNS] for each in slices]


def _few_labels(cells: Sequence[str], counts: Counter[str]) -> Sequence[str]:
    """Numbers become quartiles, and rare texts become one label."""
    if len(counts) <= MOST_SLICES:
        return cells
    try:
        numbers = np.array([float(cell) if cell.strip() else math.nan for cell in cells])
    except ValueError:
        common = {cell for cell, _ in counts.most_common(MOST_SLICES - 1)}
        return [cell if cell in common else "(others)" for cell in cells]
    edges = np.unique(np.quantile(numbers[np.isfinite(numbers)], [0, 0.25, 0.5, 0.75, 1]))
    names = [f"{low:g} to {high:g}" for low, high in pairwise(edges)]
    places = np.searchsorted(edges[1:-1], numbers)
    return [
        names[at] if known else "" for at, known in zip(places, np.isfinite(numbers), strict=True)
    ]


def _slices(scores: Scores, column: str, cells: Sequence[str]) -> list[Slice]:
    numbers = {label: number for number, label in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter((numbers[cell] for cell in cells), np.intp, len(cells))
    complete = ~np.any([np.isnan(values) for values in scores.by_role.values()], axis=0)
    sizes = np.bincount(codes[complete], minlength=len(numbers))
    totals = {
        role: np.bincount(codes[complete], values[complete], len(numbers))
        for role, values in scores.by_role.items()
    }
    slices = [
        Slice(
            column=column,
            label=shorten(label.strip()) or "(blank)",
            rows=int(sizes[number]),
            scores={role: float(total[number] / sizes[number]) for role, total in totals.items()},
        )
        for label, number in numbers.items()
        if sizes[number]
    ]
    sign = -1 if scores.scale.lower_is_better else 1

    def merit(each: Slice) -> tuple[float, str]:
        *before, last = each.scores.values()
        return sign * (last - sum(before)), each.label

    return sorted(slices, key=merit)


def examples_of(scores: Scores, describe: Callable[[int, ExampleKind], Example]) -> list[Example]:
    """The rows that changed most, or for one model those that scored worst, and some errors."""
    sign = -1 if scores.scale.lower_is_better else 1
    if len(scores.by_role) == 2:
        merit = sign * scores.raw_changes
        kinds: dict[ExampleKind, NDArray[np.bool_]] = {"worse": merit < 0, "better": merit > 0}
    else:
        (values,) = scores.by_role.values()
        merit = sign * values
        kinds = {"low": merit < sign * (scores.scale.low if sign < 0 else scores.scale.high)}
    kinds["error"] = np.isnan(merit)
    examples = []
    for kind, mask in kinds.items():
        rows = np.flatnonzero(mask)
        order = np.argsort(-merit[rows] if kind == "better" else merit[rows], kind="stable")
        examples += [describe(int(row), kind) for row in rows[order[: _MOST_EXAMPLES[kind]]]]
    return examples
