"""Notice training that makes the model worse at its own rows, as too high a rate does."""

import math
from collections.abc import Sequence
from statistics import median

import torch

from assay.core.report import Finding
from assay.core.text import figure
from assay.training.loop import Trainer, backward
from assay.training.parts import Observer
from assay.training.schedule import Step
from assay.training.whole_gradients import spread

STABILITY = "stability"
_ROWS, _RISE, _LEAST_RISE = 32, 1.5, 0.3


def worst_stretch(losses: Sequence[float], batch_size: int) -> float | None:
    """The highest median over enough steps that no few hard rows can account for it."""
    size = max(3, math.ceil(_ROWS / batch_size), len(losses) // 50)
    starts = range(0, len(losses) - size + 1, max(size // 8, 1))
    return max((median(losses[at : at + size]) for at in starts), default=None)


class Stability(Observer):
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    @torch.no_grad()
    def before_step(self, step: Step) -> Step:
        trainer = self._trainer
        if step.number == trainer.schedule.main_start:
            rows = spread(trainer.lessons, _ROWS)
            scale = 1 / sum(map(step.objective.weight, rows))
            start = backward(trainer.learner, step.objective, rows, scale)
            trainer.record(STABILITY, "start", step.number, start)
        return step

    def finish(self) -> list[Finding]:
        trainer = self._trainer
        for began, start in trainer.history.get(STABILITY, {}).get("start", []):
            losses = [loss for at, loss in trainer.history["loss"]["loss"] if at >= began]
            worst = worst_stretch(losses, trainer.recipe.batch_size)
            if worst is not None and worst > max(_RISE * start, start + _LEAST_RISE):
                summary = (
                    f"Training was unstable: for a stretch the loss was {figure(worst)}, where the "
                    f"untrained model's is {figure(start)}. Lower learning_rate, or add a warmup."
                )
                return [Finding(name=STABILITY, summary=summary, details={"alarm": "raised"})]
        return []
