import csv
import datetime
import gzip
import io
import json
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from assay import InputError
from assay.data import decoding
from assay.data.numbers import plain_numbers
from assay.data.reader import read_table
from assay.data.table import cell_text

NAMES = {"prompt", "answer"}
ROWS = [["Café, or tea; which?", "NA"], ['Say "hi"\nand go', "007"], ["=1+1", "None"]]
RECORDS = [{"prompt": prompt, "answer": answer} for prompt, answer in ROWS]
COLUMNS = {"prompt": [row[0] for row in ROWS], "answer": [row[1] for row in ROWS]}


def delimited(rows=(["prompt", "answer"], *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def read(content, name="file.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(name, NAMES, **options)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
        for cell in (cell for row in page.rows for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def parquet():
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(COLUMNS), content)
    return content.getvalue()


LINES = "\n".join(map(json.dumps, RECORDS))
FORMS = {
    "plain.csv": delimited(),
    "semicolons.csv": delimited(delimiter=";"),
    "hint.csv": "sep=|\r\n" + delimited(delimiter="|"),
    "tabs.tsv": delimited(delimiter="\t"),
    "mac.csv": delimited(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "mark.csv": delimited().encode("utf-8-sig"),
    "unicode.txt": delimited(delimiter="\t").encode("utf-16"),
    "unmarked.csv": delimited().encode("utf-16-be"),
    "windows.csv": delimited().encode("cp1252"),
    "packed.csv.gz": gzip.compress(delimited().encode()),
    "titled.csv": "Our suite, version 2\n\nAnswer\n" + delimited(),
    "blanks.csv": delimited([[], ["prompt", "answer", ""], ROWS[0], ["", ""], *ROWS[1:], []]),
    "spaced.csv": delimited([[" prompt ", "answer "], *ROWS]),
    "joined.csv": delimited([["prompt", "answer"], ROWS[0], ["prompt", "answer"], *ROWS[1:]]),
    "lines.jsonl": LINES + "\n\n",
    "lines.json": LINES,
    "fenced.jsonl": f"```json\n{LINES}\n```\n",
    "fenced.csv": f"```csv\n{delimited()}```",
    "pretty.jsonl": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "array.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"canary": "x", "examples": RECORDS}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "split.json": json.dumps({"columns": list(COLUMNS), "data": ROWS}),
    "table.parquet": parquet(),
    "book.xlsx": workbook(
        Notes=[["Read me"], ["first"]], Data=[["Title"], [], list(COLUMNS), *ROWS]
    ),
    "misnamed.csv": workbook(Data=[list(COLUMNS), *ROWS]),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_table(name):
    index = {"id": ["0", "1", "2"]} if name == "pandas.json" else {}
    assert read(FORMS[name], name).columns == COLUMNS | index


def test_a_data_set_is_read_from_its_folder_by_split():
    import datasets

    splits = {"train": {"prompt": ["x"], "answer": ["y"]}, "test": COLUMNS}
    datasets.DatasetDict(
        {k: datasets.Dataset.from_dict(v) for k, v in splits.items()}
    ).save_to_disk("d")
    assert read_table("d", NAMES).columns == COLUMNS
    assert read_table("hf:d#train", NAMES).columns == splits["train"]
    with pytest.raises(InputError, match="no split 'tests'"):
        read_table("hf:d#tests", NAMES)


def test_a_data_set_in_the_hubs_layout_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    Path("repository/data").mkdir(parents=True)
    Path("repository/data/test-00000-of-00001.parquet").write_bytes(parquet())
    assert read_table("hf:repository", NAMES).columns == COLUMNS


def test_a_sheet_can_be_named():
    Path("b.xlsx").write_bytes(workbook(A=[["prompt"], ["a"]], B=[["prompt"], ["b"]]))
    assert "read the sheet 'A'" in read_table("b.xlsx", NAMES).notes[0]
    assert read_table("b.xlsx#B", NAMES).columns == {"prompt": ["b"]}


def test_spreadsheet_cells_read_as_they_look():
    cells = [8.0, 0.5, True, datetime.datetime(2024, 2, 1), None]
    assert list(map(cell_text, cells)) == ["8", "0.5", "true", "2024-02-01", ""]


def test_tsv_without_quoting_keeps_its_quotation_marks():
    table = read('prompt\tanswer\n"Go" means?\tleave\n', "file.tsv")
    assert table.columns["prompt"] == ['"Go" means?']


def test_another_code_page_is_not_guessed():
    content = "prompt,answer\nПривет,мир\n".encode("cp1251")
    with pytest.raises(InputError, match="--encoding"):
        read(content)
    assert read(content, encoding="cp1251").columns["answer"] == ["мир"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "prompt,answer\n", "is empty"),
        ("a.json", "[]", "is empty"),
        ("a.csv", "prompt,answer\nq,a\nwell, why,b\n", "line 3 has 3 cells"),
        ("a.csv", 'prompt,answer\n"open,a\nq,b\n', "line 2 has a quotation mark"),
        ("a.csv", "prompt,answer,answer\nq,a,b\n", "two different columns"),
        ("a.jsonl", '{"prompt": "q"}\n{"prompt": "r\n{"prompt": "s"}', "line 2"),
        ("a.json", '["a", "b"]', "not an object"),
        ("a.json", "[" * 100_000, "nests more than"),
        ("a.json", '{"a":' * 150 + "1" + "}" * 150, "nests more than"),
        ("a.json", '{"prompt": ' + "9" * 9000 + "}", "number too long"),
        ("a.json", '{"train": [{"prompt": 1}], "test": [{"prompt": 2}]}', "#train"),
        ("a.csv", "," * 6000 + "x\n", "columns, the limit"),
        ("a.xlsx", b"PK\x03\x04junk", "not a readable xlsx"),
        ("a.xls", b"\xd0\xcf\x11\xe0junk", "old or locked"),
        ("a.parquet", b"PAR1junk", "not readable Parquet"),
        ("a.csv.gz", gzip.compress(b"prompt\nq\n", mtime=0)[:-9], "damaged"),
        ("a.csv", bytes(range(1, 9)) * 40, "not text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_the_size_limit_applies_after_unpacking(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="the limit"):
        read(gzip.compress(b"prompt\n" + b"q\n" * 10_000))


def test_half_a_surrogate_pair_does_not_reach_the_models():
    assert read('{"prompt": "a\\ud83d"}', "a.jsonl").columns["prompt"] == ["a\ufffd"]


cells = st.text('ab1 ,;|\t"\né\u2028', min_size=1).map(lambda text: f"x{text}")


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=8), st.sampled_from(",;\t|"))
def test_any_text_survives_any_separator(rows, delimiter):
    table = read(delimited([["prompt", "answer"], *rows], delimiter=delimiter))
    assert list(zip(*table.columns.values(), strict=True)) == rows


@given(
    st.one_of(st.binary(), st.text('{}[]":,;\n\r\0promt1 ').map(str.encode)),
    st.sampled_from(["csv", "json"]),
)
def test_any_bytes_give_a_table_or_a_message(content, suffix):
    try:
        table = read(content, f"file.{suffix}")
    except InputError:
        return
    assert {len(column) for column in table.columns.values()} <= {len(table)}


@pytest.mark.parametrize(
    ("texts", "may_use_comma", "values"),
    [
        (["1,234", "5"], False, [1234, 5]),
        (["1,234", "0,5"], False, [1.234, 0.5]),
        (["1.234", "2.345,6"], True, [1234, 2345.6]),
        (["1.234", "0.25"], True, [1.234, 0.25]),
        (["０．５", "−3", "$1,200.50", "1 000", "1e-3"], False, [0.5, -3, 1200.5, 1000, 0.001]),
    ],
)
def test_a_number_follows_its_column(texts, may_use_comma, values):
    assert list(map(float, plain_numbers(texts, str, may_use_comma=may_use_comma))) == values


def test_an_ambiguous_number_needs_the_flag():
    with pytest.raises(InputError, match=r"could be 1234 or 1\.234"):
        plain_numbers(["1,234"], str, may_use_comma=True)
    assert plain_numbers(["1,234"], str, may_use_comma=True, decimal="comma") == ["1.234"]


def test_a_cell_merged_down_a_column_belongs_to_each_row():
    book = openpyxl.Workbook()
    for row in [["group", "prompt"], ["g", "a"], [None, "b"], [None, "c"], [None, "d"]]:
        book.active.append(row)
    book.active.merge_cells("A2:A4")
    book.save("b.xlsx")
    assert read_table("b.xlsx", NAMES).columns["group"] == ["g", "g", "g", None]


def test_a_single_row_with_a_conversation_is_no_wrapper():
    table = read('{"prompt": [{"role": "user", "content": "Hi"}], "answer": "x"}', "a.jsonl")
    assert list(table.columns) == ["prompt", "answer"]
