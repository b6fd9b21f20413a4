"""Prompts with a number each, gathered into independent units."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from assay.core.errors import InputError
from assay.core.text import shorten
from assay.data.item import Item
from assay.data.numbers import DecimalMark, plain_numbers
from assay.data.prompts import Reading, require_enough
from assay.data.reader import TableSource
from assay.models.local.prompting import Ids
from assay.stats.arguments import Floats
from assay.training.inside import Inside

_MOST_PROMPTS = 20_000


@dataclass(frozen=True)
class Labelled:
    """A unit is a group's prompts, or one prompt. They are in a random order."""

    units: list[list[tuple[Item, Ids]]]
    labels: Floats

    def prompts(self) -> set[str]:
        return {item.input_key for unit in self.units for item, _ in unit}

    def vectors(self, inside: Inside) -> NDArray[np.float32]:
        """As head, unit, size. A unit's prompts are averaged."""
        heads = inside.last_heads([ids for unit in self.units for _, ids in unit]).flatten(1, 2)
        parts = heads.split(list(map(len, self.units)))
        return np.stack([each.mean(0).numpy() for each in parts], 1)


def read_labelled(
    source: TableSource,
    reading: Reading,
    decimal: DecimalMark | None,
    inside: Inside,
    least: int,
    seed: int,
) -> Labelled:
    suite = reading.suite(source)
    items = suite.items
    if not any(each.answer_cell for each in items):
        raise InputError(
            f"{suite.source} has no labels. Name the column with each prompt's place on the scale: "
            "--column answer=NAME"
        )
    if len(items) > _MOST_PROMPTS:
        raise InputError(f"{suite.source} has over {_MOST_PROMPTS:,} prompts. Give a sample.")
    numbers = plain_numbers(
        [each.answer_cell for each in items],
        lambda at: items[at].place,
        may_use_comma=suite.may_use_comma,
        decimal=decimal,
    )
    labels: dict[str, float] = {}
    owners: dict[str, str] = {}
    for item, number in zip(items, numbers, strict=True):
        if number is None or not math.isfinite(value := float(number)):
            raise InputError(
                f"{item.place}: the label {shorten(item.answer_cell)!r} is no number. Give one."
            )
        key = owners.setdefault(item.input_key, item.group or item.input_key)
        if labels.setdefault(key, value) != value:
            raise InputError(
                f"{item.place} has another label than an earlier row with its prompt or group. A "
                "group is one thing on the scale: give it one label, or pass --column group="
            )
    units: dict[str, list[tuple[Item, Ids]]] = {}
    for item, ids in inside.fitting(items, 1, reading.notes):
        units.setdefault(owners[item.input_key], []).append((item, ids))
    require_enough(len(units), least, f"distinct prompts or groups in {suite.source}")
    keys = np.random.default_rng(seed).permutation(list(units)).tolist()
    if len({labels[key] for key in keys}) < 2:
        raise InputError(f"Every label in {suite.source} is the same. Give some that differ.")
    return Labelled([units[key] for key in keys], np.array([labels[key] for key in keys]))
