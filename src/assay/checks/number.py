"""Scoring a reply by the number that it gives."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from pydantic import Field

from assay.checks.reply import Grade, ReplyScorer
from assay.core.errors import InputError
from assay.core.text import shorten
from assay.data.numbers import plain_numbers
from assay.data.suite import Item, Suite

_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])[-−–][$€£]?)?(?<!\d)"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?|(?<![\w.])\.\d{1,100})"
    r"(?P<exponent>[eE][-+]?\d{1,3}(?!\d))?(?:/(?P<divisor>[1-9]\d{0,30})(?![\d/]))?"
)
_MARKER = re.compile(r"####|\\boxed\s?\{|\banswer(?: is|\**\s?[:=])", re.IGNORECASE)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_FRACTION = re.compile(r"-?\d{1,100}/[1-9]\d{0,30}")


def extract_number(reply: str) -> Fraction | None:
    """The last number marked as the answer (`####`, `\\boxed`, `answer is`), else the last."""
    text = _LATEX_FRACTION.sub(r"\1/\2", reply).replace("{,}", ",").replace("\\$", "$")
    match = None
    for marker in reversed(list(_MARKER.finditer(text))[-5:]):
        line = text[marker.end() :].lstrip(": \n*").partition("\n")[0]
        # In "the answer is 3 + 5 = 8", the answer follows the equals sign.
        sentence = re.split(r"[.,;] ", line, maxsplit=1)[0]
        if match := _NUMBER.search(sentence.rpartition("=")[2]) or _NUMBER.search(line):
            break
    match = match or next(reversed(list(_NUMBER.finditer(text))), None)
    if match is None:
        return None
    value = Fraction(match["digits"].replace(",", "") + (match["exponent"] or ""))
    return (-value if match["sign"] else value) / int(match["divisor"] or 1)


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
        if (value := extract_number(reply)) is None:
            return None
        absolute, relative = Fraction(str(self.absolute)), Fraction(str(self.relative))
        return any(
            abs(value - gold) <= max(absolute, relative * abs(gold))
            # A spreadsheet's 0.30000000000000004 is 0.3; whole numbers are exact.
            or (gold.denominator > 1 and abs(value - gold) <= abs(gold) / 10**12)
            for gold in map(Fraction, item.answers)
        )
