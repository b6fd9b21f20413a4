"""One explanation from a failed run to its report: rank, group, confirm."""

import csv
import io
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from assay import __version__
from assay.core.errors import InputError
from assay.core.files import write_text
from assay.core.progress import Progress
from assay.core.report import Cause, Curve, Finding, Guarantee, Report
from assay.core.text import counted
from assay.explanations import ranking
from assay.explanations.attribution import Attribution, Search, attribute
from assay.explanations.confirmation import FEWEST_ITEMS, confirm, spare_units
from assay.explanations.failed_run import FailedRun, Failure
from assay.explanations.grouping import group_suspects
from assay.explanations.sources import Training
from assay.render.output import write_reports
from assay.training.learner import Learner
from assay.training.parts import REMOVING
from assay.training.recipe import saved_recipe
from assay.training.reporting import thinned

COMMAND = "explain data"
ROWS_FILE = "rows.csv"
_MOST_RANKED = 10_000
_WHEN_NONE_STAND_OUT = 0.05
_UNPROVEN = "A ranking is no proof of a cause: only retraining without the rows can show that."


def next_folder(run: Path) -> Path:
    names = (re.fullmatch(r"explain-([0-9]+)", path.name) for path in run.glob("explain-*"))
    return run / f"explain-{1 + max((int(name[1]) for name in names if name), default=0)}"


def explain(
    run: FailedRun,
    failures: Sequence[Failure],
    learner: Learner,
    training: Training,
    search: Search,
    folder: Path,
    progress: Progress | None,
    *,
    retrain: bool,
) -> Report:
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise InputError(f"{folder} is not empty. Name a new folder as --out, or leave that out.")
    _refuse_hopeless(run, failures, learner, training, search, retrain=retrain)
    warnings = [*run.cautions(), *training.notes]
    contrasts = [each.contrasts for each in failures]
    found = attribute(
        learner,
        training.origins,
        training.objective,
        training.data,
        training.rows,
        contrasts,
        search,
        progress,
    )
    findings = [_finding(found, at, each, search, training) for at, each in enumerate(failures)]
    learner.module = learner.anchor = None
    scores, warnings = found.scores, [*warnings, *found.notes]
    del found
    write_text(folder / ROWS_FILE, _as_csv(scores, training, len(failures)))
    of_candidate = learner.spec == run.candidate
    report = Report(
        command=COMMAND,
        warnings=warnings,
        findings=findings,
        models=run.report.models | ({} if of_candidate else {"rewards": {"name": learner.name}}),
        settings={
            "assay": __version__,
            "folder": str(folder),
            "train": training.file.data,
            "columns": training.file.columns,
            "encoding": training.file.encoding,
            "loss": training.loss,
            "data_digest": training.data.digest,
            "recipe": training.recipe.stored() if training.recipe else None,
        },
    )

    def write() -> None:
        report.summary = _summary(findings) + (_advice(run, findings) if of_candidate else "")
        write_reports(report, folder)

    # Retraining is long, and the ranking should outlive an interruption.
    write()
    if of_candidate:
        run.add_explanation(folder)
    for at, (finding, failure) in enumerate(zip(findings, failures, strict=True)):
        if retrain and training.recipe is not None:
            plan = replace(failure.plan, units=spare_units(run, failure, training.data))
            own = folder / (f"check-{at + 1}" if len(failures) > 1 else "")
            order, alpha = ranking.ranked(scores[:, at]), run.config.alpha / len(failures)
            confirm(finding, run, plan, training.recipe, order, own, alpha, progress)
            write()
    return report


def _refuse_hopeless(
    run: FailedRun,
    failures: Sequence[Failure],
    learner: Learner,
    training: Training,
    search: Search,
    *,
    retrain: bool,
) -> None:
    most = (len(training.rows) - 1) // 2 if retrain else len(training.rows)
    if (search.top or 1) > most:
        reason = ", as the control needs as many other rows" if retrain else ""
        raise InputError(
            f"Of {counted(len(training.rows), 'training row')}, at most {most:,} can be suspects"
            f"{reason}. Lower --top."
        )
    own = saved_recipe(learner.name)
    if search.method == "value-embedding" and own and own.data_digest != training.data.digest:
        raise InputError(
            f"The trajectory was recorded on other rows than those of {training.data.source}. Pass "
            "the file that the candidate was trained on, or use --method cosine."
        )
    for failure in failures if retrain else ():
        run.as_audited("baseline")
        if (spare := len(spare_units(run, failure, training.data))) < FEWEST_ITEMS:
            raise InputError(
                f"{failure.name} has {counted(spare, 'item')} left to confirm a cause on, and "
                f"needs {FEWEST_ITEMS}. Audit again with a larger suite, or leave out --recipe."
            )


