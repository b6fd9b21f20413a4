"""A stored audit that failed: its models, its changed answers, and the items it has not used."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from assay.checks.base import Contrast
from assay.core.errors import AssayError, InputError, suggest
from assay.core.report import Example, Report
from assay.core.text import digest
from assay.data.item import Item
from assay.data.training_rows import TrainingData
from assay.gate.commands import report
from assay.gate.config import RunConfig
from assay.gate.findings import example_of
from assay.gate.plan import Plan
from assay.gate.restoring import names_python_object, restored_plans
from assay.gate.store import RunStore, ScoredRow
from assay.gate.units import Unit
from assay.models.loading import open_models
from assay.models.spec import GIVEN_IN_PYTHON, ModelSpec
from assay.render.output import REPORT_FILE

MOST_CHANGED = 32
_SPENT, _EXPLAINED = "spent items", "explanations"


@dataclass
class Failure:
    """One failed check, and the changed answers that its cause is sought from."""

    plan: Plan
    contrasts: list[Contrast]
    examples: list[Example]
    spare: list[Unit]
    """Units that the audit scored, and that play no part in the search."""

    @property
    def name(self) -> str:
        return self.plan.name


def pinned(spec: ModelSpec, facts: Mapping[str, Any]) -> ModelSpec:
    """A local model at the precision and revision that a run's report gives for it."""
    if spec.kind != "local":
        return spec
    return spec.model_copy(
        update={"precision": facts["precision"], "revision": facts.get("revision")}
    )


def _marks(item: Item) -> set[str]:
    """Two checks may word one row differently, and it is still the same item."""
    return {item.input_key, digest(item.row)}


def _drop(plan: Plan, row: ScoredRow) -> float:
    before, after = row.outcomes["baseline"].score, row.outcomes["candidate"].score
    sign = -1 if plan.check.scale.lower_is_better else 1
    return 0.0 if before is None or after is None else sign * (before - after)


def _contrast(plan: Plan, row: ScoredRow) -> Contrast:
    trial = plan.trial(row.position, row.sample)
    return plan.check.contrast(trial, row.outcomes["candidate"], row.outcomes["baseline"])


