"""Which rows a repair acts on: those given, those of the last explanation, or a new ranking."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from assay.core.errors import InputError
from assay.core.progress import Progress
from assay.core.report import Finding
from assay.explanations.attribution import Search
from assay.explanations.failed_run import FailedRun
from assay.explanations.run import explain, next_folder
from assay.explanations.sources import Training
from assay.training.learner import Learner
from assay.training.preparation import chosen_rows


@dataclass
class Suspects:
    rows: list[int]
    origin: str
    warnings: list[str] = field(default_factory=list)
    retrained: Path | None = None
    """A model that a confirmation has trained without them, by the same recipe."""


def _suspected(finding: Finding) -> set[int]:
    return set((finding.rows or [])[: int(finding.details["suspects"])])


def given_suspects(rows: Sequence[int], training: Training) -> Suspects:
    chosen = chosen_rows(training.file.model_copy(update={"only": list(rows)}), training.data)
    return Suspects([row.number for row in chosen], "--rows")


def find_suspects(
    run: FailedRun, learner: Learner, training: Training, progress: Progress | None
) -> Suspects:
    same = [x for x in run.explanations() if x.settings["data_digest"] == training.data.digest]
    explained = {finding.name for report in same for finding in report.findings}
    if missing := [name for name in run.failed if name not in explained]:
        folder, failures = next_folder(run.folder), run.failures(missing)
        same.append(
            explain(run, failures, learner, training, Search(), folder, progress, retrain=False)
        )
    found = Suspects([], "")
    for name in run.failed:
        about = [(report, each) for report in same for each in report.findings if each.name == name]
        report, finding = next((x for x in about if x[1].cause == "confirmed"), about[0])
        found.origin = report.settings["folder"]
        refuted = [_suspected(each) for _, each in about if each.cause == "not these rows"]
        if finding.cause != "confirmed" and any(_suspected(finding) <= rows for rows in refuted):
            raise InputError(
                f"Retraining showed that the suspects in {found.origin} are not the cause of the "
                f"regression on {name}, so removing them would waste an attempt. Explain again "
                "with another --top or --method, name the rows with --rows, or if no row is at "
                "fault, repair with --method pairs."
            )
        if finding.cause != "confirmed":
            found.warnings.append(
                f"The rows were not confirmed as the cause of {name}'s regression."
            )
        found.rows += _suspected(finding)
        model = finding.details.get("model without the suspects")
        recipe = training.recipe.stored() if training.recipe else None
        if model and len(run.failed) == 1 and report.settings.get("recipe") == recipe:
            found.retrained = Path(str(model))
    found.rows = sorted(set(found.rows))
    return found
