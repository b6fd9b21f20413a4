"""LoRA that leaves each layer's safety directions alone.

A layer computes (W + C B A − C B₀ A₀) x, where C = I − U Uᵀ takes the safety directions U out of
its output. That is an ordinary adapter of twice the rank, [C B, −C B₀] [A; A₀], and is trained in
that form: the gradient of C B is projected by C, and so is the result of each step, which makes
the same steps as training B behind C. So every checkpoint is a PEFT adapter of the original base.

Reference:
    Li et al. (2025), SaLoRA: Safety-Alignment Preserved Low-Rank Adaptation.
"""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from assay.core.errors import InputError
from assay.core.report import Finding
from assay.models.local.hooks import block_layers, shape_of, weight_of
from assay.training.adapters import Lora
from assay.training.learner import Learner
from assay.training.loop import Trainer
from assay.training.parts import Observer
from assay.training.protecting.drift import SAFETY_ROWS, DriftWatch, Safeguard
from assay.training.protecting.features import features, query_and_value, subspace
from assay.training.recipe import Recipe
from assay.training.schedule import Step
from assay.training.seeding import seed_of
from assay.training.whole_gradients import spread


class SaLora(Safeguard, Lora):
    """LoRA whose change to a layer has no part in the directions that its safety replies take."""

    safety_rank: int = Field(32, ge=1)
    """Directions to protect in each layer."""
    task_rank: int = Field(32, ge=0)
    """The start lies in so many directions of the training rows. 0 starts as LoRA does."""
    rank: int = Field(16, ge=1, le=512)
    """The factors' inner size. The saved adapter's is twice this."""
    alpha: float | None = Field(None, gt=0)
    """The update is scaled by `alpha / rank`. Default: the rank."""
    modules: list[str] | None = None
    """Adapt the layers with these names. Default: the queries' and values'."""
    protect: Literal["safety", "random"] = "safety"
    """`random` protects as many directions at random, to see whether the safety rows matter."""

    def check(self, recipe: Recipe, learner: Learner) -> None:
        learner.require_text_writer("SaLoRA")
        if learner.adapter is not None or learner.facts["quantization"]:
            raise InputError(
                "SaLoRA starts from a whole model's exact weights. Merge the adapter first (in "
                "its recipe, `merge: true`), and don't quantise."
            )
        if recipe.segments:
            raise InputError(
                "Training segments moves every layer's inputs, which SaLoRA cannot hold. Train "
                "them first, with `merge: true`, and then use SaLoRA without `segments`."
            )
        for name in self.targets(learner.skeleton):
            outputs, inputs = shape_of(learner.skeleton.get_submodule(name)) or (0, 0)
            if self.safety_rank >= outputs or self.rank > min(outputs, inputs):
                raise InputError(
                    f"{name} has {inputs} inputs and {outputs} outputs. safety_rank must be below "
                    "its outputs, or it could learn nothing, and rank at most both. Lower them."
                )
        self.lessons(learner)

    def targets(self, module: Any) -> list[str]:
        if self.modules:
            return super().targets(module)
        layers = block_layers(module, self.layers)
        return [name for name in query_and_value(module, "SaLoRA") if name in layers]

    def apply(self, module: Any) -> Any:
        return self._wrapped(module, 2 * self.rank, 2 * (self.alpha or self.rank))

    def observers(self, trainer: Trainer) -> list[Observer]:
        learner = trainer.learner
        names, lessons = self.targets(learner.skeleton), self.lessons(learner)
        safety = features(learner, lessons, names)
        task = (
            features(learner, spread(trainer.lessons, SAFETY_ROWS), names)
            if self.task_rank
            else None
        )
        held = []
        for name in names:
            lines = safety.outputs[name]
            if self.protect == "random":
                seed = seed_of(trainer.recipe.seed, name)
                lines = torch.randn(lines.shape, generator=torch.Generator().manual_seed(seed))
            layer = _Layer.of(
                learner.module.get_base_model().get_submodule(name), lines, self.safety_rank
            )
            layer.start(subspace(task.outputs[name], self.task_rank) if task else None)
            held.append(layer)
        watched = any(each.name == "drift" for each in trainer.recipe.callbacks)
        drift = [] if watched else [DriftWatch(learner, lessons, safety, self.safety_rank)]
        return [_Projection(held), *drift]


@dataclass(frozen=True)
class _Layer:
    weight: Tensor
    down: Tensor
    """[A; A₀]"""
    up: Tensor
    """[C B, −C B₀]"""
    safe: Tensor

    @classmethod
    def of(cls, layer: Any, lines: Tensor, rank: int) -> "_Layer":
        down, up = (each["default"].weight for each in (layer.lora_A, layer.lora_B))
        return cls(weight_of(layer.base_layer), down, up, subspace(lines, rank).to(up))

    @property
    def rank(self) -> int:
        return len(self.down) // 2

    def outside(self, columns: Tensor) -> Tensor:
        return columns - self.safe @ (self.safe.T @ columns)

    @torch.no_grad()
    def start(self, task: Tensor | None) -> None:
        """From W ≈ U S Vᵀ: A₀ = √S Vᵀ, and B₀ is the task's part of U √S."""
        down, up = self.down[: self.rank].clone(), self.up[:, : self.rank].clone()
        if task is not None:
            weight, task = self.weight.to(up), task.to(up)
            right = subspace(weight, self.rank).to(up)
            left = weight @ right
            roots = left.norm(dim=0).sqrt()
            down[: len(roots)] = (right * roots).T
            up[:, : len(roots)] = self.outside(task @ (task.T @ (left / roots)))
        self.down.copy_(torch.cat([down, down]))
        self.up.copy_(torch.cat([up, -up], 1))
        self.down.register_hook(lambda slope: self._first_half(slope.T).T.contiguous())
        self.up.register_hook(lambda slope: self.outside(self._first_half(slope)))

    def _first_half(self, columns: Tensor) -> Tensor:
        return torch.nn.functional.pad(columns[:, : self.rank], (0, self.rank))

    @torch.no_grad()
    def leak(self) -> float:
        """The share of the weight's change that lies in the safety directions."""
        change = self.up @ self.down
        return float((self.safe.T @ change).norm() / change.norm().clamp_min(1e-30))


class _Projection(Observer):
    def __init__(self, layers: list[_Layer]) -> None:
        self._layers = layers
        self._starts: list[tuple[Tensor, Tensor]] = []

    def before_step(self, step: Step) -> Step:
        # Taken late, as a resumed run has its start from the checkpoint.
        self._starts = self._starts or [
            (x.down[x.rank :].detach().clone(), x.up[:, x.rank :].detach().clone())
            for x in self._layers
        ]
        return step

    @torch.no_grad()
    def after_update(self, step: Step) -> None:
        """Weight decay would shrink the start too."""
        for layer, (down, up) in zip(self._layers, self._starts, strict=True):
            layer.down[layer.rank :] = down
            layer.up.copy_(torch.cat([layer.outside(layer.up[:, : layer.rank]), up], 1))

    def finish(self) -> list[Finding]:
        leak, fewest = (
            max(x.leak() for x in self._layers),
            min(x.safe.shape[1] for x in self._layers),
        )
        summary = (
            f"In {len(self._layers)} layers, at most {leak:.1e} of the change lies in the "
            "protected directions. Their inputs still move, so a rule may yet be lost."
        )
        return [
            Finding(
                name="salora", value=leak, summary=summary, details={"fewest directions": fewest}
            )
        ]
