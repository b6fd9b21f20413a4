"""`watch`: an alarm for a shift in the distribution of scores."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal, Unpack, cast

import numpy as np

from assay import __version__
from assay.checks.base import Scale
from assay.core.errors import InputError, require_extra
from assay.core.options import without_none
from assay.core.progress import Progress
from assay.core.report import Report
from assay.data.reader import TableSource
from assay.data.results.base import Reading
from assay.gate.comparing.pairing import Paired
from assay.gate.comparing.sources import find_pairs
from assay.gate.config import RUNNING_SETTINGS, Settings, SuiteLike, build_config
from assay.gate.store import RUN_FILE
from assay.gate.watching.monitor import Batch, Monitor, WatchState
from assay.gate.watching.polling import polled_batches, polling_plan
from assay.gate.watching.streams import rescaled, stream_batches
from assay.models.spec import ModelLike
from assay.render.output import refuse_overwrite, write_reports
from assay.stats.arguments import Floats, range_width
from assay.stats.shift import HistogramWitnesses, ShiftTest, Witnesses, calibrated_tolerance

_FOR_FILES = {"alpha", "columns", "encoding", "decimal"}
_FOR_AUDITS = {"fail_fast", "budget_items", "budget_seconds", "budget_tokens"}
_SECONDS_BETWEEN_REPORTS = 30
_LAX_TOLERANCE = 0.5


def watch(
    baseline: TableSource | ModelLike,
    candidate: ModelLike | None = None,
    *,
    suite: SuiteLike | None = None,
    config: str | Path | None = None,
    state: str | Path | None = None,
    follow: bool = False,
    every: float | None = None,
    prompts: int = 16,
    bettor: Literal["histogram", "network"] = "histogram",
    calibrate: Sequence[TableSource] = (),
    range: tuple[float, float] | None = None,
    baseline_name: str = "baseline",
    candidate_name: str = "candidate",
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Raise an alarm when the candidate's scores are distributed unlike the baseline's.

    It returns at an alarm (the verdict `fail`), when its input ends, or at Ctrl-C. Without an
    alarm there is no verdict.

    Args:
        baseline: A table with a score of each model in each row, or `-` for standard input.
            With `candidate`, a model instead.
        candidate: A model to poll with fresh prompts from `suite`.
        suite: The prompts, as for `audit`.
        config: An `assay.yaml`, as for `audit`.
        state: A folder that keeps the evidence across restarts, and the reports.
        follow: Wait for more rows or prompts, instead of returning at the end.
        every: Seconds between polls, or between looks at a followed file.
        prompts: Prompts in each poll.
        bettor: `network` is the published one, and needs PyTorch.
        calibrate: Results of a change that you accept, as `compare` takes them. The tolerance is
            then their measured distance.
        range: The lowest and highest score in a table. Default: 0 to 1.
        baseline_name: The baseline's column.
        candidate_name: The candidate's column.
        progress: Called with the finding so far, after each batch.
        settings: `tolerance` (a total variation distance; default 0), `alpha`, and for polling
            any setting of `audit` but its budgets.
    """
    given = without_none(**settings)
    tolerance = given.pop("tolerance", None)
    if tolerance is not None and calibrate:
        raise InputError("--calibrate sets the tolerance. Leave out one of the two.")
    for name in sorted(given.keys() & _FOR_AUDITS):
        raise InputError(f"{name} ends an audit, and a watch has no end. Leave it out.")
    if prompts < 1 or not 0 <= (every or 0) < 1e9:
        raise InputError("--prompts must be at least 1, and --every a number of seconds.")
    folder = None if state is None else Path(state)
    if folder is not None and not (folder / WatchState.file_name).exists():
        refuse_overwrite(folder, RUN_FILE)
    kind = _witnesses(bettor)
    names = [baseline_name, candidate_name]
    if candidate is None:
        for name in sorted({*given, *without_none(suite=suite, config=config)} - _FOR_FILES):
            raise InputError(f"{name} applies when polling. Name two models, or leave it out.")
        range_width(range or (0, 1))
        reading = Reading(
            (), names, given.get("columns", {}), given.get("encoding"), given.get("decimal"), range
        )
        scorer = None
        scale, alpha, title = Scale(*range or ()), given.get("alpha", 0.05), "scores"
        fixed: dict[str, Any] = {"range": [scale.low, scale.high], "columns": names}
        models = {"baseline": {"name": baseline_name}, "candidate": {"name": candidate_name}}
    elif isinstance(candidate, str) and Path(candidate).is_file() and not (suite or config):
        raise InputError("A watch takes one table with both scores in each row, or two models.")
    else:
        built = build_config({"baseline": baseline, "candidate": candidate}, suite, config, given)
        plan = polling_plan(built)
        scorer = plan.spec.scorer_name(plan.suite)
        scale, alpha, title = plan.check.scale, built.alpha, plan.name
        stored = built.stored()
        fixed = _what_is_polled(stored)
        models = {role: {"name": spec["model"]} for role, spec in stored["models"].items()}
        reading = Reading(models=names)

    notes, warnings = [], []
    if calibrate:
        acceptable = _calibration_pairs(calibrate, reading, scale, scorer)
        tolerance, distance = calibrated_tolerance(acceptable, kind)
        notes.append(
            f"The acceptable change measures {distance:.3g}. The tolerance adds two standard "
            "errors, and the guarantee is for that tolerance."
        )
        if tolerance > _LAX_TOLERANCE:
            warnings.append(
                f"At a tolerance of {tolerance:.2g}, only a vast shift raises the alarm."
            )
    test = ShiftTest(tolerance or 0.0, alpha, witnesses=kind())
    fixed |= {"tolerance": test.tolerance, "alpha": alpha, "bettor": bettor}
    limits = (scale.low, scale.high) if scale.bounded else (0.0, 1.0)

    def sum_up(monitor: Monitor) -> Report:
        finding = monitor.finding(title, limits)
        finding.notes += notes
        finding.details["bettor"] = bettor
        return Report(
            command="watch",
            verdict=finding.verdict,
            alpha=alpha,
            summary="The scores have shifted." if finding.verdict else "No shift is shown so far.",
            warnings=[*warnings, *monitor.warnings()],
            findings=[finding],
            models=models,
            settings={"assay": __version__},
        )

    with closing(WatchState(folder)) as store:
        monitor = Monitor(store, test, fixed)
        if candidate is None:
            pause = 1.0 if every is None else every
            batches = stream_batches(
                cast(TableSource, baseline), reading, store, follow=follow, every=pause
            )
        else:
            batches = polled_batches(
                built, plan, store, size=prompts, every=every or 0, follow=follow
            )
        return _feed(monitor, batches, sum_up, progress)


