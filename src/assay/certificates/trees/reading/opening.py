"""From a file or a fitted model to an `Ensemble`, by its content."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from assay.certificates.trees.ensemble import Ensemble
from assay.certificates.trees.reading.lightgbm_model import from_lightgbm, read_lightgbm
from assay.certificates.trees.reading.ubjson import parse_ubjson
from assay.certificates.trees.reading.xgboost_dump import read_dump
from assay.certificates.trees.reading.xgboost_model import from_xgboost, read_xgboost
from assay.core.errors import AssayError, InputError, require_extra
from assay.core.files import user_path
from assay.core.text import shorten
from assay.data.decoding import decode, parse_json, read_bytes

_UBJSON = re.compile(rb"\{[iUIlL]")
_PLACE_IN_XGBOOST = re.compile(r"^\[[\d:]+\] \S+:\d+: ")
# A pickle, bare or as joblib packs it with zlib, bz2, xz or lz4.
_PICKLES = (b"\x80", b"x", b"BZ", b"\xfd7zXZ", b'\x04"M\x18')
# What skops does not trust by default. The nodes' numbers are checked before the model runs.
_TREE_TYPES = [
    "functools.partial",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
    "sklearn.utils.validation.check_array",
]
_FORMATS = (
    "Give a file from XGBoost's or LightGBM's save_model, an XGBoost dump, or a scikit-learn "
    "model saved with skops."
)


def open_ensemble(
    model: object,
    *,
    rounds: int | None = None,
    base_score: Sequence[float] | None = None,
    classes: int | None = None,
    allow_pickle: bool = False,
) -> Ensemble:
    """`base_score` and `classes` complete a dump, and are not used for anything else."""
    if not isinstance(model, str | Path):
        with _reading(f"The {type(model).__name__}"):
            return _from_object(model, rounds)
    content = read_bytes(user_path(model))
    with _reading(str(model)):
        if content.startswith(b"PK\x03\x04"):
            return _from_object(_from_skops(content), rounds)
        if content.startswith(_PICKLES) and not content.isascii():
            return _from_object(_unpickled(content, str(model), allow_pickle), rounds)
        if _UBJSON.match(content):
            saved = parse_ubjson(content)
        else:
            if content.startswith(b"binf") or b"gbtree\0" in content[:400]:
                raise InputError(
                    f"{model} is in XGBoost's old binary format. Load it, and save it as JSON."
                )
            text = decode(content, str(model), None, [])
            if re.match(r"tree\r?\n", text):
                return read_lightgbm(text, rounds)
            is_json = text.lstrip().startswith(("{", "["))
            saved = parse_json(text, str(model)) if is_json else text
            content = text.strip().encode()
        if isinstance(saved, dict) and "learner" in saved:
            return read_xgboost(saved, content, rounds)
        if isinstance(saved, list) or (isinstance(saved, str) and saved.startswith("booster[")):
            classes = None if classes == 2 else classes
            base = _in_log_odds(base_score) if base_score and not classes else base_score
            return read_dump(saved, base=base, classes=classes, rounds=rounds)
    raise InputError(f"{model} is not a tree model that assay reads. {_FORMATS}")


def _in_log_odds(base_score: Sequence[float]) -> list[float]:
    if not all(0 < each < 1 for each in base_score):
        raise InputError("For two classes, --base-score is a probability between 0 and 1.")
    return [float(logit(each)) for each in base_score]


@contextmanager
def _reading(source: str) -> Iterator[None]:
    """Three libraries' loaders and ours raise errors of every type on a damaged model."""
    try:
        # Numbers too large for their type are refused once they are read.
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    except (AssayError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{source} is damaged or unfinished: {_reason(error)}. Save the fitted model again."
        ) from error


def _reason(error: Exception) -> str:
    """In a user's words, where Python's or XGBoost's would be about their own code."""
    said = shorten(_PLACE_IN_XGBOOST.sub("", str(error).partition("\n")[0]).rstrip(" :."), 200)
    if isinstance(error, json.JSONDecodeError):
        return f"its JSON breaks off at line {error.lineno}, column {error.colno}"
    if isinstance(error, KeyError):
        return f"it lacks {said}"
    if type(error) is IndexError or said.startswith(("zip()", "too many val", "not enough val")):
        return "a list has too few or too many entries"
    if type(error) in (TypeError, AttributeError):
        return f"a field holds the wrong kind of value ({said})"
    return said


def _from_object(model: Any, rounds: int | None) -> Ensemble:
    library = type(model).__module__.partition(".")[0]
    if library == "xgboost":
        return from_xgboost(model, rounds)
    if library == "lightgbm":
        return from_lightgbm(model, rounds)
    if rounds is not None:
        raise InputError("--rounds is for XGBoost and LightGBM. Leave it out.")
    require_extra("trees", "A scikit-learn model", "sklearn")
    from assay.certificates.trees.reading.scikit import from_scikit

    return from_scikit(model)


def _from_skops(content: bytes) -> Any:
    require_extra("trees", "A skops file", "skops")
    from skops import io

    if others := sorted(set(io.get_untrusted_types(data=content)) - set(_TREE_TYPES)):
        raise InputError(
            f"The file holds {shorten(others[0])}, which is no part of a scikit-learn tree model "
            f"and could run code. {_FORMATS}"
        )
    return io.loads(content, trusted=_TREE_TYPES)


def _unpickled(content: bytes, source: str, allowed: bool) -> Any:
    if not allowed:
        raise InputError(
            f"{source} looks like a pickle, and loading one can run any code. If you trust it, "
            "pass --allow-pickle. Otherwise save the model with skops or save_model."
        )
    require_extra("trees", "A pickled model", "joblib")
    import joblib

    try:
        return joblib.load(BytesIO(content))
    except ImportError as error:
        raise InputError(f"{source} needs {error.name}, which is not installed.") from None
