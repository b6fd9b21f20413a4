"""Independent units: what the test counts, shuffles and reserves."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from assay.core.text import digest
from assay.data.item import Item


def link(count: int, *labelings: Iterable[Hashable | None]) -> NDArray[np.intp]:
    """Number rows so that those that share any label, even through others, share a number."""
    parent = list(range(count))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for labels in labelings:
        first: dict[Hashable, int] = {}
        for row, label in enumerate(labels):
            if label is not None and (other := first.setdefault(label, row)) != row:
                parent[root(row)] = root(other)
    return np.unique([root(row) for row in range(count)], return_inverse=True)[1]


@dataclass(frozen=True)
class Unit:
    key: str
    """Depends on the inputs alone, so that the order of a file's rows changes nothing."""
    positions: tuple[int, ...]


def form_units(items: Sequence[Item]) -> list[Unit]:
    """Merge rows that share a group or have identical inputs."""
    keys = [item.input_key for item in items]
    members: dict[int, list[int]] = {}
    for position, number in enumerate(link(len(items), keys, [item.group for item in items])):
        members.setdefault(int(number), []).append(position)
    return [Unit(min(keys[at] for at in rows), tuple(rows)) for rows in members.values()]


def split_reserve(
    units: Sequence[Unit], items: Sequence[Item], share: float
) -> tuple[list[Unit], list[Unit]]:
    """Those to use and those to withhold. No seed is involved, so no rerun can leak them."""
    # By the file's own rows, so that checks that word them differently withhold the same ones.
    ranked = (
        sorted(units, key=lambda unit: min(digest(items[at].row) for at in unit.positions))
        if share
        else list(units)
    )
    count = math.ceil(round(share * len(units), 9))
    return ranked[count:], ranked[:count]


def shuffled(units: Iterable[Unit], seed: int) -> list[Unit]:
    return sorted(units, key=lambda unit: digest("order", seed, unit.key))
