"""Feed units to the models in rounds, and to the test in their seeded order."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from assay.core.report import Finding, TracePoint
from assay.gate.config import RunConfig
from assay.gate.panel import RunPanel
from assay.gate.plan import Plan
from assay.gate.scores import Scores
from assay.gate.store import RunStore, ScoredRow
from assay.stats.paired import PairedTest

Progress = Callable[[list[Finding]], None]
"""Called after each round with every check's standing; `details["total"]` is its size."""

_SMALLEST_ROUND = 16
_LARGEST_ROUND = 128
_TRACE_GROWTH = 1.03


class Tally:
    """One check's progress."""

    def __init__(self, plan: Plan, config: RunConfig) -> None:
        self.plan = plan
        self.roles = list(config.models)
        self.rows: list[ScoredRow] = []
        self.trace: list[TracePoint] = []
        self.late_set_aside = 0
        self.position = 0
        self.test = new_test(plan, config) if len(self.roles) == 2 else None
        self._all_items = config.all_items
        self._known_changes = 0
        self._change_total = 0.0

    @property
    def done(self) -> bool:
        decided = self.test is not None and self.test.verdict != "undecided"
        return self.position == len(self.plan.units) or (decided and not self._all_items)

    def add_unit(self, rows: list[ScoredRow]) -> list[ScoredRow]:
        """Count the next unit, and return the rows of it that count."""
        self.position += 1
        # An endpoint reveals only when asked that an item is too long for it.
        usable = [r for r in rows if not all("too-long" in o.flags for o in r.outcomes.values())]
        self.late_set_aside += len({r.position for r in rows} - {r.position for r in usable})
        self.rows += usable
        if usable and self.test is not None:
            scores = Scores.of(usable, self.roles, self.plan.check.scale)
            self.test.update_change(*(float(bound[0]) for bound in scores.change_bounds))
            if (change := scores.change) is not None:
                self._known_changes += 1
                self._change_total += change
            due = not self.trace or self.test.items >= self.trace[-1].items * _TRACE_GROWTH
            if due or self.done or self.test.decided_at == self.test.items:
                point = TracePoint(
                    items=self.test.items, value=self._change, interval=self.test.interval
                )
                self.trace.append(point)
        return usable

    @property
    def _change(self) -> float:
        return self._change_total / max(self._known_changes, 1)

    def standing(self) -> Finding:
        finding = Finding(name=self.plan.name, items=self.position)
        finding.details["total"] = len(self.plan.units)
        if self.test is not None and self.test.items:
            finding.change, finding.interval = self._change, self.test.interval
            finding.verdict, finding.errors = self.test.verdict, self.test.errors
            finding.tolerance = self.plan.tolerance
            finding.lower_is_better = self.plan.check.scale.lower_is_better
        return finding


def new_test(plan: Plan, config: RunConfig) -> PairedTest:
    return PairedTest(
        plan.tolerance,
        config.alpha,
        range=(0.0, plan.check.scale.largest_change),
        horizon=len(plan.units),
        checks=config.check_count,
        lower_is_better=plan.check.scale.lower_is_better,
    )


def run_checks(
    plans: Sequence[Plan],
    config: RunConfig,
    panel: RunPanel,
    store: RunStore,
    progress: Progress | None,
) -> list[Tally]:
    """Run every check to its end. A resumed run replays the same rounds from stored replies."""
    tallies = [Tally(plan, config) for plan in plans]
    in_flight = max(model.concurrency for model in panel.models.values())

    def show() -> None:
        if progress is not None:
            progress([tally.standing() for tally in tallies])

    show()
    while open_tallies := [tally for tally in tallies if not tally.done]:
        for tally in open_tallies:
            # Rounds grow with what is spent already, so little is wasted past a verdict.
            size = min(max(tally.position // 8, _SMALLEST_ROUND), _LARGEST_ROUND)
            width = in_flight or _SMALLEST_ROUND
            _run_round(tally, -(-size // width) * width, panel, store)
            show()
    return tallies


def score_units(plan: Plan, numbers: Iterable[int], panel: RunPanel) -> list[ScoredRow]:
    """Every sample of every row of the plan's units with these numbers."""
    places = [
        (position, sample, unit)
        for unit in numbers
        for position in plan.units[unit].positions
        for sample in range(plan.check.samples)
    ]
    outcomes = plan.check.score([plan.trial(at, sample) for at, sample, _ in places], panel)
    return [
        ScoredRow(*place, {role: outcomes[role][number] for role in panel.models})
        for number, place in enumerate(places)
    ]


def _run_round(tally: Tally, size: int, panel: RunPanel, store: RunStore) -> None:
    plan = tally.plan
    rows = score_units(plan, range(len(plan.units))[tally.position : tally.position + size], panel)
    counted: list[ScoredRow] = []
    surplus: list[ScoredRow] = []
    for _, unit in groupby(rows, lambda row: row.unit):
        if tally.done:
            surplus += unit
        else:
            counted += tally.add_unit(list(unit))
    store.add_scores(plan.name, counted, counted=True)
    store.add_scores(plan.name, surplus, counted=False)
