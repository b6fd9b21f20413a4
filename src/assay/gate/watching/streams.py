"""Pairs of scores from a file or from standard input."""

from collections.abc import Callable, Generator, Iterable
from pathlib import Path

import numpy as np

from assay.core.errors import InputError
from assay.core.text import digest, shorten
from assay.data.growing import follow_file, read_standard_input
from assay.data.reader import TableSource, read_table
from assay.data.results.base import Reading
from assay.data.results.tables import expected_names, table_results
from assay.data.table import Table, cell_text
from assay.gate.watching.monitor import Batch
from assay.stats.shift import Floats


def stream_batches(
    source: TableSource, reading: Reading, *, follow: bool, every: float
) -> Generator[Batch]:
    expected = expected_names(reading)
    tables: Iterable[Table | None]
    if source == "-":
        tables = read_standard_input(expected, reading.encoding)
    elif follow and isinstance(source, str | Path):
        tables = follow_file(Path(source), expected, reading.encoding, every)
    else:
        tables = [read_table(source, expected, encoding=reading.encoding)]
    is_file = isinstance(source, str | Path) and source != "-"
    history = ""
    for table in tables:
        if table is None:
            history = ""
            continue
        results = table_results(table, reading)
        if [each.model for each in results] != list(reading.models):
            raise InputError(
                f"{table.source} must have one column of scores for each model; it has "
                f"{shorten(', '.join(map(repr, table.columns)), 300)}. Name them with --baseline "
                "and --candidate."
            )
        scores = np.column_stack([each.scores for each in results])
        keys = list(results[0].ids) if results[0].identified else None
        if groups := results[0].fields.get("group"):
            # Rows of a group are not independent, so only its first is used.
            keys = [cell_text(group).strip() for group in groups]
            if "" in keys:
                raise InputError(f"{table.where(keys.index(''))} has no group. Fill it in.")
        if keys is None and is_file:
            # Without ids, a row is known by all that the file holds up to it.
            keys = [history := digest(history, pair) for pair in scores.tolist()]
        yield Batch(rescaled(scores, reading.range or (0.0, 1.0), table.where), keys)


def rescaled(scores: Floats, limits: tuple[float, float], where: Callable[[int], str]) -> Floats:
    low, high = limits
    if (outside := np.argwhere((scores < low) | (scores > high))).size:
        row, side = outside[0]
        raise InputError(
            f"{where(row)}: the score {scores[row, side]:g} is outside {low:g} to {high:g}. "
            "State the true range with --range LO HI."
        )
    return (scores - low) / (high - low)
