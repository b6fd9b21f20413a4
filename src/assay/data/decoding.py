"""From a file's bytes to its text, and from text to JSON."""

import codecs
import gzip
import json
import re
import zlib
from io import BytesIO
from pathlib import Path
from typing import Any

from assay.core.errors import InputError
from assay.core.text import well_formed
from assay.data.limits import MAX_BYTES, MAX_NESTING

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_CHUNK = 1 << 24
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a]")


def too_large(source: object) -> InputError:
    return InputError(
        f"{source} holds more than {MAX_BYTES / 1024**3:g} GiB, the limit. "
        "Split it, or keep only the columns that you need."
    )


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzip."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise too_large(path)
        content = path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a readable file.") from None
    return _gunzip(content, path) if content.startswith(b"\x1f\x8b") else content


def _gunzip(content: bytes, path: Path) -> bytes:
    try:
        with gzip.open(BytesIO(content)) as packed:
            # Measure before keeping, so that a small file cannot fill the memory.
            size = 0
            while chunk := packed.read(_CHUNK):
                if (size := size + len(chunk)) > MAX_BYTES:
                    raise too_large(path)
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}). Copy or pack it again.") from None


def evident_encoding(content: bytes) -> str | None:
    """The encoding that a file's first bytes give away."""
    marked = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    head = content[:2000]
    if marked is None and head.count(0) > len(head) / 5:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    return marked


def decode(content: bytes, source: str, encoding: str | None, notes: list[str]) -> str:
    """Decode by the file's own mark, else as UTF-8, else as Windows-1252 with a note."""
    chosen = evident_encoding(content) or encoding
    try:
        text = content.decode(chosen or "utf-8")
    except LookupError:
        raise InputError(f"There is no text encoding {chosen!r}. Try cp1251 or gbk.") from None
    except UnicodeError as error:
        if chosen:
            raise InputError(f"{source} is not valid {chosen} text. Save it as UTF-8.") from None
        text = _western(content, source, content.count(b"\n", 0, getattr(error, "start", 0)) + 1)
        notes.append(
            f"{source} is not UTF-8, and was read as Windows-1252. "
            "If accented letters look wrong, pass --encoding."
        )
    if len(_CONTROL.findall(text[:2000])) > max(2, len(text[:2000]) / 50):
        raise InputError(f"{source} is not text. Save it as CSV, JSON, JSONL, Parquet or xlsx.")
    return text


def _western(content: bytes, source: str, line: int) -> str:
    # Western languages never run four accented letters together; other scripts, and UTF-8
    # with a damaged byte, would be read as nonsense.
    has_utf8 = re.search(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]", content)
    if not has_utf8 and not re.search(rb"[\x80-\xff]{4}", content):
        try:
            return content.decode("cp1252")
        except UnicodeError:
            pass
    raise InputError(
        f"{source} is not UTF-8 (see line {line}), and its encoding is unclear. "
        "Save it as UTF-8, or pass --encoding, such as cp1251 or shift_jis."
    )


def load_text(path: Path) -> str:
    return decode(read_bytes(path), str(path), None, [])


def load_json(path: Path) -> Any:
    return parse_json(load_text(path), str(path))


def parse_json(text: str, where: str) -> Any:
    """Parse JSON within the nesting limit. Syntax errors are left to the caller."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise _too_deep(where) from None
    except json.JSONDecodeError:
        raise
    except ValueError as error:
        raise InputError(f"{where} holds a number too long to read. Quote it.") from error
    if text.count("[") + text.count("{") > MAX_NESTING:
        _check_depth(value, where)
    return _mend(value) if _ESCAPED_SURROGATE.search(text) else value


def _check_depth(value: Any, where: str) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return
    raise _too_deep(where)


def _too_deep(where: str) -> InputError:
    return InputError(f"{where} nests more than {MAX_NESTING} levels, the limit. Flatten it.")


def _mend(value: Any) -> Any:
    if isinstance(value, dict):
        return {well_formed(key): _mend(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_mend(child) for child in value]
    return well_formed(value) if isinstance(value, str) else value
