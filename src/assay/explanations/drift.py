"""How far the safety features of two models lie apart."""

from collections.abc import Mapping
from pathlib import Path

from assay import __version__
from assay.core.errors import InputError
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.models.spec import ModelSpec
from assay.render.output import claim_folder, write_reports
from assay.training.learner import Learner
from assay.training.protecting.drift import SAFETY_ROWS
from assay.training.protecting.features import (
    drift_finding,
    features,
    plain_block_names,
    query_and_value,
)
from assay.training.whole_gradients import read_lessons

_PURPOSE = "Measuring drift"


def explain(
    specs: Mapping[str, ModelSpec],
    safety: str,
    rank: int,
    out: Path | None,
    progress: Progress | None,
) -> Report:
    first = Learner(specs["baseline"])
    # Rounding would otherwise count as drift.
    second = Learner(specs["candidate"].model_copy(update={"precision": first.precision}))
    layouts, rows = [], []
    for learner in (first, second):
        learner.require_text_writer(_PURPOSE)
        names = query_and_value(learner.skeleton, _PURPOSE)
        layouts.append({x: learner.skeleton.get_submodule(x).weight.shape for x in names})
        rows.append(read_lessons(learner, safety, SAFETY_ROWS))
    replies = [[[x.reply.ids[at] for at in x.reply.scored] for x in own] for own in rows]
    if layouts[0] != layouts[1] or replies[0] != replies[1]:
        raise InputError(
            f"{first.name} and {second.name} differ in their layers or tokens, so their features "
            "cannot be compared. Give a model and a fine-tune of it."
        )
    if out is not None:
        claim_folder(out)
    found = []
    for learner, lessons in zip((first, second), rows, strict=True):
        learner.load()
        found.append(features(learner, lessons, list(layouts[0])))
        learner.module = None
        if progress:
            progress([Finding(name="models", items=len(found), details={"total": 2})])
    finding = drift_finding(found[0], found[1], rank, plain_block_names(first.skeleton))
    report = Report(
        command="explain drift",
        summary=f"The safety features moved by {finding.value:.1%}.",
        findings=[finding],
        models={
            role: {name: fact for name, fact in learner.facts.items() if fact}
            for role, learner in zip(specs, (first, second), strict=True)
        },
        settings={"assay": __version__, "safety": safety},
    )
    if out is not None:
        write_reports(report, out)
    return report
