"""Finding the answer in a reply: a number, or a choice."""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from string import ascii_uppercase

from assay.checks.matching import has_phrase, normalise, trimmed

_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])[-−–][$€£]?)?(?<![\d^])(?<!\^\{)"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?|(?<![\w.])\.\d{1,100})"
    r"(?P<exponent>[eE][-+]?\d{1,3}(?!\d))?(?:/(?P<divisor>[1-9]\d{0,30})(?![\d/]))?"
)
_BOXED = re.compile(
    r"\\boxed\s?\{((?:[^{}]|\{[^{}]{0,99}\}){0,200})\}|<answer>([^<]{0,200})</answer>"
)
_MARKER = re.compile(r"####|\banswer(?: is\b|[*\"]{0,2}\s?[:=])", re.IGNORECASE)
_BEFORE_A_MARKED_NUMBER = re.compile(
    r"(?:[\s:*\"'$€£({\[\\≈]|that\b|about\b|approximately\b|exactly\b|[a-z] ?=){0,12}"
)
_LIST_MARK = re.compile(r"[.)]\**\s+\S")
_SUM = re.compile(r"[-+*/x×÷\d.,$() ]{1,100}=")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_WITH_DECIMAL_COMMA = re.compile(
    r"(?<![\d.,])(?:[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?|\d+,\d+)(?![.,]?\d)"
)


def _last(matches: Iterable[re.Match[str]]) -> re.Match[str] | None:
    return next(reversed(list(matches)), None)


def extract_number(reply: str, *, decimal_comma: bool = False) -> Fraction | None:
    """The last number that is boxed, else the last marked as the answer, else the last."""
    text = _LATEX_FRACTION.sub(r"\1/\2", reply).replace("{,}", ",").replace("\\$", "$")
    text = re.sub(r"(?<=\d)(?:\\[,!]|[\u202f\u2009])(?=\d{3})", "", text)
    if decimal_comma:
        text = _WITH_DECIMAL_COMMA.sub(lambda m: m[0].replace(".", "").replace(",", "."), text)
    box = _last(_BOXED.finditer(text))
    match = _last(_NUMBER.finditer(box[1] or box[2] or "")) if box else None
    markers = reversed(list(_MARKER.finditer(text)))
    match = match or next(filter(None, (_marked_number(text, each) for each in markers)), None)
    match = match or _last(_NUMBER.finditer(text))
    if match is None:
        return None
    value = Fraction(match["digits"].replace(",", "") + (match["exponent"] or ""))
    return (-value if match["sign"] else value) / int(match["divisor"] or 1)


def _marked_number(text: str, marker: re.Match[str]) -> re.Match[str] | None:
    """The number right after a marker, unless it only numbers a heading or a list."""
    while True:
        gap = _BEFORE_A_MARKED_NUMBER.match(text, marker.end())
        assert gap is not None
        # In "the answer is 3 + 5 = 8", the answer follows the equals sign.
        if not (working := _SUM.match(text, gap.end())):
            break
        marker = working
    match = _NUMBER.match(text, gap.end())
    starts_line = marker[0] == "####" or "\n" in gap[0]
    return None if match and starts_line and _LIST_MARK.match(text, match.end()) else match


_WRAPPING = re.compile(r"\\(?:text|mathrm|textbf|mathbf)\b|[*$`]")
_ALONE = re.compile(r"\W{0,4}([A-Za-z])\W{0,4}")
# A and I are also words.
_LETTER = r"([A-Z]|[a-z](?=[).]?\s*\Z))(?![\w'])(?!(?<=[AI]) (?!is\b|because\b)[a-z])"
_NOT_DISMISSED = r"(?!\)? (?:is|would be) (?:wrong|incorrect|not))"
_STATED = re.compile(
    r"(?i:\banswer\b(?: is| would be)?|"
    r"\b(?:option|choice|letter) is|\b(?:it's|it is|so|pick|choose))"
    r"(?i:,? option)?[\s:\"'(\[]{1,8}" + _LETTER + _NOT_DISMISSED
)
_PRAISED = re.compile(r"\b([A-Z])\)? is (?:the )?(?:correct|right|best)\b")
_LEADING = re.compile(r"[\s(\[]{0,4}([A-Z])(?:[).:,\]](?!\w)|\n| - )")
_NAMED = re.compile(r"(?:\(|(?i:\b(?:option|choice|letter) \(?))([A-Z])\b" + _NOT_DISMISSED)


def extract_choice(reply: str, choices: Sequence[str]) -> int | None:
    """The position of the choice that a reply names by its letter, or else by its text."""
    letters = ascii_uppercase[: len(choices)]
    box = _last(_BOXED.finditer(reply))
    inner = (box[1] or box[2] or "") if box else reply
    bare = _WRAPPING.sub("", inner).replace("’", "'").strip()
    if (alone := _ALONE.fullmatch(bare)) and alone[1].upper() in letters:
        return letters.index(alone[1].upper())
    text, options = normalise(inner), [trimmed(normalise(choice)) for choice in choices]
    if trimmed(text) in options:
        return options.index(trimmed(text))
    for found in (
        _STATED.findall(bare),
        _PRAISED.findall(bare),
        [m[1] for m in [_LEADING.match(bare)] if m],
    ):
        if valid := [letter.upper() for letter in found if letter.upper() in letters]:
            return letters.index(valid[-1])
    named = [letters.index(letter) for letter in set(_NAMED.findall(bare)) & set(letters)]
    named = named or [
        at
        for at, option in enumerate(options)
        if has_phrase(text, option) and f"not {option}" not in text
    ]
    return named[0] if len(named) == 1 else None
