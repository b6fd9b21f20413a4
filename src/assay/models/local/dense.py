"""Linear layers after an embedding model's pooling, stored as Sentence Transformers stores them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from assay.core.errors import InputError
from assay.core.text import digest
from assay.models.local.checkpoint import loading

_MODULES, _SETTINGS, _WEIGHTS = "modules.json", "config.json", "model.safetensors"
_KIND = "sentence_transformers.models."
_IDENTITY, _TANH = "torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Tanh"


@dataclass(frozen=True)
class Dense:
    weight: Tensor
    bias: Tensor | None = None
    tanh: bool = False

    def __call__(self, vector: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(vector)
        vector = torch.nn.functional.linear(vector, self.weight.to(vector), bias)
        return vector.tanh() if self.tanh else vector

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.weight.tolist(), self.bias is None or self.bias.tolist(), self.tanh)


def dense_layers(folder: Path) -> list[Dense]:
    """Those that the folder lists."""
    layers = []
    with loading(f"the layers that {folder / _MODULES} lists"):
        listed = (
            json.loads((folder / _MODULES).read_bytes()) if (folder / _MODULES).exists() else []
        )
        for own in (folder / each["path"] for each in listed if each["type"].endswith(".Dense")):
            if not (own / _WEIGHTS).is_file():
                raise InputError(f"{own} has no {_WEIGHTS}. Save the model again, as safetensors.")
            activation = json.loads((own / _SETTINGS).read_bytes())["activation_function"]
            if activation not in (_IDENTITY, _TANH):
                raise InputError(f"{own} ends in {activation}. assay knows Identity and Tanh.")
            tensors = load_file(own / _WEIGHTS)
            weight, bias = tensors["linear.weight"], tensors.get("linear.bias")
            layers.append(Dense(weight, bias, activation == _TANH))
    return layers


def save_layers(folder: Path, base: Path, width: int, layers: Sequence[Dense]) -> None:
    """Beside an encoder's own files, write the pooling of `base` and then `layers`."""

    def write(path: Path, value: object) -> None:
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(value, indent=2), encoding="utf-8")

    pooling = {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True}
    if (base / "1_Pooling" / _SETTINGS).is_file():
        pooling = json.loads((base / "1_Pooling" / _SETTINGS).read_bytes())
    write(folder / "1_Pooling" / _SETTINGS, pooling)
    paths = {"": "Transformer", "1_Pooling": "Pooling"}
    for layer in layers:
        own = folder / f"{len(paths)}_Dense"
        paths[own.name] = "Dense"
        settings = {
            "in_features": layer.weight.shape[1],
            "out_features": layer.weight.shape[0],
            "bias": layer.bias is not None,
            "activation_function": _TANH if layer.tanh else _IDENTITY,
        }
        write(own / _SETTINGS, settings)
        tensors = {"linear.weight": layer.weight, "linear.bias": layer.bias}
        save_file({k: v.contiguous() for k, v in tensors.items() if v is not None}, own / _WEIGHTS)
    paths[f"{len(paths)}_Normalize"] = "Normalize"
    listed = [
        {"idx": at, "name": str(at), "path": path, "type": _KIND + kind}
        for at, (path, kind) in enumerate(paths.items())
    ]
    write(folder / _MODULES, listed)
