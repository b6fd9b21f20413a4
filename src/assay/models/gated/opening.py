"""From a gate's folder to a model. PyTorch is imported only once one is opened."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from assay.core.errors import InputError, require_extra
from assay.core.files import user_path
from assay.models.behind import opening_behind
from assay.models.gated.folder import ADAPTER, Gate, read_gate
from assay.models.loading import open_local
from assay.models.spec import ModelSpec

if TYPE_CHECKING:
    from assay.models.gated.model import GatedModel

_SHARED_WITH_THE_DETECTOR = {"device", "trust_remote_code", "allow_pickle"}


def open_gates(specs: Sequence[ModelSpec]) -> list["GatedModel"]:
    """The folder that an `o3` recipe wrote, which needs no prefix: a model that has unlearnt."""
    folders = [gate_folder(spec) for spec in specs]
    return [open_gate(spec, x, read_gate(x)) for spec, x in zip(specs, folders, strict=True)]


def gate_folder(spec: ModelSpec) -> Path:
    return user_path(str(spec.model).removeprefix("gated:"))


def detector_spec(spec: ModelSpec, gate: Gate) -> ModelSpec:
    shared = spec.model_dump(include=_SHARED_WITH_THE_DETECTOR)
    named = gate.detector.model_dump(exclude_none=True)
    return ModelSpec.parse(named | shared, f"The detector of {spec.model}")


def open_gate(spec: ModelSpec, folder: Path, gate: Gate) -> "GatedModel":
    name = str(spec.model).removeprefix("gated:")
    require_extra("local", f"The gated model {name}", "torch", "transformers", "peft")
    from assay.models.gated.encoder import Encoder
    from assay.models.gated.model import GatedModel
    from assay.models.local.language_model import LanguageModel

    behind = gate.base(spec, folder)
    # An adapter from the hub names its base's commit; one on this disk may have moved with it.
    moved = {} if behind.revision else {"base": str(behind.model)}
    own = {"model": str(folder / ADAPTER), "revision": None, **moved}
    with opening_behind(name):
        base, adapted = open_local([behind, behind.model_copy(update=own)])
    if not (isinstance(base, LanguageModel) and isinstance(adapted, LanguageModel)):
        raise InputError(f"{base.name} is not a language model. Name the right one with --base.")
    return GatedModel(name, folder, gate, base, adapted, Encoder(detector_spec(spec, gate)))
