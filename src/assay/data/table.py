"""A table in memory, and how rows of cells or records become one."""

import datetime
import json
import math
import re
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from assay.core.errors import InputError, suggest
from assay.core.text import shorten
from assay.data.limits import MAX_CELLS, MAX_COLUMNS, MAX_ROWS

HEADER_SEARCH_ROWS = 30
CLASS_NAME = "name of the label"
"""A column that assay adds, for a Hugging Face data set's numbered classes."""

NumberedRow = tuple[int, Sequence[Any]]


def plain_name(name: str) -> str:
    """`Best Answer`, `best-answer` and `bestAnswer` are all `best_answer`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).casefold()
    return re.sub(r"[\W_]+", "_", words).strip("_")


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell or cell.isspace()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def cell_text(cell: Any) -> str:
    """A cell as its author would read it: `8`, not `8.0`; a date without its midnight."""
    if isinstance(cell, str):
        return cell
    if is_blank(cell):
        return ""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e16 else repr(cell)
    if isinstance(cell, bool | dict | list | tuple):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date().isoformat()
    return str(cell)


@dataclass
class Table:
    """Columns of equal length. `places` holds each row's number in its file."""

    source: str
    columns: dict[str, list[Any]]
    places: Sequence[int]
    place_word: str = "row"
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What the numbers in a column stand for, where a Hugging Face data set says."""

    def __len__(self) -> int:
        return len(self.places)

    def where(self, row: int) -> str:
        return f"{self.source}, {self.place_word} {self.places[row]}"

    def listing(self) -> str:
        """Its columns, for a message."""
        return shorten(", ".join(map(repr, self.columns)), 300)

    def row(self, row: int) -> dict[str, Any]:
        return {name: cells[row] for name, cells in self.columns.items()}

    def matching(self, names: Collection[str]) -> list[str]:
        """The columns whose plain name is among `names`."""
        return [column for column in self.columns if plain_name(column) in names]

    def column_named(self, name: str) -> str:
        """The column that the user means by `name`."""
        if name in self.columns:
            return name
        found = self.matching({plain_name(name)})
        if len(found) != 1:
            raise InputError(f"{self.source} has no column {name!r}. {suggest(name, self.columns)}")
        return found[0]

    def assign(
        self, roles: Mapping[str, Sequence[str]], chosen: Mapping[str, str]
    ) -> dict[str, str]:
        """Find each role's column: the one `chosen`, else its own name, else its one other name."""
        for role in chosen.keys() - roles.keys():
            raise InputError(f"There is no column role {role!r}. {suggest(role, roles)}")
        found = {role: self.column_named(name) for role, name in chosen.items() if name}
        for role, other_names in roles.items():
            if role in chosen:
                continue
            for names in ([role], other_names):
                free = [name for name in self.matching(names) if name not in found.values()]
                if len(free) > 1:
                    raise InputError(
                        f"In {self.source}, the {role} could be "
                        f"{' or '.join(map(repr, free))}. Say which: --column '{role}={free[0]}'"
                    )
                if free:
                    found[role] = free[0]
                    break
        return found


def class_column(
    class_names: Mapping[str, Sequence[str]], columns: Mapping[str, Iterable[Any]]
) -> list[str | None]:
    """The cells of `CLASS_NAME`. There are none unless one column alone has numbered classes."""
    if len(class_names) != 1:
        return []
    ((column, names),) = class_names.items()
    return list(map(dict(enumerate(names)).get, columns[column]))


def check_size(source: str, rows: int, columns: int) -> None:
    for count, limit, noun in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(f"{source} has more than {limit:,} {noun}, the limit. Split it.")


def all_names(roles: Mapping[str, Iterable[str]]) -> set[str]:
    """Each role's own name, and its other names."""
    return {*roles, *chain.from_iterable(roles.values())}


def known_names(cells: Sequence[Any], expected: Collection[str]) -> int:
    """How many of the cells are column names that the caller expects."""
    return sum(
        isinstance(cell, str) and len(cell) < 200 and plain_name(cell) in expected for cell in cells
    )


