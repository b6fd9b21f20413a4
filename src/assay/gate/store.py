"""A run on disk: its settings, items, replies and scores in one SQLite file."""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from assay.checks.base import Outcome
from assay.core.errors import InputError, require_format
from assay.core.files import connect, transaction, writing
from assay.data.suite import Item, Suite
from assay.models.requests import Reply

RUN_FORMAT = 1
RUN_FILE = "run.sqlite"

_TABLES = {
    "facts": "name PRIMARY KEY, value",
    # `use` is tested, reserved or set-aside; `unit` is the place in the seeded order.
    "items": "check_name, position, item, use, unit, PRIMARY KEY (check_name, position)",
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


class RunStore:
    """The only writer of its file. Its lock ends with the process, however that ends."""

    def __init__(self, folder: Path | None, *, write: bool = True) -> None:
        self.folder = folder
        self._path = folder / RUN_FILE if folder else Path(":memory:")
        self._lock = threading.RLock()
        with writing(self._path):
            self._database = connect(self._path, wait=0.5)
        try:
            with self._guarded() as database:
                if write:
                    database.execute("PRAGMA locking_mode = EXCLUSIVE")
                    database.execute("BEGIN EXCLUSIVE")
                    database.commit()
                self._version = database.execute("PRAGMA user_version").fetchone()[0]
            if self._version:
                require_format(self._version, RUN_FORMAT, str(self._path))
        except BaseException:
            self.close()
            raise

    @classmethod
    def create(
        cls, folder: Path | None, config: dict[str, Any], suites: Mapping[str, Suite]
    ) -> Self:
        """Start a run; without a folder, in memory. Only a run with no replies is replaced."""
        if folder is not None:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
        store = cls(folder)
        try:
            if store._version and store.reply_count():
                raise InputError(
                    f"{folder} holds a run already. Pass --resume, or pick another --out."
                )
            store._start(config, suites)
        except BaseException:
            store.close()
            raise
        return store

    @classmethod
    def open(cls, folder: Path, *, write: bool = True) -> Self:
        if (folder / RUN_FILE).is_file():
            store = cls(folder, write=write)
            if store._version:
                return store
            store.close()
        raise InputError(f"There is no run in {folder}. Give the folder that an audit wrote.")

    def _start(self, config: dict[str, Any], suites: Mapping[str, Suite]) -> None:
        with self._guarded() as database, transaction(database):
            for table, columns in _TABLES.items():
                database.execute(f"DROP TABLE IF EXISTS {table}")
                database.execute(f"CREATE TABLE {table} ({columns})")
            facts = {"config": config}
            for name, suite in suites.items():
                facts[f"suite:{name}"] = {**vars(suite), "items": None}
                rows = ((name, at, json.dumps(vars(item))) for at, item in enumerate(suite.items))
                database.executemany("INSERT INTO items VALUES (?, ?, ?, NULL, NULL)", rows)
            pairs = [(name, json.dumps(value)) for name, value in facts.items()]
            database.executemany("INSERT INTO facts VALUES (?, ?)", pairs)
            database.execute(f"PRAGMA user_version = {RUN_FORMAT}")

    @contextmanager
    def _guarded(self) -> Iterator[sqlite3.Connection]:
        with self._lock, writing(self._path):
            try:
                yield self._database
            except sqlite3.DatabaseError as error:
                reason = getattr(error, "sqlite_errorname", "")
                if reason.startswith("SQLITE_BUSY"):
                    raise InputError(
                        f"Another process is using {self.folder}. Wait for it, or stop it."
                    ) from None
                if reason.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_ERROR")):
                    raise InputError(
                        f"{self._path} is damaged ({error}). Start a new run elsewhere."
                    ) from None
                raise

    def _read(self, query: str, *arguments: object) -> list[Any]:
        with self._guarded() as database:
            return database.execute(query, arguments).fetchall()

    def _write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._guarded() as database, transaction(database):
            database.executemany(statement, rows)

    def fact(self, name: str) -> Any:
        rows = self._read("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set_fact(self, name: str, value: object) -> None:
        self._write("INSERT OR REPLACE INTO facts VALUES (?, ?)", [(name, json.dumps(value))])

    def suite(self, name: str) -> Suite:
        rows = self._read("SELECT item FROM items WHERE check_name = ? ORDER BY position", name)
        items = [Item.from_stored(json.loads(item)) for (item,) in rows]
        return Suite(**{**self.fact(f"suite:{name}"), "items": items})

    def set_uses(self, name: str, uses: Mapping[int, tuple[str, int | None]]) -> None:
        self._write(
            "UPDATE items SET use = ?, unit = ? WHERE check_name = ? AND position = ?",
            ((use, unit, name, position) for position, (use, unit) in uses.items()),
        )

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

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def discard(self) -> None:
        self.close()
        if self.folder is not None:
            with suppress(OSError):
                self._path.unlink()
                self.folder.rmdir()
