"""The domain, the claim and the samples, from files or from Python."""

import hashlib
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from assay.certificates.distribution.tree import MAX_ELEMENTS, MAX_TOTAL, Integers
from assay.core.errors import InputError
from assay.core.files import user_path
from assay.core.text import shorten
from assay.data.decoding import decode, read_bytes
from assay.data.numbers import DecimalMark, plain_numbers
from assay.data.reader import read_table
from assay.data.table import Table, cell_text, plain_name

Source = str | Path | Mapping[Any, float] | Iterable[Any]

_ROLES = {
    "element": ("value", "sample", "word", "token", "item", "name", "category"),
    "weight": ("count", "probability", "frequency", "mass", "share", "n", "p"),
}
_WHOLE = re.compile(r"(\d{1,12})(\.0*)?")
_SCALE = 2**52


def element_name(value: Any) -> str:
    value = value.item() if hasattr(value, "item") else value
    return unicodedata.normalize("NFC", cell_text(value).strip())


@dataclass(frozen=True)
class Reader:
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    decimal: DecimalMark | None = None
    notes: list[str] = field(default_factory=list)

    def weights(self, source: Source, what: str) -> dict[str, float]:
        """Each element's weight. Where none is given, each mention weighs 1."""
        named = isinstance(source, str | Path)
        lined = named and str(source).lower().endswith((".txt", ".txt.gz"))
        if (named and not lined) or hasattr(source, "itertuples"):
            known = {*_ROLES, *_ROLES["element"], *_ROLES["weight"]}
            known |= set(map(plain_name, self.columns.values()))
            pairs = self._rows(read_table(source, known, encoding=self.encoding))
        elif isinstance(source, str | Path):
            content = read_bytes(user_path(source))
            lines = re.split(r"[\r\n]+", decode(content, str(source), self.encoding, self.notes))
            pairs = Counter(line for line in lines if line.strip()).items()
        elif isinstance(source, Mapping):
            pairs = source.items()
        elif hasattr(source, "items") or what == "claim":
            raise InputError(
                f"A {type(source).__name__} as the {what} could hold elements or their weights. "
                "Give a dict of weights, such as Counter(elements) or dict(enumerate(weights))."
            )
        else:
            try:
                pairs = Counter(source.tolist() if hasattr(source, "tolist") else source).items()
            except TypeError:
                raise InputError(
                    f"The {what} must be a flat list of texts or numbers. Flatten it."
                ) from None
        totals: dict[str, float] = {}
        for element, weight in pairs:
            name = element_name(element)
            if (
                weight is None
                or isinstance(weight, str | list | dict)
                or not (name and 0 <= weight < 1e290)
            ):
                raise InputError(
                    f"In the {what}, {shorten(name)!r} has the weight {weight!r}. Name every "
                    "element, and give it a finite number that is not negative."
                )
            totals[name] = totals.get(name, 0) + weight
        if not totals:
            raise InputError(f"There is no element in the {what}. List some.")
        return totals

    def _rows(self, table: Table) -> Iterable[tuple[Any, float]]:
        self.notes.extend(table.notes)
        # One flag serves three files, of which only some have the column.
        chosen = {
            role: name
            for role, name in self.columns.items()
            if role not in _ROLES or not name or table.matching({plain_name(name)})
        }
        found = table.assign(_ROLES, chosen)
        if "element" not in found:
            raise InputError(
                f"{table.source} has no element column. Name it with --column element=NAME, or "
                "give a .txt file with one element a line and no header."
            )
        elements = list(map(cell_text, table.columns[found["element"]]))
        if "weight" not in found:
            if others := [name for name in table.columns if name != found["element"]]:
                self.notes.append(
                    f"Each row of {table.source} counts once. If {others[0]!r} holds weights, "
                    f"pass --column 'weight={others[0]}'."
                )
            return Counter(elements).items()
        texts = [cell_text(cell).strip() for cell in table.columns[found["weight"]]]
        if all(text.endswith("%") for text in texts):
            texts = [text[:-1] for text in texts]
        numbers = plain_numbers(
            texts, table.where, may_use_comma=table.delimiter == ";", decimal=self.decimal
        )
        if None in numbers:
            row = numbers.index(None)
            raise InputError(
                f"{table.where(row)}: {shorten(texts[row])!r} is no weight. Write one."
            )
        return zip(elements, (float(number or 0) for number in numbers), strict=True)


@dataclass(frozen=True)
class Domain:
    """The whole numbers below `size`, or `names` in sorted order."""

    size: int
    names: Sequence[str] = ()
    other: str | None = None

    @classmethod
    def of(cls, given: int | Source, other: str | None, reader: Reader) -> "Domain":
        if isinstance(given, int | np.integer) or (isinstance(given, str) and given.isdecimal()):
            if other is not None:
                raise InputError("--other needs a domain of names. Give a file as the --domain.")
            domain = cls(int(given))
        else:
            other = None if other is None else element_name(other)
            names = sorted({*reader.weights(given, "domain"), *([other] if other else [])})
            domain = cls(len(names), names, other)
        if not 2 <= domain.size <= MAX_ELEMENTS:
            raise InputError(
                f"The domain has {domain.size:,} elements. Give one of 2 to {MAX_ELEMENTS:,}."
            )
        return domain

    @property
    def fingerprint(self) -> bytes:
        return hashlib.sha256("\n".join(map(json.dumps, self.names)).encode()).digest()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def positions(self, names: Iterable[str], what: str) -> Integers:
        return np.array([self._position(name, what) for name in names], np.int64)

    def _position(self, name: str, what: str) -> int:
        if not self.names:
            if (number := _WHOLE.fullmatch(name)) and int(number[1]) < self.size:
                return int(number[1])
            advice = f"It is the whole numbers from 0 to {self.size - 1:,}."
        elif (position := self._positions.get(name, self._positions.get(self.other or ""))) is None:
            advice = "Add it to the --domain, or gather all such under one name with --other."
        else:
            return position
        raise InputError(f"In the {what}, {shorten(name)!r} is not in the domain. {advice}")

    def masses(self, weights: Mapping[str, float]) -> Integers:
        """Whole numbers in the weights' proportions. Counts stay as they are."""
        values = np.array(list(weights.values()), float)
        if not (total := math.fsum(values)):
            raise InputError("Every weight in the claim is 0. Give some element a weight.")
        if total > MAX_TOTAL / 2 or (values % 1).any():
            values = np.ceil(values / total * _SCALE)
        masses = np.zeros(self.size, np.int64)
        np.add.at(masses, self.positions(weights, "claim"), values.astype(np.int64))
        return masses
