"""Unlearn rows, with the G-effect choosing the objective and the moment to stop."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from assay.core.errors import InputError
from assay.core.progress import Progress
from assay.core.report import Figures, Finding
from assay.core.text import counted
from assay.data.training_rows import TrainingRow
from assay.explanations.failed_run import FailedRun, Failure
from assay.explanations.sources import Training
from assay.models.local.randomness import own_randomness
from assay.models.spec import ModelSpec
from assay.training.effect import FORGOTTEN, RETAINED, EffectTracker
from assay.training.learner import Learner, Lesson
from assay.training.loop import Trainer, backward
from assay.training.objectives import Sft
from assay.training.parts import ADAPTERS, OBJECTIVES, UNLEARNING
from assay.training.preparation import prepare
from assay.training.processes import Processes
from assay.training.recipe import Recipe
from assay.training.run import run_recipe
from assay.training.schedule import Step
from assay.training.whole_gradients import dot, gradient_of, spread

WORSE = "worse answers"
_MEASURED_ROWS, _FEWEST_STEPS, _RATE = 8, 30, 3e-4
# At the first step several objectives have the same gradient. The bounded ones are listed first,
# and a later one must do this much better to be preferred.
_CLEAR_LEAD = 1.1
# It teaches a new reply, whose harm elsewhere no first step shows.
_ONLY_BY_NAME = ("po",)


def unlearning_recipe(
    run: FailedRun,
    training: Training,
    rows: Sequence[int],
    *,
    regulariser: str,
    learning_rate: float | None,
    steps: int | None,
    whole_model: bool,
) -> Recipe:
    file = training.file.model_dump(exclude={"only", "exclude"})
    if training.data.has_pairs:
        file["columns"] = {**file["columns"], "completion": training.data.columns["chosen"]}
    kept = {**file, "only": training.file.only, "exclude": sorted({*training.file.exclude, *rows})}
    model = run.candidate.model_copy(update={"quantize": None}) if whole_model else run.candidate
    # Amplified attention is how the candidate is run, and no part of its weights.
    as_stored = ("image_attention", "image_attention_layers", "image_attention_control")
    model = ModelSpec(**{k: v for k, v in model.given().items() if k not in as_stored})
    return Recipe.parse(
        {
            **file,
            "only": sorted(rows),
            "model": model,
            "objective": next(iter(UNLEARNING)),
            "adapter": {"name": "lora", "merge": True} if whole_model else "lora",
            "retain": {**kept, "by": regulariser},
            "learning_rate": learning_rate or _RATE,
            "schedule": "constant",
            "steps": steps or max(_FEWEST_STEPS, 3 * math.ceil(len(rows) / 8)),
            "seed": run.config.seed,
        },
        "The arguments",
    )


def _answers(failures: Sequence[Failure], side: str) -> list[TrainingRow]:
    contrasts = [each for failure in failures for each in failure.contrasts]
    return [
        TrainingRow(number, () if isinstance(each.context, str) else each.context, text)
        for number, each in enumerate(spread(contrasts, _MEASURED_ROWS))
        if (text := getattr(each, side))
    ]


def _lessons(learner: Learner, rows: Sequence[TrainingRow]) -> list[Lesson]:
    found = (learner.encode(row, whole=False) for row in rows)
    return [each for each in found if each.reply.scored]


@torch.no_grad()
def _risk_under(spec: ModelSpec, rows: Sequence[TrainingRow]) -> float | None:
    try:
        learner = Learner(spec, rewards=False)
    except InputError:
        return None
    learner.load()
    lessons = _lessons(learner, rows)
    return backward(learner, Sft(), lessons, 1 / max(sum(map(Sft().weight, lessons)), 1))


def choose_objective(trainer: Trainer, failures: Sequence[Failure]) -> tuple[str, Figures]:
    """The one whose first step, per unit of length, best undoes the regression for its harm."""
    learner, forgotten = trainer.learner, spread(trainer.lessons, _MEASURED_ROWS)
    worse = _lessons(learner, _answers(failures, "worse")) or forgotten
    better = _lessons(learner, _answers(failures, "better"))
    kept = spread(trainer.retained, _MEASURED_ROWS)
    risks = [gradient_of(learner, Sft(), each)[1] for each in (worse, better, kept)]
    lines: list[list[int | float | str | None]] = []
    best, best_merit = "", 0.0
    for name in UNLEARNING:
        loss = gradient_of(learner, OBJECTIVES.get(name)(), forgotten)[1]
        length = math.sqrt(dot(loss, loss)) or math.inf
        on_worse, on_better, on_kept = (dot(risk, loss) / length for risk in risks)
        merit = on_better - on_worse + min(on_kept, 0.0)
        lines.append([name, on_worse, on_better, on_kept, merit])
        if name in _ONLY_BY_NAME:
            continue
        if not best or merit > best_merit + (_CLEAR_LEAD - 1) * abs(best_merit):
            best, best_merit = name, merit
    return best, Figures(
        title="G-effect of each objective, at the first step",
        columns=["Objective", "Worse answers", "Better answers", "Retained rows", "Merit"],
        rows=lines,
        caption="Per unit of step. Below zero, the step makes those replies less likely. A later "
        "objective must beat an earlier, better bounded one by a tenth, and po is used only "
        "when it is named.",
    )


class _Stopper(EffectTracker):
    def __init__(
        self, trainer: Trainer, worse: Sequence[TrainingRow], goal: float | None, *, stops: bool
    ) -> None:
        super().__init__(trainer, _MEASURED_ROWS, {WORSE: _lessons(trainer.learner, worse)})
        self._aim = WORSE if WORSE in self.risks else FORGOTTEN
        self._goal, self._stops = goal, stops
        self._reason = "it reached the limit on steps"
        self.choice: Figures | None = None

    def before_update(self, step: Step, shrink: float) -> bool:
        super().before_update(step, shrink)
        if not (self._stops and step.number):
            return True
        risk = self.latest[self._aim][0]
        if self._goal is not None and risk >= self._goal:
            self._reason = f"the {self._aim} were as unlikely as under the baseline"
            return False
        # One batch's gradient is noisy, so the last few are summed.
        effects = self.trainer.history["effect"]
        gain, harm = (-sum(e for _, e in effects[name][-3:]) for name in (self._aim, RETAINED))
        if step.number >= 3 and harm >= gain:
            self._reason = f"steps had begun to cost the {RETAINED} more than the {self._aim}"
            return False
        return True

    def finish(self) -> list[Finding]:
        (finding,) = super().finish()
        name, done = self.trainer.recipe.objective.name, counted(self.trainer.done, "step")
        chosen = ", which the G-effect chose," if self.choice else ""
        finding.summary = f"Unlearning by {name}{chosen} stopped after {done}, as {self._reason}."
        finding.details |= {"objective": name, "steps": self.trainer.done}
        finding.tables[:0] = [self.choice] if self.choice else []
        return [finding]


def unlearn(
    recipe: Recipe,
    objective: str | None,
    run: FailedRun,
    folder: Path,
    reports: Path,
    progress: Progress | None,
    *,
    stops: bool,
) -> None:
    """Without an `objective`, one is chosen. Unless it `stops`, every step is taken."""
    failures, choice = run.failures(), None
    worse = _answers(failures, "worse")
    with own_randomness():
        trainer = prepare(
            recipe, recipe.adapter.build(ADAPTERS), [], folder, Processes(together=False), []
        )
    aimed_at = worse or [each.row for each in spread(trainer.lessons, _MEASURED_ROWS)]
    if objective is None:
        objective, choice = choose_objective(trainer, failures)
    del trainer
    goal = _risk_under(run.config.models["baseline"], aimed_at) if stops else None

    def stopper(trainer: Trainer) -> _Stopper:
        made = _Stopper(trainer, worse, goal, stops=stops)
        made.choice = choice
        return made

    recipe = recipe.changed(objective=objective)
    report = run_recipe(
        recipe, folder, resume=True, progress=progress, observers=[stopper], reports=reports
    )
    # So that the saved recipe makes this model again.
    Recipe.load(folder).changed(steps=report.findings[0].details["steps"]).save(folder)
