"""A table of pairwise judgments: which two models, and which of them won."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assay.core.errors import InputError
from assay.core.text import counted, loosely, shorten
from assay.data.reader import TableSource, read_table
from assay.data.table import Table, all_names, cell_text, plain_name
from assay.data.winners import FLAGS, MODEL_COLUMNS, decoded, join_flags, points_of

Codes = NDArray[np.intp]
Floats = NDArray[np.float64]

MAX_MODELS = 3_000

# Files often have several names of one role, such as an id and a text. The first found is used.
_COLUMNS = {
    **MODEL_COLUMNS,
    "winner": ["verdict", "preference", "preferred", "outcome", "result", "vote", "label"],
    "judge": ["judge_model", "reviewer", "evaluator", "annotator"],
    "prompt": ["prompt_id", "question_id", "instruction_id", "question", "instruction", "query"],
}
_NUMBER = re.compile(r"[-+]?(?:\d*[.,])?\d+")
_NAMED = 5


@dataclass(frozen=True)
class Judgments:
    """The usable rows. Models, prompts and judges are numbered from 0."""

    source: str
    models: list[str]
    """Sorted by name."""
    left: Codes
    right: Codes
    points: Floats
    """For `left`: 1, ½ or 0."""
    prompts: Codes | None
    judges: Codes | None
    judge_names: list[str]
    unreadable: dict[str, int]
    """For each model, the rows set aside for their verdict."""
    set_aside: int
    notes: list[str]


def listed(names: Iterable[str], most: int = _NAMED) -> str:
    """`a, b and 3 more`."""
    found = [shorten(name) for name in names]
    more = f" and {len(found) - most:,} more" if len(found) > most else ""
    return ", ".join(found[:most]) + more


def read_judgments(
    source: TableSource,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    codes: Sequence[str] | None = None,
) -> Judgments:
    """Read judgments. Rows that cannot be used are set aside, and `notes` says which."""
    chosen = dict(columns or {})
    expected = {*all_names(_COLUMNS), *FLAGS, "loser", *map(plain_name, chosen.values())}
    table = read_table(source, expected, encoding=encoding)
    if not chosen.get("winner"):
        join_flags(table)
    roles = _find_roles(table, chosen)
    names, (left, right) = _numbered(table.columns[roles["left"]], table.columns[roles["right"]])
    if len(names) - 1 > MAX_MODELS:
        raise InputError(
            f"{table.source} names {len(names) - 1:,} models in {roles['left']!r} and "
            f"{roles['right']!r}, and the limit is {MAX_MODELS:,}. Those columns should hold the "
            "models' names, not their replies: --column left=NAME --column right=NAME"
        )
    words, (verdicts,) = _numbered(table.columns[roles["winner"]])
    words = words if codes is None else decoded(words, codes)
    points = _points(table, words, verdicts, names, left, right)
    judge_names, (judges,) = _numbered(table.columns[roles["judge"]] if "judge" in roles else [])

    nameless = (left == 0) | (right == 0)
    alone = (left == right) & ~nameless
    unread = np.isnan(points) & ~nameless & ~alone
    usable = ~(nameless | alone | unread)
    _note(table, nameless, "a model's name is missing")
    _note(table, alone, f"a model meets itself: {_tally(names, left[alone])}")
    by = f", from {_tally(judge_names, judges[unread])}" if "judge" in roles else ""
    _note(table, unread, f"the verdict is unreadable: {_tally(words, verdicts[unread])}{by}")
    if not usable.any():
        raise InputError(
            f"{table.source} has no usable judgment. {' '.join(table.notes)} Each row needs two "
            "different models, and a winner: left, right, tie or the winning model's name."
        )
    ranked = np.bincount(left[usable], minlength=len(names)).astype(bool)
    ranked[right[usable]] = True
    if lost := [name for name, kept in zip(names, ranked, strict=True) if name and not kept]:
        table.notes.append(f"Not ranked, for want of a usable judgment: {listed(lost, 50)}.")
    models = [names[at] for at in np.flatnonzero(ranked)]
    _note_lookalikes(table, models)
    renumber = np.cumsum(ranked) - 1
    missed = np.bincount(np.concatenate([left[unread], right[unread]]), minlength=len(names))
    return Judgments(
        table.source,
        models,
        renumber[left[usable]],
        renumber[right[usable]],
        points[usable],
        _prompts(table, roles["prompt"], usable) if "prompt" in roles else None,
        judges[usable] if "judge" in roles else None,
        judge_names,
        dict(zip(names, missed.tolist(), strict=True)),
        int((~usable).sum()),
        table.notes,
    )


def _find_roles(table: Table, chosen: dict[str, str]) -> dict[str, str]:
    roles = table.assign(dict.fromkeys(_COLUMNS, ()), chosen)
    for role, names in _COLUMNS.items():
        free = (each for x in names for each in table.matching({x}) if each not in roles.values())
        if role not in roles and role not in chosen and (column := next(free, None)):
            roles[role] = column
    losers = table.matching({"loser"})
    if losers and "winner" in roles and not roles.keys() & {"left", "right"}:
        roles |= {"left": roles["winner"], "right": losers[0]}
    for role in ("left", "right", "winner"):
        if role not in roles:
            raise InputError(
                f"{table.source} has no {role} column; it has {table.listing()}. Judgments need "
                f"left and right, which name two models, and winner. "
                f"Name it: --column {role}=NAME"
            )
    return roles


def _numbered(*columns: Sequence[Any]) -> tuple[list[str], list[Codes]]:
    """The distinct texts, sorted, and each cell's place among them. A blank is number 0."""
    plain = [x if set(map(type, x)) <= {str} else list(map(cell_text, x)) for x in columns]
    cells = set().union(*plain)
    texts = sorted({"", *map(str.strip, cells)})
    places = dict(zip(texts, count()))
    places |= {cell: places[cell.strip()] for cell in cells}
    return texts, [np.fromiter(map(places.__getitem__, x), np.intp, len(x)) for x in plain]


