"""Implication rules, and the partial order that they make."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from assay.core.errors import InputError
from assay.core.files import user_path
from assay.core.text import shorten
from assay.data.decoding import decode, read_bytes
from assay.data.reader import read_table, split_source
from assay.data.table import cell_text
from assay.privacy.counts.conditions import Condition, split_unquoted
from assay.stats.posets.bipartitions import Order
from assay.stats.posets.noise import closure

MOST_COUNTS = 500
_ARROW = r"-+>|=>|→|⇒|\simplies\s"
_TABLES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
_ROLES = {"if": ["child", "from", "condition"], "then": ["parent", "to", "implies", "requires"]}
_CURLY_QUOTES = str.maketrans("“”", '""')

_Chain = tuple[str, list[str]]
"""Where a rule was written, and its conditions, each of which implies the next."""


@dataclass(frozen=True)
class Rules:
    conditions: list[Condition]
    below: Order
    """`below[i, j]`: whoever meets condition i meets condition j."""


def read_rules(file: str | Path | None, lines: Sequence[str]) -> Rules:
    chains = [*(_in_file(str(file)) if file is not None else ())]
    chains += [("--rule", _conditions(line)) for line in lines]
    numbers: dict[Condition, int] = {}
    stated: list[tuple[int, int]] = []
    for where, texts in chains:
        chain = [numbers.setdefault(Condition.parse(text, where), len(numbers)) for text in texts]
        stated += pairwise(chain)
        if len(numbers) > MOST_COUNTS:
            raise InputError(f"The rules name over {MOST_COUNTS} counts, the limit. Split them.")
    if not numbers:
        raise InputError(
            "There is nothing to count. Give --rules FILE, or --rule 'smokes daily -> smokes'."
        )
    conditions = list(numbers)
    direct = np.array([[first.implies(second) for second in conditions] for first in conditions])
    for first, second in stated:
        direct[first, second] = True
    below = closure(direct)
    if below.diagonal().any():
        circle = " -> ".join(shorten(conditions[at].name) for at in _cycle(direct, below))
        raise InputError(
            f"The rules go round in a circle: {circle}. Reverse a rule that is the wrong way "
            "round, or count just one of the conditions that always go together."
        )
    return Rules(conditions, below)


def _conditions(line: str) -> list[str]:
    return split_unquoted(line.translate(_CURLY_QUOTES), _ARROW)


def _in_file(source: str) -> Iterator[_Chain]:
    path = user_path(split_source(source)[0])
    if path.suffix.lower() not in _TABLES:
        for number, line in enumerate(decode(read_bytes(path), source, None, []).splitlines(), 1):
            rule = split_unquoted(line.strip("\ufeff\x1a"), r"(?:^|\s)#(?:\s|$)|^\s*#")[0]
            if rule := re.sub(r"^[-*•]\s+", "", rule):
                yield f"{source}, line {number}", _conditions(rule)
        return
    table = read_table(source, {name for role, more in _ROLES.items() for name in (role, *more)})
    columns = table.assign(_ROLES, {})
    if len(columns) < 2:
        raise InputError(
            f"{table.source} needs the columns `if` and `then`. Or write one rule a line in a .txt "
            "file, as in `smokes daily -> smokes`."
        )
    for row in range(len(table)):
        cells = (cell_text(table.columns[columns[role]][row]).strip() for role in _ROLES)
        yield table.where(row), [cell for cell in cells if cell]


def _cycle(direct: Order, below: Order) -> list[int]:
    start = int(below.diagonal().argmax())
    reached, parents = breadth_first_order(direct, start, return_predecessors=True)
    path = [start, int(next(each for each in reached if direct[each, start]))]
    while path[-1] != start:
        path.append(int(parents[path[-1]]))
    return path[::-1]
