"""Multiple-choice items in the shapes that suites use."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from string import ascii_uppercase
from typing import Any, Literal

from assay.core.errors import InputError
from assay.core.text import shorten
from assay.data.decoding import parse_json
from assay.data.table import Table, cell_text, is_blank, plain_name

AnswerFormat = Literal["text", "letter", "index0", "index1"]

_CHOICE_COLUMN = re.compile(r"((?:choice|option|ans|answer|ending)_?)([a-z]|\d{1,2})|()([a-z])")
_OPTION_LINE = re.compile(r"\(?([A-Z])[).:] +(\S.*)")
_LETTER = re.compile(r"\(?([A-Za-z])[).]?")


@dataclass(frozen=True)
class Choices:
    texts: list[str]
    right: list[int] | None = None
    """Known only where the cell itself marks the right ones."""
    labels: list[str] | None = None


def structured(cell: Any, where: str) -> Any:
    """The list or mapping that a text cell spells in JSON or Python; else the cell itself."""
    if not isinstance(cell, str) or cell.lstrip()[:1] not in ("[", "{"):
        return cell
    try:
        return parse_json(cell, where)
    except json.JSONDecodeError:
        pass
    try:
        value = ast.literal_eval(cell.strip())
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
            # NumPy prints ['a' 'b'], which Python would read as one string.
            pieces = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", cell)
            value = list(map(ast.literal_eval, pieces)) if len(pieces) > 1 else value
        # Python also spells what cannot be shown or stored, such as a tuple for a key.
        cell_text(value).encode()
    except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
        return cell
    return value if isinstance(value, list | dict) else cell


def choice_columns(table: Table) -> list[str]:
    """Columns that hold one choice each, such as A, B, C or option_1, option_2."""
    families: dict[str, dict[str, str]] = {}
    for column in table.columns:
        if match := _CHOICE_COLUMN.fullmatch(plain_name(column)):
            families.setdefault(match[1] or "", {})[match[2] or match[4]] = column
    for members in families.values():
        for marks in (ascii_uppercase.lower(), map(str, count(0)), map(str, count(1))):
            if len(run := list(takewhile(members.__contains__, marks))) > 1:
                return [members[mark] for mark in run]
    return []


def list_separator(cells: Sequence[Any]) -> str:
    """The separator that splits the most cells of a column."""
    texts = [cell.strip() for cell in cells if isinstance(cell, str)]
    for separator in ("\n", "|", ";"):
        if 2 * sum(separator in text for text in texts) > len(texts):
            return separator
    return next((mark for mark in ("|", ";", ", ") if any(mark in text for text in texts)), ",")


def parse_choices(cell: Any, separator: str, where: str) -> Choices:
    value = structured(cell, where)
    if isinstance(value, str):
        return Choices([part.strip() for part in value.split(separator)])
    if isinstance(value, list | tuple):
        return Choices([cell_text(part).strip() for part in value])
    if not isinstance(value, dict):
        return Choices([cell_text(value)])
    texts, marks = value.get("choices", value.get("text")), value.get("labels", value.get("label"))
    if not (isinstance(texts, list) and isinstance(marks, list) and len(texts) == len(marks)):
        keys, values = list(value), list(value.values())
        flags = all(mark in (0, 1) for mark in values) and any(len(str(key)) > 1 for key in keys)
        texts, marks = (keys, values) if flags else (values, list(map(cell_text, keys)))
    texts = [cell_text(text).strip() for text in texts]
    if all(mark in (0, 1) for mark in marks):
        return Choices(texts, right=[at for at, mark in enumerate(marks) if mark])
    return Choices(texts, labels=[cell_text(mark) for mark in marks])


def split_listed_options(prompt: str) -> tuple[str, list[str]] | None:
    """The question and its options, where a prompt ends in lines `(A) …`, `(B) …`."""
    lines = prompt.rstrip().split("\n")
    if lines[-1].strip().casefold() == "answer:":
        lines.pop()
    options: list[re.Match[str]] = []
    while lines and (match := _OPTION_LINE.fullmatch(lines[-1].strip())):
        options.insert(0, match)
        lines.pop()
    if (
        len(options) < 2
        or "".join(match[1] for match in options) != ascii_uppercase[: len(options)]
    ):
        return None
    return "\n".join(lines).rstrip(), [match[2] for match in options]


def lists_choices(prompt: str, choices: Sequence[str]) -> bool:
    """Whether the prompt shows each choice after its own letter."""
    marked = zip(ascii_uppercase, choices, strict=False)
    return all(
        re.search(rf"\b{letter}[).:\]]\s*{re.escape(text)}", prompt) for letter, text in marked
    )


def names_a_letter(answer: str) -> bool:
    return bool(_LETTER.fullmatch(answer))


def find_right_choices(
    answers: Sequence[str],
    choices: Sequence[Choices],
    places: Sequence[str],
    answer_format: AnswerFormat | None,
) -> list[list[int]]:
    """Read every answer the same way: as a choice's text, its letter or its position."""
    formats: list[AnswerFormat] = ["text", "letter", "index0", "index1"]
    readings = {
        name: [_read_answer(*pair, name) for pair in zip(answers, choices, strict=True)]
        for name in ([answer_format] if answer_format else formats)
    }
    complete = {name: reading for name, reading in readings.items() if all(reading)}
    if not complete:
        name, nearest = max(readings.items(), key=lambda pair: sum(map(bool, pair[1])))
        row = nearest.index([])
        raise InputError(
            f"{places[row]}: the answer {shorten(answers[row])!r}, read as {name}, is none of the "
            f"choices {shorten(repr(choices[row].texts), 160)}. In every row alike, give the "
            "choice's text, its letter or its position."
        )
    first, *others = complete.values()
    if any(other != first for other in others):
        raise InputError(
            f"{places[0]}: the answers, such as {answers[0]!r}, could be read as "
            f"{' or as '.join(complete)} (index0 counts from 0, index1 from 1). "
            f"Say which: --answer-format {next(iter(complete))}"
        )
    return first


def _read_answer(answer: str, choices: Choices, answer_format: AnswerFormat) -> list[int]:
    if choices.right is not None:
        return choices.right
    texts = choices.texts
    if answer_format == "text":
        same = [at for at, text in enumerate(texts) if text == answer]
        same = same or [at for at, text in enumerate(texts) if text.casefold() == answer.casefold()]
        return same if answer else []
    position = -1
    if answer_format == "letter":
        if choices.labels is not None and answer in choices.labels:
            position = choices.labels.index(answer)
        elif match := _LETTER.fullmatch(answer):
            position = ascii_uppercase.index(match[1].upper())
    elif choices.labels is None and (match := re.fullmatch(r"(\d{1,4})(\.0+)?", answer)):
        position = int(match[1]) - (answer_format == "index1")
    return [position] if 0 <= position < len(texts) and not is_blank(texts[position]) else []