class FailedRun:
    def __init__(self, run: str | Path, scorer: Callable[..., Any] | None = None) -> None:
        path = Path(run)
        self.folder = path.parent if path.is_file() else path
        self.report = report(path)
        if self.report.command != "audit":
            raise InputError(
                f"{run} is a report of `assay {self.report.command}`, which keeps no models and "
                "answers to trace. Give the folder that `assay audit` wrote."
            )
        self.failed = [each.name for each in self.report.findings if each.verdict == "fail"]
        if not self.failed:
            more = "Audit on more items first." if self.report.verdict == "undecided" else ""
            raise InputError(
                f"No check failed in {run}: its verdict is {self.report.verdict}, so there is no "
                f"regression to trace. {more or 'To look into a smaller drop, lower --tolerance.'}"
            )
        with closing(RunStore.open(self.folder, write=False)) as store:
            self.config = _restored(store.fact("config"), scorer)
            self.plans = {plan.name: plan for plan in restored_plans(store, self.config)}
            self._rows = {name: store.scores(name) for name in self.plans}
            self._seen: set[str] = set()
            for name, plan in self.plans.items():
                for at in store.scored_positions(name):
                    self._seen |= _marks(plan.suite.items[at])
            self._version = store.fact("version:candidate")
        self.candidate = self.config.models["candidate"]
        if self.candidate.kind != "local":
            raise InputError(
                f"The candidate, {self.report.models['candidate']['name']}, is not a local model, "
                "and this needs its weights. Audit its folder or Hugging Face name instead."
            )
        self.candidate = self.as_audited("candidate")

    def as_audited(self, role: str) -> ModelSpec:
        spec, facts = self.config.models[role], self.report.models[role]
        if str(spec.model).startswith(GIVEN_IN_PYTHON):
            raise InputError(
                f"The {role} was given as a Python object, which the run could not store. Audit "
                "it as python:FILE.py:FUNCTION."
            )
        return pinned(spec, facts)

    def in_place_of_candidate(self, folder: Path) -> ModelSpec:
        changes = {"model": str(folder.resolve()), "revision": None, "base": None}
        return self.candidate.model_copy(update=changes)

    def cautions(self) -> list[str]:
        if open_models([self.candidate])[0].version() == self._version:
            return []
        return [
            "The candidate is not what it was in the audit: its files, the device or the "
            "libraries have changed. If its files have, audit it again."
        ]

    def failures(self, names: Sequence[str] = ()) -> list[Failure]:
        for name in names:
            if name not in self.failed:
                raise InputError(f"No check named {name!r} failed. {suggest(name, self.failed)}")
        return [self._failure(self.plans[name]) for name in names or self.failed]

    def contrasts(self, name: str) -> list[Contrast]:
        """Every answer of a check that got worse."""
        plan = self.plans[name]
        return [_contrast(plan, row) for row in self._rows[name] if _drop(plan, row) > 0]

    def _failure(self, plan: Plan) -> Failure:
        rows, drop = self._rows[plan.name], partial(_drop, plan)
        worse = [row for row in rows if drop(row) > 0]
        # Where the audit used most of the suite, the later half is kept for confirming a cause.
        last = max(len(plan.units) // 2 - 1, worse[0].unit)
        used = sorted((row for row in worse if row.unit <= last), key=drop, reverse=True)
        used = used[:MOST_CHANGED]
        spare = {row.position for row in rows if row.unit > last}
        return Failure(
            plan,
            [_contrast(plan, row) for row in used],
            [example_of(plan, row, "worse") for row in used],
            [unit for unit in plan.units if not spare.isdisjoint(unit.positions)],
        )

    def unseen(
        self, units: Iterable[Unit], name: str, data: TrainingData, *, or_audited: bool = False
    ) -> list[Unit]:
        """Those that no audit, confirmation or repair of this run has scored or trained on."""
        seen = set(self.fact(_SPENT) or ()) | (set() if or_audited else self._seen)

        def fresh(at: int) -> bool:
            stored, asked = self.plans[name].suite.items[at], self.plans[name].check.items[at]
            trained_on = data.covers(stored.messages) or data.covers(asked.messages)
            return seen.isdisjoint(_marks(stored)) and not trained_on

        return [unit for unit in units if all(map(fresh, unit.positions))]

    def fact(self, name: str) -> Any:
        with closing(RunStore.open(self.folder, write=False)) as store:
            return store.fact(name)

    def explanations(self) -> list[Report]:
        """Those of the candidate's own training data, newest first."""
        paths = [self.folder / each / REPORT_FILE for each in self.fact(_EXPLAINED) or ()]
        return [Report.load(path) for path in reversed(paths) if path.is_file()]

    def add_explanation(self, folder: Path) -> None:
        folder, own = folder.resolve(), self.folder.resolve()
        place = str(folder.relative_to(own) if folder.is_relative_to(own) else folder)
        # A run on a read-only disk can still be explained.
        with suppress(AssayError), closing(RunStore.open(self.folder)) as store:
            earlier = [each for each in store.fact(_EXPLAINED) or () if each != place]
            store.set_fact(_EXPLAINED, [*earlier, place])

    def spend(self, items: Iterable[Item]) -> None:
        with closing(RunStore.open(self.folder)) as store:
            spent = set(store.fact(_SPENT) or ()).union(*map(_marks, items))
            store.set_fact(_SPENT, sorted(spent))


def _restored(stored: dict[str, Any], scorer: Callable[..., Any] | None) -> RunConfig:
    checks = []
    for check in stored["checks"]:
        if str(check["scorer"]).startswith(GIVEN_IN_PYTHON) and scorer is not None:
            check = {**check, "scorer": scorer}
        if names_python_object(check):
            raise InputError(
                f"The check {check['name']} was scored by a Python object, which the run could not "
                "store. In Python, pass the function as scorer=, or audit with python:FILE.py:NAME."
            )
        checks.append(check)
    return RunConfig.parse({**stored, "checks": checks}, "The run")
