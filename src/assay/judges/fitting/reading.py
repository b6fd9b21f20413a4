"""Preference pairs and rated replies, in the layouts that training data has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from assay.core.errors import InputError
from assay.core.messages import Messages, images_in, transcript
from assay.core.text import counted, shorten
from assay.data.reader import TableSource, read_table
from assay.data.results.base import Reading
from assay.data.results.scores import read_scores
from assay.data.table import Table, cell_text, plain_name
from assay.data.training_rows import TRAINING_COLUMNS, TrainingData, training_data
from assay.data.winners import WINNER_NAMES, join_flags, read_winners, reply_columns
from assay.judges.fitting.pairs import Labels
from assay.judges.prompts import prompt_key

MOST_REPLIES = 500_000

_RATING = {"rating": ["score", "reward", "label", "grade", "is_correct", "correct"]}
_PAIR_RATINGS = {
    f"{side}_rating": [f"{side}_score", f"score_{side}", f"rating_{side}", f"{side}_reward"]
    for side in ("chosen", "rejected")
}
_SIDES = {side: TRAINING_COLUMNS[side] for side in ("chosen", "rejected")}
_PROMPT_ROLES = ("messages", "prompt", "input", "system", "history", "image")
_REPLIES = {"first": reply_columns(0), "second": reply_columns(1)}
_WINNER = {"winner": WINNER_NAMES}
_ROLES = TRAINING_COLUMNS | _RATING | _PAIR_RATINGS | _REPLIES | _WINNER


@dataclass(frozen=True)
class Preferences:
    source: str
    exchanges: list[tuple[Messages, str]]
    """Each distinct reply with its prompt, in an order that does not depend on the file's."""
    labels: Labels
    notes: list[str]


class _File:
    """A table, for the columns that the reader of training data does not know."""

    def __init__(self, source: TableSource, reading: Reading) -> None:
        self._source = source
        named = {
            "completion" if role == "reply" else role: x for role, x in reading.columns.items()
        }
        self._reading = reading = replace(reading, columns=named)
        expected = {*_ROLES, *(name for names in _ROLES.values() for name in names)}
        expected |= set(map(plain_name, reading.columns.values()))
        self.table: Table = read_table(self._source, expected, encoding=reading.encoding)
        self.names = shorten(", ".join(map(repr, self.table.columns)), 300)
        # Refuses a role that does not exist, without looking for those not named.
        self.table.assign(_ROLES, dict.fromkeys(_ROLES, "") | dict(reading.columns))

    def find(self, roles: Mapping[str, list[str]]) -> list[str]:
        """The column of each role, or nothing unless all have one."""
        chosen = {role: name for role, name in self._reading.columns.items() if role in roles}
        found = self.table.assign(roles, chosen)
        return [found[role] for role in roles] if len(found) == len(roles) else []

    def pair_by_winner(self, codes: Sequence[str] | None) -> None:
        """Read two replies and their winner as chosen and rejected, if that is the layout."""
        table = self.table
        if self.find(_SIDES) or not (replies := self.find(_REPLIES)):
            return
        if not self._reading.columns.get("winner"):
            join_flags(table)
        if not (winner := self.find(_WINNER)):
            return
        roles = dict(zip(_REPLIES, replies, strict=True))
        points = read_winners(table, winner[0], codes, strict=True, roles=roles)
        if tied := [at for at, each in enumerate(points) if each not in (0, 1)]:
            if len(tied) == len(table):
                raise InputError(f"{table.source} has no row with a winner in {winner[0]!r}.")
            where = table.where(tied[0])
            table.notes.append(
                f"Left out {counted(len(tied), 'row')} with a tie or no winner (such as {where})."
            )
        self.pair(replies, points)

    def pair(self, replies: Sequence[str], points: Sequence[float]) -> None:
        """Keep the rows that have a winner, with their prompts and the two replies."""
        table = self.table
        roles = {role: TRAINING_COLUMNS[role] for role in _PROMPT_ROLES}
        chosen = {role: x for role, x in self._reading.columns.items() if role in roles}
        prompts = table.assign(roles, chosen)
        kept = [at for at, each in enumerate(points) if each in (0, 1)]
        columns = {role: [table.columns[x][at] for at in kept] for role, x in prompts.items()}
        for side, (first, second) in zip(_SIDES, (replies, replies[::-1]), strict=True):
            columns[side] = [table.columns[first if points[at] else second][at] for at in kept]
        self.table = replace(table, columns=columns, places=[table.places[at] for at in kept])
        self._reading = replace(self._reading, columns={})

    def rows(self, *, pairs: bool) -> TrainingData:
        table = self.table
        labels = table.matching({"label"})
        verdicts = {cell_text(cell).casefold() for name in labels for cell in table.columns[name]}
        if not pairs and "false" in verdicts:
            # Training leaves out the rows whose label is false, and here they are half the point.
            others = {name: x for name, x in table.columns.items() if name not in labels}
            table = replace(table, columns=others)
        columns = {role: x for role, x in self._reading.columns.items() if role in TRAINING_COLUMNS}
        data = training_data(table, self._source, pairs=pairs, columns=columns)
        for row in data.rows:
            if images_in(row.messages):
                raise InputError(
                    f"{table.where(row.number)} has an image, which a reward model cannot see. "
                    "Remove the row, or leave the images out with --column image="
                )
            if not row.messages:
                raise InputError(
                    f"{table.source} has no prompts and replies; it has {self.names}. Name them, "
                    "as in --column prompt=NAME --column reply=NAME."
                )
        return data


