"""The one training loop."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import torch

from assay.core.errors import AssayError, InputError, RunError
from assay.core.progress import Progress
from assay.core.report import Finding
from assay.data.training_rows import TrainingData
from assay.models.local.hooks import blocks
from assay.training import saving
from assay.training.learner import Learner, Lesson
from assay.training.parts import OPTIMIZERS, REGULARISERS, Objective, Observer
from assay.training.processes import Processes
from assay.training.recipe import Recipe
from assay.training.schedule import Schedule, Step
from assay.training.seeding import seed_of

Points = list[tuple[float, float]]


class Diverged(RunError):
    """The loss or its gradient stopped being a number."""

    def __init__(self, facts: str, advice: str = "") -> None:
        super().__init__(f"{facts} {advice}".strip())
        self.facts = facts


def backward(
    learner: Learner, objective: Objective, lessons: Sequence[Lesson], scale: float
) -> float:
    """Add the gradient of `scale` times the rows' weighted losses, and return that sum."""
    total = 0.0
    for batch in learner.batches(lessons):
        losses = objective.losses(learner, batch)
        loss = scale * losses @ losses.new_tensor([objective.weight(each) for each in batch])
        if torch.is_grad_enabled():
            if not loss.requires_grad:
                raise InputError(
                    "The loss depends on no weight that is trained. If it has a layer option, "
                    "name one that the adapter covers."
                )
            loss.backward()
        total += loss.item()
    return total


