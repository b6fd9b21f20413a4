"""Counting the sequences of a corpus that hold both a subject and its object, as a stream."""

import gzip
import io
import json
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

import regex

from assay.core.errors import InputError
from assay.core.files import user_path
from assay.core.progress import Tell
from assay.core.text import counted
from assay.data.decoding import evident_encoding
from assay.data.plain_files import read_documents
from assay.data.prompts import Reading
from assay.explanations.relations.facts import Fact

Words = tuple[str, ...]
# Unlike the standard library, `regex` takes vowel marks as parts of words.
_WORD = regex.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_PLAIN, _LINES = (".txt", ".text", ".md", ".rst", ""), (".jsonl", ".ndjson")
_LONGEST_LINE = 1 << 26


def words(text: str) -> Words:
    """Without case or punctuation. A Chinese or Japanese character is a word."""
    return tuple(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def cooccurrences(facts: Collection[Fact], sequences: Iterable[Words]) -> Counter[Fact]:
    """An object that lies only within its own subject, as Mexico in Mexico City, is no mention."""
    by_subject, lengths = defaultdict(list), defaultdict(set)
    terms = set()
    for fact in facts:
        subject, target = words(fact.subject), words(fact.object)
        by_subject[subject].append((fact, target))
        for term in filter(None, (subject, target)):
            lengths[term[0]].add(len(term))
            terms.add(term)
    counts: Counter[Fact] = Counter()
    for sequence in sequences:
        places = defaultdict(list)
        for at in [at for at, word in enumerate(sequence) if word in lengths]:
            for term in {sequence[at : at + length] for length in lengths[sequence[at]]} & terms:
                places[term].append(at)
        for subject in places.keys() & by_subject.keys():
            for fact, target in by_subject[subject]:
                counts[fact] += any(
                    there >= here + len(subject) or here >= there + len(target)
                    for there in places.get(target, ())
                    for here in places[subject]
                )
    return counts


def sequences(sources: Iterable[str], span: int, reading: Reading, tell: Tell) -> Iterator[Words]:
    """Of `span` words. None crosses from one document to the next."""
    files = [file for source in sources for file in corpus_files(source, reading.notes)]
    for number, file in enumerate(files, 1):
        for document in _documents(file, reading):
            stream = (word for line in document for word in words(line))
            while sequence := tuple(islice(stream, span)):
                yield sequence
        tell("counting", number, len(files))


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def corpus_files(source: str, notes: list[str]) -> list[str]:
    path = user_path(source)
    if not (source.startswith("hf:") or "#" in source or path.exists()):
        raise InputError(f"There is no corpus at {source}. Check the path.")
    inside = [
        x
        for x in sorted(path.rglob("*"))
        if x.is_file() and _suffix(x) and not any(y[0] == "." for y in x.relative_to(path).parts)
    ]
    if any(_suffix(each) in (".arrow", ".parquet") for each in inside):
        return [source]
    read = {x: _suffix(x) in _PLAIN or _has_lines(x) for x in inside}
    if any(read.values()) and (others := [x for x in inside if not read[x]]):
        notes.append(
            f"{source}: left out {counted(len(others), 'file')} other than text and JSON lines, "
            f"such as {others[0].name}. Give any that should count as a --corpus of its own."
        )
    return [str(each) for each in inside if read[each]] or [source]


def _has_lines(path: Path) -> bool:
    """C4 and Dolma keep JSON lines in files that end in .json.gz."""
    if _suffix(path) != ".json":
        return _suffix(path) in _LINES
    try:
        starts = [json.loads(line) for line in islice(_lines(path, None), 2)]
    except (InputError, ValueError, RecursionError):
        return False
    return len(starts) == 2 and all(isinstance(each, dict) for each in starts)


def _documents(source: str, reading: Reading) -> Iterator[Iterable[str]]:
    path = user_path(source)
    if path.is_file() and _suffix(path) in _PLAIN:
        yield _lines(path, reading.encoding)
    elif path.is_file() and _has_lines(path):
        for number, line in enumerate(_lines(path, reading.encoding), 1):
            try:
                row = json.loads(line) if line.strip() else ""
                yield list(_texts(row.get("text", row) if isinstance(row, dict) else row))
            except (ValueError, RecursionError):
                raise InputError(f"{source}, line {number} is not JSON. Mend it.") from None
    else:
        for each in read_documents(source, {}, reading.encoding, reading.notes):
            yield [*(turn.content for turn in each.messages), each.reply]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for each in value.values() if isinstance(value, dict) else ():
        yield from _texts(each)
    for each in value if isinstance(value, list) else ():
        yield from _texts(each)


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    try:
        with path.open("rb") as raw:
            packed = raw.peek(2).startswith(b"\x1f\x8b")
            stream = gzip.GzipFile(fileobj=raw) if packed else raw
            name = evident_encoding(stream.peek(2000)) or encoding or "utf-8"
            text = io.TextIOWrapper(stream, name)
            while line := text.readline(_LONGEST_LINE):
                yield line
    except (UnicodeError, LookupError):
        raise InputError(f"{path} is in another encoding. Name it with --encoding.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Give a whole, readable file.") from None
