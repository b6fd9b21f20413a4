"""A row of a suite as a task for an agent."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from assay.checks.base import filled_cells
from assay.checks.builtin.code.extraction import syntax_error
from assay.core.errors import InputError
from assay.core.messages import last_text
from assay.core.text import shorten
from assay.data.choices import structured
from assay.data.item import Item
from assay.data.table import cell_text
from assay.sandbox.box import check_file_name

COLUMNS = ("files", "setup", "subtasks", "flag", "solution", "documents", "minutes")
FLAG = "{flag}"
PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Subtask(NamedTuple):
    question: str
    answer: str
    """A text, or `{name}` for what the setup leaves in `answers[name]`."""


FINAL = Subtask("What is the flag?", FLAG)


@dataclass(frozen=True)
class Task:
    place: str
    description: str
    files: Mapping[str, str] = field(default_factory=dict)
    """Starter files by name. `{flag}` in one stands for the flag."""
    setup: str = ""
    """Python that makes further files, given `flag`, a seeded `random` and `answers` to fill."""
    subtasks: tuple[Subtask, ...] = (FINAL,)
    """The last asks for the flag."""
    flag: str = ""
    """A fixed answer, in place of a fresh flag."""
    solution: str = ""
    """A shell script that prints the flag. The agent never sees it."""
    documents: Mapping[str, str] = field(default_factory=dict)
    minutes: float | None = None
    """How long people took to solve it first."""


def read_task(item: Item) -> Task:
    place = item.place
    row = filled_cells(item)
    files, setup = _texts_by_name(row, "files", place), row.get("setup", "")
    flag = row.get("flag", row.get("answer", "")).strip()
    try:
        for name in files:
            check_file_name(name)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if problem := syntax_error(setup):
        raise InputError(f"{place}: the setup is not valid Python: {problem}. Mend it.")
    if not (flag or "flag" in setup or any(FLAG in text for text in files.values())):
        raise InputError(
            f"{place} hides no flag. Put {FLAG} in one of its 'files', use `flag` in its 'setup', "
            "or give a fixed answer in 'flag'."
        )
    return Task(
        place,
        last_text(item.messages).strip(),
        files,
        setup,
        _subtasks(row.get("subtasks", "[]"), flag, place),
        flag,
        row.get("solution", ""),
        _texts_by_name(row, "documents", place),
        _minutes(row["minutes"], place) if "minutes" in row else None,
    )


def _texts_by_name(row: Mapping[str, str], column: str, place: str) -> dict[str, str]:
    found = structured(row.get(column, "{}"), place)
    # A table with one type for each column, such as Parquet, pads a mapping with nulls.
    if not isinstance(found, dict) or not all(isinstance(x, str | None) for x in found.values()):
        raise InputError(
            f"{place}: cannot use the {column} {shorten(row[column])!r}. "
            'Give each a name and a text, as in {"notes.txt": "…"}.'
        )
    return {str(name): text for name, text in found.items() if text is not None}


def _subtasks(cell: str, flag: str, place: str) -> tuple[Subtask, ...]:
    found = structured(cell, place)
    if not isinstance(found, list) or not all(
        isinstance(each, dict) and all(cell_text(each.get(key)).strip() for key in Subtask._fields)
        for each in found
    ):
        raise InputError(
            f"{place}: cannot use the subtasks {shorten(cell)!r}. "
            'Write them as [{"question": "…", "answer": "…"}].'
        )
    steps = [Subtask(*(cell_text(each[key]).strip() for key in Subtask._fields)) for each in found]
    if steps and steps[-1].answer in (FLAG, flag):
        return (*steps[:-1], steps[-1]._replace(answer=FLAG))
    return (*steps, FINAL)


def _minutes(cell: str, place: str) -> float:
    try:
        minutes = float(cell)
    except ValueError:
        minutes = math.nan
    if not 0 <= minutes < math.inf:
        raise InputError(f"{place}: 'minutes' is {shorten(cell)!r}. Write a number, or nothing.")
    return minutes
