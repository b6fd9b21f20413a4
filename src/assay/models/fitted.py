"""A reward model that `assay judge fit` saved: an embedder, and a small head in NumPy."""

import io
import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from assay.core.errors import InputError
from assay.core.files import write_text, writing
from assay.core.messages import Messages, plain_text
from assay.core.options import Options
from assay.models.manifests import stored_manifest
from assay.models.requests import Embed
from assay.models.spec import FITTED_FILE, ModelSpec

FITTED_FORMAT = 1
WEIGHTS_FILE = "reward-head.npz"
MOST_WEIGHTS = 200_000_000
LANDMARK = Embed("A reward model is only as good as the embeddings that it was fitted on.")
"""Its embedding is saved, to tell later whether the embedder is still the same."""

Array = NDArray[np.floating[Any]]
Layers = list[tuple[Array, Array]]
"""Each layer's weights and biases, with ReLU between them. The last has one output."""
Objective = Literal["bradley-terry", "classifier"]
Combine = Literal["mean", "min"]


def exchange(messages: Messages, reply: str) -> Embed:
    """What is embedded. Changing it needs a new format."""
    return Embed(f"{plain_text(messages)}\n\n{reply}")


def activations(layers: Layers, inputs: Array) -> list[Array]:
    """The input of each layer, then the output."""
    values = [inputs]
    for depth, (weights, biases) in enumerate(layers, 1):
        output = values[-1] @ weights + biases
        values.append(output if depth == len(layers) else np.maximum(output, 0))
    return values


@dataclass(frozen=True)
class Head:
    members: list[Layers]
    combine: Combine

    @property
    def widths(self) -> list[int]:
        return [len(weights) for weights, _ in self.members[0]]

    def rewards(self, embeddings: Array) -> NDArray[np.float64]:
        each = np.array([activations(layers, embeddings)[-1][:, 0] for layers in self.members])
        return np.asarray(each.min(0) if self.combine == "min" else each.mean(0), np.float64)


class Embedder(Options):
    """What decides the embeddings. A folder can neither ask for a key nor permit code to run."""

    model: str
    revision: str | None = None
    precision: str | None = None
    quantize: str | None = None
    window: int | None = None
    base: str | None = None


class Manifest(Options):
    format: int = FITTED_FORMAT
    embedder: Embedder
    objective: Objective
    combine: Combine
    members: int = Field(ge=1, le=1000)
    widths: list[Annotated[int, Field(ge=1)]] = Field(min_length=1, max_length=100)
    """The embedding's, then each hidden layer's."""
    landmark: list[float] | None = None


def weight_count(widths: Sequence[int], members: int) -> int:
    return members * sum((inputs + 1) * outputs for inputs, outputs in pairwise([*widths, 1]))


def save_fitted(
    folder: Path,
    head: Head,
    objective: Objective,
    embedder: ModelSpec,
    landmark: list[float] | None,
) -> None:
    stored = embedder.anchored(Path.cwd()).model_dump(
        include=set(Embedder.model_fields), exclude_defaults=True
    )
    manifest = Manifest(
        embedder=Embedder(**stored),
        objective=objective,
        combine=head.combine,
        members=len(head.members),
        widths=head.widths,
        landmark=landmark,
    )
    arrays: dict[str, Any] = {
        f"{kind}-{member}-{depth}": array
        for member, layers in enumerate(head.members)
        for depth, layer in enumerate(layers)
        for kind, array in zip(("weights", "biases"), layer, strict=True)
    }
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / WEIGHTS_FILE, **arrays)
    # The manifest comes last: its presence says that the weights are whole.
    write_text(folder / FITTED_FILE, manifest.model_dump_json(exclude_none=True, indent=2) + "\n")


def read_manifest(path: Path) -> Manifest:
    remedy = "Restore it, or fit the model again."
    stored = stored_manifest(path, FITTED_FORMAT, "`assay judge fit`", remedy)
    manifest = Manifest.parse(stored, str(path))
    if weight_count(manifest.widths, manifest.members) > MOST_WEIGHTS:
        raise InputError(f"{path} describes more than {MOST_WEIGHTS:,} weights, the limit.")
    return manifest


def _read_array(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...]) -> Array:
    """The manifest, not the archive, says how much is read."""
    with archive.open(f"{name}.npy") as file:
        content = io.BytesIO(file.read(8 * math.prod(shape) + 4096))
    np.lib.format.read_magic(content)
    found, _, kind = np.lib.format.read_array_header_1_0(content)
    if found != shape or kind.kind != "f":
        raise ValueError(name)
    content.seek(0)
    array: Array = np.load(content, allow_pickle=False)
    if not np.isfinite(array).all():
        raise ValueError(name)
    return array


def read_head(path: Path, manifest: Manifest) -> Head:
    shapes = list(enumerate(pairwise([*manifest.widths, 1])))
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                [
                    (
                        _read_array(archive, f"weights-{member}-{depth}", shape),
                        _read_array(archive, f"biases-{member}-{depth}", shape[1:]),
                    )
                    for depth, shape in shapes
                ]
                for member in range(manifest.members)
            ]
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is missing or damaged, or does not match {FITTED_FILE}. Restore it, or fit "
            "the model again."
        ) from None
    return Head(members, manifest.combine)
