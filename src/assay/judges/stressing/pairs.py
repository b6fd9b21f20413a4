"""Reading pairs of replies, with their gold labels and any stored verdicts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from assay.core.errors import InputError
from assay.core.messages import user_turn
from assay.data.item import Item
from assay.data.reader import TableSource, read_table
from assay.data.table import Table, cell_text, plain_name
from assay.data.winners import MODEL_COLUMNS, WINNER_NAMES, join_flags, read_winners, reply_columns
from assay.judges.prompts import prompt_key

ROLES = {
    "prompt": ["instruction", "question"],
    "input": ["context"],
    "first": reply_columns(0),
    "second": reply_columns(1),
    "winner": WINNER_NAMES,
    "answer": ["reference"],
    **MODEL_COLUMNS,
    "verdict": [],
    "swapped_verdict": [],
    "group": [],
}
_LLMBAR_ORDERS = {"verdict": "swap = False", "swapped_verdict": "swap = True"}


@dataclass(frozen=True)
class Labelled:
    """Each number is 1 where the first reply is the better, 0.5 for a tie, and NaN if unknown."""

    item: Item
    first: str
    second: str
    gold: float
    authors: tuple[str, str]
    stored: tuple[float, ...]
    """A judge's verdict in each order that the file has."""

    @cached_property
    def group(self) -> str:
        return self.item.group or prompt_key(self.item.messages)

    @property
    def better(self) -> str:
        return self.second if self.gold == 0 else self.first


def read_pairs(
    sources: Sequence[TableSource],
    columns: Mapping[str, str],
    codes: Sequence[str] | None,
    encoding: str | None,
) -> tuple[list[Labelled], list[str]]:
    """The pairs of all files, and notes on reading them."""
    expected = {*ROLES, *(name for names in ROLES.values() for name in names)}
    expected |= set(map(plain_name, columns.values()))
    tables = [read_table(source, expected, encoding=encoding) for source in sources]
    pairs = [pair for table in tables for pair in _pairs(table, columns, codes)]
    return pairs, [note for table in tables for note in table.notes]


def _pairs(
    table: Table, columns: Mapping[str, str], codes: Sequence[str] | None
) -> Iterator[Labelled]:
    _unpack_llmbar(table)
    if not columns.get("winner"):
        join_flags(table)
    found = table.assign(ROLES, columns)
    for role in ("prompt" if "input" not in found else "input", "first", "second"):
        if role not in found:
            raise InputError(
                f"{table.source} needs a prompt and two replies, and has no column for {role!r}. "
                f"Name it: --column {role}=NAME"
            )
    gold = [1.0 if "chosen" in plain_name(found["first"]) else math.nan] * len(table)
    if "winner" in found:
        gold = read_winners(table, found["winner"], codes, strict=True, roles=found)
    stored = [
        read_winners(table, found[x], codes, strict=False, roles=found)
        for x in _LLMBAR_ORDERS
        if x in found
    ]
    for at in range(len(table)):
        row = table.row(at)
        cells = {role: _text(row.get(found.get(role, "")), table, at) for role in ROLES}
        if not (prompt := "\n\n".join(filter(str.strip, [cells["prompt"], cells["input"]]))):
            raise InputError(f"{table.where(at)} has no prompt. Fill it in, or remove the row.")
        item = Item(
            str(table.places[at]),
            table.where(at),
            user_turn(prompt),
            answers=(cells["answer"],) if cells["answer"] else (),
            answer_cell=cells["answer"],
            group=cells["group"].strip() or None,
            row={name: cell_text(cell) for name, cell in row.items()},
        )
        authors = (cells["left"].strip(), cells["right"].strip())
        verdicts = tuple(each[at] for each in stored)
        yield Labelled(item, cells["first"], cells["second"], gold[at], authors, verdicts)


def _text(cell: Any, table: Table, at: int) -> str:
    if isinstance(cell, list) and cell and isinstance(cell[0], dict):
        raise InputError(
            f"{table.where(at)} holds a conversation where a text is expected. Give the prompt "
            "and each reply as text."
        )
    return cell_text(cell)


def _unpack_llmbar(table: Table) -> None:
    try:
        table.columns |= {
            role: [cell[0][order]["winner"] for cell in table.columns["results"]]
            for role, order in _LLMBAR_ORDERS.items()
        }
    except (LookupError, TypeError):
        return
