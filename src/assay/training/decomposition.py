"""One step's influence on a reply, as -η · A · K · G: see "Learning Dynamics of LLM Finetuning"."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from pydantic import Field

from assay.core.errors import InputError
from assay.core.report import Curve, Figures, Finding, Guarantee
from assay.core.text import figure, shorten
from assay.training.learner import Learner, Lesson
from assay.training.loop import Trainer
from assay.training.objectives import Sft
from assay.training.parts import Callback, Objective, Observer
from assay.training.recipe import Recipe
from assay.training.schedule import Step
from assay.training.whole_gradients import Gradient, dot, gradient_of, read_lessons, spread


@dataclass(frozen=True)
class Factors:
    """An SGD step on one row changes the observed log-probability by η times their product."""

    room: float
    """‖A‖: how far the observed replies' predictions are from certain."""
    kernel: float
    """K between those two directions: how alike the model finds the two. It has a sign."""
    force: float
    """‖G‖: how hard the row's loss pulls on its logits."""

    @property
    def change(self) -> float:
        return self.room * self.kernel * self.force


def pull(
    learner: Learner, objective: Objective, lessons: Sequence[Lesson]
) -> tuple[float, Gradient]:
    """The length of the loss's gradient at the logits, and its gradient at the weights."""
    squares: list[float] = []

    def watch(_: Any, __: Any, logits: torch.Tensor) -> None:
        if logits.requires_grad:
            logits.register_hook(lambda each: squares.append(each.double().square().sum().item()))

    with learner.module.get_output_embeddings().register_forward_hook(watch):
        gradient = gradient_of(learner, objective, lessons)[1]
    return math.sqrt(sum(squares)), gradient


def factors(observed: tuple[float, Gradient], row: tuple[float, Gradient]) -> Factors:
    """From two `pull`s. The kernel itself is never built."""
    return Factors(observed[0], dot(observed[1], row[1]) / (observed[0] * row[0] or 1), row[0])


class Influence(Callback):
    """Split each step's effect on some observed replies among the step's rows."""

    paths = ("observe",)

    observe: str | None = None
    """A file of prompts and replies to observe. Default: some training rows."""
    rows: int = Field(8, ge=1)
    """How many rows to observe."""
    every: int = Field(1, ge=1)
    """Steps between looks. A look costs about three steps."""

    def check(self, recipe: Recipe, learner: Learner) -> None:
        if learner.gives_rewards:
            raise InputError("`influence` observes a language model. Remove it from this recipe.")

    def observer(self, trainer: Trainer) -> Observer:
        return _Decomposer(trainer, self)


class _Decomposer(Observer):
    def __init__(self, trainer: Trainer, options: Influence) -> None:
        self._trainer, self._every = trainer, options.every
        self._observed = (
            read_lessons(trainer.learner, options.observe, options.rows)
            if options.observe
            else [replace(each, rejected=None) for each in spread(trainer.lessons, options.rows)]
        )
        self._before: float | None = None

    @torch.no_grad()
    def _logprob(self) -> float:
        learner = self._trainer.learner
        batches = learner.batches(self._observed)
        tokens = [learner.replies([each.reply for each in batch]).logprobs for batch in batches]
        return torch.cat(tokens).mean().item()

    def before_update(self, step: Step, shrink: float) -> bool:
        trainer, self._before = self._trainer, None
        if step.number % self._every or not trainer.processes.leads:
            return True
        self._before, total = self._logprob(), 0.0
        observed = pull(trainer.learner, Sft(), self._observed)
        for lesson, share in zip(step.lessons, step.shares, strict=True):
            found = factors(observed, pull(trainer.learner, step.objective, [lesson]))
            change = step.rate * shrink * share * found.change
            total += change
            for name, value in (
                ("change", change),
                ("kernel", found.kernel),
                ("force", found.force),
            ):
                trainer.record("influence by row", name, lesson.row.number, value)
        trainer.record("influence", "predicted", step.number, total)
        return True

    def after_update(self, step: Step) -> None:
        if self._before is not None:
            self._trainer.record(
                "influence", "measured", step.number, self._logprob() - self._before
            )

    def finish(self) -> list[Finding]:
        history = self._trainer.history
        if "influence" not in history:
            return []
        by_row: dict[int, list[list[float]]] = {}
        for points in zip(*history["influence by row"].values(), strict=False):
            by_row.setdefault(int(points[0][0]), []).append([value for _, value in points])
        texts = {each.row.number: each.row.reply for each in self._trainer.lessons}
        sums = {row: torch.tensor(looks).sum(0).tolist() for row, looks in by_row.items()}
        largest = sorted(sums, key=lambda row: -abs(sums[row][0]))[:15]
        totals = {name: sum(v for _, v in line) for name, line in history["influence"].items()}
        caution = (
            "The prediction is for plain SGD; under this optimiser, read its sign, not its size."
        )
        return [
            Finding(
                name="influence",
                summary="Over the steps looked at, the observed replies' log-probability per token "
                f"changed by {figure(totals.get('measured', 0), signed=True)}; the first-order "
                f"prediction is {figure(totals['predicted'], signed=True)}.",
                guarantee=Guarantee(kind="estimate", method="first-order influence of each step"),
                notes=[] if self._trainer.recipe.by_plain_sgd else [caution],
                curves=[Curve(title="Each step's influence", lines=history["influence"])],
                tables=[
                    Figures(
                        title="Rows with the most influence",
                        columns=["Row", "Reply", "Change", "Likeness (K)", "Force (G)"],
                        rows=[
                            [row, shorten(texts[row]), sums[row][0]]
                            + [total / len(by_row[row]) for total in sums[row][1:]]
                            for row in largest
                        ],
                    )
                ],
            )
        ]
