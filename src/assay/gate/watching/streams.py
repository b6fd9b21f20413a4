"""Pairs of scores from a file or from standard input."""

import logging
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from assay.checks.base import Scale
from assay.core.errors import InputError
from assay.core.text import digest
from assay.data.growing import follow_file, read_standard_input
from assay.data.reader import TableSource, read_table
from assay.data.results.base import Reading
from assay.data.results.tables import expected_names, table_results
from assay.data.table import Table, cell_text
from assay.gate.watching.monitor import Batch, Bookmark, WatchState
from assay.stats.arguments import Floats

_START: Bookmark = (0, "")


def stream_batches(
    source: TableSource, reading: Reading, state: WatchState, *, follow: bool, every: float
) -> Generator[Batch]:
    expected = expected_names(reading)
    if source == "-":
        batches = (
            _batch(table, reading) for table in read_standard_input(expected, reading.encoding)
        )
        if (first := next(batches, None)) is None:
            raise InputError(
                "Standard input held no pairs. Send a header such as baseline,candidate and then "
                "a line for each pair, or JSON Lines."
            )
        yield first
        yield from batches
    elif not isinstance(source, str | Path):
        yield _batch(read_table(source, expected), reading)
    elif follow:
        yield from _unread(
            follow_file(Path(source), expected, reading.encoding, every), reading, state
        )
    else:
        growing = state.folder is not None
        table = read_table(source, expected, encoding=reading.encoding, growing=growing)
        for note in table.notes:
            logging.getLogger(__name__).info("%s", note)
        yield from _unread([table], reading, state, whole=True)


def _unread(
    tables: Iterable[Table | None], reading: Reading, state: WatchState, *, whole: bool = False
) -> Generator[Batch]:
    """Skip what a file without ids held last time, which must be how it still begins."""
    (read, expected), (count, history) = state.fact("bookmark") or _START, _START
    for table in tables:
        if table is None:
            logging.getLogger(__name__).info("The file was replaced. Reading it from its start.")
            (read, expected), (count, history) = _START, _START
            continue
        batch = _batch(table, reading)
        if batch.keys is not None:
            yield batch
            continue
        known, changed = max(read - count, 0), whole and len(table) < read
        for pair in batch.pairs.tolist():
            count, history = count + 1, digest(history, pair)
            changed |= count == read and history != expected
        if changed:
            raise InputError(
                f"{table.source} no longer begins with the rows that this watch has read, and has "
                "no ids to tell old rows from new. Give rows an id. If all of them are new, send "
                "them once through standard input: assay watch - < FILE"
            )
        yield replace(batch, pairs=batch.pairs[known:], bookmark=(count, history))


def _batch(table: Table, reading: Reading) -> Batch:
    results = table_results(table, reading)
    if len(results) != 2 or any(len(each.ids) < len(table) for each in results):
        raise InputError(
            f"A watch takes one pair in each row: one column of scores for each model, and ids "
            f"that don't repeat. {table.source} has {table.listing()}. "
            "Name two columns with --baseline and --candidate."
        )
    keys = list(results[0].ids) if results[0].identified else None
    if groups := results[0].fields.get("group"):
        # Rows of a group are not independent, so only its first is used.
        keys = [cell_text(group).strip() for group in groups]
        if "" in keys:
            raise InputError(f"{table.where(keys.index(''))} has no group. Fill it in.")
    scores = np.column_stack([each.scores for each in results])
    return Batch(rescaled(scores, Scale(*reading.range or ()), table.where), keys)


def rescaled(scores: Floats, scale: Scale, where: Callable[[int], str]) -> Floats:
    """Scores from 0 to 1. A log-likelihood becomes a probability, which leaves a shift as large."""
    if (outside := np.argwhere(scale.excludes(scores))).size:
        row, side = outside[0]
        raise InputError(
            f"{where(row)}: the score {scores[row, side]:g} is outside {scale.low:g} to "
            f"{scale.high:g}. State the true range with --range LO HI."
        )
    shares = (scores - scale.low) / (scale.high - scale.low) if scale.bounded else np.exp(scores)
    return np.clip(shares, 0, 1)
