"""One classifier from the user's sets to a verdict."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from assay import __version__
from assay.core.errors import InputError, RunError
from assay.core.progress import Progress
from assay.core.report import Curve, Figures, Finding, Guarantee, Report
from assay.core.text import counted
from assay.core.verdict import Verdict, overall
from assay.render.output import claim_folder, write_reports
from assay.repairs.classifier.game import Settings, play
from assay.repairs.classifier.sets import Sets, divide
from assay.stats.arguments import Floats
from assay.stats.single_look import gaffke_interval
from assay.training.classifiers.commands import WEIGHTS
from assay.training.classifiers.examples import Examples, log_odds, logits_of
from assay.training.classifiers.loop import borrowed, require_trainable, save_weights
from assay.training.fresh_audit import NOW_TRAINED_ON, Evidence, membership_finding, utility_curve
from assay.training.whole_gradients import spread

_CHECKS, _RETAINED_ROWS = 2, 1_000


@dataclass
class Look:
    evidence: Evidence
    right: dict[str, Floats]
    """Whether each answer is, by the kind of row."""


def run_forgetting(
    model: nn.Module,
    sources: tuple[Any, Any, Any],
    settings: Settings,
    out: Path | None,
    progress: Progress | None,
) -> Report:
    if not isinstance(model, nn.Module):
        raise InputError(
            f"`forget` takes an nn.Module, got a {type(model).__name__}. For a language model, "
            "train a recipe with the objective forget."
        )
    require_trainable(model)
    if out is not None:
        claim_folder(out, WEIGHTS)
    with borrowed(model, settings.seed):
        rows, retain, never = map(Examples.of, sources, ("rows", "retain", "never_trained"))
        sets = divide(rows, retain, never, settings.batch_size)
        before, epochs = look(model, sets, settings.batch_size), []
        played = sets.played, sets.played_classes
        for loss, utility in play(model, sets.forgotten, sets.retained, *played, settings):
            epochs.append((loss, utility))
            if progress is not None:
                details = {"total": settings.epochs, "loss": loss}
                progress([Finding(name="training", items=len(epochs), details=details)])
        report = _report(before, look(model, sets, settings.batch_size), epochs, settings)
        report.warnings = sets.warnings
        report.models = {"model": {"name": type(model).__name__}}
        if out is not None:
            save_weights(model, out / WEIGHTS)
            write_reports(report, out)
    return report


@torch.no_grad()
def look(model: nn.Module, sets: Sets, size: int) -> Look:
    def outputs(examples: Examples) -> Floats:
        parts = []
        for batch in examples.batches(size):
            logits = logits_of(model, batch).cpu().double()
            _require_logits(logits)
            first, second = logits.topk(2).values.T
            logprobs = logits.log_softmax(1)
            columns = [
                logits.argmax(1) == batch.labels,
                batch.labels,
                log_odds(logits, batch.labels),
                first - second,
                -(logprobs.exp() * logprobs).sum(1),
                logits.std(1),
            ]
            parts.append(torch.stack([each.double() for each in columns], 1))
        return torch.cat(parts).numpy()

    model.eval()
    members, others = outputs(sets.forgotten), outputs(sets.judged)
    kept = outputs(sets.retained.only(spread(range(len(sets.retained)), _RETAINED_ROWS)))
    seen = np.concatenate([members, others[sets.matched]])
    is_member = np.arange(len(seen)) < len(members)
    return Look(
        Evidence({"loss": seen[:, 2]}, seen[:, 3:], is_member, seen[:, 1].astype(int)),
        {"forgotten": members[:, 0], "never trained": others[:, 0], "retained": kept[:, 0]},
    )


def _require_logits(logits: Tensor) -> None:
    if not logits.isfinite().all():
        raise RunError(
            "The model gives NaN or infinite logits, and is left as it was. If it did not before, "
            "lower learning_rate or strength."
        )
    if ((logits >= 0) & (logits <= 1)).all() and len(logits) >= 4:
        summed = ((logits.sum(1) - 1).abs() < 1e-2).all()
        if summed or (logits.shape[1] == 2 and not logits[:, 0].any()):
            raise InputError(
                "The model seems to give probabilities. Leave out its last softmax or sigmoid, so "
                "that it gives logits."
            )


def _accuracy(before: Look, after: Look, settings: Settings) -> Finding:
    earlier, later = before.right["never trained"], after.right["never trained"]
    changes, allowed = later - earlier, settings.accuracy_tolerance
    tails = settings.alpha, settings.alpha / _CHECKS
    low, high = gaffke_interval(changes, changes, (-1, 1), tails)
    verdict: Verdict = "fail" if high < -allowed else "pass" if low > -allowed else "undecided"
    shown = {"pass": "is", "undecided": "is not shown to be", "fail": "is not"}[verdict]
    return Finding(
        name="accuracy",
        verdict=verdict,
        summary=f"Accuracy on never-trained rows went from {earlier.mean():.3f} to "
        f"{later.mean():.3f}. Any drop {shown} within {allowed:g}.",
        items=len(changes),
        baseline=earlier.mean(),
        candidate=later.mean(),
        change=changes.mean(),
        interval=(low, high),
        level=1 - sum(tails),
        tolerance=allowed,
        guarantee=Guarantee(kind="large-sample", method="Gaffke's bound on paired differences"),
        tables=[
            Figures(
                title="Accuracy",
                columns=["Rows", "Before", "After"],
                rows=[
                    [k, float(v.mean()), float(after.right[k].mean())]
                    for k, v in before.right.items()
                ],
            )
        ],
    )


def _report(
    before: Look, after: Look, epochs: list[tuple[float, float | None]], settings: Settings
) -> Report:
    membership = membership_finding(before.evidence, after.evidence, settings, _CHECKS)
    accuracy = _accuracy(before, after, settings)
    losses, utilities = zip(*epochs, strict=True)
    if settings.strength:
        membership.notes[-1:-1] = [NOW_TRAINED_ON] * (settings.moves == "both")
        membership.curves.append(utility_curve(list(enumerate(utilities, 1)), "epoch"))
    lines = {"loss": list(enumerate(losses, 1))}
    accuracy.curves = [Curve(title="Loss on the retained rows", across="epoch", lines=lines)]
    forgotten = counted(len(after.right["forgotten"]), "row")
    return Report(
        command="forget",
        verdict=overall([membership.verdict, accuracy.verdict]),
        alpha=settings.alpha,
        summary=f"Trained to forget {forgotten}. {membership.summary} {accuracy.summary}",
        findings=[membership, accuracy],
        settings={"assay": __version__, **settings.model_dump(exclude={"alpha"})},
    )
