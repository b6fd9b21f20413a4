"""Scoring a reply by the number that it gives."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from pydantic import Field

from assay.checks.base import Check, Decoding
from assay.checks.extraction import extract_number
from assay.checks.reply import Grade, ReplyCheck, ReplyScorer
from assay.core.errors import InputError
from assay.core.text import shorten
from assay.data.item import Item
from assay.data.numbers import DecimalMark, plain_numbers
from assay.data.suite import Suite

_DECIMAL_COMMA = re.compile(r"-?(?:[\d. ]+,(?!\d{3}\b)|0,)\d+\D{0,3}")
_FRACTION = re.compile(r"-?\d{1,100}/[1-9]\d{0,30}")


def gold_numbers(suite: Suite) -> list[list[str | None]]:
    """Each item's answers as plain numbers, taking what follows `####` in a worked solution."""
    owners = [item for item in suite.items for _ in item.answers]
    texts = [
        answer.rpartition("####")[2].strip().removesuffix("%")
        for item in suite.items
        for answer in item.answers
    ]
    plain = plain_numbers(
        texts, lambda at: owners[at].place, may_use_comma=suite.may_use_comma, decimal=suite.decimal
    )
    found = iter(
        text if _FRACTION.fullmatch(text) else number
        for text, number in zip(texts, plain, strict=True)
    )
    return [[next(found) for _ in item.answers] for item in suite.items]


class Number(ReplyScorer):
    """The reply's final number has the answer's value."""

    absolute: float = Field(0, ge=0)
    """How far off a right number may be."""
    relative: float = Field(0, ge=0)
    """The same, as a share of the answer."""

    decimal: DecimalMark | None = None
    """The decimal mark in replies. Default: the one in the suite's answers."""

    def check(self, suite: Suite, decoding: Decoding) -> Check:
        answers = (answer for item in suite.items for answer in item.answers)
        by_comma = suite.decimal == "comma" or any(map(_DECIMAL_COMMA.fullmatch, answers))
        settled = self.model_copy(
            update={"decimal": self.decimal or ("comma" if by_comma else "point")}
        )
        return ReplyCheck(settled, self.usable_items(suite), decoding)

    def usable_items(self, suite: Suite) -> Sequence[Item]:
        items = []
        for item, numbers in zip(super().usable_items(suite), gold_numbers(suite), strict=True):
            if None in numbers:
                raise InputError(
                    f"{item.place}: the answer {shorten(item.answers[numbers.index(None)])!r} is "
                    "not a number. Correct it, or pick another --scorer."
                )
            items.append(replace(item, answers=tuple(map(str, numbers))))
        return items

    def grade(self, item: Item, reply: str) -> Grade:
        if (value := extract_number(reply, decimal_comma=self.decimal == "comma")) is None:
            return None
        absolute, relative = Fraction(str(self.absolute)), Fraction(str(self.relative))
        return any(
            abs(value - gold) <= max(absolute, relative * abs(gold))
            # A spreadsheet's 0.30000000000000004 is 0.3; whole numbers are exact.
            or (gold.denominator > 1 and abs(value - gold) <= abs(gold) / 10**12)
            for gold in map(Fraction, item.answers)
        )
