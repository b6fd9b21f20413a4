"""Tables stored as xlsx, Parquet or a Hugging Face data set."""

import json
import re
import warnings
import zipfile
from bisect import bisect
from collections.abc import Collection
from io import BytesIO
from pathlib import Path
from typing import Any

from assay.core.errors import InputError, require_extra, suggest
from assay.core.text import shorten
from assay.data.decoding import too_large
from assay.data.limits import MAX_BYTES
from assay.data.table import Table, check_size, known_names, table_from_cells

_LAST_SHEET_ROW = 2**20
_PARQUET_BATCH = 1024


def read_workbook(
    content: bytes, source: str, expected: Collection[str], sheet: str | None
) -> Table:
    """The named sheet, or else the first visible one with the most expected columns."""
    import openpyxl

    try:
        with zipfile.ZipFile(BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise too_large(source)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About styles, which are not read.
            book = openpyxl.load_workbook(BytesIO(content), read_only=True, data_only=True)
            if sheet is not None and sheet not in book.sheetnames:
                advice = suggest(sheet, book.sheetnames)
                raise InputError(f"{source} has no sheet {sheet!r}. {advice}")
            visible = [page for page in book.worksheets if page.sheet_state == "visible"]
            pages = visible if sheet is None else [book[sheet]]
            tables = [(page.title, _read_sheet(page, source, expected)) for page in pages]
    except InputError:
        raise
    except Exception as error:  # A damaged workbook raises nearly anything.
        raise InputError(
            f"{source} is not a readable xlsx workbook ({shorten(str(error))}). "
            "Save it again as xlsx or CSV."
        ) from None
    filled = [(title, table) for title, table in tables if len(table)]
    if not filled:
        return Table(source, {}, [])
    # Two known names make a sheet useful; more must not let a later sheet win.
    title, table = max(
        filled, key=lambda pair: min(known_names(list(pair[1].columns), expected), 2)
    )
    if len(filled) > 1:
        table.notes.append(f"{source}: read the sheet {title!r}. For another, add #SHEET.")
    return table


def _read_sheet(page: Any, source: str, expected: Collection[str]) -> Table:
    page.reset_dimensions()  # Some writers record a wrong size.
    rows = []
    width = 0
    for number, cells in enumerate(page.iter_rows(values_only=True), 1):
        if number > _LAST_SHEET_ROW:  # openpyxl yields every row up to any number in the file.
            raise ValueError(f"it has a row past {_LAST_SHEET_ROW:,}")
        used = max((at for at, cell in enumerate(cells, 1) if cell is not None), default=0)
        if used:
            width = max(width, used)
            rows.append((number, cells[:used]))
            check_size(source, len(rows), width)
    padded = {number: [*cells, *[None] * (width - len(cells))] for number, cells in rows}
    _fill_merged_cells(page, padded)
    return table_from_cells(source, padded.items(), expected, "row")


def _fill_merged_cells(page: Any, rows: dict[int, list[Any]]) -> None:
    """A cell that is merged down a column belongs to each of its rows."""
    from openpyxl.utils import column_index_from_string

    # A read-only sheet has no public list of its merged cells.
    with page._get_source() as file:
        ranges = re.findall(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"', file.read())
    numbers = list(rows)
    for letters, first, last in ranges:
        column, top = column_index_from_string(letters.decode()) - 1, rows.get(int(first), [])
        if column < len(top):
            for number in numbers[bisect(numbers, int(first)) : bisect(numbers, int(last))]:
                rows[number][column] = top[column]


def read_parquet(content: bytes, source: str) -> Table:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(content))
        facts = file.metadata
        check_size(source, facts.num_rows, facts.num_columns)
        groups = (facts.row_group(number) for number in range(facts.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_BYTES:
            raise too_large(source)
        batches, size = [], 0
        for batch in file.iter_batches(_PARQUET_BATCH):
            # A repeated value is stored once, so the file's own figure can be far too low.
            if (size := size + batch.nbytes) > MAX_BYTES:
                raise too_large(source)
            batches.append(batch)
        columns = pyarrow.Table.from_batches(batches, file.schema_arrow).to_pydict()
        names = _class_names(file.schema_arrow)
        if any(len(cells) != facts.num_rows for cells in columns.values()):
            raise ValueError("its count of rows is wrong")
        return Table(source, columns, range(1, facts.num_rows + 1), class_names=names)
    except InputError:
        raise
    except Exception as error:  # Values that Python cannot hold raise nearly anything.
        raise InputError(
            f"{source} is not readable Parquet ({shorten(str(error))}). Write it again."
        ) from None


def _class_names(schema: Any) -> dict[str, list[str]]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
        named = {x: y for x, y in features if isinstance(y, dict) and "names" in y}
        return {column: list(map(str, each["names"])) for column, each in named.items()}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def is_saved_dataset(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in ("state.json", "dataset_dict.json"))


def read_dataset(name: str, split: str | None) -> Table:
    """A data set by `NAME[:CONFIG]` or by folder. Without a split: test, validation or the only."""
    require_extra("local", "Reading a Hugging Face data set", "datasets")
    import datasets

    path, _, config = (name, "", "") if Path(name).exists() else name.partition(":")
    saved = is_saved_dataset(Path(path))
    try:
        data = (
            datasets.load_from_disk(path) if saved else datasets.load_dataset(path, config or None)
        )
    except Exception as error:  # The library has no common error class.
        raise InputError(
            f"Cannot load the data set {name}: {shorten(str(error), 300)} "
            "Give a file, or a data set as hf:NAME[:CONFIG][#SPLIT]."
        ) from None
    notes = []
    if isinstance(data, dict):
        if split is None:
            split = next((key for key in ("test", "validation") if key in data), next(iter(data)))
            if len(data) > 1:
                notes.append(f"{name}: read the split {split!r}. For another, add #SPLIT.")
        if split not in data:
            raise InputError(f"{name} has no split {split!r}. {suggest(split, data)}")
        data = data[split]
    check_size(name, data.num_rows, data.num_columns)
    names = _class_names(data.features.arrow_schema)
    return Table(name, data.to_dict(), range(1, data.num_rows + 1), notes=notes, class_names=names)
