"""A text encoder, with either a new head or some of its own weights open to training."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import torch
from torch import Tensor, nn

from assay.core.errors import InputError
from assay.core.progress import Progress
from assay.core.report import Finding
from assay.models.loading import open_models
from assay.models.local.checkpoint import quietly
from assay.models.local.dense import Dense, save_layers
from assay.models.local.encoder import Embedder
from assay.models.requests import Embed
from assay.training import saving
from assay.training.contrastive.recipe import PrivateContrastive
from assay.training.contrastive.steps import Embedding
from assay.training.parts import ADAPTERS


class Student:
    """It never uses the reply cache, which would keep the private texts' embeddings on disk."""

    def __init__(self, recipe: PrivateContrastive, progress: Progress | None) -> None:
        adaptation = recipe.adapter.build(ADAPTERS) if recipe.adapter else None
        if adaptation and recipe.dimensions:
            raise InputError("`dimensions` sizes the head, which `adapter` replaces. Remove one.")
        if recipe.adapter and recipe.adapter.name == "salora":
            raise InputError("SaLoRA is for language models. Use lora or full.")
        self._model, self._progress = _open(recipe), progress
        self.facts = {k: v for k, v in self._model.describe().items() if v and k != "batch_size"}
        network, adapter, self._tokenizer, _ = self._model.parts()
        self._base = network.checkpoint.folder
        with network.using(adapter) as encoder:
            self._encoder: Any = encoder.requires_grad_(False)
        torch.manual_seed(recipe.seed)
        self.embed: Embedding | None = None
        self.module: nn.Module
        if adaptation is None:
            width = len(self._model.vector(encoder, "a"))
            self.module = _head(width, recipe.dimensions or width).to(network.device)
        else:
            self.module = self._encoder = adaptation.apply(encoder)
            # PEFT changes the layers in place; its wrapper is for generating and classifying.
            inner = getattr(self._encoder, "get_base_model", lambda: self._encoder)()
            self.embed = lambda text: self._model.vector(inner, text)

    def inputs(self, texts: Sequence[str]) -> Sequence[str] | Tensor:
        """What training takes for the texts: their frozen embeddings, or themselves."""
        if self.embed is not None:
            return texts
        width = next(self.module.parameters()).shape[1]
        vectors, done = torch.full((len(texts), width), math.nan), 0
        for batch in self._model.run([Embed(text) for text in texts]):
            for at, reply in batch.items():
                if reply.vector is not None:
                    vectors[at] = torch.tensor(reply.vector)
            done += len(batch)
            if self._progress:
                # A percentage, since the number of pairs is private.
                share = 100 * done // len(texts)
                self._progress([Finding(name="embedding", items=share, details={"total": 100})])
        return vectors

    @torch.no_grad()
    def embeddings(self, inputs: Sequence[str] | Tensor) -> Tensor:
        if self.embed is not None:
            return torch.stack([self.embed(text) for text in inputs]).cpu()
        weight = next(self.module.parameters())
        return torch.as_tensor(inputs) @ weight.cpu().T

    def save(self, folder: Path) -> None:
        """A whole model, in the layout of Sentence Transformers."""
        encoder, layers, partial = self._encoder, self._model.dense, folder / ".partial"
        if isinstance(encoder, peft.PeftModel):
            encoder = encoder.merge_and_unload()
        if self.embed is None:
            layers = [*layers, Dense(next(self.module.parameters()).detach().cpu())]
        with saving.writing_tensors(folder), quietly():
            shutil.rmtree(partial, ignore_errors=True)
            encoder.save_pretrained(partial)
            self._tokenizer.save_pretrained(partial)
            save_layers(folder, self._base, encoder.config.hidden_size, layers)
            for path in saving.marker_last(partial):
                path.replace(folder / path.name)
            shutil.rmtree(partial)


def _open(recipe: PrivateContrastive) -> Embedder:
    spec = recipe.model
    if spec.quantize or spec.precision not in ("auto", "float32"):
        raise InputError(
            "Private training computes in float32, since coarser numbers let one pair disturb the "
            "others. Remove the model's `precision` and `quantize`."
        )
    if spec.kind == "local":
        (model,) = open_models([spec.model_copy(update={"precision": "float32"})])
        if isinstance(model, Embedder):
            return model
    raise InputError(
        f"{spec.model_dump()['model']} is not a local embedding model. Give the Hugging Face name "
        "or folder of one, such as sentence-transformers/all-MiniLM-L6-v2."
    )


def _head(width: int, dimensions: int) -> nn.Linear:
    """It starts by changing nothing, or by projecting at random."""
    if dimensions > width:
        raise InputError(f"`dimensions` must be at most the encoder's {width}, got {dimensions}.")
    head = nn.Linear(width, dimensions, bias=False)
    if dimensions == width:
        nn.init.eye_(head.weight)
    else:
        nn.init.orthogonal_(head.weight)
    return head
