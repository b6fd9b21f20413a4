"""A run on disk: its settings, items, replies and scores in one SQLite file."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from assay.checks.base import Outcome
from assay.core.errors import InputError
from assay.core.images import Image
from assay.core.messages import images_in
from assay.core.text import identity
from assay.data.item import Item
from assay.data.suite import Suite
from assay.gate.database import Database
from assay.models.requests import Reply

RUN_FORMAT = 1
RUN_FILE = "run.sqlite"

_TABLES = {
    # `use` is tested, reserved or set-aside; `unit` is the place in the seeded order.
    "items": "check_name, position, item, use, unit, PRIMARY KEY (check_name, position)",
    "images": "key PRIMARY KEY, content",
    "replies": "owner, key, reply, failed, PRIMARY KEY (owner, key)",
    # Scores computed past the stopping point are kept, but not `counted`.
    "scores": "check_name, position, sample, unit, counted, outcomes, "
    "PRIMARY KEY (check_name, position, sample)",
}


@dataclass(frozen=True)
class ScoredRow:
    position: int
    sample: int
    unit: int
    outcomes: Mapping[str, Outcome]


class RunStore(Database):
    file_name = RUN_FILE
    format = RUN_FORMAT
    tables = _TABLES

    @classmethod
    def create(
        cls, folder: Path | None, config: dict[str, Any], suites: Mapping[str, Suite]
    ) -> Self:
        """Start a run; without a folder, in memory. Only a run with no replies is replaced."""
        with ExitStack() as on_error:
            store = on_error.enter_context(closing(cls(folder)))
            if store.exists and store.reply_count():
                raise InputError(
                    f"{folder} holds a run already. Pass --resume, or pick another --out."
                )
            with store.changing():
                store.reset()
                store.set_fact("config", config)
                for name, suite in suites.items():
                    store.set_fact(f"suite:{name}", {**vars(suite), "items": None})
                    rows = (
                        (name, at, json.dumps(vars(item), default=identity))
                        for at, item in enumerate(suite.items)
                    )
                    shown = {x.key: x.content for i in suite.items for x in images_in(i.messages)}
                    store._write("INSERT OR IGNORE INTO images VALUES (?, ?)", shown.items())
                    store._write("INSERT INTO items VALUES (?, ?, ?, NULL, NULL)", rows)
            on_error.pop_all()
        return store

    @classmethod
    def open(cls, folder: Path, *, write: bool = True) -> Self:
        if (folder / RUN_FILE).is_file():
            store = cls(folder, write=write)
            if store.exists:
                return store
            store.close()
        raise InputError(f"There is no run in {folder}. Give the folder that an audit wrote.")

    def suite(self, name: str) -> Suite:
        rows = self._read("SELECT item FROM items WHERE check_name = ? ORDER BY position", name)
        image = cache(self._image)
        items = [Item.from_stored(json.loads(item), image) for (item,) in rows]
        return Suite(**{**self.fact(f"suite:{name}"), "items": items})

    def _image(self, key: str) -> Image:
        return Image(key, self._read("SELECT content FROM images WHERE key = ?", key)[0][0])

    def set_uses(self, name: str, uses: Mapping[int, tuple[str, int | None]]) -> None:
        self._write(
            "UPDATE items SET use = ?, unit = ? WHERE check_name = ? AND position = ?",
            ((use, unit, name, position) for position, (use, unit) in uses.items()),
        )

    def positions_in_use(self, name: str) -> list[int]:
        query = "SELECT position FROM items WHERE check_name = ? AND use = 'tested'"
        return [position for (position,) in self._read(query, name)]

    def replies(self, owner: str, keys: Iterable[str]) -> dict[str, Reply]:
        query = "SELECT reply FROM replies WHERE owner = ? AND key = ?"
        with self._guarded() as database:
            return {
                key: Reply.from_json(reply)
                for key in keys
                for (reply,) in database.execute(query, (owner, key))
            }

    def add_replies(self, owner: str, replies: Mapping[str, Reply]) -> None:
        rows = [(owner, key, each.to_json(), bool(each.error)) for key, each in replies.items()]
        self._write("INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?)", rows)

    def reply_count(self, owner: str | None = None) -> int:
        """Replies that are not errors, from one model or from all."""
        query = "SELECT count(*) FROM replies WHERE NOT failed AND owner = coalesce(?, owner)"
        return int(self._read(query, owner)[0][0])

    def forget_errors(self, owner: str) -> None:
        self._write("DELETE FROM replies WHERE owner = ? AND failed", [(owner,)])

    def add_scores(self, name: str, rows: Sequence[ScoredRow], *, counted: bool) -> None:
        def stored(row: ScoredRow) -> tuple[object, ...]:
            outcomes = json.dumps({role: vars(each) for role, each in row.outcomes.items()})
            return name, row.position, row.sample, row.unit, counted, outcomes

        self._write("INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?, ?, ?)", map(stored, rows))

    def units_counted(self, name: str) -> int:
        query = "SELECT coalesce(max(unit) + 1, 0) FROM scores WHERE check_name = ? AND counted"
        return int(self._read(query, name)[0][0])

    def scored_positions(self, name: str) -> set[int]:
        """Every row that a model has answered, counted or not."""
        query = "SELECT position FROM scores WHERE check_name = ?"
        return {position for (position,) in self._read(query, name)}

    def scores(self, name: str) -> list[ScoredRow]:
        """The rows that the report rests on."""
        query = (
            "SELECT position, sample, unit, outcomes FROM scores "
            "WHERE check_name = ? AND counted ORDER BY unit, position, sample"
        )
        return [
            ScoredRow(
                at,
                sample,
                unit,
                {role: Outcome(**each) for role, each in json.loads(stored).items()},
            )
            for at, sample, unit, stored in self._read(query, name)
        ]
