"""Read a table piece by piece while another program is still writing it."""

import codecs
import logging
import os
import re
import sys
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from assay.core.errors import InputError
from assay.data.decoding import evident_encoding, read_bytes
from assay.data.limits import MAX_CELL_CHARACTERS
from assay.data.reader import read_text
from assay.data.table import HEADER_SEARCH_ROWS, Table, known_names

_CHUNK = 1 << 20
_REMEMBERED = 4096
# Only from a line's start, or an unfinished line would be searched from each of its characters.
_LINE = re.compile(r"(?<![^\r\n])[^\r\n]*(?:\r\n|\r|\n)")


def read_standard_input(expected: Collection[str], encoding: str | None) -> Iterator[Table]:
    stream: Any = sys.stdin.buffer
    chunks = iter(lambda: stream.read1(_CHUNK), b"")
    return _tables(chunks, "standard input", expected, encoding)


def follow_file(
    path: Path, expected: Collection[str], encoding: str | None, every: float
) -> Iterator[Table | None]:
    """Yield new rows without end. `None` says that the file was replaced, and starts again."""
    if not path.is_file():
        read_bytes(path)
    while True:
        yield from _tables(_tail(path, every), str(path), expected, encoding, whole_lines=True)
        yield None


def _tail(path: Path, every: float) -> Iterator[bytes]:
    """The file's bytes as they come, until it is rewritten or another takes its place."""
    with path.open("rb", buffering=0) as file:
        last = b""
        while True:
            if chunk := file.read(_CHUNK):
                last = (last + chunk)[-_REMEMBERED:]
                yield chunk
                continue
            time.sleep(every)
            file.seek(-len(last), os.SEEK_CUR)
            if file.read(len(last)) != last:
                return
            if path.exists() and not os.path.samestat(path.stat(), os.fstat(file.fileno())):
                yield file.read()
                return


def _tables(
    chunks: Iterator[bytes],
    source: str,
    expected: Collection[str],
    encoding: str | None,
    *,
    whole_lines: bool = False,
) -> Iterator[Table]:
    """Each piece goes through the one reader, behind the lines up to the header."""
    head: str | None = None
    waiting, lines_read = "", 0
    names: dict[str, None] = {}
    for text in _lines(chunks, source, encoding, whole_lines=whole_lines):
        waiting += text
        is_json = (head or waiting).lstrip().startswith("{")
        if len(waiting) > MAX_CELL_CHARACTERS:
            raise InputError(
                f"{source}, line {lines_read + 1} starts a cell that never ends. Mend it."
            )
        if not is_json and _in_quotes(waiting):
            continue
        table = read_text((head or "") + waiting, source, expected)
        is_title = head is None and not known_names(list(table.columns), expected)
        if not len(table) or (is_title and waiting.count("\n") < HEADER_SEARCH_ROWS):
            if waiting.count("\n") > 1 and head is None:
                logging.getLogger(__name__).info(
                    "Waiting for a header with known columns in %s.", source
                )
            continue
        shift = lines_read - len(_LINE.findall(head or ""))
        if head is None:
            head = "" if is_json else "".join(_LINE.findall(waiting)[: table.places[0] - 1])
        table.places, table.place_word = [place + shift for place in table.places], "line"
        # A JSON row may lack a key that earlier ones had.
        names |= dict.fromkeys(table.columns)
        table.columns = {name: table.columns.get(name, [None] * len(table)) for name in names}
        lines_read += len(_LINE.findall(waiting))
        waiting = ""
        yield table
    if waiting.strip() and len(table := read_text((head or "") + waiting, source, expected)):
        yield table


def _in_quotes(text: str) -> bool:
    """Whether the text ends inside a quoted cell."""
    closed = re.sub(r'(?:^|(?<=[,;\t|\r\n]))"[^"]*+(?:""[^"]*+)*+"', "", text)
    return bool(re.search(r'(?:^|[,;\t|\r\n])"', closed))


def _lines(
    chunks: Iterator[bytes], source: str, encoding: str | None, *, whole_lines: bool
) -> Iterator[str]:
    """Runs of finished lines. An unfinished one comes at the end, unless `whole_lines`."""
    decoder, rest = None, ""
    try:
        for chunk in chunks:
            if decoder is None:
                while len(chunk) < 4 and (more := next(chunks, b"")):  # The longest mark.
                    chunk += more
                name = evident_encoding(chunk) or encoding or "utf-8"
                decoder = codecs.getincrementaldecoder(name)()
            finished, newline, rest = (rest + decoder.decode(chunk)).rpartition("\n")
            if newline:
                yield finished + newline
            if len(rest) > MAX_CELL_CHARACTERS:
                raise InputError(
                    f"{source} has a line that never ends. Write a line for each pair."
                )
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot decode {source} ({error}). Pass --encoding.") from None
    if rest and not whole_lines:
        yield rest
