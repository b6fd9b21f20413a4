"""Relations, from a table of facts or from the JSON files of Hernandez et al."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from assay.core.errors import InputError
from assay.core.files import user_path
from assay.core.text import shorten
from assay.data.decoding import decode, read_bytes
from assay.data.numbers import plain_numbers
from assay.data.prompts import Reading
from assay.data.reader import TableSource, read_table, source_name
from assay.data.table import Table, cell_text

_ROLES = {
    "subject": ["head"],
    "object": ["tail", "answer"],
    "relation": ["predicate"],
    "template": ["prompt_template", "prompt"],
    "count": ["frequency"],
}
_NAMES = {*_ROLES, *(name for names in _ROLES.values() for name in names)}
_TABLES = (".json", ".jsonl", ".csv", ".tsv", ".xlsx", ".parquet")


@dataclass(frozen=True)
class Fact:
    subject: str
    object: str


@dataclass
class Relation:
    name: str
    template: str
    """With `{}` where the subject goes. The object follows it."""
    facts: dict[Fact, float | None] = field(default_factory=dict)
    """Each with how often it was trained on, if that is known."""


def read_relations(sources: Sequence[TableSource], reading: Reading) -> list[Relation]:
    found: dict[str, Relation] = {}
    for source in _files(sources):
        table, usual = _table(source, reading)
        roles = table.assign(_ROLES, reading.columns or {})
        for role in (x for x in ("subject", "object", "template") if x not in roles | usual):
            raise InputError(f"{table.source} has no {role} column. Name it: --column {role}=NAME")
        texts = {x: [cell_text(c).strip() for c in table.columns[y]] for x, y in roles.items()}
        counts = plain_numbers(texts.get("count", []), table.where, may_use_comma=False)
        for at in range(len(table)):
            row = usual | {role: cells[at] for role, cells in texts.items() if cells[at]}
            place, count = table.where(at), float(counts[at] or "nan") if "count" in row else None
            if not row.keys() >= {"subject", "object"}:
                raise InputError(f"{place} lacks its subject or its object. Fill it in.")
            if count is not None and not 0 <= count < math.inf:
                raise InputError(f"{place}: {shorten(row['count'])!r} is no count. Give a number.")
            template = row.get("template", "").replace("{subject}", "{}")
            relation = found.setdefault(row["relation"], Relation(row["relation"], template))
            if relation.template.count("{}") != 1:
                raise InputError(f"{place}: give a template such as 'The capital of {{}} is'.")
            if template not in ("", relation.template):
                raise InputError(
                    f"{place}: the relation {relation.name!r} has had another template. Give each "
                    "template a name of its own, in a column `relation`."
                )
            relation.facts.setdefault(Fact(row["subject"], row["object"]), count)
        reading.notes.extend(table.notes)
    return list(found.values())


def _files(sources: Sequence[TableSource]) -> Iterator[TableSource]:
    for source in sources:
        inside = sorted(Path(source).glob("[!.]*")) if isinstance(source, str | Path) else []
        tables: list[TableSource] = [each for each in inside if each.suffix.lower() in _TABLES]
        yield from tables or [source]


def _table(source: TableSource, reading: Reading) -> tuple[Table, dict[str, str]]:
    """With the values that hold for every row."""
    if not isinstance(source, str | Path):
        return read_table(source, _NAMES), {"relation": "relation"}
    usual, stored = {"relation": source_name(str(source))}, _whole_json(source, reading)
    templates, samples = stored.get("prompt_templates"), stored.get("samples")
    if not (isinstance(templates, list) and templates and isinstance(samples, list)):
        return read_table(source, _NAMES, encoding=reading.encoding), usual
    table = read_table(samples, _NAMES)
    table.source = str(source)
    name = stored.get("name") or usual["relation"]
    return table, {"relation": cell_text(name), "template": cell_text(templates[0]).strip()}


def _whole_json(source: str | Path, reading: Reading) -> dict[str, Any]:
    if Path(source).suffix.lower() != ".json":
        return {}
    text = decode(read_bytes(user_path(source)), str(source), reading.encoding, [])
    try:
        stored = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return stored if isinstance(stored, dict) else {}
