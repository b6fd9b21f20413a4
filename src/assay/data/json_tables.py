"""Tables stored as JSON or JSON Lines."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

from assay.core.errors import InputError, suggest
from assay.data.decoding import parse_json
from assay.data.table import Table, check_size, known_names, table_from_records

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|\Z)")
_TURNS = ({"role", "content"}, {"from", "value"})
_SPACE = re.compile(r"[\s\ufeff]*")


def read_json(text: str, source: str, expected: Collection[str], part: str | None) -> Table:
    values = json_values(text, source)
    first, second = next(values, None), next(values, None)
    if first is None:
        return Table(source, {}, [])
    if second is not None:
        return table_from_records(source, chain([first, second], values), "line")
    records = _records(first[1], source, expected, part)
    return table_from_records(source, enumerate(records, 1), "record")


def json_values(text: str, source: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line: one for JSON, many for JSON Lines."""
    for number, match in enumerate(_LINE.finditer(text), 1):
        if not (line := match[0].strip().strip("\ufeff\x1a")):
            continue
        try:
            value = parse_json(line, f"{source}, line {number}")
        except json.JSONDecodeError:
            yield from _spread_values(text, match.start(), number, source)
            return
        yield number, value


def _spread_values(text: str, start: int, line: int, source: str) -> Iterator[tuple[int, Any]]:
    """Values that span lines, from `start` on."""
    try:
        yield line, parse_json(text[start:], source)
        return
    except json.JSONDecodeError:
        pass
    decoder = json.JSONDecoder()
    while space := _SPACE.match(text, start):
        line += space[0].count("\n")
        if (start := space.end()) == len(text):
            return
        try:
            end = decoder.raw_decode(text, start)[1]
        except json.JSONDecodeError as error:
            raise InputError(
                f"{source}, line {error.lineno}, column {error.colno} is not valid JSON "
                f"({error.msg}). Mend or remove the entry that starts on line {line}."
            ) from None
        except (RecursionError, ValueError):
            end = len(text)  # parse_json names the limit.
        yield line, parse_json(text[start:end], f"{source}, line {line}")
        line += text.count("\n", start, end)
        start = end


def _records(value: Any, source: str, expected: Collection[str], part: str | None) -> list[Any]:
    """The rows of a JSON document, in the shapes that scripts and pandas write."""
    if part is not None:
        if not isinstance(value, dict) or part not in value:
            keys = value if isinstance(value, dict) else []
            raise InputError(f"{source} has no key {part!r}. {suggest(part, keys)}")
        value = value[part]
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    children = list(value.values())
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        names = [str(name) for name in value["columns"]]
        if all(isinstance(row, list) and len(row) == len(names) for row in value["data"]):
            return [dict(zip(names, row, strict=True)) for row in value["data"]]
    tables = (key for key, child in value.items() if _holds_objects(child))
    lists = [key for key in tables if key != "messages" and value[key][0].keys() not in _TURNS]
    useful = [key for key in lists if known_names(list(value[key][0]), expected)] or lists
    if len(useful) > 1:
        raise InputError(
            f"{source} holds several tables: {', '.join(useful)}. Name one: '{source}#{useful[0]}'"
        )
    if useful:
        return list(value[useful[0]])
    has_known_names = known_names(list(value), expected)
    if children and all(isinstance(child, dict) for child in children):
        keys = list(dict.fromkeys(key for child in children for key in child))
        if not all(map(str.isdecimal, keys)) and (
            not has_known_names or known_names(keys, expected)
        ):
            # Either one row with nested values, or rows by their ids.
            return (
                [value]
                if has_known_names
                else [{"id": key, **child} for key, child in value.items()]
            )
        check_size(source, len(keys), len(value))
        return [{"id": key, **{name: value[name].get(key) for name in value}} for key in keys]
    if (
        has_known_names
        and "messages" not in value
        and all(isinstance(child, list) and len(child) == len(children[0]) for child in children)
    ):
        return [dict(zip(value, row, strict=True)) for row in zip(*children, strict=True)]
    return [value]


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)
