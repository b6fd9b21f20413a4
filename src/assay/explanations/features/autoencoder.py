"""The autoencoder, its loss, and its files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import Field
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize

from assay.core.files import write_text, writing
from assay.core.options import Options
from assay.models.local.checkpoint import loading
from assay.models.manifests import stored_manifest

FEATURES_FORMAT = 1
FEATURES_FILE, _WEIGHTS_FILE = "features.json", "features.safetensors"
_AUXILIARY_WEIGHT, _MULTI_WEIGHT, MULTI = 1 / 32, 1 / 8, 4
FIRES_ABOVE = 1e-3


class Shape(Options):
    format: int = FEATURES_FORMAT
    width: int = Field(ge=1, le=65_536)
    latents: int = Field(ge=1, le=2**22)
    k: int = Field(ge=1)
    layer: int = Field(0, ge=0)
    model: str = ""
    """The name of the model that it was trained on."""


class _Chosen(torch.autograd.Function):
    """The largest entries of a linear layer's output. Only they are differentiated."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, k: int) -> Any:
        values, latents = torch.addmm(bias, inputs, weight.T).topk(k)
        context.save_for_backward(inputs, weight, latents)
        context.mark_non_differentiable(latents)
        return values, latents

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> Any:
        inputs, weight, latents = context.saved_tensors
        flat, slope = latents.flatten(), slopes[0].flatten()
        order, counts = flat.argsort(), flat.bincount(minlength=len(weight))
        # A bag for each latent, of the inputs at which it was chosen.
        rows, starts = order // latents.shape[1], counts.cumsum(0) - counts
        of_weight = embedding_bag(rows, inputs, starts, mode="sum", per_sample_weights=slope[order])
        of_inputs = embedding_bag(latents, weight, mode="sum", per_sample_weights=slopes[0])
        return of_inputs, of_weight, slope.new_zeros(len(weight)).index_add(0, flat, slope), None


_chosen: Callable[..., tuple[Tensor, Tensor]] = _Chosen.apply


def geometric_median(points: Tensor) -> Tensor:
    """By Weiszfeld's iteration."""
    centre = points.mean(0)
    for _ in range(30):
        weights = 1 / (points - centre).norm(dim=1).clamp_min(1e-6)
        centre = weights @ points / weights.sum()
    return centre


class Autoencoder(nn.Module):
    """It takes and gives states in the model's own units."""

    scale: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.encoder, self.decoder = (
            nn.Parameter(torch.zeros(shape.latents, shape.width)) for _ in range(2)
        )
        self.bias = nn.Parameter(torch.zeros(shape.latents))
        self.centre = nn.Parameter(torch.zeros(shape.width))
        self.register_buffer("scale", torch.ones(()))

    @classmethod
    @torch.no_grad()
    def begun(cls, shape: Shape, sample: Tensor, seed: int) -> Self:
        own = cls(shape).to(sample)
        drawn = torch.randn(own.decoder.shape, generator=torch.Generator().manual_seed(seed))
        own.decoder.copy_(normalize(drawn))
        own.encoder.copy_(own.decoder)
        centre = geometric_median(sample)
        own.scale.copy_((sample - centre).norm(dim=1).median().clamp_min(1e-12) / shape.width**0.5)
        own.centre.copy_(centre / own.scale)
        # First reconstructions that are far too long would waste the early steps.
        made, wanted = own.summed(*own.encode(sample)), own.centred(sample)
        own.encoder.mul_(
            ((made * wanted).sum() / made.square().sum().clamp_min(1e-12)).clamp(0.01, 1)
        )
        return own

    def centred(self, states: Tensor) -> Tensor:
        return states / self.scale - self.centre

    def before_choice(self, states: Tensor, latents: Tensor | slice = slice(None)) -> Tensor:
        return torch.addmm(self.bias[latents], self.centred(states), self.encoder[latents].T)

    def encode(self, states: Tensor, k: int | None = None) -> tuple[Tensor, Tensor]:
        """The largest values, in order, and their latents."""
        k = min(k or self.shape.k, self.shape.latents)
        values, latents = _chosen(self.centred(states), self.encoder, self.bias, k)
        return values.relu(), latents

    def summed(self, values: Tensor, latents: Tensor) -> Tensor:
        return embedding_bag(latents, self.decoder, mode="sum", per_sample_weights=values)

    def forward(self, states: Tensor, k: int | None = None) -> Tensor:
        return (self.summed(*self.encode(states, k)) + self.centre) * self.scale

    def loss(self, states: Tensor, dead: Tensor, *, multi: bool) -> tuple[Tensor, Tensor, Tensor]:
        """With its part that is the share of variance unexplained, and the latents that fired."""
        k, wanted = self.shape.k, self.centred(states)
        values, latents = self.encode(states, k * MULTI if multi else k)
        residual = wanted - self.summed(values[:, :k].contiguous(), latents[:, :k].contiguous())
        loss = error = _unexplained(residual, wanted)
        if multi:
            loss = loss + _MULTI_WEIGHT * _unexplained(
                wanted - self.summed(values, latents), wanted
            )
        if len(dead):
            spare = self.before_choice(states, dead)
            if (most := max(self.shape.width // 2, 1)) < len(dead):
                spare = spare * (spare >= spare.detach().topk(most, sorted=False)[0].amin(1, True))
            left = residual.detach()
            missed = _unexplained(left - spare.relu() @ self.decoder[dead], left)
            loss = loss + _AUXILIARY_WEIGHT * missed
        return loss, error.detach(), latents[:, :k][values[:, :k] > FIRES_ABOVE]

    def save(self, folder: Path) -> None:
        with writing(folder):
            save_file({x: y.cpu() for x, y in self.state_dict().items()}, folder / _WEIGHTS_FILE)
        write_text(folder / FEATURES_FILE, self.shape.model_dump_json(indent=2) + "\n")

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / FEATURES_FILE
        stored = stored_manifest(path, FEATURES_FORMAT, "`assay explain features`", "Restore it.")
        with torch.device("meta"):
            own = cls(Shape.parse(stored, str(path)))
        with loading(str(folder / _WEIGHTS_FILE)):
            own.load_state_dict(load_file(folder / _WEIGHTS_FILE), assign=True)
        return own


def _unexplained(residual: Tensor, wanted: Tensor) -> Tensor:
    spread = (wanted.detach() - wanted.detach().mean(0)).square().sum()
    return residual.square().sum() / spread.clamp_min(1e-12)
