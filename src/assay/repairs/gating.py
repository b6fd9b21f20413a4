"""Audit a repaired model: against the baseline on unseen items, and against the candidate."""

import re
from collections.abc import Mapping
from pathlib import Path

from assay.checks.spec import CheckSpec
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.core.verdict import overall
from assay.data.suite import Suite
from assay.explanations.failed_run import FailedRun
from assay.gate import run as gate
from assay.gate.config import RUNNING_SETTINGS, RunOptions
from assay.models.spec import ModelSpec
from assay.repairs.attempts import AUDIT, Attempt
from assay.repairs.keeping import Keep, describe
from assay.repairs.memorised import repeatable_checks


def gate_repair(
    run: FailedRun,
    attempt: Attempt,
    suites: Mapping[str, Suite],
    keep: Keep | None,
    progress: Progress | None,
    *,
    more_checks: int = 0,
) -> Report:
    """`more_checks` are made elsewhere, and share the chance of a wrong fail."""
    repaired, repeated = run.in_place_of_candidate(attempt.folder), repeatable_checks(run)

    def audit(
        folder: Path, against: ModelSpec, checks: list[CheckSpec], items: Mapping[str, Suite]
    ) -> Report:
        config = run.config.model_copy(
            update={
                "models": {"baseline": against, "candidate": repaired},
                "checks": checks,
                "other_checks": len(repeated) + bool(keep) + more_checks - len(checks),
                "alpha": attempt.alpha,
                "reserve": 0.0,
                "all_items": False,
                **RunOptions().model_dump(include=RUNNING_SETTINGS - {"cache"}),
            }
        )
        return gate.complete(config, folder, progress, items)

    with attempt.gating():
        report = None
        if repeated:
            report = audit(attempt.folder / AUDIT, run.as_audited("baseline"), repeated, suites)
            # Here that is the best outcome, and no sign of a mistake.
            report.warnings = [each for each in report.warnings if each != gate.IDENTICAL]
        if keep is not None:
            suite = {keep.spec.name: keep.suite}
            kept = audit(attempt.folder / "keep", run.candidate, [keep.spec], suite)
            kept.warnings = [each for each in kept.warnings if each != gate.IDENTICAL]
    if report is None:
        models = {**kept.models, "baseline": run.report.models["baseline"]}
        report = kept.model_copy(update={"findings": [], "verdict": "pass", "models": models})
    for finding in report.findings:
        _reword(finding, "baseline")
    report.models = {
        "baseline": report.models["baseline"],
        "candidate": run.report.models["candidate"] if keep is None else kept.models["baseline"],
        "repaired": report.models["candidate"],
    }
    if keep is None:
        report.warnings.append(
            "Nothing checked that the candidate's own gains are kept. Pass --keep for that."
        )
        return report
    (finding,) = kept.findings
    _reword(finding, "candidate")
    describe(finding, keep)
    counts = keep.held_out or finding.verdict == "fail"
    report.verdict = overall([report.verdict, finding.verdict if counts else None])
    finding.verdict = finding.verdict if counts else None
    report.findings.append(finding)
    report.warnings = list(dict.fromkeys([*report.warnings, *kept.warnings]))
    return report


def _reword(finding: Finding, against: str) -> None:
    """The gate speaks of a baseline and a candidate. Here those are other models."""
    names = {"baseline": against, "candidate": "repaired model"}

    def reworded(text: str) -> str:
        return re.sub(r"(?<=[Tt]he )(baseline|candidate)\b", lambda word: names[word[1]], text)

    finding.summary = f"Against the {against}: {reworded(finding.summary).replace('The', 'the', 1)}"
    counts = re.compile(r"\(baseline ([\d,]+), candidate ")
    finding.notes = [counts.sub(rf"({against} \1, repaired ", reworded(x)) for x in finding.notes]
    for each in finding.slices:
        each.scores = {names[role]: score for role, score in each.scores.items()}
    for example in finding.examples:
        example.answers = {names[role]: answer for role, answer in example.answers.items()}