def _feed(
    monitor: Monitor,
    batches: Generator[Batch],
    sum_up: Callable[[Monitor], Report],
    progress: Progress | None,
) -> Report:
    folder, written_at = monitor.state.folder, -math.inf
    with suppress(KeyboardInterrupt), closing(batches):
        while monitor.test.alarm_at is None and (batch := next(batches, None)):
            monitor.add(batch)
            report = sum_up(monitor)
            if folder is not None and time.monotonic() - written_at > _SECONDS_BETWEEN_REPORTS:
                write_reports(report, folder)
                written_at = time.monotonic()
            if progress is not None:
                progress(report.findings)
    report = sum_up(monitor)
    if folder is not None:
        write_reports(report, folder)
    return report


def _witnesses(bettor: str) -> type[Witnesses]:
    if bettor == "histogram":
        return HistogramWitnesses
    if bettor != "network":
        raise InputError(f"The bettor is histogram or network, got {bettor!r}.")
    require_extra("local", "The network bettor", "torch")
    from assay.gate.watching.network import NetworkWitness

    return NetworkWitness


def _what_is_polled(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that a restart may not change. The prompts themselves may come from anywhere."""
    check = config["checks"][0]
    scoring = ("scorer", "scorer_options", "samples", "temperature", "max_tokens", "stop")
    models = {
        f"{role} {name}": value
        for role, spec in config["models"].items()
        for name, value in spec.items()
        if name not in RUNNING_SETTINGS
    }
    return {**models, **{name: check[name] for name in scoring}}


def _calibration_pairs(
    sources: Sequence[TableSource], reading: Reading, scale: Scale, scorer: str | None
) -> Floats:
    if isinstance(sources, str) or len(sources) > 2:
        raise InputError("calibrate takes a list of one source that holds both models, or of two.")
    names = (reading.models[0], reading.models[1]) if len(sources) == 1 else (None, None)
    pairs = find_pairs(sources, names, reading, common=True, warnings=[])
    if len(pairs) > 1:
        raise InputError(
            f"{pairs[0][0].source} holds several metrics. Calibrate on the watched one alone."
        )
    first, paired = pairs[0][0], Paired(pairs[0], common=True)
    if scorer and first.scale and first.scale["measure"].partition(",")[0] != scorer:
        raise InputError(
            f"{first.source} was scored by {first.scale['measure']}. Score it by {scorer}."
        )
    if scorer is None and any(side.has_repeats for side in paired.sides.values()):
        raise InputError(
            f"Ids repeat in {first.source}, and means of repeats are distributed unlike single "
            "scores. Calibrate on one row for each id."
        )
    scores = paired.scores(scale)
    # A poll averages each group, and a stream uses its first row.
    firsts = np.unique(scores.units, return_index=True)[1]
    sides = [
        scores.unit_means(each) if scorer else each[firsts] for each in scores.by_role.values()
    ]
    return rescaled(np.column_stack(sides), scale, lambda _: first.source)