def find_header(rows: Sequence[NumberedRow], expected: Collection[str]) -> int:
    """The header's position among the first rows, which may start with titles."""
    widths = [sum(not is_blank(cell) for cell in cells) for _, cells in rows]
    named = [known_names(cells, expected) for _, cells in rows]
    first = next((at for at, count in enumerate(named) if count), None)
    if first is None:
        return next(at for at, width in enumerate(widths) if 2 * width > max(widths))
    # A title such as "Model: x" can hold a known name too, but is narrower than the header.
    for at in range(first + 1, min(first + 6, len(rows))):
        needed = named[first] + (widths[first] > 1)
        if widths[at] > widths[first] and named[at] >= needed:
            first = at
    return first


def table_from_cells(
    source: str, rows: Iterable[NumberedRow], expected: Collection[str], place_word: str
) -> Table:
    """Build a table from a sheet or delimited text, skipping titles and blank rows."""
    filled = (row for row in rows if not all(map(is_blank, row[1])))
    head = list(islice(filled, HEADER_SEARCH_ROWS))
    if not head:
        return Table(source, {}, [])
    start = find_header(head, expected)
    header = list(head[start][1])
    check_size(source, 0, len(header))
    columns: list[list[Any]] = [[] for _ in header]
    places = array("q")
    width = len(header)
    for place, cells in chain(head[start + 1 :], filled):
        if len(cells) != width:
            if not all(map(is_blank, cells[width:])):
                raise InputError(
                    f"{source}, {place_word} {place} has {len(cells)} cells, and the header has "
                    f"{width}: {shorten(repr(list(cells)))}. Put quotes around a value that holds "
                    "the separator, or name the extra column."
                )
            cells = [*cells[:width], *[None] * (width - len(cells))]
        # Joined files repeat their header.
        if cells[0] == header[0] and width > 1 and list(cells) == header:
            continue
        for column, cell in zip(columns, cells, strict=True):
            column.append(cell)
        places.append(place)
        if not len(places) % 4096:
            check_size(source, len(places), width)
    table = Table(source, _name_columns(source, header, columns, expected), places, place_word)
    if start:
        table.notes.append(
            f"{source}: the header is {place_word} {head[start][0]}; what is above it was skipped."
        )
    return table


def _name_columns(
    source: str, header: list[Any], columns: list[list[Any]], expected: Collection[str]
) -> dict[str, list[Any]]:
    named: dict[str, list[Any]] = {}
    for position, (title, cells) in enumerate(zip(header, columns, strict=True), 1):
        name = cell_text(title).replace("\ufeff", "").strip()
        if (not name and all(map(is_blank, cells))) or named.get(name) == cells:
            continue
        if name in named and plain_name(name) in expected:
            raise InputError(f"{source} has two different columns named {name!r}. Rename one.")
        named[name if name and name not in named else f"{name or 'column'} {position}"] = cells
    return named


def table_from_records(source: str, records: Iterable[tuple[int, Any]], place_word: str) -> Table:
    """Build a table from mappings, which need not all have the same keys."""
    columns: dict[str, list[Any]] = {}
    places = array("q")
    for place, record in records:
        if not isinstance(record, (dict, Mapping)):
            raise InputError(
                f"{source}, {place_word} {place} is {shorten(repr(record))}, not an object. "
                'Write each row with its column names, as in {"prompt": "…"}.'
            )
        if not record:
            continue
        if not record.keys() <= columns.keys():
            check_size(source, len(places), len(columns.keys() | record.keys()))
            columns |= {key: [None] * len(places) for key in record if key not in columns}
        for key, cells in columns.items():
            cells.append(record.get(key))
        places.append(place)
        if not len(places) % 4096:
            check_size(source, len(places), len(columns))
    return Table(source, _merge_spellings(columns), places, place_word)


def _merge_spellings(columns: dict[Any, list[Any]]) -> dict[str, list[Any]]:
    """Join keys such as `answer` and `Answer` where no row has both."""
    merged: dict[str, list[Any]] = {}
    first_spelling: dict[str, str] = {}
    for key, cells in columns.items():
        name = str(key)
        twin = first_spelling.setdefault(plain_name(name) or name, name)
        pairs = list(zip(merged[twin], cells, strict=True)) if twin != name else []
        if pairs and all(left is None or right is None for left, right in pairs):
            merged[twin] = [right if left is None else left for left, right in pairs]
        else:
            merged[name] = cells
    return merged
