"""Telling a classifier from other models."""

import inspect
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from assay.core.errors import AssayError
from assay.core.files import user_path
from assay.core.functions import load_function
from assay.core.text import loosely
from assay.models.base import Model
from assay.models.spec import ModelSpec


def plain(label: str) -> str:
    return loosely(label.replace("_", " "))


def takes(function: Any) -> str | None:
    """`image`, `images` or `texts`, for a classifier. A module takes images unless it says so."""
    first = None
    with suppress(TypeError, ValueError):
        first = next(
            iter(inspect.signature(getattr(function, "forward", function)).parameters), None
        )
    if hasattr(function, "save_pretrained"):
        return None
    if first in ("image", "images", "texts"):
        return first
    return "images" if hasattr(function, "state_dict") else None


def function_of(spec: ModelSpec) -> Any:
    return load_function(spec.model[7:]) if isinstance(spec.model, str) else spec.model


def is_classifier(spec: ModelSpec) -> bool:
    """Without loading a weight. A model that cannot be found is refused later, with its cause."""
    if isinstance(spec.model, Model):
        return spec.model.can("classify") and not spec.model.can("generate")
    with suppress(AssayError):
        if spec.kind == "python":
            function = function_of(spec)
            # One of Hugging Face's is refused later, with the way to give it.
            return takes(function) is not None or "Classification" in type(function).__name__
    config = _settings(spec) if spec.kind == "local" else {}
    heads = ("ForSequenceClassification", "ForImageClassification")
    rewards = len(config.get("id2label") or "01") < 2
    return any(head in str(config.get("architectures")) for head in heads) and not rewards


def _settings(spec: ModelSpec) -> dict[str, Any]:
    with suppress(Exception):
        path = user_path(str(spec.model)) / "config.json"
        if not path.parent.exists():
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(str(spec.model), path.name, revision=spec.revision))
        return dict(json.loads(path.read_bytes()))
    return {}