def read_pairs(source: TableSource, reading: Reading) -> TrainingData:
    file = _File(source, reading)
    if not file.find(_SIDES) and (replies := file.find(_REPLIES)):
        file.pair(replies, [1.0] * len(file.table))
    if not file.find(_SIDES):
        raise InputError(
            f"{file.table.source} has no chosen and rejected columns; it has {file.names}. Name "
            "the two replies, in either order: --column chosen=NAME --column rejected=NAME."
        )
    return file.rows(pairs=True)


def read_preferences(
    source: TableSource, reading: Reading, *, cross_prompt: bool, codes: Sequence[str] | None = None
) -> Preferences:
    """Pairs where the file has them, or else rated replies. Ratings of one reply are averaged."""
    file = _File(source, reading)
    if not reading.columns.get("rating"):
        file.pair_by_winner(codes)
    table = file.table
    paired = not reading.columns.get("rating") and bool(file.find(_SIDES))
    columns = file.find(_PAIR_RATINGS if paired else _RATING) if cross_prompt or not paired else []
    if not paired and not columns:
        raise InputError(
            f"{table.source} has neither pairs (prompt, chosen, rejected; or first, second, "
            f"winner) nor rated replies (prompt, reply, rating); it has {file.names}. Name them, "
            "as in --column rating=NAME."
        )
    if cross_prompt and not columns:
        raise InputError(
            f"Pairs across prompts need ratings, and {table.source} only says which of two replies "
            "is better. Add chosen_rating and rejected_rating, or leave out --cross-prompt."
        )
    data = file.rows(pairs=paired)
    rows, notes = data.rows, data.notes
    scores = np.array([read_scores(table, column, reading) for column in columns]).T
    if columns and (unrated := [row for row in rows if np.isnan(scores[row.number]).any()]):
        rows = [row for row in rows if not np.isnan(scores[row.number]).any()]
        where = table.where(unrated[0].number)
        notes.append(f"Left out {counted(len(unrated), 'row')} with no rating (such as {where}).")
    given = [
        (row.messages, reply)
        for row in rows
        for reply in (row.reply, row.rejected)
        if reply is not None
    ]
    exchanges = sorted(set(given), key=lambda x: (prompt_key(x[0]), transcript(x[0]), x[1]))
    if len(exchanges) > MOST_REPLIES:
        raise InputError(
            f"{table.source} has {len(exchanges):,} replies, and the limit is {MOST_REPLIES:,}. "
            "Fit on a sample of its prompts."
        )
    numbers = {each: number for number, each in enumerate(exchanges)}
    replies = np.array([numbers[each] for each in given], np.intp)
    keys = [prompt_key(messages) for messages, _ in exchanges]
    prompts = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    ratings = pairs = None
    if columns:
        values = scores[[row.number for row in rows]].ravel()
        ratings = (np.bincount(replies, values) / np.bincount(replies)).round(12)
        if repeats := len(given) - len(exchanges):
            notes.append(f"Averaged {counted(repeats, 'further rating')} of the same replies.")
    if paired:
        pairs = replies.reshape(-1, 2)
        pairs = pairs[np.lexsort(pairs.T[::-1])]
    labels = Labels(np.array([prompts[key] for key in keys], np.intp), ratings, pairs)
    return Preferences(table.source, exchanges, labels, notes)