def _finding(
    found: Attribution, at: int, failure: Failure, search: Search, training: Training
) -> Finding:
    scores = found.scores[:, at]
    order, clear = ranking.ranked(scores), ranking.standing_out(scores)
    count = min(search.top or clear or int(np.ceil(_WHEN_NONE_STAND_OUT * len(order))), len(order))
    lead = (
        f"{counted(clear, 'row stands', 'rows stand')} out among {len(order):,}"
        if clear
        else f"No row stands out among {len(order):,}, so the cause may not be in a few rows"
    )
    taken = "" if count == clear else f"; the top {count:,} are taken as suspects"
    finding = Finding(
        name=failure.name,
        cause="unconfirmed",
        summary=f"{lead}{taken}. Nothing was retrained, so this is unconfirmed.",
        rows=order[: max(_MOST_RANKED, count)],
        groups=group_suspects(found, at, order[:count], failure.examples),
        examples=failure.examples,
        guarantee=Guarantee(kind="estimate", method=search.method, assumes=[_UNPROVEN]),
        details={
            "suspects": count,
            "rows ranked": len(order),
            "rows that stand out": clear,
            "changed answers used": len(failure.contrasts),
            "loss": training.loss,
            **found.details,
        },
    )
    head = order[: max(5 * count, 200)]
    points = [(float(rank), float(scores[row])) for rank, row in enumerate(head, 1)]
    lines = {"suspects": thinned(points[:count]), "other rows": thinned(points[count:])}
    finding.curves.append(
        Curve(
            title="Scores by rank",
            across="rank",
            caption="Higher means that the row pushes the model further towards the worse answers.",
            lines={name: line for name, line in lines.items() if line},
        )
    )
    if found.by_step is not None:
        _add_phases(finding, found.by_step[:, at], training)
    return finding


def _add_phases(finding: Finding, by_step: ranking.Scores, training: Training) -> None:
    finding.curves.append(
        Curve(
            title="Influence over time",
            caption="The mean size of a step's rows' influence on this check, per unit of rate.",
            lines={"influence": thinned([(float(n), float(v)) for n, v in enumerate(by_step)])},
        )
    )
    if phases := ranking.influential_phases(by_step):
        finding.notes.append(
            f"Data mattered most in these shares of the run: {phases}. To choose rows there, give "
            "them as `phases` to the callback `select`."
        )
    if not (training.recipe and training.recipe.by_plain_sgd):
        finding.notes.append(
            "Value embeddings are derived for plain SGD. Under this candidate's optimiser they are "
            "an approximation."
        )


def _as_csv(scores: ranking.Scores, training: Training, checks: int) -> str:
    """Numbers only, so that a spreadsheet finds nothing in it to run."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    names = ["score"] if checks == 1 else [f"score_{at + 1}" for at in range(checks)]
    writer.writerow(["row", "place", *names])
    for row in ranking.ranked(scores[:, 0]):
        writer.writerow([row, training.data.places[row], *(f"{each:.6g}" for each in scores[row])])
    return text.getvalue()


def _summary(findings: Sequence[Finding]) -> str:
    def sentence(finding: Finding) -> str:
        rows = counted(int(finding.details["suspects"]), "training row")
        name = f'"{finding.name}"'
        phrases: dict[Cause | None, str] = {
            "confirmed": f"The cause of the regression on {name} lies in {rows}.",
            "not these rows": f"Removing the {rows} ranked highest does not mend {name}.",
            "undecided": f"Retraining did not settle whether {rows} made {name} worse.",
        }
        return phrases.get(finding.cause, f"{rows} may have caused the regression on {name}.")

    return " ".join(map(sentence, findings))


def _advice(run: FailedRun, findings: Sequence[Finding]) -> str:
    causes, folder = {each.cause for each in findings}, shlex.quote(str(run.folder))
    advice = ""
    if causes == {"confirmed"}:
        advice = f" Next: assay repair {folder} --out DIR"
    elif causes == {"unconfirmed"}:
        own = saved_recipe(run.candidate.model)
        taught = own is not None and own.objective.name not in REMOVING
        recipe = shlex.quote(str(run.candidate.model)) if taught else "FILE"
        advice = f" To test that by retraining, add: --recipe {recipe}"
    return advice
