"""Numbers as people write them in a column: 1,234.5 or 1.234,5."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from assay.core.errors import InputError

DecimalMark = Literal["point", "comma"]

_FULL_WIDTH = {chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-"}
_DECORATION = str.maketrans(
    _FULL_WIDTH | {"−": "-", "–": "-"} | dict.fromkeys(" '’\u00a0\u202f\u2009$€£¥")
)
_EXPONENT = r"(?:[eE][-+]?\d{1,3})?"
_FORMS: dict[DecimalMark, re.Pattern[str]] = {
    "point": re.compile(
        rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:,\d{{3}})+|\d+)(?:\.\d*)?|\.\d+){_EXPONENT}"
    ),
    "comma": re.compile(rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:\.\d{{3}})+|\d+)(?:,\d+)?|,\d+){_EXPONENT}"),
}
_TO_PLAIN: dict[DecimalMark, Mapping[int, str | None]] = {
    "point": {ord(","): None},
    "comma": {ord("."): None, ord(","): "."},
}


def plain_numbers(
    texts: Sequence[str],
    where: Callable[[Any], str],
    *,
    may_use_comma: bool,
    decimal: DecimalMark | None = None,
) -> list[str | None]:
    """Each text in the form that `float` reads, or `None` if it is no number.

    `1,234` and `1.234` follow the rest of the column. Where that shows nothing they follow the
    English convention, unless the file `may_use_comma`; then they are refused as ambiguous.
    """
    readings = [_readings(text, decimal) for text in texts]
    marks = {next(iter(reading)) for reading in readings if len(reading) == 1}
    if not marks and not may_use_comma:
        marks = {"point"}
    plain: list[str | None] = []
    for position, reading in enumerate(readings):
        if len(set(reading.values())) < 2:
            plain.append(next(iter(reading.values()), None))
        elif len(marks) == 1:
            plain.append(reading[next(iter(marks))])
        else:
            raise InputError(
                f"{where(position)}: {texts[position]!r} could be {reading['point']} or "
                f"{reading['comma']}. Pass --decimal point or --decimal comma."
            )
    return plain


def _readings(text: str, decimal: DecimalMark | None) -> dict[DecimalMark, str]:
    bare = text.translate(_DECORATION).strip()
    return {
        mark: bare.translate(_TO_PLAIN[mark])
        for mark, form in _FORMS.items()
        if decimal in (None, mark) and len(bare) < 400 and form.fullmatch(bare)
    }
