"""Does the repaired model keep what the fine-tune was for?"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from assay.checks.spec import CheckSpec
from assay.core.errors import InputError
from assay.core.messages import as_json
from assay.core.report import Finding
from assay.core.text import counted, figure
from assay.data.suite import Suite
from assay.data.training_rows import TrainingData, TrainingRow
from assay.explanations.failed_run import FailedRun
from assay.gate.panel import RunPanel
from assay.gate.plan import draft_plan, fit_to_models
from assay.gate.runner import score_units
from assay.gate.scores import Scores
from assay.gate.store import RunStore
from assay.models.spec import ModelSpec
from assay.repairs.attempts import fewest_items
from assay.training.learner import Learner
from assay.training.whole_gradients import spread

KEPT_SHARE, SHOWS_GAIN, COMPARED = 0.8, "a pass shows that", "compared with"
_FEWEST_ITEMS, _PILOT_SHARE, _LARGEST_PILOT, _MOST_TRAINING_ROWS = 10, 0.2, 48, 200
_SHORT_ANSWER_WORDS = 4


@dataclass
class Keep:
    spec: CheckSpec
    suite: Suite
    held_out: bool
    """False where it is made of training rows, for want of a suite."""
    gain: float | None = None
    """What the fine-tune gained over the baseline, on a pilot."""


def given_keep(
    keep: str | Path | CheckSpec, scorer: str | None, data: TrainingData, taken: Sequence[str]
) -> Keep:
    spec = keep if isinstance(keep, CheckSpec) else CheckSpec(suite=str(keep))
    changes = {"name": _free_name(spec.name or "keep", taken), "scorer": scorer or spec.scorer}
    spec = spec.model_copy(update=changes).anchored(Path.cwd())
    suite = spec.read()
    if spec.scorer is None and spec.scorer_name(suite) == "exact":
        # Nobody matches whole sentences exactly, so both models would score 0 and pass.
        words = median(len(" ".join(item.answers[:1]).split()) for item in suite.items)
        if words > _SHORT_ANSWER_WORDS:
            spec = spec.model_copy(update={"scorer": "likelihood"})
    spec.build(suite)
    fresh = [item for item in suite.items if not data.covers(item.messages)]
    if len({item.input_key for item in fresh}) < _FEWEST_ITEMS:
        raise InputError(
            f"--keep needs at least {_FEWEST_ITEMS} items that were not trained on, and "
            f"{suite.source} has {len(fresh)}. Add some."
        )
    trained = len(suite.items) - len(fresh)
    notes = [f"Left out {counted(trained, 'item')} found in the training data."] if trained else []
    return Keep(spec, replace(suite, items=fresh, notes=[*suite.notes, *notes]), held_out=True)


def training_keep(rows: Sequence[TrainingRow], learner: Learner, taken: Sequence[str]) -> Keep:
    rewards = learner.gives_rewards

    def fitting(row: TrainingRow) -> TrainingRow | None:
        """The row, with as much of its reply as the window has room for."""
        while row.reply.strip() and learner.encode(row).reply.cut and not rewards:
            row = replace(row, reply=row.reply[: len(row.reply) // 2])
        lesson = learner.encode(row) if len(row.reply.strip()) > (not row.messages) else None
        whole = lesson and not any(each and each.cut for each in (lesson.reply, lesson.rejected))
        return row if whole else None

    def item(row: TrainingRow) -> dict[str, Any]:
        if not row.messages:
            return {"text": row.reply}
        turns = {"messages": as_json(row.messages, fold=False), "answer": [row.reply]}
        return turns | ({"wrong": [row.rejected]} if rewards else {})

    usable = [row for row in rows if not row.messages or row.messages[-1].role != "assistant"]
    spec = CheckSpec(
        suite=[item(row) for row in map(fitting, spread(usable, _MOST_TRAINING_ROWS)) if row],
        name=_free_name("kept training rows", taken),
        scorer="choice" if rewards else "likelihood",
    )
    return Keep(spec, spec.read(), held_out=False)


def _free_name(name: str, taken: Sequence[str]) -> str:
    return _free_name(f"{name}-2", taken) if name in taken else name


def with_tolerance(keep: Keep, run: FailedRun, alpha: float) -> Keep:
    """Allow the loss of a fifth of the gain. The pilot that measures it is kept out of the test."""
    plan = draft_plan(keep.spec, keep.suite, run.config.model_copy(update={"reserve": 0}))
    specs: dict[str, ModelSpec] = {role: run.as_audited(role) for role in run.config.models}
    with (
        closing(RunStore.create(None, {}, {})) as store,
        closing(RunPanel(specs, store, cache=run.config.cache, connect=True)) as panel,
    ):
        panel.connect()
        if plan.check.scale.clip_change and not panel.models["baseline"].can("score-text"):
            return keep
        fit_to_models(plan, panel)
        size = min(int(_PILOT_SHARE * len(plan.units)), _LARGEST_PILOT)
        rows = score_units(plan, range(size), panel)
    if not rows:
        return keep
    scale = plan.check.scale
    scores = Scores.of(rows, list(specs), scale)
    gain = (scores.mean(scores.raw_changes) or 0.0) * (-1 if scale.lower_is_better else 1)
    allowed = min(max(plan.tolerance, (1 - KEPT_SHARE) * gain), scale.largest_change / 2)
    tolerance = float(f"{allowed:.2g}") if keep.spec.tolerance is None else keep.spec.tolerance
    needed = fewest_items(replace(plan, tolerance=tolerance), 0.0, alpha)
    if keep.held_out and len(plan.units) - size < needed:
        raise InputError(
            f"After a pilot, {keep.suite.source} has {counted(len(plan.units) - size, 'item')}. "
            f"Even a perfect repair needs {needed:,} to pass at the tolerance of {tolerance:g}. "
            "Add items to --keep."
        )
    used = {row.position for row in rows}
    items = [item for at, item in enumerate(keep.suite.items) if at not in used]
    spec = keep.spec.model_copy(update={"tolerance": tolerance})
    return replace(keep, spec=spec, suite=replace(keep.suite, items=items), gain=gain)


def describe(finding: Finding, keep: Keep) -> None:
    """In this finding the baseline's place is the candidate's, and the candidate's the repair's."""
    finding.details[COMPARED] = "the candidate"
    tolerance = finding.tolerance or 0.0
    if keep.gain and keep.gain > tolerance and finding.change is not None:
        change = float(finding.details.get("change before clipping", finding.change))
        share = 1 + change * (-1 if finding.lower_is_better else 1) / keep.gain
        finding.details |= {"gain of the fine-tune": keep.gain, "share of gain kept": share}
        finding.summary += (
            f" It keeps about {share:.0%} of the fine-tune's gain, which a pilot put at "
            f"{figure(keep.gain)}."
        )
    # The slack covers rounding the tolerance to two digits.
    if keep.held_out and tolerance > 1.05 * (1 - KEPT_SHARE) * (keep.gain or 0.0):
        finding.notes.append(
            f"The tolerance is more than a fifth of any gain that a pilot found on this suite, so "
            f"a pass does not show that {KEPT_SHARE:.0%} of the gain is kept."
        )
    elif keep.held_out:
        finding.details[SHOWS_GAIN] = f"{KEPT_SHARE:.0%} of the gain is kept"
    if not keep.held_out:
        finding.notes.append(
            "These are training rows, so they can show damage but not that the fine-tune's gain is "
            "kept. Only a fail here counts. Pass --keep with held-out items."
        )
