"""Unlearning against a membership auditor, for language models.

The objective `forget` plays the game of `auditor.py` against the callback `auditor`, which also
judges any other objective. The paper alternates an epoch on the retained rows with one step of the
game. Here each step has both, as the recipe's `retain` beside the objective.

The auditor's utility is no sum over rows. So a step first finds its derivative in each row's
features, and then hands the loop one linear loss a row, which has the same gradient however the
rows are spread over micro-batches and processes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from assay.core.errors import InputError
from assay.core.report import Finding
from assay.core.text import counted, loosely
from assay.data.training_rows import TrainingRow, read_training_data
from assay.models.local.passes import Replies
from assay.models.spec import ModelSpec
from assay.training import token_evidence
from assay.training.auditor import FEWEST_ROWS, Game
from assay.training.fresh_audit import (
    FINDINGS,
    NOW_TRAINED_ON,
    Judging,
    membership_finding,
    utility_curve,
)
from assay.training.learner import Learner, Lesson
from assay.training.loop import Trainer
from assay.training.parts import OBJECTIVES, Callback, Objective, Observer
from assay.training.preparation import read_rows
from assay.training.recipe import Recipe
from assay.training.schedule import Step
from assay.training.sides import take_sides


class Forget(Game, Objective):
    """Unlearn until a membership auditor, refitted at each step, takes the rows for new ones."""

    callback: ClassVar = {"name": "auditor", "never_trained": "FILE"}

    strength: float = Field(3, ge=0)
    """The weight of the auditor's utility beside the retained rows' loss: the paper's α."""
    ridge: float = Field(0.5, ge=1e-6)
    """The penalty on the auditor's squared weights. With less, it fits a small batch's noise."""
    splits: int = Field(10, ge=1, le=100)
    """How many times each batch is split into rows to fit on and rows to score."""
    rows: int = Field(16, ge=FEWEST_ROWS)
    """The least that the auditor sees of each side in a step. Smaller batches are topped up."""
    features: Literal["tokens", "loss"] = "tokens"
    """What it sees of a row: the `loss`, or with `tokens` their mean probability too."""

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        raise InputError(
            "`forget` has no loss for a row on its own, which this needs. Use another objective."
        )

    def shown(self, replies: Replies) -> Tensor:
        """A few ruined tokens can bring the loss to its target while the rest stay memorised. They
        cannot do that to the mean probability."""
        both = [replies.means(replies.logprobs), replies.means(replies.logprobs.exp())]
        return torch.stack(both if self.features == "tokens" else both[:1], 1)


class _Linearised(Objective):
    """Has the value and the gradient of one step's game, at the present weights."""

    dropout = False

    shown: Callable[[Replies], Tensor]
    slopes: dict[int, Any]
    """By the `id` of each lesson, as two files' rows may have one number."""
    value: Any

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        features = self.shown(learner.replies([each.reply for each in lessons]))
        slopes = torch.stack([self.slopes[id(each)] for each in lessons]).to(features)
        moved: Tensor = ((features - features.detach()) * slopes).sum(1) * len(self.slopes)
        return moved + float(self.value)


class Auditor(Judging, Callback):
    """Test whether the unlearned rows can be told from rows that were never trained on."""

    paths = ("never_trained",)

    never_trained: str
    """A file of rows like those to forget, in the same layout, that the model never saw. `forget`
    plays on half, and the verdict rests on the other half."""
    baseline: ModelSpec | None = None
    """A model from before the rows were learned, by its name or absolute path. It tells auditors
    how hard each row is. Default: an adapter's base."""
    other_checks: int = Field(0, ge=0)
    """Written by a repair: how many more checks share the chance of a wrong fail."""

    def check(self, recipe: Recipe, learner: Learner) -> None:
        if OBJECTIVES.get(recipe.objective.name).pairs:
            raise InputError("`auditor` judges unlearning. Remove it from this recipe.")

    def observer(self, trainer: Trainer) -> Observer:
        return _Referee(trainer, self)


