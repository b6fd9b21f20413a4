"""Optimisers."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import torch
from pydantic import Field

from assay.training.adam_mini import AdamMini, require_heads
from assay.training.parts import Optimiser

if TYPE_CHECKING:
    from assay.training.learner import Learner
    from assay.training.recipe import Recipe

_Beta = Annotated[float, Field(ge=0, lt=1)]


def _groups(module: torch.nn.Module, decay: float) -> list[dict[str, Any]]:
    """Biases and norms' gains don't decay."""
    trained = [each for each in module.parameters() if each.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [each for each in trained if each.ndim > 1], "weight_decay": decay},
        {"params": [each for each in trained if each.ndim <= 1], "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]


class AdamW(Optimiser):
    """Adam, with decoupled weight decay."""

    betas: tuple[_Beta, _Beta] = (0.9, 0.999)
    """How slowly the two running means forget."""
    epsilon: float = Field(1e-8, gt=0)
    """Added to the divisor."""
    weight_decay: float = Field(0, ge=0)
    """Applies to matrices only."""

    def build(self, module: torch.nn.Module, learning_rate: float) -> torch.optim.Optimizer:
        groups = _groups(module, self.weight_decay)
        return torch.optim.AdamW(groups, learning_rate, self.betas, self.epsilon, fused=True)


class Mini(AdamW):
    """Adam-mini: AdamW with one second moment for each head or neuron, and so half the state."""

    values: Literal["whole", "neurons"] = "whole"
    """One block for a whole value matrix, or for runs over 10,000 steps, one for each neuron."""

    def check(self, recipe: "Recipe", learner: "Learner") -> None:
        require_heads(learner.skeleton)

    def build(self, module: torch.nn.Module, learning_rate: float) -> torch.optim.Optimizer:
        return AdamMini(
            module, learning_rate, self.betas, self.epsilon, self.weight_decay, values=self.values
        )


class Sgd(Optimiser):
    """Stochastic gradient descent, which value embeddings and the G-effect are derived for."""

    momentum: float = Field(0, ge=0, lt=1)
    """The share of the last update that is kept."""
    weight_decay: float = Field(0, ge=0)
    """Applies to matrices only."""

    def build(self, module: torch.nn.Module, learning_rate: float) -> torch.optim.Optimizer:
        return torch.optim.SGD(_groups(module, self.weight_decay), learning_rate, self.momentum)


class RmsProp(Optimiser):
    """RMSprop, which DPO was first run with."""

    def build(self, module: torch.nn.Module, learning_rate: float) -> torch.optim.Optimizer:
        return torch.optim.RMSprop(_groups(module, 0.0), learning_rate)
