"""Where each latent fires in some text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from assay.explanations.features.autoencoder import FIRES_ABOVE, Autoencoder
from assay.models.local.prompting import Ids

_AT_ONCE = 1024


@dataclass(frozen=True)
class Firing:
    """Tokens are laid end to end, without each row's first."""

    autoencoder: Autoencoder
    rows: Sequence[Ids]
    states: Tensor

    @cached_property
    @torch.no_grad()
    def _codes(self) -> tuple[Tensor, Tensor]:
        values, latents = zip(
            *map(self.autoencoder.encode, self.states.split(_AT_ONCE)), strict=True
        )
        return torch.cat(values).cpu(), torch.cat(latents).cpu()

    @cached_property
    def places(self) -> list[tuple[int, int]]:
        """Each token's row, and its position there."""
        return [(row, at) for row, ids in enumerate(self.rows) for at in range(1, len(ids))]

    def of(self, latent: int) -> Tensor:
        values, latents = self._codes
        return (values * (latents == latent)).sum(1)

    def totals(self, span: slice = slice(None), power: int = 1) -> Tensor:
        """By latent, the sum over some tokens. With a power of 0, how often it fires."""
        values, latents = (each[span].flatten() for each in self._codes)
        weights = values**power * (values > FIRES_ABOVE)
        return latents.bincount(weights, self.autoencoder.shape.latents)

    @torch.no_grad()
    def unexplained(self, k: int | None = None) -> float:
        missed = sum(
            (self.autoencoder(x, k) - x).square().sum() for x in self.states.split(_AT_ONCE)
        )
        return float(missed / (self.states - self.states.mean(0)).square().sum().clamp_min(1e-12))
