"""Feed units to the models in rounds, and to the test in their seeded order."""

import time
from collections.abc import Iterable, Sequence
from itertools import groupby

from assay.core.progress import Progress
from assay.gate.config import RunConfig
from assay.gate.panel import RunPanel
from assay.gate.plan import Plan
from assay.gate.schedule import Round, Schedule
from assay.gate.store import RunStore, ScoredRow
from assay.gate.tally import Tally


def run_checks(
    plans: Sequence[Plan],
    config: RunConfig,
    panel: RunPanel,
    store: RunStore,
    progress: Progress | None,
) -> list[Tally]:
    """Give rounds to the open checks in turn. A resumed run replays its stored replies first."""
    tallies = [Tally(plan, config, store.units_counted(plan.name)) for plan in plans]
    schedule = Schedule(config, panel)

    def show() -> None:
        if progress is not None:
            progress([tally.standing() for tally in tallies])

    show()
    while open_tallies := [tally for tally in tallies if not tally.done]:
        for tally in open_tallies:
            failed = (each for each in tallies if each.test and each.test.verdict == "fail")
            culprit = next(failed, None) if config.fail_fast else None
            if culprit and tally.position >= tally.stored:
                tally.stopped = f'"{culprit.plan.name}" failed'
            elif units := schedule.next_round(tally):
                began, spent = time.monotonic(), panel.tokens_spent
                _run_round(tally, units, panel, store)
                if panel.tokens_spent > spent:
                    schedule.took(tally, len(units.now), time.monotonic() - began)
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


def _run_round(tally: Tally, units: Round, panel: RunPanel, store: RunStore) -> None:
    plan = tally.plan
    if units.ahead:
        panel.send_ahead(plan.opening_requests([*units.now, *units.ahead]))
    rows = score_units(plan, units.now, panel)
    counted: list[ScoredRow] = []
    surplus: list[ScoredRow] = []
    for _, unit in groupby(rows, lambda row: row.unit):
        if tally.done:
            surplus += unit
        else:
            counted += tally.add_unit(list(unit))
    with store.changing():
        store.add_scores(plan.name, counted, counted=True)
        store.add_scores(plan.name, surplus, counted=False)
