"""One repair from a failed run to its verdict."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import Field

from assay.checks.spec import CheckSpec
from assay.core.errors import InputError, RunError, suggest
from assay.core.files import writing
from assay.core.options import Options, without_none
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.core.text import counted, digest
from assay.data.reader import anchor_source
from assay.data.training_rows import TrainingData
from assay.explanations.confirmation import without
from assay.explanations.failed_run import FailedRun
from assay.explanations.sources import Training, find_training
from assay.render.output import REPORT_FILE, write_reports
from assay.repairs import keeping, memorised, wording
from assay.repairs.attempts import Attempt
from assay.repairs.forgetting import FORGET, add_findings, forgetting_recipe
from assay.repairs.gating import gate_repair
from assay.repairs.pairs import PAIRS, Pairs
from assay.repairs.suspects import Suspects, find_suspects, given_suspects
from assay.repairs.unlearn import unlearn, unlearning_recipe
from assay.training.continual.recipe import GATED, O3
from assay.training.continual.run import run_o3
from assay.training.fresh_audit import FINDINGS
from assay.training.learner import Learner
from assay.training.loop import Diverged
from assay.training.output import refuse_occupied
from assay.training.parts import REGULARISERS, UNLEARNING
from assay.training.preparation import read_rows
from assay.training.recipe import RecipeLike, Retain
from assay.training.run import run_recipe
from assay.training.saving import holds_model, marker_last
from assay.training.workshop import PAIRS_FILE, write_rows

METHODS = ("retrain", "unlearn", PAIRS, FORGET, GATED, *UNLEARNING)
_TRAINING = "training"
_FOR_FORGETTING = {"never_trained", "strength", "auc_tolerance"}
_REPORTS = ("report.*", "junit.xml")


class Remedy(Options):
    """The arguments of `repair`, validated."""

    method: str | None = None
    rows: list[int] | None = Field(None, min_length=1)
    regulariser: str = "kl"
    learning_rate: float | None = Field(None, gt=0)
    steps: int | None = Field(None, ge=1, le=100_000)
    never_trained: str | Path | None = None
    strength: float | None = Field(None, ge=0)
    auc_tolerance: float | None = Field(None, gt=0, lt=0.5)
    detector: str | None = None
    keep: str | Path | CheckSpec | None = None
    keep_scorer: str | None = None
    train: str | Path | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    encoding: str | None = None


def run_repair(
    run: FailedRun, remedy: Remedy, recipe: RecipeLike | None, out: Path, progress: Progress | None
) -> Report:
    attempt = Attempt(run, out)
    if not attempt.resumed or (out / REPORT_FILE).exists():
        refuse_occupied(out, resume=False)
    remedy = _for_memorisation(remedy, run)
    learner = Learner(run.candidate)
    if remedy.method == PAIRS:
        return _repair_by_pairs(run, remedy, recipe, learner, attempt, progress)
    training = _training(run, learner, remedy, recipe)
    method = _method(remedy, training, learner)
    run.as_audited("baseline")
    suites = {} if attempt.reached_gate else attempt.unseen_suites(training.data)
    keep = _given_keep(run, remedy, training.data, attempt)
    suspects = (
        given_suspects(remedy.rows, training)
        if remedy.rows
        else find_suspects(run, learner, training, progress)
    )
    removed = set(suspects.rows)
    if not (others := [row for row in training.rows if row.number not in removed]):
        raise InputError("That would remove every training row. Name fewer, or keep the baseline.")
    if keep is None:
        stand_in = keeping.training_keep(others, learner, list(run.plans))
        keep = keeping.with_tolerance(stand_in, run, attempt.alpha)
    settings = remedy.model_dump(include={"regulariser", "learning_rate", "steps", "detector"})
    if method == FORGET:
        # Its verdict is reached in training, so at the alpha that the attempt has then.
        never = read_rows(
            training.file.model_copy(update={"data": str(remedy.never_trained)}), pairs=None
        )
        settings |= remedy.model_dump(include=_FOR_FORGETTING)
        settings |= {"never_trained": never.digest, "alpha": attempt.alpha}
    recipe_used = training.recipe and training.recipe.stored()
    kept_items = [item.input_key for item in keep.suite.items]
    attempt.begin(
        digest(method, suspects.rows, settings, recipe_used, training.data.digest, kept_items)
    )
    with _resumable():
        if not holds_model(out):
            _mend(run, remedy, method, training, suspects, learner, attempt, progress)
        logging.getLogger(__name__).info("Auditing the repair, as attempt %s.", attempt.number)
        report = gate_repair(
            run, attempt, suites, keep, progress, more_checks=len(FINDINGS) * (method == FORGET)
        )
    trained = Report.load(out / _TRAINING / REPORT_FILE)
    if method == FORGET:
        add_findings(report, trained)
    account = wording.account(method, suspects, training, trained)
    warnings = [*training.notes, *suspects.warnings, *trained.warnings]
    return _concluded(report, run, attempt, account, warnings)


def _repair_by_pairs(
    run: FailedRun,
    remedy: Remedy,
    recipe: RecipeLike | None,
    learner: Learner,
    attempt: Attempt,
    progress: Progress | None,
) -> Report:
    known = {"method", "learning_rate", "steps", "keep", "keep_scorer"}
    known |= {"train", "columns", "encoding"} if remedy.train else set()
    for name in sorted(
        {*remedy.model_dump(exclude_defaults=True), *["recipe"] * bool(recipe)} - known
    ):
        flag = name.replace("_", "-").replace("columns", "column")
        raise InputError(
            f"--method pairs learns from the audit, not from rows. Leave out --{flag}."
        )
    pairs, out = Pairs(run, learner), attempt.folder
    run.as_audited("baseline")
    retain, seen = None, pairs.data
    if remedy.train:
        reading = {"columns": remedy.columns, "encoding": remedy.encoding}
        retain = Retain.parse(
            {"data": anchor_source(str(remedy.train), Path.cwd()), **reading}, "--train"
        )
        rows = [*seen.rows, *read_rows(retain, pairs=None).rows]
        seen = TrainingData(f"{seen.source} or {remedy.train}", rows, [""] * len(rows), {})
    suites = {} if attempt.reached_gate else attempt.unseen_suites(seen)
    keep = _given_keep(run, remedy, seen, attempt)
    kept_items = keep and [item.input_key for item in keep.suite.items]
    attempt.begin(digest(PAIRS, seen.digest, remedy.learning_rate, remedy.steps, kept_items))
    with _resumable():
        if not holds_model(out):
            file = (out / _TRAINING / PAIRS_FILE).resolve()
            write_rows(file, pairs.data.rows)
            tuning = pairs.recipe(file, remedy.learning_rate, remedy.steps, retain)
            run_recipe(tuning, out, resume=True, progress=progress, reports=out / _TRAINING)
        logging.getLogger(__name__).info("Auditing the repair, as attempt %s.", attempt.number)
        report = gate_repair(run, attempt, suites, keep, progress)
    trained = Report.load(out / _TRAINING / REPORT_FILE)
    return _concluded(report, run, attempt, pairs.account(trained), trained.warnings)


def _given_keep(
    run: FailedRun, remedy: Remedy, data: TrainingData, attempt: Attempt
) -> keeping.Keep | None:
    if not remedy.keep:
        return None
    given = keeping.given_keep(remedy.keep, remedy.keep_scorer, data, list(run.plans))
    return keeping.with_tolerance(given, run, attempt.alpha)


def _concluded(
    report: Report, run: FailedRun, attempt: Attempt, account: Finding, warnings: list[str]
) -> Report:
    report.command = "repair"
    memorised.add_caveat(report, run)
    report.summary = wording.summary(report, attempt.folder)
    account.notes.append(wording.attempt_note(attempt))
    report.findings.append(account)
    report.warnings = list(dict.fromkeys([*report.warnings, *run.cautions(), *warnings]))
    report.settings |= {"attempt": attempt.number, "run": str(run.folder)}
    write_reports(report, attempt.folder)
    return report


def _for_memorisation(remedy: Remedy, run: FailedRun) -> Remedy:
    """Only forgetting can answer that check, whose held-out rows are the ones that it needs."""
    changes = {}
    if failed := memorised.failed_memorisation(run):
        if not remedy.rows or remedy.method not in (None, FORGET):
            raise memorised.refusal(failed, run)
        changes["method"] = FORGET
    held_out = memorised.held_out_file(run)
    if changes.get("method", remedy.method) == FORGET and held_out and not remedy.never_trained:
        changes["never_trained"] = held_out
    return remedy.model_copy(update=changes)


def _training(
    run: FailedRun, learner: Learner, remedy: Remedy, recipe: RecipeLike | None
) -> Training:
    train, columns, encoding, loss = remedy.train, remedy.columns, remedy.encoding, None
    for earlier in (each.settings for each in run.explanations()):
        if train is None or Path(train).resolve() == Path(earlier["train"]).resolve():
            train, loss = earlier["train"], earlier["loss"]
            columns, encoding = columns or earlier["columns"], encoding or earlier.get("encoding")
            recipe = recipe or earlier.get("recipe")
            break
    return find_training(run, learner, train, recipe, loss=loss, columns=columns, encoding=encoding)


def _method(remedy: Remedy, training: Training, learner: Learner) -> str:
    tuning = remedy.model_fields_set & {"regulariser", "learning_rate", "steps"}
    playing = remedy.model_fields_set & _FOR_FORGETTING
    usual = "retrain" if training.recipe and not tuning else "unlearn"
    method = remedy.method or (FORGET if playing else usual)
    if method not in METHODS:
        raise InputError(f"There is no repair method {method!r}. {suggest(method, METHODS)}")
    if method == FORGET and remedy.never_trained is None:
        raise InputError(
            "Forgetting needs rows like those to forget that the model never saw. Pass "
            "--never-trained FILE."
        )
    if method != FORGET and playing:
        raise InputError(f"--{min(playing).replace('_', '-')} is for --method forget. Drop one.")
    if method == "retrain" and training.recipe is None:
        raise InputError("Retraining needs a recipe. Pass --recipe FILE, or --method unlearn.")
    if method == "retrain" and tuning:
        flag = min(tuning).replace("_", "-")
        raise InputError(f"--{flag} is for unlearning. To retrain otherwise, change the recipe.")
    if method != GATED and remedy.detector:
        raise InputError("--detector is for --method o3. Drop one.")
    if method == GATED and "regulariser" in tuning:
        raise InputError("--method o3 uses no retained rows. Leave out --regulariser.")
    if method != "retrain" and learner.gives_rewards:
        raise InputError("A reward model is repaired by retraining. Pass --recipe FILE.")
    REGULARISERS.get(remedy.regulariser)
    return method


def _mend(
    run: FailedRun,
    remedy: Remedy,
    method: str,
    training: Training,
    suspects: Suspects,
    learner: Learner,
    attempt: Attempt,
    progress: Progress | None,
) -> None:
    out = attempt.folder
    log, rows = logging.getLogger(__name__), counted(len(suspects.rows), "row")
    if method == GATED:
        log.info("Putting %s behind a gate.", rows)
        given = remedy.model_dump(include={"learning_rate", "steps"}, exclude_none=True)
        request = {**training.file.model_dump(), "only": sorted(suspects.rows)}
        settings = {"model": run.candidate, "requests": [request], "seed": run.config.seed}
        settings |= without_none(training=given, detector=remedy.detector)
        gated = O3.parse(settings, "The arguments").anchored(Path.cwd())
        run_o3(gated, out, resume=True, progress=progress, reports=out / _TRAINING)
    elif method != "retrain":
        log.info("Unlearning %s.", rows)
        recipe = unlearning_recipe(
            run,
            training,
            suspects.rows,
            regulariser=remedy.regulariser,
            learning_rate=remedy.learning_rate,
            steps=remedy.steps,
            whole_model=learner.adapter is None,
        )
        if method == FORGET:
            given = remedy.model_dump(include={*_FOR_FORGETTING, "learning_rate", "steps"})
            recipe = forgetting_recipe(recipe, run, attempt.alpha, **given)
            run_recipe(recipe, out, resume=True, progress=progress, reports=out / _TRAINING)
        else:
            objective = None if method == "unlearn" else method
            unlearn(recipe, objective, run, out, out / _TRAINING, progress, stops=not remedy.steps)
    elif suspects.retrained and (suspects.retrained / REPORT_FILE).is_file():
        log.info("Taking the model that the confirmation trained without the %s.", rows)
        with writing(out):
            (out / _TRAINING).mkdir(parents=True, exist_ok=True)
            for path in marker_last(suspects.retrained):
                is_report = any(map(path.match, _REPORTS))
                shutil.copyfile(path, out / (_TRAINING if is_report else "") / path.name)
    else:
        log.info("Retraining without %s.", rows)
        assert training.recipe is not None
        recipe = without(training.recipe, suspects.rows)
        run_recipe(recipe, out, resume=True, progress=progress, reports=out / _TRAINING)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except Diverged as error:
        raise RunError(f"{error.facts} Lower the learning rate, and pick another --out.") from None
    except BaseException as error:
        # What the steps within advise is not how a repair goes on.
        error.__notes__ = [] if isinstance(error, InputError) else ["To go on, repeat the command."]
        raise
