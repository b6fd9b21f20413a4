"""Retrain without the suspects, and without as many other rows, and compare."""

import logging
import random
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from assay.core.progress import Progress
from assay.core.report import Figures, Finding, Guarantee
from assay.core.text import counted, figure
from assay.data.training_rows import TrainingData
from assay.explanations.failed_run import FailedRun, Failure
from assay.gate.panel import RunPanel
from assay.gate.plan import Plan, fit_to_models
from assay.gate.runner import score_units
from assay.gate.scores import Scores
from assay.gate.store import RunStore, ScoredRow
from assay.gate.units import Unit
from assay.stats.cause import CauseTest
from assay.training.loop import Diverged
from assay.training.recipe import Recipe
from assay.training.run import run_recipe
from assay.training.stability import STABILITY

CLEANED, CONTROL = "without the suspects", "without random rows"
FEWEST_ITEMS = 10
_MOST_ITEMS, _ROUND = 400, 16
_ASSUMES = [
    "A confirmation is about the two retrained models, on items like the suite's. It does not "
    "cover chance in training: another seed could give other models.",
    "The recipe is taken to be how the candidate was trained.",
    "It shows that the suspects hold a cause between them, not that each one is at fault.",
]


def spare_units(run: FailedRun, failure: Failure, data: TrainingData) -> list[Unit]:
    """Items that played no part in choosing the suspects. The reserve is left for a repair."""
    plan = failure.plan
    unseen = run.unseen(plan.units, plan.name, data)
    if not plan.reserved:
        unseen = unseen[: max(len(unseen) // 3, min(len(unseen), FEWEST_ITEMS))]
    return [*run.unseen(failure.spare, plan.name, data, or_audited=True), *unseen][:_MOST_ITEMS]


def without(recipe: Recipe, rows: Sequence[int]) -> Recipe:
    watching = ("trajectory", "probes", "influence", "effect")
    retain = recipe.retain
    if retain is not None and retain.data == recipe.data:
        retain = retain.model_copy(update={"exclude": sorted({*retain.exclude, *rows})})
    return recipe.changed(
        retain=retain,
        exclude=sorted({*recipe.exclude, *rows}),
        callbacks=[each for each in recipe.callbacks if each.name not in watching],
    )


def confirm(
    finding: Finding,
    run: FailedRun,
    plan: Plan,
    recipe: Recipe,
    ranking: Sequence[int],
    folder: Path,
    alpha: float,
    progress: Progress | None,
) -> None:
    """Fill in `finding.cause`. `plan` holds the units to test on."""
    count = int(finding.details["suspects"])
    others = ranking[count:]
    removed = {
        CLEANED: ranking[:count],
        CONTROL: random.Random(run.config.seed).sample(others, min(count, len(others) - 1)),
    }
    specs = {"baseline": run.as_audited("baseline")}
    trained = {}
    for role, rows in removed.items():
        logging.getLogger(__name__).info("Retraining %s, for %s.", role, plan.name)
        model = folder / role.replace("the ", "").replace(" ", "-")
        try:
            trained[role] = run_recipe(without(recipe, rows), model, progress=progress)
        except Diverged:
            finding.cause = "undecided"
            finding.summary = (
                f"Retraining {role} turned the loss NaN. Suspect the learning rate before any row."
            )
            return
        specs[role] = run.in_place_of_candidate(model)
    with (
        closing(RunStore.create(None, {}, {})) as store,
        closing(RunPanel(specs, store, cache=run.config.cache, connect=True)) as panel,
    ):
        panel.connect()
        fit_to_models(plan, panel)
        test, scores = _compare(run, plan, panel, alpha, progress)
    finding.details["model without the suspects"] = str(specs[CLEANED].model)
    unstable = [each.summary for each in trained[CLEANED].findings if each.name == STABILITY]
    _describe(finding, test, scores, alpha, unstable=bool(unstable))
    finding.notes += [f"Without the suspects too: {each}" for each in unstable]
    left = scores.mean(scores.clipped(scores.by_role["baseline"] - scores.by_role[CLEANED])) or 0.0
    left *= -1 if scores.scale.lower_is_better else 1
    if finding.cause == "confirmed" and left > plan.tolerance:
        finding.notes.append(
            f"Without the suspects, the model still scored {figure(left)} worse than the baseline, "
            "which is beyond the tolerance. There may be a second cause."
        )
    audited = next(each for each in run.report.findings if each.name == plan.name)
    finding.tables[0].rows.append(["The candidate, on the audit's items", audited.candidate])


def _compare(
    run: FailedRun, plan: Plan, panel: RunPanel, alpha: float, progress: Progress | None
) -> tuple[CauseTest, Scores]:
    scale, roles, total = plan.check.scale, list(panel.models), len(plan.units)
    test = CauseTest(alpha, scale.largest_change, total, lower_is_better=scale.lower_is_better)
    rows: list[ScoredRow] = []
    for start in range(0, total, _ROUND):
        fresh = score_units(plan, range(start, min(start + _ROUND, total)), panel)
        run.spend(plan.suite.items[row.position] for row in fresh)
        rows += fresh
        scores = Scores.of(fresh, roles, scale)
        baseline, cleaned, control = scores.by_role.values()
        bounds = [
            zip(
                *replace(scores, by_role={"baseline": one, "candidate": other}).change_bounds,
                strict=True,
            )
            for one, other in ((baseline, control), ((baseline + control) / 2, cleaned))
        ]
        for regression, recovery in zip(*bounds, strict=True):
            if test.verdict == "undecided":
                test.update(regression, recovery)
        if progress is not None:
            progress(
                [Finding(name="confirming", items=rows[-1].unit + 1, details={"total": total})]
            )
        if test.verdict != "undecided":
            break
    return test, Scores.of(rows, roles, scale)


def _describe(
    finding: Finding, test: CauseTest, scores: Scores, alpha: float, *, unstable: bool
) -> None:
    means = {role: scores.mean(values) for role, values in scores.by_role.items()}
    shown = {role: "nothing" if mean is None else figure(mean) for role, mean in means.items()}
    rows = counted(int(finding.details["suspects"]), "row")
    measured = (
        f"Retrained without the {rows} under suspicion, the model scores {shown[CLEANED]}; without "
        f"as many random rows, {shown[CONTROL]}; the baseline, {shown['baseline']}."
    )
    finding.cause = test.verdict
    if test.verdict == "confirmed" and unstable:
        # Unstable training magnifies whatever rows it meets, harmless ones included.
        finding.cause = "undecided"
        reading = (
            "Removing the suspects helps, but training is unstable without them too, so they may "
            "be harmless at a sound learning rate. Mend that first."
        )
    elif test.verdict == "confirmed":
        reading = "Removing the suspects undoes more than half of the regression."
    elif test.verdict == "not these rows":
        reading = (
            "Removing the suspects undoes less than half of the regression. The cause may be more "
            "rows (--top), or none in particular: check the learning rate and the epochs."
        )
    elif test.regression.verdict != "fail":
        reading = (
            "The regression was not shown to come back in the control, so nothing can be laid on "
            "the suspects. Check that the recipe is the candidate's, or audit on more items."
        )
    else:
        reading = "That is too close to half of the regression for these items to settle."
    finding.summary = f"{measured} {reading}"
    finding.items = len(scores.has_error)
    finding.errors = int(scores.has_error.sum())
    finding.tables.insert(
        0,
        Figures(
            title="Retraining",
            columns=["Model", "Mean score"],
            rows=[[role.capitalize(), mean] for role, mean in means.items()],
            caption=f"On {counted(finding.items, 'item')} that played no part in the search.",
        ),
    )
    finding.guarantee = Guarantee(
        kind="finite-sample",
        method="two betting tests on the retrained models",
        assumes=[f"A wrong confirmation has a chance of at most {100 * alpha:.3g}%.", *_ASSUMES],
    )
