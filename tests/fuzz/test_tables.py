"""Whatever a table holds, reading it gives a result or an `InputError`.

For a long run under caps on time and memory: `python -m tests.fuzz.test_tables FIRST_SEED COUNT`.
"""

import csv
import gzip
import io
import json
import random
import resource
import signal
import sys
import tempfile
import traceback
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from assay.core.errors import InputError
from assay.data import growing
from assay.data.graphs import read_graphs
from assay.data.judgments import read_judgments
from assay.data.reader import read_table
from assay.data.suite import read_suite
from assay.data.training_rows import read_training_data
from assay.gate.comparing.command import compare

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
ODD = [
    *(None, True, 0, -1, 2, 1.5, 1e308, 10**30, 10**400, float("nan"), float("inf")),
    *("", " ", "\0", "\ud800", "é", "²", "٣", "A", "1,234", "50%", "a|b", "\n", '"', "~nobody-/x"),
    *("x" * 300, "9" * 5000, "[" * 150, "{'a': {1, 2}}", "[b'a', 1j, ...]", "{(1, 2): 3}"),
    *("['\\ud800', 'b']", "['a' r'\\x']", "[{'role': 'user', 'content': 'a', (1,): 2}]"),
    *("\n\nHuman: a", "data:;base64,AA==", "Q\n(A) a\n(B) b", "[0x" + "f" * 5000 + ", 1]"),
    *([], {}, [[]], [{}], [None], ["a", "b"], [["a", "b"]], {"a": {}}, CHAT, CHAT[1:], CHAT[0]),
    *({"text": ["a", "b"], "label": [0, 1]}, [{"role": "user", "content": [{"type": "image"}]}]),
]
PIECES = [
    *(bytes([x]) for x in b"\0\n\r\t\"',;|[]{}:\\-#\xff\x1a"),
    *(b"\xef\xbb\xbf", b'sep="\n', b"sep=\r\n", b"```", b"9" * 30, b"\\ud800", b"1e999", b"null"),
]
LAYOUTS = [
    (read_suite, {"id": "{}", "prompt": "Q{}", "answer": "a", "group": "g", "system": "s"}),
    (read_suite, {"question": "Q{}", "choices": ["a", "b"], "answer": "a"}),
    (read_suite, {"question": "Q{}", "A": "x", "B": "y", "answer": "A", "image": ""}),
    (read_suite, {"messages": CHAT, "wrong": "x|y"}),
    (read_training_data, {"messages": CHAT, "completion": "", "label": True}),
    (read_training_data, {"prompt": "Q{}", "chosen": CHAT, "rejected": "b", "history": []}),
    (read_training_data, {"instruction": "Q{}", "input": "", "output": "a", "text": "t"}),
    (read_judgments, {"left": "m{}", "right": "n", "winner": "left", "judge": "j", "prompt": "p"}),
    (compare, {"id": "{}", "baseline": 1, "candidate": 0.5, "error": "", "task": "t"}),
]


def mutated_bytes(content, rng):
    for _ in range(rng.randint(1, 3)):
        at, size = rng.randint(0, len(content)), rng.choice([0, 1, 1, 4, 30])
        piece = rng.choice([b"", rng.randbytes(size), rng.choice(PIECES), content[at : at + 60]])
        content = content[:at] + piece + content[at + rng.choice([size, len(piece)]) :]
    return content