def _points(
    table: Table, words: list[str], verdicts: Codes, names: list[str], left: Codes, right: Codes
) -> Floats:
    """A verdict gives a side or a model's name. NaN where it gives neither."""
    places = dict(zip(names, count()))
    named = np.array([places.get(word, -1) if word else -1 for word in words])[verdicts]
    by_name = np.where(named == left, 1.0, np.where(named == right, 0.0, np.nan))
    meanings = np.array([points_of(word) for word in words])
    numbers = {at: float(x.replace(",", ".")) for at, x in enumerate(words) if _NUMBER.fullmatch(x)}
    if set(numbers.values()) == {1, 2}:
        meanings[list(numbers)] = [2 - number for number in numbers.values()]
    elif 2 * (np.isin(verdicts, list(numbers)) & np.isnan(by_name)).sum() > len(verdicts):
        raise InputError(
            f"{table.source}: the winner is a number ({listed(words[at] for at in numbers)}), "
            "and tools differ on which means what. Say which mean left, right and a tie, as in "
            "--codes 1,2,0"
        )
    by_side = meanings[verdicts]
    clashes = np.abs(by_name - by_side) > 0
    if not clashes.any():
        return np.where(np.isnan(by_side), by_name, by_side)
    # Models are called A and B, or 1 and 2. The reading that explains more rows is the right one.
    by_name = np.where(np.isnan(by_name) & (by_side == 0.5), 0.5, by_name)
    gaps = int(np.isnan(by_name).sum() - np.isnan(by_side).sum())
    if not gaps:
        row = int(clashes.argmax())
        raise InputError(
            f"{table.where(row)}: the winner {words[verdicts[row]]!r} could be a side or a model's "
            "name. Write left, right or tie, or rename the model."
        )
    return by_side if gaps > 0 else by_name


def _prompts(table: Table, column: str, usable: NDArray[np.bool_]) -> Codes | None:
    texts, (prompts,) = _numbered(table.columns[column])
    prompts = prompts[usable]
    if (blank := prompts == 0).all():
        return None
    if blank.any():
        table.notes.append(
            f"{table.source}: {column!r} is empty in {counted(int(blank.sum()), 'judgment')}. "
            "Each is taken to have a prompt of its own."
        )
        prompts[blank] = len(texts) + np.arange(blank.sum())
    return np.asarray((np.cumsum(np.bincount(prompts) > 0) - 1)[prompts], np.intp)


def _tally(texts: Sequence[str], codes: Codes) -> str:
    counts = Counter(codes.tolist()).most_common()
    return listed(f"{shorten(texts[at], 60)!r} ({times:,})" for at, times in counts)


def _note(table: Table, rows: NDArray[np.bool_], reason: str) -> None:
    if len(found := np.flatnonzero(rows)):
        table.notes.append(
            f"{counted(len(found), 'row')} of {len(table):,} set aside because {reason}. "
            f"See {table.where(int(found[0]))}."
        )


def _note_lookalikes(table: Table, models: list[str]) -> None:
    first: dict[str, str] = {}
    twins = [
        f"{first[key]!r} and {name!r}"
        for name in models
        if first.setdefault(key := loosely(name), name) != name
    ]
    if twins:
        table.notes.append(
            f"Names that differ only in case or spacing are ranked apart: {listed(twins)}."
        )
