"""Embeddings from a file: an array, or a table with a vector or a number in each cell."""

import json
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from assay.core.errors import InputError
from assay.data.decoding import decode, read_bytes
from assay.data.reader import read_table
from assay.stats.arguments import Floats

_NAMES = {"embedding", "embeddings", "vector", "vectors", "features"}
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
        found = np.load(BytesIO(read_bytes(Path(name).expanduser())), allow_pickle=False)
        if suffix == ".npz" and len(found.files) != 1:
            raise InputError(f"{name} holds {len(found.files)} arrays. Save the one to use alone.")
        return found[found.files[0]] if suffix == ".npz" else found
    if suffix in (".csv", ".tsv", ".txt", ".json"):
        text = decode(read_bytes(Path(name).expanduser()), name, encoding, [])
        if (rows := _bare_rows(text)) is not None:
            return rows
    table = read_table(name, _NAMES, encoding=encoding)
    if named := table.matching(_NAMES):
        return [json.loads(x) if isinstance(x, str) else x for x in table.columns[named[0]]]
    # pandas writes its index as a first column without a name.
    return np.transpose([cells for x, cells in table.columns.items() if x != "column 1"])


def _bare_rows(text: str) -> list[list[float]] | None:
    """Numbers with no names. A first row that counts the columns is pandas' header."""
    if text.lstrip().startswith("[") and "{" not in text:
        return list(json.loads(text))
    lines = [line for line in text.splitlines() if line.strip()]
    if not lines or lines[0][0] in ",;":
        return None
    marks = str.maketrans({",": ".", ";": " "} if ";" in lines[0] else {",": " "})
    try:
        rows = [list(map(float, line.translate(marks).split())) for line in lines]
    except ValueError:
        return None
    return rows[1:] if rows[0] == list(range(len(rows[0]))) else rows
