"""Verdicts in plain words, with the cautions that the figures call for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from assay.core.report import Finding
from assay.core.text import counted, figure
from assay.core.verdict import Verdict
from assay.gate.scores import Scores
from assay.stats.planning import more_items_needed

LIKE_THE_SUITE = (
    "The verdict is about items like the suite's: its groups are taken as independent draws "
    "from what you care about."
)
# A gap between the unit mean and the row mean that is worth a warning, as a share of tolerance.
_MATERIAL_GAP = 0.5


def paired_finding(
    name: str,
    scores: Scores,
    *,
    verdict: Verdict,
    interval: tuple[float, float] | None,
    tolerance: float,
    alphas: tuple[float, float],
    verdict_without_errors: Verdict,
) -> Finding:
    """The figures and words that every comparison of two models has.

    `alphas` are the levels for passing and for failing.
    """
    errors = int(scores.has_error.sum())
    finding = Finding(
        name=name,
        verdict=verdict,
        items=len(scores.has_error),
        errors=errors,
        baseline=scores.mean(scores.by_role["baseline"]),
        candidate=scores.mean(scores.by_role["candidate"]),
        change=scores.change,
        interval=interval,
        level=round(1 - sum(alphas), 12),
        tolerance=tolerance,
        lower_is_better=scores.scale.lower_is_better,
    )
    gains = scores.raw_changes * (-1 if scores.scale.lower_is_better else 1)
    finding.details = {"rows worse": int(np.sum(gains < 0)), "rows better": int(np.sum(gains > 0))}
    blocked = verdict == "undecided" and verdict_without_errors != "undecided"
    if verdict == "undecided" and (more := _more_items(scores, tolerance, alphas)):
        finding.details["more items needed"] = more
    finding.summary = _summary(finding, blocked=blocked)
    finding.notes = [*_error_notes(finding, scores), *_cautions(finding, scores)]
    return finding


def _more_items(scores: Scores, tolerance: float, alphas: tuple[float, float]) -> int | None:
    least, most = scores.change_bounds
    if not np.isfinite(scores.scale.largest_change):
        if scores.has_error.any() or least.size < 2:
            return None
        # A change is bounded in effect by what has been seen.
        scores = replace(
            scores,
            scale=replace(scores.scale, clip_change=2 * (np.abs(least).max() + tolerance) or 1.0),
        )
    worst, best = (-most, -least) if scores.scale.lower_is_better else (least, most)
    width = scores.scale.largest_change
    return more_items_needed(worst / width, best / width, tolerance / width, alphas)


def _summary(finding: Finding, *, blocked: bool) -> str:
    if finding.interval is None:
        if finding.errors:
            return (
                "Errors prevent a verdict: without a range, a missing score could be anything. "
                "Pass --range, or --common."
            )
        return "The changes show no spread to estimate their uncertainty from. Pass --range."
    low, high = finding.interval
    least_gain, most_gain = (-high, -low) if finding.lower_is_better else (low, high)
    tolerance = f"the tolerance of {finding.tolerance:g}"
    if finding.verdict == "fail":
        return f"The candidate is worse by at least {figure(-most_gain)}, beyond {tolerance}."
    if finding.verdict == "pass":
        if most_gain < 0:
            return (
                f"The candidate is really worse, by {figure(-most_gain)} to {figure(-least_gain)}, "
                f"but that is within {tolerance}."
            )
        if least_gain > 0:
            return f"The candidate is better, by at least {figure(least_gain)}."
        return f"The candidate is worse by at most {figure(-least_gain)}, within {tolerance}."
    if blocked:
        return (
            f"Errors prevent a verdict: the items without one would have settled it, but "
            f"{counted(finding.errors or 0, 'item')} could have gone either way. Mend their cause."
        )
    opening = f"The candidate may or may not be worse by more than {tolerance}."
    if most_gain < 0:
        opening = (
            f"The candidate is worse, by at least {figure(-most_gain)}, "
            f"but perhaps within {tolerance}."
        )
    if more := finding.details.get("more items needed"):
        return f"{opening} About {more:,} more items like these would settle it."
    obstacle = "With this many errors" if finding.errors else "This close to the tolerance"
    return f"{opening} {obstacle}, more items are unlikely to settle it."


def _error_notes(finding: Finding, scores: Scores) -> list[str]:
    if not finding.errors or finding.interval is None:
        return []
    least, most = (figure(float(bound.mean()), signed=True) for bound in scores.change_bounds)
    return [
        f"{counted(finding.errors, 'item has', 'items have')} a missing score, which counts "
        f"against either verdict. Each mean is over that model's scores, and the change is over "
        f"complete pairs; with the missing scores, it would be {least} to {most}."
    ]


def _cautions(finding: Finding, scores: Scores) -> list[str]:
    notes = []
    changes = scores.clipped(scores.raw_changes)
    by_unit, tolerance = scores.mean(changes), finding.tolerance or 0.0
    if by_unit is not None:
        by_row = float(np.nanmean(changes))
        if abs(by_row - by_unit) > max(_MATERIAL_GAP * tolerance, 1e-9):
            notes.append(
                f"Groups count equally, whatever their size. Counting rows equally, the change is "
                f"{figure(by_row, signed=True)}, not {figure(by_unit, signed=True)}."
            )
    scale = scores.scale
    if finding.baseline is not None and abs(finding.baseline - scale.worst) <= tolerance:
        notes.append(
            "The baseline scores so badly that no candidate could be worse by more than the "
            "tolerance, so a pass says little. Check that the scorer suits the replies."
        )
    elif scale.guessing and (finding.baseline or 0) <= scale.guessing + tolerance:
        notes.append(
            f"The baseline does no better than guessing ({figure(scale.guessing)}), give or take "
            "the tolerance, so this check says little about either model."
        )
    return notes


def named(findings: Sequence[Finding], wanted: Verdict) -> str:
    """The checks that have a verdict, as a phrase."""
    listed = [f'"{finding.name}"' for finding in findings if finding.verdict == wanted]
    if len(listed) > 5:
        listed[4:] = [f"{len(listed) - 4} other checks"]
    return " and ".join(filter(None, [", ".join(listed[:-1]), listed[-1]]))


def overall_summary(verdict: Verdict, findings: Sequence[Finding]) -> str:
    names = named(findings, verdict)
    if verdict == "fail":
        return f"The candidate is worse than the baseline, beyond the tolerance, on {names}."
    if verdict == "pass":
        scope = "on every check" if len(findings) > 1 else f"on {names}"
        return f"The candidate is within the tolerance of the baseline, or better, {scope}."
    return f"Nothing failed, but the evidence does not settle {names}."
