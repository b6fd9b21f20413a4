"""One run from start to report: validate, open the store and the models, score, sum up."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from assay import __version__
from assay.core.errors import InputError
from assay.core.progress import Progress
from assay.core.report import Report
from assay.core.text import counted, shorten
from assay.core.verdict import overall
from assay.data.suite import Suite
from assay.gate.classes import add_classes
from assay.gate.config import RUNNING_SETTINGS, RunConfig
from assay.gate.dry_run import estimate
from assay.gate.findings import finding_of
from assay.gate.panel import RunPanel
from assay.gate.plan import Plan, draft_plan, fit_to_models
from assay.gate.restoring import names_python_object
from assay.gate.runner import run_checks
from assay.gate.store import RUN_FILE, RunStore
from assay.gate.tally import Tally
from assay.gate.wording import overall_summary
from assay.models.loading import opener_for
from assay.models.spec import ModelSpec
from assay.render.output import REPORT_FILE, refuse_overwrite, write_reports

# A score out of range stops a run, so the options that mend it may be given on resuming.
_MENDABLE = {"range", "clip"}

IDENTICAL = (
    "Every output of the candidate is identical to the baseline's. Check that it is the model you "
    "meant, and that its adapter or other change was applied."
)


def start(
    config: RunConfig,
    out: Path | None,
    progress: Progress | None,
    *,
    dry_run: bool = False,
    suites: Mapping[str, Suite] | None = None,
) -> Report:
    """`suites` holds the checks' items by name, where they are not to be read from files."""
    if out is not None and not dry_run:
        refuse_overwrite(out)
    plans = [
        draft_plan(spec, suites[spec.name] if suites else spec.read(), config)
        for spec in config.checks
    ]
    if dry_run:
        with closing(RunStore.create(None, {}, {})) as store:
            return _dry_run(config, plans, store)
    suites = {plan.name: plan.suite for plan in plans}
    with closing(RunStore.create(out, config.stored(), suites)) as store:
        try:
            return _run(config, plans, store, progress)
        except InputError:
            if not store.reply_count():
                store.discard()
            raise


def resume(
    folder: Path,
    sides: Mapping[str, dict[str, Any]],
    repeated: RunConfig | None,
    settings: Mapping[str, Any],
    progress: Progress | None,
) -> Report:
    """Continue a run on its own copy of the items. `repeated` is the first call, given again."""
    with closing(RunStore.open(folder)) as store:
        stored = store.fact("config")
        if list(stored["models"]) != list(sides):
            raise InputError(
                f"{folder} was written by `assay {_command(stored['models'])}`. Use that."
            )
        config = repeated or _restored(stored, settings, sides)
        if difference := _difference(stored, config.stored(), ""):
            raise InputError(
                f"This run began with another {difference}, and cannot change midway. "
                "Pass --resume alone, or start a new run."
            )
        plans = [draft_plan(spec, store.suite(spec.name), config) for spec in config.checks]
        if not (folder / REPORT_FILE).exists():
            checks = config.stored()["checks"]
            store.set_fact("config", {**stored, "checks": checks})
        return _run(config, plans, store, progress)


def complete(
    config: RunConfig,
    folder: Path,
    progress: Progress | None,
    suites: Mapping[str, Suite] | None = None,
) -> Report:
    """The report of the run in `folder`, which is started or continued if need be."""
    if (folder / REPORT_FILE).is_file():
        return Report.load(folder / REPORT_FILE)
    if (folder / RUN_FILE).is_file():
        return resume(folder, {role: {} for role in config.models}, config, {}, progress)
    return start(config, folder, progress, suites=suites)


def _restored(
    stored: dict[str, Any], settings: Mapping[str, Any], sides: Mapping[str, dict[str, Any]]
) -> RunConfig:
    if names_python_object(stored):
        raise InputError(
            "This run was given Python objects, which it could not store. "
            "Repeat the call in Python, with resume= in place of out=."
        )

    def changed(values: dict[str, Any]) -> dict[str, Any]:
        given = {name: settings[name] for name in values.keys() & settings.keys()}
        if "scorer_options" in given:
            given["scorer_options"] = values["scorer_options"] | given["scorer_options"]
        return values | given

    models = {role: changed(spec) | sides[role] for role, spec in stored["models"].items()}
    checks = [changed(spec) for spec in stored["checks"]]
    return RunConfig.parse({**changed(stored), "models": models, "checks": checks}, "The run")


def _difference(old: Any, new: Any, name: str) -> str | None:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(name, *pair) for pair in zip(old, new, strict=True)]
    elif isinstance(old, dict) and isinstance(new, dict):
        keys = [key for key in {**old, **new} if key not in RUNNING_SETTINGS | _MENDABLE]
        pairs = [(key, old.get(key), new.get(key)) for key in keys]
    else:
        return None if old == new else f"setting for {name}"
    return next(filter(None, (_difference(one, other, key) for key, one, other in pairs)), None)