class Trainer:
    def __init__(
        self,
        recipe: Recipe,
        learner: Learner,
        data: TrainingData,
        objective: Objective,
        lessons: Sequence[Lesson],
        retained: Sequence[Lesson],
        folder: Path,
        processes: Processes,
    ) -> None:
        self.recipe, self.learner, self.data, self.objective = recipe, learner, data, objective
        self.lessons, self.retained = lessons, retained
        self.folder, self.processes = folder, processes
        self.schedule = Schedule(recipe, objective, lessons, retained)
        self.regulariser = recipe.retain.by.build(REGULARISERS) if recipe.retain else None
        self.observers: list[Observer] = []
        self.history: dict[str, dict[str, Points]] = {}
        self.done = 0
        """Steps taken."""
        self._last: Step | None = None
        self._optimizer = self._new_optimizer()
        self._every = recipe.checkpoint_every or min(math.ceil(self.schedule.total / 10), 500)
        self._uses_reference = any(x and x.uses_reference for x in (objective, self.regulariser))
        if self._uses_reference:
            learner.set_reference()

    def _new_optimizer(self) -> torch.optim.Optimizer:
        assert self.recipe.learning_rate is not None
        optimiser = self.recipe.optimizer.build(OPTIMIZERS)
        return optimiser.build(self.learner.module, self.recipe.learning_rate)

    def retain(self, lessons: Sequence[Lesson]) -> None:
        """Before the run, hold these rows in place instead."""
        self.retained = lessons
        self.schedule = Schedule(self.recipe, self.objective, self.lessons, lessons)

    def record(self, chart: str, line: str, at: float, value: float) -> None:
        if math.isfinite(value):
            self.history.setdefault(chart, {}).setdefault(line, []).append((at, value))

    def restore(self, checkpoint: Path) -> None:
        state = saving.load_checkpoint(checkpoint, self.learner, self._optimizer)
        self.done = state["step"]
        self.history = {
            chart: {line: [(at, value) for at, value in points] for line, points in lines.items()}
            for chart, lines in state["history"].items()
        }
        for observer in self.observers:
            if (own := state.get("observers", {}).get(type(observer).__name__)) is not None:
                observer.restore(own)

    def run(self, progress: Progress | None) -> None:
        for planned in islice(self.schedule, self.done, None):
            if not self._take(planned):
                break
            if progress is not None and self.processes.leads:
                loss = self.history.get("loss", {}).get("loss", [(0, 0.0)])[-1][1]
                details = {"total": self.schedule.total, "loss": loss}
                progress([Finding(name="training", items=self.done, details=details)])
        self.learner.module.eval().zero_grad()
        if (last := self._last) is not None:
            with torch.no_grad():
                self._require_finite(backward(self.learner, last.objective, last.lessons, 1.0))

    def _take(self, step: Step) -> bool:
        learner = self.learner
        recorded = {(c, n): len(p) for c, lines in self.history.items() for n, p in lines.items()}
        if step.opens_stage and step.number:
            self._optimizer = self._new_optimizer()
            if self._uses_reference:
                learner.set_reference()
        learner.module.eval()
        try:
            for observer in self.observers:
                if (chosen := observer.before_step(step)) is None:
                    return False
                step = chosen
        except AssayError:
            # A helper has failed, and the weights are as sound as they were.
            if step.number and self.processes.count == 1:
                self._checkpoint(step, recorded)
            raise
        self._last = step
        loss = self._gradients(step)
        parameters = list(learner.trainable().values())
        limit = self.recipe.clip or math.inf
        norm = torch.nn.utils.clip_grad_norm_(parameters, limit).item()
        self._require_finite(loss + norm)
        # Only now are the weights known to be sound, so a checkpoint is of the step's start.
        if step.number and not step.number % self._every:
            self._checkpoint(step, recorded)
        if step.lessons:
            self.record("loss", "loss", step.number, loss)
        shrink = min(1.0, limit / (norm + 1e-6))
        answers = [observer.before_update(step, shrink) for observer in self.observers]
        if not all(answers):
            return False
        for group in self._optimizer.param_groups:
            group["lr"] = step.rate
        if step.lessons:
            self._optimizer.step()
        self.done = step.number + 1
        for observer in self.observers:
            observer.after_update(step)
        return True

    def seed_dropout(self, step: Step) -> None:
        torch.manual_seed(seed_of(self.recipe.seed, step.number, self.processes.rank))

    def _gradients(self, step: Step) -> float:
        learner, processes = self.learner, self.processes
        learner.module.zero_grad()
        learner.module.train(step.objective.dropout and not step.objective.pairs)
        for block in blocks(learner.module).values() if self.recipe.gradient_checkpointing else ():
            # A block checkpoints only in training mode; its dropout layers have their own flags.
            block.training = True
        for observer in self.observers:
            observer.add_gradients(step)
        self.seed_dropout(step)

        def term(objective: Objective, lessons: Sequence[Lesson], weight: float) -> float:
            scale = weight / (sum(map(objective.weight, lessons)) or 1)
            return backward(learner, objective, processes.share(lessons), scale)

        with ExitStack() as watching:
            for observer in self.observers:
                watching.enter_context(observer.during_backward(step))
            loss = term(step.objective, step.lessons, 1.0)
        if self.regulariser is not None and self.recipe.retain is not None:
            loss += term(self.regulariser, step.retained, self.recipe.retain.weight)
        learner.module.eval()
        gradients = []
        for parameter in learner.trainable().values():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        total = torch.tensor([loss], device=learner.device)
        processes.add_up([*gradients, total])
        return total.item()

    def _checkpoint(self, step: Step, recorded: dict[tuple[str, str], int]) -> None:
        if self.processes.leads:
            history = {
                chart: {
                    name: each[: recorded.get((chart, name), 0)] for name, each in lines.items()
                }
                for chart, lines in self.history.items()
            }
            later_stage = 0 < self.schedule.main_start < step.number
            state = {"step": step.number, "history": history, "keeps_reference": later_stage}
            state["observers"] = {type(x).__name__: x.state() for x in self.observers}
            saving.save_checkpoint(self.folder, self.learner, self._optimizer, state)

    def _require_finite(self, value: float) -> None:
        if math.isfinite(value):
            return
        if not self.done:
            raise Diverged(
                "The loss is NaN or infinite before any training.",
                "Check the model's weights, or set its precision to float32.",
            )
        kept = saving.latest_checkpoint(self.folder)
        raise Diverged(
            f"The loss turned NaN or infinite after step {self.done:,} of {self.schedule.total:,}. "
            + (f"The last good checkpoint is {kept}." if kept else "No checkpoint was due yet."),
            f"Lower learning_rate (now {self.recipe.learning_rate:g}) or set the model's "
            "precision to float32, and pass --resume.",
        )
