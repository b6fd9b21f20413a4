"""`privacy usage`, as a Python function."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from pydantic import Field

from assay.checks.blind import require_comparable
from assay.core.errors import InputError
from assay.core.files import exclusive
from assay.core.options import Options, without_none
from assay.core.progress import Progress
from assay.core.report import Report
from assay.data.numbers import DecimalMark
from assay.data.reader import TableSource
from assay.data.results.base import Reading
from assay.gate.asking import Settings
from assay.privacy.usage.classifiers import Classifiers
from assay.privacy.usage.findings import require_enough, usage_finding
from assay.privacy.usage.language import LanguageModels
from assay.privacy.usage.references import SCORES, USAGE_FILE, References
from assay.privacy.usage.score_files import MOST_REFERENCES, ScoreFile, join, read_score_files
from assay.privacy.usage.subject import Subject
from assay.render.output import claim_folder, claimed, delivered
from assay.stats.arguments import check_alpha
from assay.training.recipe import RecipeLike


class _Options(Options):
    references: int = Field(ge=2, le=MOST_REFERENCES, multiple_of=2)
    training_size: int | None = Field(ge=1)
    random_split: bool
    seed: int = Field(ge=0)


def privacy_usage(
    model: Any = None,
    *,
    data: TableSource | None = None,
    population: TableSource | None = None,
    recipe: RecipeLike | None = None,
    trainer: str | Callable[..., Any] | None = None,
    scores: str | Path | Sequence[TableSource] | None = None,
    padding: TableSource | None = None,
    training_size: int | None = None,
    references: int = 8,
    random_split: bool = False,
    alpha: float = 0.05,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    reuse: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Estimate the share of a data set that a model was trained on.

    The one finding has the share as its `value`, with an `interval`. Both are `None` where the
    share is not identifiable. Give one of `recipe`, `trainer` and `scores`.

    Args:
        model: The model in question. With `trainer`, also a function from features to
            probabilities, or an object with `predict_proba`.
        data: The data set, as a file or rows.
        population: Rows from the same source that no model was trained on.
        recipe: How a language model like it is trained.
        trainer: `function(features, labels, seed)`, which returns a classifier like it.
        scores: In place of all those, tables of each model's scores, or a folder of them.
        padding: Other rows, which fill the references' training sets. Default: the recipe's.
        training_size: The rows that the model was trained on. Default: as many as the padding.
        references: How many reference models to train. They come in pairs.
        random_split: State that the data set and the population were split at random, so that
            a difference between them is a warning, not an error.
        alpha: The chance that the interval misses.
        seed: Draws the references' rows, and seeds their training.
        columns: The column for a role, such as `{"label": "Digit"}`.
        encoding: The files' text encoding, where it is not Unicode.
        decimal: The decimal mark, where it is ambiguous.
        out: A folder for each model's scores and the report.
        resume: Go on with the unfinished run in `out`.
        reuse: The folder of a run on another model, whose references serve for this one too.
        progress: Called with one `Finding` as training and scoring go on.
        settings: How to run the models, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: A model broke; the finished references are kept in `out`.
    """
    check_alpha(alpha)
    given = {"references": references, "training_size": training_size, "seed": seed}
    options = _Options.parse({**given, "random_split": random_split}, "The arguments")
    if len(without_none(recipe=recipe, trainer=trainer, scores=scores)) != 1:
        raise InputError(
            "Give one of --recipe (to train reference language models), --trainer (to train "
            "reference classifiers) and --scores (if you have trained and scored them)."
        )
    if resume and out is None:
        raise InputError("--resume goes on with the run in a folder. Name it with --out.")
    reading = Reading(columns=columns or {}, encoding=encoding, decimal=decimal)
    folder = None if out is None else Path(out)
    report = Report(command="privacy usage", alpha=alpha, findings=[])
    report.settings = {"seed": seed}
    details: dict[str, float] = {}
    if scores is not None:
        rows = without_none(data=data, population=population, padding=padding)
        for name in rows | without_none(model=model, training_size=training_size, reuse=reuse):
            raise InputError(f"The score files stand for the models and rows. Leave out {name}.")
        listed = [scores] if isinstance(scores, str | Path) else scores
        files = read_score_files(listed, reading, report.warnings)
        claimed(folder, USAGE_FILE)
    elif model is None or data is None:
        raise InputError("Name the model, and the data set with --data FILE.")
    else:
        shared = ((data, population, padding), reading, settings, progress)
        subject: Subject
        if trainer is not None:
            subject = Classifiers(model, trainer, *shared)
        else:
            subject = LanguageModels(model, recipe or {}, *shared)
        details = _guard(subject, options, report.warnings)
        earlier = None if reuse is None else Path(reuse)
        files = _train(subject, options, report, folder, resume, earlier, progress)
    finding = usage_finding(join(files, report.warnings), alpha, seed, report.warnings)
    finding.details |= details
    report.findings, report.warnings = [finding], list(dict.fromkeys(report.warnings))
    report.summary = finding.summary if finding.interval else "Not identifiable."
    return delivered(report, folder)


def _guard(subject: Subject, options: _Options, warnings: list[str]) -> dict[str, float]:
    data, population = subject.data, subject.population
    if not len(population):
        return {}
    blind = require_comparable(
        data.contents,
        population.contents,
        (f"the data set ({data.source})", f"the population ({population.source})"),
        groups=(data.groups, population.groups),
        warnings=warnings if options.random_split else None,
        remedy="If they were split at random, pass --random-split.",
    )
    return {"AUC without a model": blind.auc}


def _train(
    subject: Subject,
    options: _Options,
    report: Report,
    out: Path | None,
    resume: bool,
    reuse: Path | None,
    progress: Progress | None,
) -> list[ScoreFile]:
    references = References(subject, options.training_size, options.seed)
    require_enough(int(references.groups.max()) + 1)
    if reuse is not None:
        references.require_same(reuse)
    with ExitStack() as held:
        folder = out or Path(held.enter_context(TemporaryDirectory()))
        if (folder / USAGE_FILE).exists():
            claim_folder(folder)
            if not resume:
                raise InputError(f"{folder} holds an unfinished run. Pass --resume.")
            references.require_same(folder)
        else:
            claim_folder(folder, SCORES, *(f"reference-{n + 1}" for n in range(options.references)))
        held.enter_context(exclusive(folder))
        # The model goes first: if it cannot be scored, no training is wasted.
        scores, report.models["model"] = subject.score_target()
        files = [references.score_file("the model", scores, None)]
        references.claim(folder)
        files[0].save(folder / SCORES / "target.csv")
        try:
            files.extend(references.scores(options.references, folder, reuse, progress))
        except BaseException as error:
            if out is not None:
                error.add_note(
                    f"Finished references are kept. To go on, repeat the command with --out {out} "
                    "--resume."
                )
            raise
    report.warnings += [*subject.notes, *references.notes]
    report.settings |= without_none(
        references=options.references, training_size=references.size or None
    )
    return files
