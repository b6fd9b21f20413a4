"""The one way in for every table that a user gives."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from assay.core.errors import InputError
from assay.core.files import user_path
from assay.data.binary_tables import read_dataset, read_parquet, read_workbook
from assay.data.decoding import decode, read_bytes
from assay.data.delimited import read_delimited
from assay.data.image_folders import read_image_folder
from assay.data.json_tables import read_json
from assay.data.table import CLASS_NAME, Table, class_column, table_from_records

TableSource = str | Path | Iterable[Mapping[str, Any]]

_STARTS_AS_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')


def split_source(source: str) -> tuple[str, str | None]:
    """`book.xlsx#Sheet2` is a file and a part of it, unless a file has that whole name."""
    location, mark, part = source.rpartition("#")
    if mark and (source.startswith("hf:") or not _exists(source)):
        return location, part
    return source, None


def _exists(path: str) -> bool:
    try:
        return user_path(path).exists()
    except InputError:
        return False


def anchor_source(source: str, folder: Path) -> str:
    """The same source, with a relative path taken from `folder`."""
    return source if source.startswith("hf:") else str(folder / user_path(source))


def source_folder(source: TableSource) -> Path:
    """Where the relative paths within a table start."""
    location = split_source(str(source))[0] if isinstance(source, str | Path) else "hf:"
    if location.startswith("hf:"):
        return Path.cwd()
    path = user_path(location).absolute()
    return path if path.is_dir() else path.parent


def source_name(source: str) -> str:
    """A short name for a table: `support` for `data/support.csv.gz`."""
    location, part = split_source(source)
    stem = Path(location.removeprefix("hf:").removesuffix(".gz"))
    return "-".join(filter(None, [stem.name if source.startswith("hf:") else stem.stem, part]))


def suffix_of(name: str | Path) -> str:
    """`.csv` for `SUPPORT.CSV.gz`."""
    return Path(str(name).lower().removesuffix(".gz")).suffix


def given_rows(rows: Any) -> list[Any]:
    """Rows from Python, such as a pandas frame, with NumPy's values as plain ones."""

    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, Mapping):
            return {key: plain(each) for key, each in value.items()}
        return None if type(value).__name__ in ("NAType", "NaTType") else value

    return list(map(plain, rows.to_dict("records") if hasattr(rows, "itertuples") else rows))


def is_table(given: object) -> bool:
    """Whether it is a pandas frame or a Hugging Face data set."""
    return hasattr(given, "itertuples") or hasattr(given, "features")


def labelled_rows(table: Any) -> list[Any]:
    """With the names of a Hugging Face data set's classes, which its rows lack."""
    rows = given_rows(table)
    # A frame offers each of its columns as an attribute.
    features = {} if hasattr(table, "itertuples") else table.features or {}
    named = {column: each.names for column, each in features.items() if hasattr(each, "names")}
    classes = class_column(named, {column: [row[column] for row in rows] for column in named})
    for row, name in zip(rows, classes, strict=False):
        row[CLASS_NAME] = name
    return rows


def read_table(
    source: TableSource,
    expected: Collection[str],
    *,
    encoding: str | None = None,
    growing: bool = False,
) -> Table:
    """Read a file by its content, whatever its name says.

    `expected` holds the plain names of columns that the caller looks for; they pick out the
    header row, the separator and the sheet. In a `growing` file, an unfinished line is left out.
    """
    if isinstance(source, str | Path):
        table = _read(str(source), expected, encoding, growing=growing)
    else:
        table = table_from_records("The given table", enumerate(given_rows(source), 1), "row")
    if not len(table):
        raise InputError(f"{table.source} is empty. It needs column names and at least one row.")
    return table


def _read(source: str, expected: Collection[str], encoding: str | None, *, growing: bool) -> Table:
    location, part = split_source(source)
    if location.startswith("hf:"):
        return read_dataset(location[3:], part)
    path = user_path(location)
    if path.is_dir():
        images = read_image_folder(path, part)
        return read_dataset(str(path), part) if images is None else images
    content = read_bytes(path)
    if content.startswith(b"PK\x03\x04"):
        return read_workbook(content, location, expected, part)
    if content.startswith(b"PAR1"):
        return read_parquet(content, location)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{location} is an old or locked workbook. Save it as plain xlsx or CSV.")
    notes: list[str] = []
    text = decode(content, location, encoding, notes)
    del content
    if growing and "\n" in text and not text.endswith("\n") and path.suffix != ".json":
        text = text[: text.rindex("\n") + 1]
        notes.append(f"The last line of {location} is unfinished, and waits for the next run.")
    table = read_text(text, location, expected, part)
    table.notes[:0] = notes
    return table


def read_text(text: str, source: str, expected: Collection[str], part: str | None = None) -> Table:
    if text.startswith("```"):  # Pasted from a chat. The line stays, so that numbers still match.
        text = re.sub(r"\A```\w*", "", text).rstrip().removesuffix("```")
    suffix = suffix_of(source)
    if suffix in (".json", ".jsonl", ".ndjson") or _STARTS_AS_JSON.match(text):
        return read_json(text, source, expected, part)
    return read_delimited(text, source, expected, tabs=suffix in (".tsv", ".tab"))
