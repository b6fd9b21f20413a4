"""The two layouts of a folder of graphs, read as far as lists of nodes and edges."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assay.core.errors import InputError, suggest
from assay.core.text import shorten
from assay.data.decoding import load_text
from assay.data.graph_features import Described
from assay.data.numbers import DecimalMark
from assay.data.reader import read_table
from assay.data.table import Table, all_names, cell_text, plain_name

_ROLES = {
    "graph": ("graph_id", "molecule", "molecule_id"),
    "node": ("node_id", "id"),
    "source": ("src", "from", "source_id"),
    "target": ("dst", "to", "target_id"),
    "label": ("class", "y", "graph_label"),
    "split": ("set",),
}
# What the table reader calls the row numbers that pandas and R write without a title.
_ROW_NUMBERS = ("column_1", "unnamed_0")


@dataclass(frozen=True)
class GraphReading:
    """The user's say in how graphs are read."""

    columns: Mapping[str, str] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    """Columns that are no features."""
    encoding: str | None = None
    decimal: DecimalMark | None = None
    facts: Sequence[str] = ()
    """Like `ignore`, for columns that need not be there."""


@dataclass(frozen=True)
class Listing:
    """The nodes and edges of all graphs together."""

    names: list[str]
    labels: dict[str, str]
    splits: dict[str, str]
    owners: NDArray[np.int64]
    """Each node's graph."""
    node_names: Sequence[str]
    node_facts: Mapping[str, Sequence[Any]]
    nodes: Described
    ends: NDArray[np.int64]
    edges: Described
    notes: list[str] = field(default_factory=list)


def read_tu(adjacency: Path, reading: GraphReading) -> Listing:
    """The format of Morris et al. (2020), in which nodes and graphs are numbered from 1."""

    def path(part: str) -> Path:
        return adjacency.with_name(f"{adjacency.name.removesuffix('A.txt')}{part}.txt")

    def columns(kind: str, rows: int) -> dict[str, Sequence[str]]:
        found: dict[str, Sequence[str]] = {}
        for word in ("label", "attribute"):
            if (file := path(f"{kind}_{word}s")).exists():
                for at, cells in enumerate(zip(*_lines(file, rows), strict=True), 1):
                    found[word if at == 1 else f"{word} {at}"] = cells
        return found

    def described(kind: str, rows: int, given: Mapping[str, Sequence[str]]) -> Described:
        return Described(
            rows,
            _without(given, [*reading.ignore, *reading.facts]),
            lambda row: f"{path(kind + '_*')}, line {row + 1}",
            categories=[name for name in given if name.startswith("label")],
        )

    owners = _numbered(path("graph_indicator"), 1, None)[:, 0]
    if not len(owners):
        raise InputError(f"{path('graph_indicator')} is empty. It needs a line for each node.")
    ends = _numbered(adjacency, 2, len(owners))
    names = [str(number + 1) for number in range(owners.max() + 1)]
    labels = columns("graph", len(names)).get("label", ())
    nodes, edges = columns("node", len(owners)), columns("edge", len(ends))
    _check_ignored(reading, [*nodes, *edges])
    return Listing(
        names,
        dict(zip(names, labels, strict=False)),
        {},
        owners,
        [str(number + 1) for number in range(len(owners))],
        nodes,
        described("node", len(owners), nodes),
        ends,
        described("edge", len(ends), edges),
    )


def _lines(path: Path, count: int | None) -> list[list[str]]:
    rows = [
        re.split(r"\s*,\s*|\s+", line.strip()) for line in load_text(path).rstrip().splitlines()
    ]
    if count is not None and len(rows) != count:
        raise InputError(
            f"{path} has {len(rows):,} lines, and the other files call for {count:,}. "
            "One may be cut short: copy the folder again."
        )
    for number, cells in enumerate(rows, 1):
        if len(cells) != len(rows[0]) or not all(cells):
            raise InputError(f"{path}, line {number} has too few or too many values. Correct it.")
    return rows


def _numbered(path: Path, width: int, most: int | None) -> NDArray[np.int64]:
    rows = _lines(path, None)
    most = most or len(rows)
    for number, cells in enumerate(rows, 1):
        if len(cells) != width or not all(
            cell.isdecimal() and len(cell) < 12 and 1 <= int(cell) <= most for cell in cells
        ):
            raise InputError(
                f"{path}, line {number} is {shorten(', '.join(cells))!r}. It needs "
                f"{'two whole numbers' if width == 2 else 'a whole number'} from 1 to {most:,}."
            )
    return np.array([list(map(int, cells)) for cells in rows], np.int64).reshape(-1, width) - 1


def read_tables(folder: Path, reading: GraphReading) -> Listing:
    """`nodes`, `edges` and, for labels, `graphs`. Other columns of the first two are features."""
    for role in reading.columns.keys() - _ROLES.keys():
        raise InputError(f"There is no column role {role!r}. {suggest(role, _ROLES)}")
    nodes, node_roles = _table(folder, "nodes", ["node"], ["graph"], reading)
    shared = ["graph"] if "graph" in node_roles else []
    edges, edge_roles = _table(folder, "edges", ["source", "target", *shared], [], reading)
    _check_ignored(reading, [*nodes.columns, *edges.columns])
    node_graphs, node_names = (_keys(nodes, node_roles.get(role)) for role in ("graph", "node"))
    rows = _unique(nodes, list(zip(node_graphs, node_names, strict=True)), "node")
    ends = np.empty((len(edges), 2), np.int64)
    for side, role in enumerate(("source", "target")):
        keys = zip(
            _keys(edges, edge_roles.get("graph")), _keys(edges, edge_roles[role]), strict=True
        )
        for row, key in enumerate(keys):
            if key not in rows:
                raise InputError(
                    f"{edges.where(row)}: graph {key[0]} has no node {key[1]!r}. "
                    f"List every node in {nodes.source}."
                )
            ends[row, side] = rows[key]
    positions = {name: at for at, name in enumerate(dict.fromkeys(node_graphs))}
    facts: dict[str, dict[str, str]] = {"label": {}, "split": {}}
    notes = [*nodes.notes, *edges.notes]
    if _files(folder, "graphs"):
        graphs, roles = _table(folder, "graphs", ["graph"], list(facts), reading)
        notes += graphs.notes
        for name, row in _unique(graphs, _keys(graphs, roles["graph"]), "graph").items():
            positions.setdefault(name, len(positions))
            for role in facts.keys() & roles.keys():
                if text := cell_text(graphs.columns[roles[role]][row]).strip():
                    facts[role][name] = text
    return Listing(
        list(positions),
        facts["label"],
        facts["split"],
        np.array([positions[name] for name in node_graphs], np.int64),
        node_names,
        _without(nodes.columns, [*node_roles.values(), *_ROW_NUMBERS]),
        _described(nodes, node_roles, reading),
        ends,
        _described(edges, edge_roles, reading),
        notes,
    )


def _files(folder: Path, name: str) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.name.lower().split(".")[0] == name)


def _table(
    folder: Path, name: str, needed: Sequence[str], optional: Sequence[str], reading: GraphReading
) -> tuple[Table, dict[str, str]]:
    files = _files(folder, name)
    if len(files) != 1:
        raise InputError(
            f"{folder} holds {' and '.join(path.name for path in files) or f'no {name}.csv'}. It "
            "needs one table of nodes and one of edges, or the TU format's NAME_A.txt."
        )
    roles = {role: _ROLES[role] for role in (*needed, *optional)}
    chosen = {role: column for role, column in reading.columns.items() if role in roles}
    expected = all_names(roles) | set(map(plain_name, chosen.values()))
    table = read_table(files[0], expected, encoding=reading.encoding)
    found = table.assign(roles, chosen)
    for role in needed:
        if role not in found:
            raise InputError(f"{table.source} has no {role} column. Name it: --column {role}=NAME")
    return table, found


def _keys(table: Table, column: str | None) -> list[str]:
    if column is None:
        return ["1"] * len(table)
    keys = [cell_text(cell).strip() for cell in table.columns[column]]
    if "" in keys:
        raise InputError(f"{table.where(keys.index(''))} has no {column}. Fill it in.")
    return keys


def _unique(table: Table, keys: Sequence[Any], noun: str) -> dict[Any, int]:
    rows: dict[Any, int] = {}
    for row, key in enumerate(keys):
        if rows.setdefault(key, row) != row:
            raise InputError(f"{table.where(row)} lists a {noun} for the second time. Remove it.")
    return rows


def _without(
    columns: Mapping[str, Sequence[Any]], names: Sequence[str]
) -> dict[str, Sequence[Any]]:
    unwanted = set(map(plain_name, names))
    return {name: cells for name, cells in columns.items() if plain_name(name) not in unwanted}


def _check_ignored(reading: GraphReading, columns: Sequence[str]) -> None:
    for name in reading.ignore:
        if plain_name(name) not in map(plain_name, columns):
            raise InputError(f"There is no column {name!r} to ignore. {suggest(name, columns)}")


def _described(table: Table, roles: Mapping[str, str], reading: GraphReading) -> Described:
    columns = _without(
        table.columns, [*roles.values(), *reading.ignore, *reading.facts, *_ROW_NUMBERS]
    )
    return Described(len(table), columns, table.where, table.delimiter == ";", reading.decimal)
