"""Plain text files, and folders of them, where a table could also be given."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

from assay.core.errors import InputError
from assay.core.files import user_path
from assay.core.text import counted
from assay.data.decoding import decode, read_bytes
from assay.data.reader import TableSource, split_source, suffix_of
from assay.data.table import HEADER_SEARCH_ROWS, all_names, known_names
from assay.data.training_rows import TRAINING_COLUMNS, TrainingRow, read_training_data

Sources = TableSource | Sequence[str | Path]

_PLAIN = (".txt", ".text", ".md", ".rst")
_COLUMN_NAMES = all_names(TRAINING_COLUMNS)


def read_documents(
    source: str, columns: Mapping[str, str], encoding: str | None, notes: list[str]
) -> list[TrainingRow]:
    """Each plain file as one row of text, or a table's rows in any layout that training reads."""
    rows: list[TrainingRow] = []
    for each in each_source(source, notes):
        if (text := plain_file(each, encoding, notes)) is None:
            data = read_training_data(each, pairs=False, columns=columns, encoding=encoding)
            rows += data.rows
            notes += data.notes
        elif text.strip():
            rows.append(TrainingRow(len(rows), (), text.strip()))
    if not rows:
        raise InputError(f"There is no text in {source}. Give some.")
    return rows


def each_source(sources: Sources, notes: list[str]) -> Iterator[TableSource]:
    paths = isinstance(sources, list | tuple) and all(isinstance(x, str | Path) for x in sources)
    for source in cast("Sequence[TableSource]", sources if paths else [sources]):
        folder = user_path(source) if isinstance(source, str | Path) else None
        inside = sorted(folder.rglob("[!.]*")) if folder and folder.is_dir() else []
        shown = (
            x for x in inside if not any(p[0] == "." for p in x.relative_to(folder or "").parts)
        )
        files = [path for path in shown if path.is_file()]
        plain = [path for path in files if suffix_of(path) in _PLAIN]
        # A data set's folder has a README.md too.
        is_dataset = any(suffix_of(path) in (".arrow", ".parquet", ".jsonl") for path in files)
        if plain and not is_dataset and (others := sorted(set(files) - set(plain))):
            notes.append(
                f"{source}: left out {counted(len(others), 'file')} other than text and Markdown, "
                f"such as {others[0].name}. Convert any that should be read."
            )
        yield from plain if plain and not is_dataset else [source]


def plain_file(source: TableSource, encoding: str | None, notes: list[str]) -> str | None:
    """`None` for a table, which a spreadsheet may have saved as .txt."""
    if not isinstance(source, str | Path) or split_source(str(source))[1] is not None:
        return None
    path = user_path(source)
    if str(source).startswith("hf:") or suffix_of(path) not in (*_PLAIN, "") or path.is_dir():
        return None
    content, found = read_bytes(path), list[str]()
    if content.startswith((b"PK\x03\x04", b"PAR1")):
        return None
    text = with_unix_lines(decode(content, str(source), encoding, found))
    if re.match(r'\s*(\[\s*)?\{\s*"', text) or (suffix_of(path) != ".md" and _has_header(text)):
        return None
    notes += found
    return text


def _has_header(text: str) -> bool:
    rows = [re.split("[,;\t]", line) for line in text[:20_000].split("\n")[:HEADER_SEARCH_ROWS]]
    named = [known_names([x for x in cells if ":" not in x], _COLUMN_NAMES) for cells in rows]
    first = [cell.strip(' "').casefold() for cell in rows[0]]
    has_text = "text" in first and all(cell.count(" ") < 2 for cell in first)
    return has_text or any(
        2 <= count >= len(cells) / 2 for count, cells in zip(named, rows, strict=True)
    )


def with_unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def pieces(text: str, width: int) -> Iterator[str]:
    """They join to give the text. Each ends with a paragraph, or else a line, or else a word.

    >>> list(pieces("One two.\\nThree four five six", 12))
    ['One two.\\n', 'Three four ', 'five six']
    """
    start = 0
    while start < len(text):
        end = start + width
        for mark in ("\n\n", "\n", " ") if end < len(text) else ():
            if (at := text.rfind(mark, start + width // 2, end)) >= 0:
                end = at + len(mark)
                break
        while text[end : end + 1].isspace():
            end += 1
        yield text[start:end]
        start = end
