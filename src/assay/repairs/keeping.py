"""Does the repaired model keep what the fine-tune was for?"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from assay.checks.spec import CheckSpec
from assay.core.errors import InputError
from assay.core.report import Finding
from assay.core.text import figure
from assay.data.suite import Suite
from assay.data.training_rows import TrainingRow
from assay.explanations.failed_run import FailedRun
from assay.gate.panel import RunPanel
from assay.gate.plan import draft_plan, fit_to_models
from assay.gate.runner import score_units
from assay.gate.scores import Scores
from assay.gate.store import RunStore
from assay.models.spec import ModelSpec
from assay.training.whole_gradients import spread

KEPT_SHARE = 0.8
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


def given_keep(keep: str | Path | CheckSpec, scorer: str | None, taken: Sequence[str]) -> Keep:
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
    if len({item.input_key for item in suite.items}) < _FEWEST_ITEMS:
        raise InputError(
            f"{suite.source} needs at least {_FEWEST_ITEMS} items for --keep. Add some."
        )
    return Keep(spec, suite, held_out=True)


def training_keep(rows: Sequence[TrainingRow], *, rewards: bool, taken: Sequence[str]) -> Keep:
    def item(row: TrainingRow) -> dict[str, Any]:
        if not row.messages:
            return {"text": row.reply}
        turns = {"messages": [turn._asdict() for turn in row.messages], "answer": [row.reply]}
        return turns | ({"wrong": [row.rejected]} if rewards else {})

    usable = [row for row in rows if not row.messages or row.messages[-1].role == "user"]
    spec = CheckSpec(
        suite=list(map(item, spread(usable, _MOST_TRAINING_ROWS))),
        name=_free_name("kept training rows", taken),
        scorer="choice" if rewards else "likelihood",
    )
    return Keep(spec, spec.read(), held_out=False)


def _free_name(name: str, taken: Sequence[str]) -> str:
    return _free_name(f"{name}-2", taken) if name in taken else name


def with_tolerance(keep: Keep, run: FailedRun) -> Keep:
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
    used = {row.position for row in rows}
    items = [item for at, item in enumerate(keep.suite.items) if at not in used]
    spec = keep.spec.model_copy(update={"tolerance": tolerance})
    return replace(keep, spec=spec, suite=replace(keep.suite, items=items), gain=gain)


def describe(finding: Finding, keep: Keep) -> None:
    """In this finding the baseline's place is the candidate's, and the candidate's the repair's."""
    finding.details["compared with"] = "the candidate"
    if keep.gain and keep.gain > (finding.tolerance or 0) and finding.change is not None:
        change = float(finding.details.get("change before clipping", finding.change))
        share = 1 + change * (-1 if finding.lower_is_better else 1) / keep.gain
        finding.details |= {"gain of the fine-tune": keep.gain, "share of gain kept": share}
        finding.summary += (
            f" It keeps about {share:.0%} of the fine-tune's gain, which a pilot put at "
            f"{figure(keep.gain)}."
        )
    elif keep.gain is not None:
        finding.notes.append("On a pilot, the fine-tune gained little or nothing on this suite.")
    if not keep.held_out:
        finding.notes.append(
            "These are training rows, so they can show damage but not that the fine-tune's gain is "
            "kept. Only a fail here counts. Pass --keep with held-out items."
        )
