"""CSV and TSV, whatever the separator."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import islice

from assay.core.errors import InputError
from assay.data.limits import MAX_CELL_CHARACTERS
from assay.data.table import (
    HEADER_SEARCH_ROWS,
    NumberedRow,
    Table,
    find_header,
    is_blank,
    known_names,
    table_from_cells,
)

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_EXCEL_HINT = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)


def read_delimited(text: str, source: str, expected: Collection[str], *, tabs: bool) -> Table:
    text = text.rstrip("\x1a\x00")
    if hint := _EXCEL_HINT.match(text):
        delimiter, text = hint[1], text[hint.end() :]
    else:
        candidates = "\t,;|" if tabs else ",;\t|"
        delimiter = max(candidates, key=lambda candidate: _fit(text, candidate, expected))
    previous_limit = csv.field_size_limit(MAX_CELL_CHARACTERS)
    try:
        try:
            table = table_from_cells(source, _rows(text, delimiter, source), expected, "line")
        except InputError:
            if delimiter != "\t" or '"' not in text:
                raise
            # Plain TSV has no quoting, so a cell may start with a quotation mark.
            lines = enumerate(_LINE.finditer(text), 1)
            cells = ((number, line[0].rstrip("\r\n").split("\t")) for number, line in lines)
            table = table_from_cells(source, cells, expected, "line")
    finally:
        csv.field_size_limit(previous_limit)
    table.delimiter = delimiter
    return table


def _rows(text: str, delimiter: str, source: str, *, strict: bool = True) -> Iterator[NumberedRow]:
    lines = (line[0].replace("\r\n", "\n").replace("\r", "\n") for line in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{source}, line {start} has a cell of more than {MAX_CELL_CHARACTERS:,} "
                "characters, the limit. Shorten it."
            ) from None
        raise InputError(
            f"{source}, line {start} has a quotation mark that is not closed where its cell ends. "
            'Put the whole cell in quotes, and write a quotation mark inside it as "".'
        ) from None


def _fit(text: str, delimiter: str, expected: Collection[str]) -> tuple[int, float]:
    """How well a separator explains the first rows: known names, then even width."""
    sample = _rows(text[:100_000], delimiter, "", strict=False)
    rows = [row for row in islice(sample, 10_000) if not all(map(is_blank, row[1]))]
    rows = rows[:HEADER_SEARCH_ROWS]
    if not rows:
        return 0, 0.0
    body = [cells for _, cells in rows[find_header(rows, expected) :]]
    even = sum(len(cells) == len(body[0]) for cells in body) / len(body)
    return known_names(body[0], expected), even if len(body[0]) > 1 else 0.0
