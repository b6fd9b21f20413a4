"""A versioned SQLite file with one writer."""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, ClassVar

from assay.core.errors import InputError, require_format
from assay.core.files import connect, transaction, writing


class Database:
    """Without a folder it lives in memory. A writer's lock ends when its process does."""

    file_name: ClassVar[str]
    format: ClassVar[int]
    tables: ClassVar[Mapping[str, str]]

    def __init__(self, folder: Path | None, *, write: bool = True) -> None:
        self.folder = folder
        self._path = folder / self.file_name if folder else Path(":memory:")
        self._lock = threading.RLock()
        with writing(self._path):
            if folder is not None and write:
                folder.mkdir(parents=True, exist_ok=True)
            self._database = connect(self._path, wait=0.5)
        try:
            with self._guarded() as database:
                if write:
                    database.execute("PRAGMA locking_mode = EXCLUSIVE")
                    database.execute("BEGIN EXCLUSIVE")
                    database.commit()
            if self.exists:
                require_format(
                    self._read("PRAGMA user_version")[0][0], self.format, str(self._path)
                )
        except BaseException:
            self.close()
            raise

    @property
    def exists(self) -> bool:
        return bool(self._read("PRAGMA user_version")[0][0])

    def reset(self) -> None:
        with self.changing() as database:
            for table, columns in {"facts": "name PRIMARY KEY, value", **self.tables}.items():
                database.execute(f"DROP TABLE IF EXISTS {table}")
                database.execute(f"CREATE TABLE {table} ({columns})")
            database.execute(f"PRAGMA user_version = {self.format}")

    @contextmanager
    def changing(self) -> Iterator[sqlite3.Connection]:
        """Everything written inside is stored whole or not at all."""
        with (
            self._guarded() as database,
            nullcontext() if database.in_transaction else transaction(database),
        ):
            yield database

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
                        f"{self._path} is damaged ({error}). Start anew elsewhere."
                    ) from None
                raise

    def _read(self, query: str, *arguments: object) -> list[Any]:
        with self._guarded() as database:
            return database.execute(query, arguments).fetchall()

    def _write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self.changing() as database:
            database.executemany(statement, rows)

    def fact(self, name: str) -> Any:
        rows = self._read("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set_fact(self, name: str, value: object) -> None:
        self._write("INSERT OR REPLACE INTO facts VALUES (?, ?)", [(name, json.dumps(value))])

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def discard(self) -> None:
        self.close()
        if self.folder is not None:
            with suppress(OSError):
                self._path.unlink()
                self.folder.rmdir()
