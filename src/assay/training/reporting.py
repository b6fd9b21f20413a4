"""A training run's report."""

from typing import Any

from assay import __version__
from assay.core.report import Curve, Finding, Report
from assay.core.text import counted, figure
from assay.training.loop import Points, Trainer

_MOST_POINTS = 400


def thinned(points: Points) -> Points:
    """Means over runs of points, so that a long run's report stays small."""
    size = -(-len(points) // _MOST_POINTS)
    runs = (points[start : start + size] for start in range(0, len(points), size or 1))
    return [(run[-1][0], sum(value for _, value in run) / len(run)) for run in runs]


def training_report(
    trainer: Trainer, findings: list[Finding], notes: list[str], seconds: float
) -> Report:
    recipe, learner = trainer.recipe, trainer.learner
    points = trainer.history.get("loss", {}).get("loss", [])
    losses = [loss for step, loss in points if step >= trainer.schedule.main_start]
    tenth = max(len(losses) // 10, 1)
    first, last = (sum(part) / tenth for part in (losses[:tenth], losses[-tenth:]))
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
        f"{counted(trainer.done, 'step')}. The model is in {trainer.folder}. Audit it before use.",
        warnings=[*dict.fromkeys(notes), *alarms],
        findings=[loss, *findings],
        models={"model": {k: v for k, v in learner.facts.items() if v and k != "batch_size"}},
        settings={"assay": __version__, "seed": recipe.seed, "folder": str(trainer.folder)},
    )
