"""Scoring replies that should be JSON."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from pydantic import Field

from assay.checks.reply import Grade, ReplyScorer
from assay.core.errors import InputError
from assay.core.text import shorten
from assay.data.decoding import load_json, parse_json
from assay.data.item import Item
from assay.data.suite import Suite


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


def _same(left: Any, right: Any) -> bool:
    """Equality in which, unlike Python's, `true` is not `1`."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


class Json(ReplyScorer):
    """The reply is JSON that fits the schema, and equals the answer, where those are given."""

    needs_answer = False

    json_schema: dict[str, Any] | Path | None = Field(None, alias="schema")
    """A JSON Schema, or the file that holds one."""
    fenced: bool = True
    """Accept JSON inside a Markdown code fence."""

    def usable_items(self, suite: Suite) -> Sequence[Item]:
        try:
            self._fits_schema(None)
        except RecursionError:
            raise InputError("The schema refers to itself without end. Correct it.") from None
        items = []
        for item in suite.items:
            # Here a list in the answer column is the answer, not a list of alternatives.
            answers = (item.answer_cell,) if item.answer_cell else ()
            for answer in answers:
                try:
                    parse_json(answer, item.place)
                except json.JSONDecodeError:
                    raise InputError(
                        f"{item.place}: the answer {shorten(answer)!r} is not JSON. Correct it, or "
                        "pass --column answer= to check only that replies are JSON."
                    ) from None
            items.append(replace(item, answers=answers))
        return items

    @cached_property
    def _validator(self) -> Any:
        import jsonschema
        from referencing import Registry

        schema: Any = self.json_schema or {}
        try:
            if isinstance(schema, Path):
                schema = load_json(schema)
            kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
            kind.check_schema(schema)
        except (json.JSONDecodeError, jsonschema.SchemaError, TypeError) as error:
            reason = shorten(str(error).partition("\n")[0], 200)
            raise InputError(
                f"The schema is not valid JSON Schema: {reason}. Correct it."
            ) from None
        # An empty registry, so that a $ref is never fetched.
        return kind(schema, registry=Registry())

    def _fits_schema(self, value: Any) -> bool:
        from referencing.exceptions import Unresolvable

        try:
            return bool(self._validator.is_valid(value))
        except Unresolvable as error:
            raise InputError(
                f"The schema refers to {error.ref}, which is not in it. Put that under $defs."
            ) from None

    def grade(self, item: Item, reply: str) -> Grade:
        if self.fenced and not reply.startswith(("{", "[", '"')) and reply.count("```") >= 2:
            reply = re.sub(r"\A(?i:json)", "", reply.split("```")[1])
        try:
            value = json.loads(reply, parse_constant=_refuse_constant)
            equal = any(_same(value, json.loads(answer)) for answer in item.answers)
            return self._fits_schema(value) and (equal or not item.answers)
        except InputError:
            raise
        except (ValueError, RecursionError, OverflowError):
            return None
