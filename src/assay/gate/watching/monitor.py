"""A shift test with what it must remember across restarts, and its report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from assay.core.errors import InputError
from assay.core.report import Finding, Guarantee, Slice, TracePoint
from assay.core.text import counted, figure
from assay.gate.database import Database
from assay.stats.arguments import Floats
from assay.stats.shift import ShiftTest

_MOST_TRACE_POINTS = 400
_STEP = 25
_BANDS = 10
_ERROR_SHARE_THAT_BLINDS = 0.005
# A longer window would bury a shift under the calm before it.
_PAIRS_SHOWN = 200


Bookmark = tuple[int, str]
"""How many rows of a file have been read, and their hash."""


@dataclass(frozen=True)
class Batch:
    """Pairs of scores from 0 to 1. A key marks a pair, so that it is never used twice."""

    pairs: Floats
    keys: Sequence[str] | None
    bookmark: Bookmark | None = None


class WatchState(Database):
    file_name = "watch.sqlite"
    format = 1
    tables = {"seen": "key PRIMARY KEY, pair"}  # noqa: RUF012

    def seen(self, keys: Iterable[str]) -> dict[str, str]:
        """The scores of those keys that have been used."""
        query = "SELECT key, pair FROM seen WHERE key = ?"
        with self._guarded() as database:
            return dict(row for key in keys for row in database.execute(query, (key,)))

    def mark(self, pairs: Mapping[str, str]) -> None:
        self._write("INSERT OR IGNORE INTO seen VALUES (?, ?)", pairs.items())


class Monitor:
    def __init__(self, state: WatchState, test: ShiftTest, settings: dict[str, Any]) -> None:
        self.state = state
        self.test = test
        self._rescored = 0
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
                    f"({stored.get(name)}), and cannot change midway. "
                    "Repeat its options, or pick another --state."
                )
        test.restore(state.fact("test"))
        self._spacing, self._trace = state.fact("trace")

    def add(self, batch: Batch) -> None:
        pairs, used = self._fresh(batch)
        if not len(pairs):
            return
        while len(pairs) and self.test.alarm_at is None:
            room = self._spacing - self.test.items % self._spacing
            self.test.update(*pairs[:room].T)
            pairs = pairs[room:]
            if self.test.items % self._spacing == 0:
                self._trace.append((self.test.items, self.test.log_wealth))
            if len(self._trace) > _MOST_TRACE_POINTS:
                self._spacing *= 2
                self._trace = [point for point in self._trace if point[0] % self._spacing == 0]
        with self.state.changing():
            self.state.mark(used)
            self.state.set_fact("test", self.test.state())
            self.state.set_fact("trace", [self._spacing, self._trace])
            if batch.bookmark:
                self.state.set_fact("bookmark", batch.bookmark)

    def _fresh(self, batch: Batch) -> tuple[Floats, dict[str, str]]:
        if batch.keys is None:
            return batch.pairs, {}
        known, used, rows = self.state.seen(batch.keys), dict[str, str](), []
        for row, (key, pair) in enumerate(
            zip(batch.keys, map(str, batch.pairs.tolist()), strict=True)
        ):
            if (earlier := known.get(key) or used.get(key)) is None:
                used[key] = pair
                rows.append(row)
            elif earlier != pair:
                self._rescored += 1
        return batch.pairs[rows], used

    def warnings(self) -> list[str]:
        found = []
        if self._rescored:
            found.append(
                f"{counted(self._rescored, 'row')} with new scores went unused, because the id, "
                "prompt or group had been used before. If they are fresh items, give them new ids."
            )
        if self.test.errors > _ERROR_SHARE_THAT_BLINDS * self.test.items and not self.test.alarm_at:
            share = self.test.errors / self.test.items
            found.append(
                f"{share:.0%} of pairs have a missing score, which counts against an alarm. "
                "A shift of about that size or less can never be found. Mend the cause."
            )
        return found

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