def _command(roles: Mapping[str, object]) -> str:
    return "audit" if len(roles) == 2 else "profile"


@contextmanager
def _panel(
    config: RunConfig, plans: list[Plan], store: RunStore, *, live: bool
) -> Iterator[RunPanel]:
    opener = opener_for(live and config.ray, config.replicas)
    panel = RunPanel(config.models, store, cache=config.cache, connect=live, opener=opener)
    with closing(panel):
        panel.connect()
        for plan in plans:
            fit_to_models(plan, panel)
        yield panel


def _run(
    config: RunConfig, plans: list[Plan], store: RunStore, progress: Progress | None
) -> Report:
    with (
        _resumable(store, _command(config.models)),
        _panel(config, plans, store, live=True) as panel,
    ):
        methods = {plan.name: plan.check.method for plan in plans}
        if store.reply_count() and store.fact("methods") != methods:
            raise InputError(
                f"This run began scoring by {store.fact('methods')}, which the models no longer "
                "lead to. Restore the server as it was, or start a new run."
            )
        store.set_fact("methods", methods)
        for plan in plans:
            store.set_uses(plan.name, plan.uses())
            # A larger budget must continue the same bets: new ones would be a second chance.
            fact = f"horizon:{plan.name}"
            plan.horizon = store.fact(fact) or config.most_units(len(plan.units))
            store.set_fact(fact, plan.horizon)
            store.set_fact(
                f"scale:{plan.name}", {**vars(plan.check.scale), "measure": plan.measure}
            )
        tallies = run_checks(plans, config, panel, store, progress)
        report = _report(config, panel, _command(config.models))
        report.findings = [finding_of(tally, config) for tally in tallies]
        for tally, finding in zip(tallies, report.findings, strict=True):
            outcomes = {role: [row.outcomes[role] for row in tally.rows] for role in tally.roles}
            add_classes(finding, tally, config)
            usable = None if tally.stopped else panel
            report.warnings += tally.plan.check.describe(finding, outcomes, usable)
        if len(config.models) == 2:
            report.verdict = overall(finding.verdict for finding in report.findings)
            report.summary = overall_summary(report.verdict, report.findings)
            report.warnings += [
                *_sameness_warning(tallies),
                *filter(None, map(_floor_warning, tallies)),
            ]
        else:
            report.summary = "Mean scores, with intervals. There is no verdict on one model."
        if store.folder is not None:
            write_reports(report, store.folder)
        return report


@contextmanager
def _resumable(store: RunStore, command: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if store.folder is not None:
            kept = store.reply_count()
            if kept or not isinstance(error, InputError):
                error.add_note(
                    f"{counted(kept, 'finished reply is', 'finished replies are')} kept. "
                    f"To go on: assay {command} --resume {shlex.quote(str(store.folder))}"
                )
        raise


def _dry_run(config: RunConfig, plans: list[Plan], store: RunStore) -> Report:
    with _panel(config, plans, store, live=False) as panel:
        report = _report(config, panel, "dry-run")
        report.findings = [estimate(plan, config, panel) for plan in plans]
        report.summary = (
            "No model was run or contacted. A check stops once it is decided, so it usually "
            "costs less; a scorer's own model costs more."
        )
        return report


def _report(config: RunConfig, panel: RunPanel, command: str) -> Report:
    def described(role: str, spec: ModelSpec) -> dict[str, Any]:
        facts = {**panel.models[role].describe(), "system": spec.system}
        return {name: value for name, value in facts.items() if value is not None}

    return Report(
        command=command,
        alpha=config.alpha,
        findings=[],
        warnings=panel.warnings(),
        models={role: described(role, spec) for role, spec in config.models.items()},
        settings={
            "assay": __version__,
            **config.model_dump(include={"seed", "all_items", "reserve"}),
        },
    )


def _sameness_warning(tallies: list[Tally]) -> list[str]:
    pairs = [row.outcomes.values() for tally in tallies for row in tally.rows]
    if not pairs or any(
        len({each.output for each in pair}) > 1 or any(each.score is None for each in pair)
        for pair in pairs
    ):
        return []
    return [IDENTICAL]


def _floor_warning(tally: Tally) -> str | None:
    worst = tally.plan.check.scale.worst
    if not tally.rows or any(row.outcomes["baseline"].score != worst for row in tally.rows):
        return None
    item, reply = tally.plan.check.items[tally.rows[0].position], tally.rows[0].outcomes["baseline"]
    expected = f", where the answer is {shorten(item.answers[0])!r}" if item.answers else ""
    return (
        f"The baseline got the worst score on every item of {tally.plan.name}, so no candidate can "
        f"fail it. Is --scorer right? It replied {shorten(reply.text)!r}{expected}."
    )
