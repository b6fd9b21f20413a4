"""A training run's report."""

from collections.abc import Sequence
from typing import Any

from assay import __version__
from assay.core.report import Curve, Finding, Report
from assay.core.text import counted, figure
from assay.training.learner import Learner
from assay.training.loop import Points, Trainer

UNAUDITED = " Audit it before use."
"""Ends a summary, until a closing audit takes its place."""
_MOST_POINTS = 400


def thinned(points: Points) -> Points:
    """Means over runs of points, so that a long run's report stays small."""
    size = -(-len(points) // _MOST_POINTS)
    runs = (points[start : start + size] for start in range(0, len(points), size or 1))
    return [(run[-1][0], sum(value for _, value in run) / len(run)) for run in runs]


def first_and_last(values: Sequence[float]) -> tuple[float, float]:
    """The means of the first tenth and of the last."""
    tenth = max(len(values) // 10, 1)
    return sum(values[:tenth]) / tenth, sum(values[-tenth:]) / tenth


def model_facts(learner: Learner) -> dict[str, Any]:
    return {name: fact for name, fact in learner.facts.items() if fact and name != "batch_size"}


def training_report(
    trainer: Trainer, findings: list[Finding], notes: list[str], seconds: float
) -> Report:
    recipe, learner = trainer.recipe, trainer.learner
    points = trainer.history.get("loss", {}).get("loss", [])
    losses = [loss for step, loss in points if step >= trainer.schedule.main_start]
    first, last = first_and_last(losses)
    details: dict[str, Any] = {
        "data": trainer.data.source,
        "rows": len(trainer.lessons),
        "steps": trainer.done,
        "learning rate": recipe.learning_rate,
        **{kind: getattr(recipe, kind).name for kind in ("objective", "adapter", "optimizer")},
        "weights trained": sum(each.numel() for each in learner.trainable().values()),
        "processes": trainer.processes.count,
        "seconds": round(seconds),
    }
    if trainer.schedule.main_start:
        details["steps of preparation"] = trainer.schedule.main_start
    loss = Finding(
        name="loss",
        value=last,
        summary=f"The training loss went from {figure(first)} to {figure(last)}.",
        details=details,
        curves=[Curve(title="Training loss", lines={"loss": thinned(points)})],
    )
    alarms = [each.summary for each in findings if each.details.get("alarm") == "raised"]
    return Report(
        command="train",
        summary=f"Trained on {counted(len(trainer.lessons), 'row')} for "
        f"{counted(trainer.done, 'step')}. The model is in {trainer.folder}.{UNAUDITED}",
        warnings=[*dict.fromkeys(notes), *alarms],
        findings=[loss, *findings],
        models={"model": model_facts(learner)},
        settings={"assay": __version__, "seed": recipe.seed, "folder": str(trainer.folder)},
    )
