"""A training run that ends with an audit of its result."""

import os
from pathlib import Path

from assay.core.progress import Progress
from assay.core.report import Report
from assay.core.verdict import overall
from assay.gate import run as gate
from assay.render.output import REPORT_FILE, write_reports
from assay.training.auditing import Audited
from assay.training.reporting import UNAUDITED
from assay.training.saving import holds_model

AUDIT = "audit"


def run_and_audit(
    recipe: Audited, folder: Path, *, resume: bool, progress: Progress | None
) -> Report:
    """The audit is an ordinary run in `folder`, which can be explained and repaired."""
    gate.start(recipe.audit_of(None), None, None, dry_run=True)
    report = _awaiting_audit(folder) if resume else None
    report = report or recipe.run(folder, resume=resume, progress=progress)
    if os.environ.get("RANK", "0") != "0" and report.findings[0].details.get("processes", 1) != 1:
        return report
    config, run = recipe.audit_of(folder), folder / AUDIT
    try:
        audited = gate.complete(config, run, progress)
    except BaseException as error:
        error.__notes__ = [f"The model is in {folder}. To audit it, repeat with --resume."]
        raise
    report.verdict, report.alpha = overall([report.verdict, audited.verdict]), audited.alpha
    report.summary = f"{audited.summary} {report.summary.removesuffix(UNAUDITED)}"
    report.findings += audited.findings
    report.warnings = list(dict.fromkeys([*report.warnings, *audited.warnings]))
    report.models, report.settings[AUDIT] = audited.models, str(run)
    write_reports(report, folder)
    return report


def _awaiting_audit(folder: Path) -> Report | None:
    if not (holds_model(folder) and (folder / REPORT_FILE).is_file()):
        return None
    report = Report.load(folder / REPORT_FILE)
    return report if report.command == "train" and AUDIT not in report.settings else None
