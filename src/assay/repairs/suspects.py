"""Which rows a repair acts on: those given, those of the last explanation, or a new ranking."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from assay.core.errors import InputError
from assay.core.report import Report
from assay.explanations.attribution import Search
from assay.explanations.failed_run import FailedRun
from assay.explanations.run import explain, explanation_folders, next_folder
from assay.explanations.sources import Training
from assay.render.output import REPORT_FILE
from assay.training.learner import Learner
from assay.training.loop import Progress
from assay.training.run import chosen_rows


@dataclass
class Suspects:
    rows: list[int]
    origin: str
    warnings: list[str] = field(default_factory=list)
    retrained: Path | None = None
    """A model that a confirmation has trained without them, by the same recipe."""


def explanations(run: FailedRun) -> list[Report]:
    """Those of the candidate's own training data, newest first."""
    paths = [folder / REPORT_FILE for folder in reversed(explanation_folders(run.folder))]
    found = [Report.load(path) for path in paths if path.is_file()]
    return [each for each in found if "rewards" not in each.models]


def given_suspects(rows: Sequence[int], training: Training) -> Suspects:
    chosen = chosen_rows(training.file.model_copy(update={"only": list(rows)}), training.data)
    return Suspects([row.number for row in chosen], "--rows")


def find_suspects(
    run: FailedRun, learner: Learner, training: Training, progress: Progress | None
) -> Suspects:
    same = [x for x in explanations(run) if x.settings["data_digest"] == training.data.digest]
    explained = {finding.name for report in same for finding in report.findings}
    if missing := [name for name in run.failed if name not in explained]:
        folder, failures = next_folder(run.folder), run.failures(missing)
        same.append(
            explain(run, failures, learner, training, Search(), folder, progress, retrain=False)
        )
    found = Suspects([], "")
    for name in run.failed:
        report, finding = next((r, f) for r in same for f in r.findings if f.name == name)
        found.origin = report.settings["folder"]
        if finding.cause == "not these rows":
            raise InputError(
                f"Retraining showed that the suspects in {found.origin} are not the cause of the "
                f"regression on {name}, so removing them would waste an attempt. Explain again "
                "with another --top or --method, or name the rows with --rows."
            )
        if finding.cause != "confirmed":
            found.warnings.append(
                f"The rows were not confirmed as the cause of {name}'s regression."
            )
        found.rows += (finding.rows or [])[: int(finding.details["suspects"])]
        model = finding.details.get("model without the suspects")
        recipe = training.recipe.stored() if training.recipe else None
        if model and len(run.failed) == 1 and report.settings.get("recipe") == recipe:
            found.retrained = Path(str(model))
    found.rows = sorted(set(found.rows))
    return found
