"""Embeddings from a file: an array, or a table with a vector or a number in each cell."""

import json
import re
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from assay.core.errors import InputError
from assay.core.files import user_path
from assay.data.decoding import decode, read_bytes
from assay.data.reader import read_table
from assay.stats.arguments import Floats

_NAMES = {"embedding", "embeddings", "vector", "vectors", "features"}
# pandas writes its index as a first column without a name, and reads that as "Unnamed: 0".
_ROW_NAMES = re.compile(r"column 1|unnamed: [\d.]+|(.*[ _])?(id|idx|index)|label", re.IGNORECASE)
_FORMS = "Give a .npy file, rows of numbers, or a table with a column `embedding`."


def read_embeddings(source: Any, role: str, encoding: str | None) -> Floats:
    name = str(source) if isinstance(source, str | Path) else f"The {role}"
    try:
        stored = _stored(name, encoding) if isinstance(source, str | Path) else source
        vectors = np.array(stored.tolist() if hasattr(stored, "detach") else stored, float)
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, OSError, BadZipFile, RecursionError, MemoryError):
        raise InputError(f"{name} holds no vectors of one length. {_FORMS}") from None
    if vectors.ndim != 2 or vectors.shape[1] < 2:
        raise InputError(f"{name} has the shape {vectors.shape}, not rows of vectors. {_FORMS}")
    for at in np.flatnonzero(~np.isfinite(vectors).all(1) | ~vectors.any(1)):
        raise InputError(f"{name}: vector {at + 1} is zero, or not finite. Remove the pair.")
    return vectors


def _stored(name: str, encoding: str | None) -> Any:
    suffix = Path(name).suffix.lower()
    if suffix in (".pt", ".pth", ".pkl"):
        raise InputError(f"{name} is a pickle, which could run code. Save it with numpy.save.")
    if suffix in (".npy", ".npz"):
        found = np.load(BytesIO(read_bytes(user_path(name))), allow_pickle=False)
        if isinstance(found, np.ndarray):
            return found
        if len(found.files) != 1:
            raise InputError(f"{name} holds {len(found.files)} arrays. Save the one to use alone.")
        return found[found.files[0]]
    if suffix in (".csv", ".tsv", ".txt", ".json"):
        text = decode(read_bytes(user_path(name)), name, encoding, [])
        if (rows := _bare_rows(text)) is not None:
            return _unnumbered(np.array(rows, float))
    table = read_table(name, _NAMES, encoding=encoding)
    if named := table.matching(_NAMES):
        return [json.loads(x) if isinstance(x, str) else x for x in table.columns[named[0]]]
    kept = [cells for x, cells in table.columns.items() if not _ROW_NAMES.fullmatch(x)]
    return _unnumbered(np.array(kept, float).T)


def _unnumbered(rows: Floats) -> Floats:
    """Without a first column that counts the rows, which would outweigh every coordinate."""
    if rows.ndim != 2 or not rows.size:
        return rows
    counts = rows[0, 0] in (0, 1) and (np.diff(rows[:, 0]) == 1).all()
    return rows[:, 1:] if counts else rows


def _bare_rows(text: str) -> list[list[float]] | None:
    """Numbers with no names. A first row that counts the columns is pandas' header."""
    if text.lstrip().startswith("[") and "{" not in text:
        return list(json.loads(text))
    lines = [line for line in text.splitlines() if line.strip()]
    if not lines or lines[0][0] in ",;":
        return None
    # Where something else parts the numbers, a comma is a decimal mark.
    parted = re.search(r";|\d\s+[-+\d]", lines[0])
    marks = str.maketrans({",": ".", ";": " "} if parted else {",": " "})
    try:
        rows = [list(map(float, line.translate(marks).split())) for line in lines]
    except ValueError:
        return None
    return rows[1:] if rows[0] == list(range(len(rows[0]))) else rows
