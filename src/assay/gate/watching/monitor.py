"""A shift test with what it must remember across restarts, and its report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from assay.core.errors import InputError
from assay.core.report import Finding, Guarantee, Slice, TracePoint
from assay.core.text import counted, figure
from assay.gate.database import Database
from assay.stats.shift import Floats, ShiftTest

_MOST_TRACE_POINTS = 400
_STEP = 25
_BANDS = 10
# A longer window would bury a shift under the calm before it.
_PAIRS_SHOWN = 200


@dataclass(frozen=True)
class Batch:
    """Pairs of scores from 0 to 1. A key marks a pair, so that it is never used twice."""

    pairs: Floats
    keys: Sequence[str] | None


class WatchState(Database):
    file_name = "watch.sqlite"
    format = 1
    tables = {"seen": "key PRIMARY KEY"}  # noqa: RUF012

    def unseen(self, keys: Sequence[str]) -> list[int]:
        """The positions of keys that are new, each at its first appearance."""
        first = {key: at for at, key in reversed(list(enumerate(keys)))}
        with self._guarded() as database:
            query = "SELECT 1 FROM seen WHERE key = ?"
            return sorted(
                at for key, at in first.items() if not database.execute(query, (key,)).fetchone()
            )

    def mark(self, keys: Sequence[str]) -> None:
        self._write("INSERT OR IGNORE INTO seen VALUES (?)", ((key,) for key in keys))


class Monitor:
    def __init__(self, state: WatchState, test: ShiftTest, settings: dict[str, Any]) -> None:
        self.state = state
        self.test = test
        self.skipped = 0
        self._trace: list[tuple[int, float]] = []
        self._spacing = _STEP
        if not state.exists or state.fact("test") is None:
            with state.changing():
                state.reset()
                state.set_fact("settings", settings)
            return
        stored = state.fact("settings")
        for name in settings:
            if stored.get(name) != settings[name]:
                raise InputError(
                    f"The watch in {state.folder} began with another {name} "
                    f"({stored.get(name)}), and "
                    "cannot change midway. Repeat its options, or pick another --state."
                )
        test.restore(state.fact("test"))
        self._spacing, self._trace = state.fact("trace")

    def add(self, batch: Batch) -> None:
        fresh = range(len(batch.pairs)) if batch.keys is None else self.state.unseen(batch.keys)
        self.skipped += len(batch.pairs) - len(fresh)
        pairs = batch.pairs[list(fresh)]
        while len(pairs) and self.test.alarm_at is None:
            room = self._spacing - self.test.items % self._spacing
            self.test.update(*pairs[:room].T)
            pairs = pairs[room:]
            if self.test.items % self._spacing == 0:
                self._trace.append((self.test.items, self.test.log_wealth))
            if len(self._trace) > _MOST_TRACE_POINTS:
                self._spacing *= 2
                self._trace = [point for point in self._trace if point[0] % self._spacing == 0]
        if fresh:
            with self.state.changing():
                self.state.mark([batch.keys[at] for at in fresh] if batch.keys else [])
                self.state.set_fact("test", self.test.state())
                self.state.set_fact("trace", [self._spacing, self._trace])

    def finding(self, name: str, limits: tuple[float, float]) -> Finding:
        test = self.test
        low, high = limits
        points = dict([*self._trace, (test.items, test.log_wealth)])
        finding = Finding(
            name=name,
            verdict="fail" if test.alarm_at else None,
            items=test.items,
            errors=test.errors,
            tolerance=test.tolerance,
            alarm_at=test.threshold / math.log(10),
            trace=[
                TracePoint(items=n, value=wealth / math.log(10)) for n, wealth in points.items()
            ],
            details={"log10 wealth": test.log_wealth / math.log(10)},
            guarantee=Guarantee(
                kind="finite-sample",
                method="betting on the distribution, valid however long it runs",
                assumes=[
                    "Each pair must be fresh, and independent of the others.",
                    "An alarm does not say which model is better, and no alarm does not show that "
                    "they are alike: rare behaviour can escape it.",
                ],
            ),
        )
        if test.alarm_at:
            finding.details["decided at item"] = test.alarm_at
            beyond = f" by more than {test.tolerance:.3g}" if test.tolerance else ""
            finding.summary = (
                f"The distribution of scores has shifted{beyond}. "
                f"The alarm was raised at pair {test.alarm_at:,}."
            )
        else:
            finding.summary = f"No alarm after {counted(test.items, 'pair')}."
        if len(shown := test.recent[-_PAIRS_SHOWN:]):
            finding.baseline, finding.candidate = (low + (high - low) * shown.mean(axis=0)).tolist()
            finding.distribution = _distribution(shown, limits)
            if len(shown) < test.items - test.errors:
                finding.notes.append(f"The means and shares are of the last {len(shown):,} pairs.")
        if test.errors:
            finding.notes.append(
                f"{counted(test.errors, 'pair has', 'pairs have')} a missing score. Errors cannot "
                "raise the alarm, but they delay it."
            )
        if self.skipped:
            finding.notes.append(f"{counted(self.skipped, 'pair')} seen before: skipped.")
        return finding


def _distribution(pairs: Floats, limits: tuple[float, float]) -> list[Slice]:
    """Each value's share where there are few, and otherwise that of equal bands."""
    scores = limits[0] + (limits[1] - limits[0]) * pairs
    values = np.unique(scores)
    if values.size <= _BANDS:
        labels = [f"{value:.4g}" for value in values]
        counts = [
            np.bincount(np.searchsorted(values, side), minlength=values.size) for side in scores.T
        ]
    else:
        edges = np.linspace(values[0], values[-1], _BANDS + 1)
        labels = [f"{figure(start)} to {figure(end)}" for start, end in pairwise(edges)]
        counts = [np.histogram(side, edges)[0] for side in scores.T]
    return [
        Slice(
            column="score",
            label=label,
            rows=int(baseline + candidate),
            scores={"baseline": baseline / len(pairs), "candidate": candidate / len(pairs)},
        )
        for label, baseline, candidate in zip(labels, *counts, strict=True)
    ]
