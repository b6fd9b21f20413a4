"""From a guard's folder to a model. PyTorch is imported only once one is opened."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.core.errors import InputError, require_extra
from assay.core.files import user_path
from assay.models.behind import opening_behind
from assay.models.guarded.folder import GUIDE_FOLDER, read_manifest
from assay.models.spec import ModelSpec

if TYPE_CHECKING:
    from assay.models.guarded.model import GuardedModel


def open_guard(folder: str | Path, **settings: Any) -> "GuardedModel":
    """Open a guard to serve it: see its `reply` and `log10_certificate`.

    Args:
        folder: What `assay certify domain` wrote.
        settings: Fields of `ModelSpec`, such as `device`. `base` names the model to guard, if it
            has moved or been trained further; the certificates hold for any.
    """
    return _open(ModelSpec.of({**settings, "model": f"guarded:{folder}"}, "guard"))


def open_guards(specs: Sequence[ModelSpec]) -> list["GuardedModel"]:
    """The folder that `assay certify domain` wrote, which needs no prefix: a guarded model."""
    return [_open(spec) for spec in specs]


def _open(spec: ModelSpec) -> "GuardedModel":
    name = str(spec.model).removeprefix("guarded:")
    folder = user_path(name)
    manifest = read_manifest(folder)
    require_extra("local", f"The guarded model {name}", "torch", "transformers", "peft")
    from assay.models.guarded.guides import open_guide, open_language_model
    from assay.models.guarded.model import GuardedModel

    with opening_behind(name):
        model = open_language_model(manifest.behind.under(spec))
    if model.vocabulary() != manifest.vocabulary:
        raise InputError(
            f"{model.name} has other tokens than the guide in {name}. Name the right model with "
            "--base, or run `assay certify domain` on this one."
        )
    guide = open_guide(folder / GUIDE_FOLDER, spec.given())
    return GuardedModel(name, model, guide, manifest, spec.system)
