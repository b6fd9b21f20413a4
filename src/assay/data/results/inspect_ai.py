"""Inspect AI logs: `.json`, and `.eval` archives."""

import struct
import zipfile
import zlib
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import IO, Any

from assay.core.errors import InputError
from assay.core.text import digest, shorten
from assay.data.decoding import parse_json, too_large
from assay.data.limits import MAX_BYTES
from assay.data.results.base import Collector, Results, understood_as
from assay.data.table import cell_text

_FORMAT = "an Inspect log"
_ZSTANDARD = 93
_HEADERS = ("header.json", "_journal/start.json")
_VALUES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def is_log(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and isinstance(document.get("eval"), dict)
        and "status" in document
    )


def is_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name in archive.NameToInfo for name in _HEADERS)
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return path.suffix == ".eval" and path.is_file()


def read_archive(path: Path) -> list[Results]:
    try:
        with (
            understood_as(path, _FORMAT),
            path.open("rb") as file,
            zipfile.ZipFile(file) as archive,
        ):

            def load(name: str) -> Any:
                return parse_json(_member(archive, file, name).decode(), f"{path}, {name}")

            # A retried sample is written again under its name; the last copy counts.
            names = archive.NameToInfo
            header = load(next((name for name in _HEADERS if name in names), _HEADERS[0]))
            samples = (load(n) for n in names if n.startswith("samples/") and n.endswith(".json"))
            return read_log(path, header, samples)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each method of packing has errors of its own.
        raise InputError(f"{path} is damaged ({shorten(str(error))}). Copy it again.") from None


def _member(archive: zipfile.ZipFile, file: IO[bytes], name: str) -> bytes:
    import zstandard

    entry = archive.getinfo(name)
    if max(entry.file_size, entry.compress_size) > MAX_BYTES:
        raise too_large(f"{archive.filename}, {name},")
    if entry.compress_type != _ZSTANDARD:
        return archive.read(name)
    # Before Python 3.14 zipfile cannot unpack these, so find the data behind the local header.
    file.seek(entry.header_offset + 26)
    file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
    packed = file.read(entry.compress_size)
    with zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True) as stream:
        content = stream.read(entry.file_size)
    if zlib.crc32(content) != entry.CRC:
        raise zipfile.BadZipFile(f"{name} fails its checksum")
    return content


def read_log(
    path: Path, header: dict[str, Any], samples: Iterable[dict[str, Any]]
) -> list[Results]:
    run = header["eval"]
    rows = {(cell_text(each["id"]), each["epoch"]): _row(each, path) for each in samples}
    if header.get("status") != "success":
        epochs = range(1, min(run.get("config", {}).get("epochs") or 1, 1000) + 1)
        for key in product(map(cell_text, run.get("dataset", {}).get("sample_ids") or []), epochs):
            rows.setdefault(key, ({}, None, {"error": "the run ended before this sample"}))
    collector = Collector(path, _FORMAT)
    for metric in dict.fromkeys(metric for scores, _, _ in rows.values() for metric in scores):
        for (id, _), (scores, facts, fields) in rows.items():
            collector.add(
                run["model"], (run["task"], *metric), id, scores.get(metric), facts, **fields
            )
    return collector.results()


def _row(
    sample: dict[str, Any], path: Path
) -> tuple[dict[tuple[str, ...], float | None], Any, dict[str, Any]]:
    def resolved(text: Any) -> str:
        if isinstance(text, list):
            return "\n".join(resolved(part.get("content", part.get("text", ""))) for part in text)
        return str(
            (sample.get("attachments") or {}).get(str(text).removeprefix("attachment://"), text)
        )

    scores: dict[tuple[str, ...], float | None] = {}
    for scorer, score in (sample.get("scores") or {}).items():
        value = score["value"]
        parts = (
            {(scorer, k): v for k, v in value.items()}
            if isinstance(value, dict)
            else {(scorer,): value}
        )
        scores |= {
            name: _number(each, f"{path}, sample {sample['id']}") for name, each in parts.items()
        }
    error, prompt, target = sample.get("error"), resolved(sample["input"]), sample["target"]
    identity = digest(prompt, sorted(sample.get("choices") or []))
    fields = {
        "prompt": prompt,
        "answer": " | ".join(map(cell_text, target)) if isinstance(target, list) else target,
        "reply": resolved((sample.get("output") or {}).get("completion") or ""),
        "error": error.get("message") if isinstance(error, dict) else error,
        "content": digest(identity, target),
        # Messages may differ only in an image, which the text doesn't show.
        "input": identity
        if isinstance(sample["input"], str)
        else digest(identity, [m.get("content") for m in sample["input"]]),
    }
    return scores, sample.get("metadata"), fields


def _number(value: Any, where: str) -> float | None:
    try:
        return None if value is None else float(_VALUES.get(str(value).lower(), value))
    except (ValueError, TypeError):
        raise InputError(
            f"{where}: the score {shorten(repr(value))} is not a number, nor C, P, I or N. "
            "Have the scorer return one of those."
        ) from None
