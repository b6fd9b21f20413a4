"""`judge calibrate`, as a Python function."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from assay.checks.calibrated import CALIBRATION_FILE
from assay.core.errors import InputError
from assay.core.options import Options
from assay.core.progress import Progress, teller
from assay.core.report import Report
from assay.data.numbers import DecimalMark
from assay.data.reader import TableSource, given_rows
from assay.data.results.base import Reading
from assay.judges.calibrating import assembly
from assay.judges.calibrating.columns import column_metrics
from assay.judges.calibrating.judgments import listed, read_judgments
from assay.judges.calibrating.reporting import Account
from assay.judges.calibrating.saving import save
from assay.judges.calibrating.scoring import (
    ScorerLike,
    named_sources,
    scorer_metrics,
    suite_of,
)
from assay.render.output import claimed, delivered
from assay.stats.arguments import check_alpha
from assay.stats.calibration.cases import Cases
from assay.stats.calibration.fitting import Fit, Method, calibrate
from assay.stats.calibration.held_out import FOLDS, cross_validate, single_agreements


class _Settings(Options):
    method: Method
    prune: bool
    seed: int = Field(ge=0)
    alpha: float
    ranges: dict[str, tuple[float, float]]
    decimal: DecimalMark | None


def judge_calibrate(
    file: TableSource,
    *,
    human: str | Sequence[str] = (),
    codes: Sequence[str] | None = None,
    metrics: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    scorers: ScorerLike | Sequence[ScorerLike] = (),
    scorer_options: Mapping[str, Any] | None = None,
    method: Method = "bayesian",
    prune: bool = True,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    lower_is_better: str | Sequence[str] = (),
    higher_is_better: str | Sequence[str] = (),
    alpha: float = 0.05,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    prompt_template: str | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    cache: bool = True,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> Report:
    """Fit a combination of metrics to human ratings or preferences.

    The findings are `calibrated`, `best single metric` and `gain`. Their values are Kendall's tau
    for ratings and pairwise accuracy for preferences, on held-out prompts. Wherever columns or
    metrics are named, `*` stands for any text.

    Args:
        file: A table with a row for each rated reply or compared pair, as a file or rows.
        human: The columns of judgments, which are averaged. Default: `rating` or `winner`.
        codes: What the file writes for the first reply, the second, and a tie.
        metrics: The columns of metrics. Default, without `scorers`: every column of numbers.
        ignore: Columns that are no metrics, such as other human ratings.
        scorers: Metrics to compute from the text: `SCORER`, `NAME=SCORER` or a function.
        scorer_options: Their options, as in `{"reward.model": "./rewards"}`.
        method: `bayesian` optimisation of a weighted sum, or `boosting` of trees.
        prune: Drop the metrics that don't help out of fold.
        ranges: A metric's lowest and highest value. Default: its scorer's, or those seen.
        lower_is_better: Metrics that fall as replies improve. Default: as the scorer says, or
            else as the training rows do. Name the ratings too if they count errors.
        higher_is_better: Metrics that rise.
        alpha: One minus the intervals' level.
        seed: Splits the prompts, and seeds the fit.
        columns: The column for a role, such as `{"reply": "Story"}`.
        prompt_template: Builds the prompts that scorers see from columns.
        encoding: The file's text encoding, where it is not Unicode.
        decimal: The decimal mark, where it is ambiguous.
        cache: Reuse the scorers' models' replies across runs.
        out: A folder for the report and `calibration.json`, which the scorer `calibrated` reads.
        progress: Called as the work goes on, with one `Finding`.

    Raises:
        InputError: Something given cannot be used.
        RunError: A scorer's model broke.
    """
    given = {"method": method, "prune": prune, "seed": seed, "alpha": alpha, "decimal": decimal}
    settings = _Settings.parse({**given, "ranges": ranges or {}}, "The arguments")
    check_alpha(settings.alpha)
    tell = teller(progress)
    source = file if isinstance(file, str | Path) else given_rows(file)
    reading = Reading(_several(metrics), (), columns or {}, encoding, decimal)
    sources = named_sources(_several(scorers), scorer_options or {})
    judged = read_judgments(source, _several(human), reading, codes)
    judged, lower = judged.oriented(_several(lower_is_better))
    suite = suite_of(source, judged, reading, prompt_template) if sources else None
    prompts = assembly.prompt_numbers(judged, reading, suite)
    found = column_metrics(judged, reading, _several(ignore)) if metrics or not sources else []
    if twice := [each.name for each in found if each.name in sources]:
        raise InputError(f"{listed(twice)} is a column too. Name the scorer: --scorer NAME=SCORER")
    names = [*(each.name for each in found), *sources]
    told = assembly.declarations(names, settings.ranges, lower, _several(higher_is_better))
    folder = claimed(out, CALIBRATION_FILE)
    if suite is not None:
        found += scorer_metrics(judged, suite, sources, tell, cache=cache)
    found = assembly.usable([replace(x, **told[x.name]) for x in found], judged.table.notes)
    cases, declared = assembly.cases_of(judged, found, prompts), assembly.declared(found)
    rng, done = np.random.default_rng(settings.seed), iter(range(FOLDS + 1))

    def fit_to(train: Cases) -> Fit:
        tell("fits", next(done), FOLDS + 1)
        return calibrate(train, declared, settings.method, rng, prune=settings.prune)

    held_out, fit = cross_validate(cases, declared, fit_to, rng), fit_to(cases)
    alone = single_agreements(cases, fit.preparation)
    account = Account(found, cases, fit, held_out, alone, settings.alpha)
    report = Report(
        command="judge calibrate",
        alpha=settings.alpha,
        summary=account.summary(folder),
        warnings=[*judged.table.notes, *account.warnings()],
        findings=account.findings(),
        settings={
            "file": judged.table.source,
            "human": ", ".join(judged.columns),
            **settings.model_dump(include={"method", "prune", "seed"}),
        },
    )
    if folder is not None:
        save(fit, found, judged.kind, folder)
    return delivered(report, folder)


def _several(given: ScorerLike | Sequence[ScorerLike]) -> list[Any]:
    return [given] if isinstance(given, str) or callable(given) else list(given)