def mutated_value(value, rng):
    """A copy in which one part is replaced, removed or repeated."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.08:
        return rng.choice(ODD)
    value, chance = value.copy(), rng.random()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance < 0.08:
        del value[key]
    elif chance < 0.12 and isinstance(value, list):
        value.append(value[key])
    elif chance < 0.12:
        value[str(rng.choice(ODD))] = value.pop(key)
    else:
        value[key] = mutated_value(value[key], rng)
    return value


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return file.getvalue()


@cache
def workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["prompt", "answer"], ["Q1", 1], ["Q2", None]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(file)
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def as_parquet(columns):
    file = io.BytesIO()
    parquet.write_table(pyarrow.table(columns), file)
    return file.getvalue()


def written(rows, kind, rng):
    if kind == "json":
        by_column = {name: [row.get(name) for row in rows] for name in rows[0]}
        split = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
        whole = rng.choice([rows, {"data": rows}, dict(enumerate(rows)), by_column, split])
        return json.dumps(mutated_value(whole, rng) if rng.random() < 0.3 else whole).encode()
    if kind == "parquet":
        with suppress(pyarrow.ArrowException, OverflowError, UnicodeError):
            return as_parquet({name: [row.get(name) for row in rows] for name in rows[0]})
    if kind in ("jsonl", "parquet"):
        return "".join(json.dumps(row) + "\n" for row in rows).encode()
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if kind == "tsv" else rng.choice(",;"))
    writer.writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8", "utf-16", "cp1252"]), "replace")


def write_table(path, row, rng, chance=1.0):
    rows = [
        {name: x.format(at) if isinstance(x, str) else x for name, x in row.items()}
        for at in range(rng.randint(1, 4))
    ]
    for _ in range(rng.randint(0, 2) if rng.random() < chance else 0):
        name = rng.choice(list(row))
        cell = mutated_value(row[name], rng)
        for each in rng.choice([rows, rows[:1], rows[-1:]]):
            each[name] = cell
    kind = rng.choice(["csv", "tsv", "json", "jsonl", "parquet"])
    content = written(rows, kind, rng)
    content = gzip.compress(content, mtime=0) if rng.random() < 0.1 else content
    path = path.with_suffix(f".{kind}")
    path.write_bytes(mutated_bytes(content, rng) if rng.random() < 0.4 * chance else content)
    return path


def any_table(folder, rng):
    read, row = rng.choice(LAYOUTS)
    read(write_table(folder / "table", row, rng))


def any_workbook(folder, rng):
    name = rng.choice(["xl/worksheets/sheet1.xml", rng.choice(sorted(workbook()))])
    content = zipped(workbook() | {name: mutated_bytes(workbook()[name], rng)})
    (folder / "book").write_bytes(mutated_bytes(content, rng) if rng.random() < 0.2 else content)
    read_suite(folder / "book")


def any_graphs(folder, rng):
    if rng.random() < 0.5:
        nodes = {"graph": "g", "node": "{}", "size": "1.{}", "words": "1 {}"}
        write_table(folder / "nodes", nodes, rng, 0.6)
        edges = {"graph": "g", "source": "0", "target": "0", "kind": "k"}
        write_table(folder / "edges", edges, rng, 0.4)
        write_table(folder / "graphs", {"graph": "g", "label": "a"}, rng, 0.2)
    else:
        files = {"A": b"1, 2\n2, 1\n", "graph_indicator": b"1\n1\n2\n", "graph_labels": b"0\n1\n"}
        files |= {"node_attributes": b"1, 2\n3, 4\n5, 6\n", "edge_labels": b"0\n0\n"}
        name = rng.choice(list(files))
        for part, content in (files | {name: mutated_bytes(files[name], rng)}).items():
            (folder / f"X_{part}.txt").write_bytes(content)
    read_graphs(folder)


def any_stream(folder, rng):
    content = write_table(folder / "table", LAYOUTS[-1][1], rng).read_bytes()
    size = rng.choice([1, 20, 1000])
    chunks = (content[at : at + size] for at in range(0, len(content), size))
    list(growing._tables(chunks, "the stream", {"baseline", "candidate"}, None))


CASES = [*[any_table] * 10, any_stream, any_workbook, any_graphs, any_graphs]


def try_seed(cases, seed):
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        rng.choice(cases)(Path(folder), rng)


class TooSlow(BaseException):
    """Readers turn any `Exception` of a library into an `InputError`."""


def campaign(cases):
    """Print the first seed of each fault."""

    def stop(*_):
        raise TooSlow

    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    signal.signal(signal.SIGPROF, stop)
    first, count = map(int, sys.argv[1:])
    seen = set()
    for seed in range(first, first + count):
        signal.setitimer(signal.ITIMER_PROF, 5)
        try:
            try_seed(cases, seed)
        except (Exception, TooSlow) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [f"{Path(x.filename).name}:{x.lineno}" for x in frames if "assay/" in x.filename]
            if (fault := (type(error), *own[-1:])) not in seen:
                seen.add(fault)
                print(seed, ascii(error)[:110], *own[-3:], flush=True)
    signal.setitimer(signal.ITIMER_PROF, 0)


def test_mutated_tables_are_read_or_refused():
    for seed in range(100):
        try_seed(CASES, seed)


@pytest.mark.parametrize(
    "cell",
    ["['a' r'\\x']", "['a', {(1, 2): 3}]", "['\\ud800', 'b']", f"['a', 0x{'f' * 5000}]"],
    ids=["escape", "key", "surrogate", "number"],
)
def test_python_that_cannot_be_stored_stays_text(cell):
    assert read_suite([{"prompt": "Q", "answer": cell}]).items[0].answers == (cell,)


def test_choices_numbered_from_zero_do_not_mark_the_right_one():
    (item,) = read_suite([{"prompt": "Q", "choices": "{0: 'no', 1: 'yes'}", "answer": "no"}]).items
    assert item.answers == ("no",)


def test_a_name_may_start_with_a_tilde():
    Path("~draft.csv").write_text("prompt\nQ\n")
    assert read_table("~draft.csv", ()).columns == {"prompt": ["Q"]}


@pytest.mark.parametrize("read", [read_suite, read_graphs, compare])
@pytest.mark.parametrize("name", ["x" * 300, "a\0b"], ids=["long", "null"])
def test_a_name_that_no_file_could_have_is_refused(read, name):
    with pytest.raises(InputError, match="Check the path"):
        read(name)


def test_results_in_json_follow_the_given_encoding():
    row = '{"id": "привет", "baseline": 1, "candidate": 0}'
    Path("both.jsonl").write_bytes(row.encode("cp1251"))
    assert compare("both.jsonl", encoding="cp1251").findings[0].examples[0].id == "привет"


def test_results_of_empty_objects_are_refused():
    with pytest.raises(InputError, match="only empty objects"):
        compare([{"scores": {}}])


def test_a_row_past_the_end_of_a_sheet_is_refused(monkeypatch):
    monkeypatch.setattr("assay.data.binary_tables._LAST_SHEET_ROW", 100)
    name = "xl/worksheets/sheet1.xml"
    sheet = workbook()[name].replace(b'<row r="3"', b'<row r="999999999999"')
    Path("book.xlsx").write_bytes(zipped(workbook() | {name: sheet}))
    with pytest.raises(InputError, match="a row past"):
        read_suite("book.xlsx")


def test_a_date_that_python_cannot_hold_is_refused():
    Path("a.parquet").write_bytes(as_parquet({"day": pyarrow.array([2**30], pyarrow.date32())}))
    with pytest.raises(InputError, match="not readable Parquet"):
        read_table("a.parquet", ())


def test_repeated_values_in_parquet_count_towards_its_size(monkeypatch):
    monkeypatch.setattr("assay.data.binary_tables.MAX_BYTES", 100_000)
    Path("a.parquet").write_bytes(as_parquet({"prompt": ["x" * 1000] * 200}))
    with pytest.raises(InputError, match="holds more than"):
        read_table("a.parquet", ())


def test_a_stream_may_end_in_a_long_unfinished_line():
    line = json.dumps({"id": "9" * 500_000}).encode()
    (table,) = growing._tables(iter([line]), "the stream", {"id"}, None)
    assert len(table.columns["id"][0]) == 500_000


def test_sparse_json_columns_are_measured_before_they_are_filled():
    Path("a.json").write_text(json.dumps({f"c{at}": {at: 1} for at in range(5001)}))
    with pytest.raises(InputError, match="5,000 columns"):
        read_table("a.json", ())


if __name__ == "__main__":
    campaign(CASES)
