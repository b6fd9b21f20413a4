"""Putting each question, and gathering the answers."""

import time
from collections.abc import Sequence
from dataclasses import replace

from assay.certificates.trees.ensemble import Ensemble
from assay.certificates.trees.findings import add_largest, verdict_finding
from assay.certificates.trees.largest import largest_flip
from assay.certificates.trees.limits import Limits
from assay.certificates.trees.nearness import made_plain
from assay.certificates.trees.proving import decide
from assay.certificates.trees.question import Question
from assay.certificates.trees.setting import Setting
from assay.certificates.trees.space import Choice
from assay.core.errors import InputError
from assay.core.progress import Progress, teller
from assay.core.report import Finding, Report
from assay.core.text import counted, shorten
from assay.core.verdict import overall

_SECONDS_TO_TIDY = 3


def require_comparable(models: Sequence[Ensemble]) -> None:
    if len(models) == 1:
        return
    old, new = models
    if not (old.base_known and new.base_known):
        raise InputError("A dump lacks its base score, so give --against files from save_model.")
    positions = [str(at) for at in range(len(old.classes))]
    unlabelled = positions in (old.classes, new.classes) and len(new.classes) == len(positions)
    if old.classes != new.classes and not unlabelled:
        raise InputError(
            f"The old model's classes are {shorten(', '.join(old.classes))}, and the new one's "
            f"{shorten(', '.join(new.classes))}. Give two models for the same task."
        )


def answer(
    setting: Setting,
    names: Sequence[str],
    limits: Limits,
    *,
    each: bool,
    largest: bool,
    progress: Progress | None,
) -> Report:
    space, grids = setting.space, (setting.grids[0], setting.grids[-1])
    free = setting.variables_named(names)
    sets = [(at,) for at in free or setting.changeable()] if each else [free]
    findings: list[Finding] = []
    for done, variables in enumerate(sets, 1):
        question = Question(space, grids, variables)
        findings.append(_finding(setting, question, limits, largest=largest))
        if len(sets) > 1:
            teller(progress)("features", done, len(sets))
    warnings = [each for grid in setting.grids for each in grid.ensemble.warnings]
    warnings += [
        f"{name} is one of the one-hot columns of {group.name}, so all of those may change."
        for name in names
        if name in space.features
        and isinstance(group := space.variables[space.owner[space.features.index(name)]], Choice)
    ]
    warnings += _held_fellows(setting, [at for each in sets for at in each] if free else [])
    return Report(
        command="certify trees",
        verdict=overall(finding.verdict for finding in findings),
        summary=_summary(findings, limits.confidence),
        warnings=[*warnings, *setting.warnings],
        findings=findings,
    )


def _held_fellows(setting: Setting, free: Sequence[int]) -> list[str]:
    """Without data, nothing shows that `sex_Male` cannot change unless `sex_Female` does."""
    names = [each.name for each in setting.space.variables]
    held = [name for at, name in enumerate(names) if at not in free]
    return [
        f"{names[at]} changed while {fellow} stayed. If they are one-hot columns, pass --data or "
        f"--feature '{stem}_*'."
        for at in (free if setting.observed is None and setting.grids[0].ensemble.named else ())
        if (stem := names[at].rpartition("_")[0])
        and (fellow := next((each for each in held if each.startswith(f"{stem}_")), None))
    ][:3]


def _finding(setting: Setting, question: Question, limits: Limits, *, largest: bool) -> Finding:
    began, data = time.monotonic(), setting.observed.rows if setting.observed else None
    outcome = decide(
        question,
        limits.confidence,
        began + limits.timeout,
        resolution=limits.resolution,
        rows=None if data is None else question.space.cells(data),
    )
    seconds, near = round(time.monotonic() - began, 2), None
    bracket = largest_flip(question, outcome, limits) if largest else None
    if bracket and bracket.witness:
        deadline = time.monotonic() + _SECONDS_TO_TIDY
        bracket.witness, near = made_plain(
            question, bracket.witness, bracket.reached, data, deadline
        )
        if bracket.reached >= limits.confidence:
            outcome = replace(outcome, verdict="fail", witness=bracket.witness)
    elif outcome.witness is not None:
        deadline = time.monotonic() + _SECONDS_TO_TIDY
        outcome.witness, near = made_plain(
            question, outcome.witness, limits.confidence, data, deadline
        )
    finding = verdict_finding(setting, question, outcome, limits.confidence, near)
    finding.details["seconds"] = seconds
    if bracket is not None:
        add_largest(finding, setting, question, bracket, near)
    return finding


def _summary(findings: list[Finding], confidence: float) -> str:
    if len(findings) == 1:
        return findings[0].summary
    phrases = {"fail": "can flip a decision", "pass": "proved unable to", "undecided": "undecided"}
    verdicts = [finding.verdict for finding in findings]
    counts = [f"{verdicts.count(key)} {words}" for key, words in phrases.items() if key in verdicts]
    return (
        f"Of {counted(len(findings), 'feature')}, each changed alone at "
        f"{100 * confidence:.6g}% confidence: {', '.join(counts)}."
    )
