"""Signs that two sets of results are not what the user takes them for."""

from collections.abc import Iterator

import numpy as np

from assay.core.text import counted
from assay.data.results.base import Results
from assay.data.results.tables import COUNTER_NAMES
from assay.data.table import cell_text, plain_name
from assay.gate.comparing.pairing import Paired
from assay.gate.evidence import MOST_SLICES


def cautions(paired: Paired, *, common: bool) -> Iterator[str]:
    baseline, candidate = paired.sides.values()
    for side in (baseline, candidate):
        yield from side.results.notes
        if side.results.stopped_early and not common:
            yield (
                f"{side.results.source} stopped early, so its other items count as missing. "
                "Use --all-items."
            )
        if side.has_repeats and (column := _varies_within_an_id(side.results)):
            yield (
                f"In {side.results.source}, rows with one id were averaged as repeats, though "
                f"their {column} differs. If they are not repeats, pass --column 'metric={column}' "
                f"or --column 'model={column}'"
            )
    if common:
        yield (
            "Only items that have a score on both sides were compared. If the others are missing "
            "because they are hard, or because a run stopped early, the guarantee does not hold."
        )
    yield from _differing_answers(paired)
    if np.array_equal(baseline.means, candidate.means, equal_nan=True) and all(
        baseline.text("reply", item) == candidate.text("reply", item) for item in range(len(paired))
    ):
        yield f"Every result in {baseline.results.name} is identical. Are these two runs?"


def _varies_within_an_id(results: Results) -> str | None:
    items = len(set(results.ids))
    for column, cells in results.columns.items() if results.format == "table" else ():
        if plain_name(column).partition("_")[0] in COUNTER_NAMES | {"answer"}:
            continue
        texts = list(map(cell_text, cells))
        if (
            len(set(texts)) <= MOST_SLICES
            and len(set(zip(results.ids, texts, strict=True))) > items
        ):
            return column
    return None


def _differing_answers(paired: Paired) -> Iterator[str]:
    """A column named `answer` may hold the model's answer or the right one, so it only warns."""
    one, other = paired.sides.values()
    both = np.flatnonzero((one.rows >= 0) & (other.rows >= 0))
    for column in one.results.columns.keys() & other.results.columns.keys():
        if plain_name(column) == "answer" and one.results.format == "table":
            texts = (
                [cell_text(s.results.columns[column][row]) for row in s.rows[both]]
                for s in (one, other)
            )
            if differing := sum(map(str.__ne__, *texts)):
                yield (
                    f"The column {column!r} differs on {counted(differing, 'item')}. If it holds "
                    "the right answers, the two sides ran different suites."
                )
