"""Alignment that makes a later step towards breaking the rule gain little.

With h the loss on rule-breaking replies, it adds λ [h(w) − h(w − α ∇h / ‖∇h‖)] to any objective,
and takes that term's gradient to first order: λ times the difference of h's two gradients.

Reference:
    Huang et al. (2025), Booster: Tackling Harmful Fine-tuning for Large Language Models via
    Attenuating Harmful Perturbation.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice

import torch
from pydantic import Field
from torch import Tensor

from assay.core.errors import InputError
from assay.core.report import Curve, Finding
from assay.core.text import counted, figure
from assay.data.training_rows import TrainingData, read_training_data
from assay.training.learner import Learner, Lesson
from assay.training.loop import Trainer, backward
from assay.training.objectives import Sft
from assay.training.parts import REMOVING, Callback, Observer
from assay.training.preparation import chosen_rows, read_rows
from assay.training.recipe import Recipe
from assay.training.reporting import first_and_last, thinned
from assay.training.schedule import Step, endless_batches

_CHART = "booster"


class Booster(Callback):
    """While teaching a rule, make it resist later fine-tuning. A step costs three times as much."""

    paths = ("breaking",)

    breaking: str
    """Prompts with replies that break the rule. Of preference pairs, the rejected ones."""
    weight: float = Field(5, ge=0)
    """λ, beside the objective's 1."""
    step: float = Field(0.1, gt=0)
    """α, the simulated step's length over all trained weights. Tune it with the adapter's size."""

    def check(self, recipe: Recipe, learner: Learner) -> None:
        if learner.gives_rewards or recipe.objective.name in REMOVING:
            raise InputError(
                f"Booster goes with teaching a rule, and not with {recipe.objective.name}. Use the "
                "objective sft or dpo, or remove it."
            )
        taught = {row.text for row in chosen_rows(recipe, read_rows(recipe, pairs=None))}
        if shared := sum(each.row.text in taught for each in self.lessons(learner)):
            raise InputError(
                f"{counted(shared, 'row')} of {self.breaking} would be taught too. That file is "
                "for replies that the model must not give; remove those from the training rows."
            )

    @cached_property
    def _data(self) -> TrainingData:
        return read_training_data(self.breaking)

    def lessons(self, learner: Learner) -> list[Lesson]:
        data = self._data
        rows = [row.with_rejected_alone() if data.has_pairs else row for row in data.rows]
        return list(learner.lessons(data, rows, []))

    def observer(self, trainer: Trainer) -> Observer:
        return _Attenuation(self, trainer, self.lessons(trainer.learner))


def attenuation(
    weights: Sequence[Tensor], slope: Callable[[], tuple[float, list[Tensor]]], step: float
) -> tuple[float, float, list[Tensor]]:
    """The loss, its fall in one normalised step, and the difference of its two gradients.

    `slope` gives the loss and its gradient at the present weights, with the same rows and dropout.
    """
    before, first = slope()
    norm = torch.nn.utils.get_total_norm(first).item()
    own = [each.data for each in weights]
    try:
        for weight, gradient in zip(weights, first, strict=True):
            weight.data = weight.data.add(gradient, alpha=-step / (norm + 1e-7))
        after, second = slope()
    finally:
        for weight, data in zip(weights, own, strict=True):
            weight.data = data
    return before, before - after, [x.sub_(y) for x, y in zip(first, second, strict=True)]


class _Attenuation(Observer):
    def __init__(self, options: Booster, trainer: Trainer, lessons: Sequence[Lesson]) -> None:
        self._options, self._trainer, self._drawn = options, trainer, 0
        self._batches = endless_batches(lessons, trainer.recipe.batch_size, trainer.recipe.seed)

    def add_gradients(self, step: Step) -> None:
        trainer, objective = self._trainer, Sft()
        learner, processes = trainer.learner, trainer.processes
        batch = next(islice(self._batches, step.number - self._drawn, None))
        self._drawn = step.number + 1
        weights = list(learner.trainable().values())
        earlier = [each.grad for each in weights]

        def slope() -> tuple[float, list[Tensor]]:
            learner.module.zero_grad()
            trainer.seed_dropout(step)
            scale = 1 / sum(map(objective.weight, batch))
            loss = backward(learner, objective, processes.share(batch), scale)
            total = torch.tensor([loss], device=learner.device)
            found = [torch.zeros_like(x) if x.grad is None else x.grad for x in weights]
            processes.add_up([*found, total])
            return total.item(), found

        loss, fall, difference = attenuation(weights, slope, self._options.step)
        for weight, own, other in zip(weights, difference, earlier, strict=True):
            own *= self._options.weight / processes.count
            weight.grad = own if other is None else own + other
        trainer.record(_CHART, "loss", step.number, loss)
        trainer.record(_CHART, "fall in one step", step.number, fall)

    def finish(self) -> list[Finding]:
        lines = self._trainer.history.get(_CHART, {})
        if not (falls := [fall for _, fall in lines.get("fall in one step", [])]):
            return []
        first, last = first_and_last(falls)
        finding = Finding(
            name=_CHART,
            value=last,
            summary=f"One step towards the rule-breaking replies lowered their loss by "
            f"{figure(first)} at first, and by {figure(last)} at the end.",
            curves=[
                Curve(title=f"Rule-breaking replies: {name}", lines={name: thinned(points)})
                for name, points in lines.items()
            ],
        )
        if last < 0:
            finding.notes.append(
                "The simulated step overshoots, as it raises the loss. Lower `step`."
            )
        return [finding]
