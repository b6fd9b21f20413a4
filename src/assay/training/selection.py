"""Choose among a step's rows, in the phases of training where data matters most."""

import math
from collections import Counter
from dataclasses import replace

import torch
from pydantic import Field, field_validator

from assay.core.errors import InputError
from assay.core.report import Finding
from assay.core.text import counted
from assay.training.gradients import Tap, random_views, trained_layers
from assay.training.learner import Learner, Lesson
from assay.training.loop import Trainer
from assay.training.parts import Callback, Observer
from assay.training.recipe import Recipe
from assay.training.schedule import Step
from assay.training.whole_gradients import read_lessons


class Select(Callback):
    """In some phases, train only on the rows of each step that help most on target rows."""

    paths = ("target",)

    target: str
    """A file of rows that show what the model should do. Keep them out of the audit."""
    phases: list[tuple[float, float]] = Field([(0, 0.25), (0.75, 1)])
    """Where to select, as shares of the run. The influence-over-time curve suggests them."""
    keep: float = Field(0.5, gt=0, lt=1)
    """The share of a step's rows to keep."""
    rows: int = Field(16, ge=1)
    """How many target rows to use."""

    @field_validator("phases")
    @classmethod
    def _in_order(cls, phases: list[tuple[float, float]]) -> list[tuple[float, float]]:
        if not all(0 <= start < end <= 1 for start, end in phases):
            raise ValueError("must be pairs [START, END] between 0 and 1")
        return phases

    def check(self, recipe: Recipe, learner: Learner) -> None:
        if recipe.gradient_checkpointing:
            raise InputError("Rows cannot be selected with gradient_checkpointing. Drop one.")

    def observer(self, trainer: Trainer) -> Observer:
        return _Selector(trainer, self)


class _Selector(Observer):
    def __init__(self, trainer: Trainer, options: Select) -> None:
        self._trainer, self._options = trainer, options
        learner = trainer.learner
        pairs = trainer.objective.pairs
        self._targets = read_lessons(learner, options.target, options.rows, pairs=pairs)
        views = random_views(trained_layers(learner.module), 32)
        self._tap = Tap(views, learner)

    def _gradients(self, lessons: list[Lesson]) -> dict[int, torch.Tensor]:
        trainer = self._trainer
        found: dict[int, torch.Tensor] = {}
        for batch in trainer.learner.batches(lessons):
            gradients = self._tap.of_rows(trainer.learner, trainer.objective, batch)
            found |= {each.row.number: line for each, line in zip(batch, gradients, strict=True)}
        return found

    def before_step(self, step: Step) -> Step:
        schedule = self._trainer.schedule
        done = (step.number - schedule.main_start) / (schedule.total - schedule.main_start)
        if not any(start <= done < end for start, end in self._options.phases):
            return step
        target = torch.stack(list(self._gradients(self._targets).values())).mean(0)
        own = self._gradients(list(step.lessons))
        ranked = sorted(step.lessons, key=lambda each: -float(own[each.row.number] @ target))
        kept = math.ceil(self._options.keep * len(ranked))
        for lesson in ranked[kept:]:
            self._trainer.record("selection", "dropped", step.number, lesson.row.number)
        return replace(step, lessons=ranked[:kept])

    def finish(self) -> list[Finding]:
        dropped = self._trainer.history.get("selection", {}).get("dropped", [])
        rows = [int(row) for _, row in dropped]
        steps = len({step for step, _ in dropped})
        summary = f"Passed over {counted(len(rows), 'row')} in {counted(steps, 'step')}."
        ranked = [row for row, _ in Counter(rows).most_common(10_000)]
        return [Finding(name="selection", summary=summary, rows=ranked)]
