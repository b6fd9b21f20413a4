"""What a repair's report says it did, and what came of it."""

from pathlib import Path

from assay.core.report import Finding, Report
from assay.core.text import counted
from assay.explanations.sources import Training
from assay.gate.wording import named
from assay.repairs import keeping
from assay.repairs.attempts import Attempt
from assay.repairs.forgetting import FORGET
from assay.repairs.suspects import Suspects
from assay.training.continual.recipe import GATED
from assay.training.fresh_audit import MEMBERSHIP


def account(method: str, suspects: Suspects, training: Training, trained: Report) -> Finding:
    loss, last = trained.findings[0], trained.findings[-1]
    rows = f"{counted(len(suspects.rows), 'row')} of {training.data.source}"
    finding = Finding(name="repair", summary=f"Retrained without {rows}.", curves=loss.curves)
    if method == FORGET:
        steps = counted(int(loss.details["steps"]), "step")
        finding = Finding(name="repair", summary=f"Trained to forget {rows}, for {steps}.")
    elif method == GATED:
        finding = trained.findings[0].model_copy(update={"name": "repair"})
    elif method != "retrain":
        finding = last.model_copy(update={"name": "repair", "guarantee": None})
        finding.summary = f"Unlearned {rows}. {last.summary}"
    finding.rows = suspects.rows
    finding.details |= {"method": method, "suspects": len(suspects.rows), "from": suspects.origin}
    return finding


def attempt_note(attempt: Attempt) -> str:
    return (
        f"This is attempt {attempt.number} on this run, tested at alpha {attempt.alpha:.3g} "
        "so that all attempts together stay within the audit's."
    )


def summary(report: Report, out: Path) -> str:
    if report.verdict == "fail":
        return f"The repaired model fails {named(report.findings, 'fail')}. Don't use {out}."
    unsettled = [each for each in report.findings if each.verdict == "undecided"]
    if report.verdict == "undecided" and not unsettled:
        return (
            f"The named rows pass for new ones in {out}, and nothing failed. That does not mend "
            "memorisation of the other rows."
        )
    if [each.name for each in unsettled] == [MEMBERSHIP]:
        return f"Nothing failed. {unsettled[0].summary} The model is in {out}."
    if report.verdict == "undecided":
        return (
            f"Nothing failed, but the unseen items do not settle "
            f"{named(report.findings, 'undecided')}. Audit {out} on a new suite before using it."
        )
    keep, kept = report.findings[-1], ""
    if keeping.SHOWS_GAIN in keep.details:
        kept = ", and keeps what the fine-tune was for"
    elif keep.verdict and keeping.COMPARED in keep.details:
        kept = f', and is within {keep.tolerance:g} of the candidate on "{keep.name}"'
    return f"The repaired model passes every check on unseen items{kept}. It is in {out}."
