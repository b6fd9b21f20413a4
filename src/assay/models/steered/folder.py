"""A steered model on disk: `steering.json` alone."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from assay.core.errors import InputError
from assay.core.files import user_path, write_text
from assay.core.options import Options
from assay.models.base import Model
from assay.models.behind import Behind, opening_behind
from assay.models.loading import open_local
from assay.models.manifests import stored_manifest
from assay.models.spec import STEERING_FILE, ModelSpec

STEERING_FORMAT = 1


class Push(Options):
    layer: int = Field(ge=0)
    head: int = Field(ge=0)
    vector: list[float]


class Steering(Options):
    format: int = STEERING_FORMAT
    behind: Behind
    strength: float
    pushes: list[Push]

    def save(self, folder: Path) -> None:
        write_text(folder / STEERING_FILE, self.model_dump_json(exclude_none=True) + "\n")


def open_steered(specs: Sequence[ModelSpec]) -> list[Model]:
    """A folder that `assay explain scale --steer` wrote, which needs no prefix."""
    return [_open(spec) for spec in specs]


def _open(spec: ModelSpec) -> Model:
    name = str(spec.model).removeprefix("steered:")
    path = user_path(name) / STEERING_FILE
    stored = stored_manifest(path, STEERING_FORMAT, "`assay explain scale`", "Restore it.")
    steering = Steering.parse(stored, str(path))
    # The fast engine packs many rows into one, so that no position is the last.
    behind = steering.behind.under(spec).model_copy(update={"engine": "plain"})
    with opening_behind(name):
        (base,) = open_local([behind])
    from assay.models.local.language_model import LanguageModel
    from assay.models.steered.model import SteeredModel

    if type(base) is not LanguageModel:
        raise InputError(f"{base.name} is not a language model. Name the right one with --base.")
    return SteeredModel(name, base, steering)
