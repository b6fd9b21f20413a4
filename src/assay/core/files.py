"""Name files, and write them and databases so that a crash or a full disk loses nothing."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from assay.core.errors import InputError, RunError
from assay.core.text import shorten


def user_path(name: str | Path) -> Path:
    """With `~` expanded. A name that no file could have is refused, so asking about it is safe."""
    path = Path(name)
    try:
        with suppress(RuntimeError):  # No such user, so the name itself starts with a tilde.
            path = path.expanduser()
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {shorten(str(name))}: {reason}. Check the path.") from None
    return path


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Turn a storage fault into a message that names `path`."""
    try:
        yield
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Pick another place.") from error
    except (OSError, sqlite3.OperationalError) as error:
        reason = getattr(error, "strerror", None) or error
        raise RunError(
            f"Cannot write {path}: {reason}. Check that the disk is writable and has free space."
        ) from error


def write_text(path: Path, text: str) -> None:
    """Replace `path` whole or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(text, encoding="utf-8")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def connect(path: Path | str, *, wait: float) -> sqlite3.Connection:
    """Open SQLite with its rollback journal, which unlike WAL is safe on network disks."""
    return sqlite3.connect(path, timeout=wait, isolation_level=None, check_same_thread=False)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other runs out of `folder`. The lock ends when its process does."""
    path = folder / ".lock"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = connect(path, wait=0.5)
    with closing(lock):
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise InputError(
                f"Another process is using {folder}. Wait for it, or stop it."
            ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    # Upgrading a read transaction can fail at once despite the time-out, so lock first.
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield
