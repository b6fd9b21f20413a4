"""`audit`, `profile` and `report`, as Python functions."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Unpack

from assay.checks.base import Scale
from assay.core.errors import InputError
from assay.core.options import without_none
from assay.core.progress import Progress
from assay.core.report import Report
from assay.data.table import plain_name
from assay.gate import run
from assay.gate.config import Settings, SuiteLike, build_config
from assay.gate.findings import suite_slices
from assay.gate.scores import Scores
from assay.gate.store import RUN_FILE, RunStore
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import REPORT_FILE


def audit(
    baseline: ModelLike | None = None,
    candidate: ModelLike | None = None,
    *,
    suite: SuiteLike | Sequence[SuiteLike] | None = None,
    config: str | Path | None = None,
    out: str | Path | None = None,
    resume: str | Path | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Decide whether `candidate` is worse than `baseline` by more than a tolerance.

    Args:
        baseline: The model in use: a name, a path, a function or a `ModelSpec`.
        candidate: The model that would replace it.
        suite: One or more files, lists of rows, `CheckSpec`s, or names of checks in `config`.
        config: An `assay.yaml`. Without it or a suite, the one in the current folder is used.
        out: A folder for the run and its reports. Without it, the run is not stored.
        resume: The folder of a run to continue, given alone or with the first call's arguments.
        dry_run: Only estimate the cost and the chance of a verdict.
        progress: Called after each round with a `Finding` for each check.
        settings: Any of the command's other options, such as `tolerance` or `scorer`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The run broke; what it finished is kept in `out`.
    """
    models = {"baseline": baseline, "candidate": candidate}
    return _execute(models, suite, config, out, resume, dry_run, progress, settings)


def profile(
    model: ModelLike | None = None,
    *,
    suite: SuiteLike | Sequence[SuiteLike] | None = None,
    config: str | Path | None = None,
    out: str | Path | None = None,
    resume: str | Path | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Score one model on every item, with intervals. The arguments are those of `audit`."""
    return _execute({"model": model}, suite, config, out, resume, dry_run, progress, settings)


def _execute(
    models: Mapping[str, Any],
    suite: Any,
    config: str | Path | None,
    out: str | Path | None,
    resume: str | Path | None,
    dry_run: bool,
    progress: Progress | None,
    settings: Mapping[str, Any],
) -> Report:
    settings = without_none(**settings)
    if resume is None:
        built = build_config(models, suite, config, settings)
        return run.start(built, None if out is None else Path(out), progress, dry_run=dry_run)
    if dry_run or (out is not None and Path(out).resolve() != Path(resume).resolve()):
        raise InputError(
            "--resume continues a run in its own folder. Leave out --out and --dry-run."
        )
    sides = {role: ModelSpec.settings_in(given) for role, given in without_none(**models).items()}
    repeats = (
        suite is not None or config is not None or any("model" in each for each in sides.values())
    )
    repeated = build_config(models, suite, config, settings) if repeats else None
    return run.resume(
        Path(resume), {role: sides.get(role, {}) for role in models}, repeated, settings, progress
    )


def report(run: str | Path, *, slices: Sequence[str] = ()) -> Report:
    """Load a finished run's report from its folder or its `report.json`.

    With `slices`, the scores are broken down by those columns of the suite.
    """
    path = Path(run)
    file = path / REPORT_FILE if path.is_dir() else path
    if not file.exists() and (path / RUN_FILE).exists():
        raise InputError(f"The run in {path} is not finished. Finish it with --resume {path}.")
    loaded = Report.load(file)
    if slices and loaded.command not in ("audit", "profile"):
        raise InputError(f"A report of {loaded.command} keeps no items. Run it again with --slice.")
    if slices:
        with closing(RunStore.open(file.parent, write=False)) as store:
            _slice_again(loaded, store, slices)
    return loaded


def _slice_again(loaded: Report, store: RunStore, names: Sequence[str]) -> None:
    suites = [store.suite(finding.name) for finding in loaded.findings]
    columns = [set(map(plain_name, suite.items[0].row)) for suite in suites]
    anywhere = set().union(*columns)
    for finding, suite, own in zip(loaded.findings, suites, columns, strict=True):
        # A name that no suite has is passed on, to be refused with advice.
        if usable := [name for name in names if plain_name(name) not in anywhere - own]:
            rows = store.scores(finding.name)
            scale = Scale(lower_is_better=bool(finding.lower_is_better))
            scores = Scores.of(rows, list(loaded.models), scale)
            finding.slices = suite_slices(suite, rows, scores, usable)