class _Referee(Observer):
    def __init__(self, trainer: Trainer, options: Auditor) -> None:
        self._trainer, self._options, self._notes = trainer, options, list[str]()
        recipe, learner = trainer.recipe, trainer.learner
        never = read_training_data(
            options.never_trained, pairs=False, columns=recipe.columns, encoding=recipe.encoding
        )
        lessons = list(learner.lessons(never, never.rows, self._notes))
        self._notes += never.notes
        sides = take_sides(
            trainer.data,
            [each.row for each in trainer.lessons],
            replace(never, rows=[each.row for each in lessons]),
            [(read_rows(recipe.retain, pairs=False), self._retained())] if recipe.retain else [],
        )
        self._played = [each for each in lessons if each.row.number in sides.played]
        judged = [each for each in lessons if each.row.number in sides.judged]
        units = [*sides.forgotten.values(), *sides.judged.values()]
        game = trainer.objective if isinstance(trainer.objective, Forget) else None
        if game and game.strength and game.moves == "both":
            self._notes.append(NOW_TRAINED_ON)
        self._hardness = token_evidence.under_baseline(
            learner, options.baseline, [*trainer.lessons, *(lessons if game else judged)]
        )
        self._witness = token_evidence.Witness(trainer, judged, units, self._hardness)
        self._before = self._witness.look()

    def _retained(self) -> list[TrainingRow]:
        """A deletion request's rows are usually still in the training file."""
        trainer = self._trainer
        forgotten = {loosely(each.row.text) for each in trainer.lessons}
        kept = [each for each in trainer.retained if loosely(each.row.text) not in forgotten]
        if not kept:
            raise InputError("Every row of `retain` is a row to forget. Give it other rows.")
        if copies := len(trainer.retained) - len(kept):
            self._notes.append(f"Left {counted(copies, 'row')} to forget out of those retained.")
            trainer.retain(kept)
        return [each.row for each in kept]

    def before_step(self, step: Step) -> Step:
        trainer, game = self._trainer, step.objective
        if not isinstance(game, Forget):
            return step
        rng = np.random.default_rng([trainer.recipe.seed % 2**63, step.number])
        chosen = set(map(id, step.lessons))
        spare = [each for each in trainer.lessons if id(each) not in chosen]
        members = [*step.lessons, *_drawn(spare, game.rows - len(chosen), rng)]
        lessons = [*members, *_drawn(self._played, max(len(members), game.rows), rng)]
        if not game.strength:
            lessons = members = members[:1]
        shown = token_evidence.measured(trainer.learner, lessons, game.shown, trainer.processes)
        features = shown.requires_grad_()
        if self._hardness:
            usual = shown.new_tensor([self._hardness[id(each)] for each in lessons])
            features = torch.column_stack([shown, shown[:, 0] - usual])
        utility = game.utility(features[: len(members)], features[len(members) :], rng)
        if game.strength:
            trainer.record("auditor", "utility", step.number, utility.item())
        (slopes,) = torch.autograd.grad(game.strength * utility, shown)
        moved = lessons if game.moves == "both" else members
        linear = _Linearised(
            shown=game.shown,
            slopes=dict(zip(map(id, moved), slopes, strict=False)),
            value=game.strength * utility.item(),
        )
        return replace(step, objective=linear, lessons=moved)

    def finish(self) -> list[Finding]:
        options, after = self._options, self._witness.look()
        checks = len(FINDINGS) + options.other_checks
        finding = membership_finding(self._before.evidence, after.evidence, options, checks)
        finding.notes[-1:-1] = self._notes
        if points := self._trainer.history.get("auditor", {}).get("utility"):
            finding.curves.append(utility_curve(points, "step"))
        return [token_evidence.damage(self._before, after, options.alpha / checks), finding]


def _drawn(lessons: Sequence[Lesson], count: int, rng: np.random.Generator) -> list[Lesson]:
    return [lessons[at] for at in rng.permutation(len(lessons))[: max(count, 0)]]
