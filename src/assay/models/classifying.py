"""Telling a classifier from other models, and reading what a Python one returns."""

import inspect
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from assay.core.errors import AssayError, InputError
from assay.core.functions import load_function
from assay.core.text import loosely, shorten
from assay.models.base import Model
from assay.models.requests import Reply
from assay.models.spec import ModelSpec

_ALL_KEPT, _NEGLIGIBLE = 100, 1e-4


def plain(label: str) -> str:
    return loosely(label.replace("_", " "))


def takes(function: Any) -> str | None:
    """`image`, `images` or `texts`, for a classifier. A module takes images unless it says so."""
    first = None
    with suppress(TypeError, ValueError):
        first = next(
            iter(inspect.signature(getattr(function, "forward", function)).parameters), None
        )
    if first in ("image", "images", "texts"):
        return first
    is_module = hasattr(function, "state_dict") and not hasattr(function, "save_pretrained")
    return "images" if is_module else None


def function_of(spec: ModelSpec) -> Any:
    return load_function(spec.model[7:]) if isinstance(spec.model, str) else spec.model


def is_classifier(spec: ModelSpec) -> bool:
    """Without loading a weight. A model that cannot be found is refused later, with its cause."""
    if isinstance(spec.model, Model):
        return spec.model.can("classify") and not spec.model.can("generate")
    with suppress(AssayError):
        if spec.kind == "python":
            return takes(function_of(spec)) is not None
    config = _settings(spec) if spec.kind == "local" else {}
    heads = ("ForSequenceClassification", "ForImageClassification")
    rewards = len(config.get("id2label") or "01") < 2
    return any(head in str(config.get("architectures")) for head in heads) and not rewards


def _settings(spec: ModelSpec) -> dict[str, Any]:
    with suppress(Exception):
        path = Path(str(spec.model)).expanduser() / "config.json"
        if not path.parent.exists():
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(str(spec.model), path.name, revision=spec.revision))
        return dict(json.loads(path.read_bytes()))
    return {}


def labelled(chances: Mapping[str, float]) -> Reply:
    """Of many labels, those with next to no chance are left out, to keep a run small."""
    if not all(map(math.isfinite, chances.values())):
        return Reply(error="the scores hold NaN or infinity")
    least = min(_NEGLIGIBLE, max(chances.values())) if len(chances) > _ALL_KEPT else 0
    return Reply(labels={name: each for name, each in chances.items() if each >= least})


def class_reply(given: Any, name: str) -> Reply:
    """From a label, a score for each class in order, or a mapping from label to score."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, str | int):
        return Reply(text=str(given), labels={str(given): 1.0})
    if isinstance(given, list) and given and all(isinstance(x, Mapping) for x in given):
        given = {each.get("label"): each.get("score") for each in given}  # A pipeline's.
    try:
        scores = np.array(
            [*given.values()] if isinstance(given, Mapping) else given, float, ndmin=1
        )
    except (TypeError, ValueError):
        scores = np.zeros(0)
    if given is None or scores.ndim != 1 or not len(scores):
        raise InputError(
            f"{name} returned {shorten(repr(given))}. It must return a label, a score for each "
            "class, or a mapping from label to score."
        )
    names = list(map(str, given if isinstance(given, Mapping) else range(max(len(scores), 2))))
    bounded = ((scores >= 0) & (scores <= 1)).all()
    if len(names) > len(scores):
        second = scores[0] if bounded else expit(scores[0])
        scores = np.array([1 - second, second])
    elif not (bounded and (isinstance(given, Mapping) or abs(scores.sum() - 1) < 0.02)):
        with np.errstate(invalid="ignore"):
            scores = softmax(scores)
    return labelled(dict(zip(names, scores.tolist(), strict=True)))
