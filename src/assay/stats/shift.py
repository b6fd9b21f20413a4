r"""Has the distribution of scores shifted? A test that can run for ever.

A witness is a function :math:`\varphi` of a score with values in [-1/2, 1/2]. If the two
distributions are within total variation :math:`\epsilon`, then
:math:`E[\varphi(b) - \varphi(b')] \le \epsilon` for every witness, so multiplying wealth by
:math:`(1 + \varphi(b) - \varphi(b')) e^{-\epsilon}` for each fresh pair is at best a fair game.
Witnesses are fitted on earlier batches only.

Reference:
    Richter et al. (2025), "An Auditing Test to Detect Behavioral Shift in Language Models",
    arXiv:2410.19406. That test stakes everything at the first pair, so its wealth drains while
    nothing changes. Here a share is held back for every later batch, and witnesses are fitted on
    a recent window, so that a shift after a long calm is still found quickly.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from assay.core.errors import InputError
from assay.stats.arguments import Floats, check_alpha

_CALIBRATION_FOLDS = 5
_FEWEST_TO_CALIBRATE = 100


class Witnesses(ABC):
    """One or more witnesses. Pairs are rows of (baseline, candidate) scores in [0, 1]."""

    batch: ClassVar[int]
    """Pairs between fits."""
    memory: ClassVar[int]
    """The most pairs that a fit uses."""
    count: ClassVar[int] = 1
    distance_unit: ClassVar[float] = 1.0
    """What the first witness gains for each unit of distance."""

    @abstractmethod
    def fit(self, pairs: Floats) -> None:
        """Learn from complete pairs, oldest first."""

    @abstractmethod
    def values(self, scores: Floats) -> Floats:
        """One row for each witness. The first is the one that estimates distance."""

    def extremes(self) -> tuple[Floats, Floats]:
        """Columns of the least and the most that each witness can be."""
        return np.full((self.count, 1), -0.5), np.full((self.count, 1), 0.5)

    def log_cost(self, tolerance: float) -> Floats:
        """For each witness, the log of the largest expected growth that the null allows."""
        return np.full(self.count, tolerance)

    @abstractmethod
    def state(self) -> Any:
        """What `restore` needs, as JSON."""

    @abstractmethod
    def restore(self, state: Any) -> None: ...


class HistogramWitnesses(Witnesses):
    """Step functions that are high where the baseline's scores have been the commoner.

    For a long and a short window there is the sign of that difference at several stakes, which
    is what separates a shift from a tolerated one, and a graded version that is near Kelly's.
    """

    batch = 25
    memory = 2000
    _WINDOWS = (2000, 200)
    _STAKES = (0.8, 0.3, 0.1, 0.03)
    count = len(_WINDOWS) * (len(_STAKES) + 1)
    distance_unit = _STAKES[0]

    def __init__(self) -> None:
        self._edges = [np.zeros(0)] * len(self._WINDOWS)
        self._heights = [np.zeros((len(self._STAKES) + 1, 1))] * len(self._WINDOWS)

    @staticmethod
    def _bins(edges: Floats, scores: Floats) -> NDArray[np.intp]:
        # A score equal to an edge has a bin of its own, so that common values stand apart.
        return np.searchsorted(edges, scores, "left") + np.searchsorted(edges, scores, "right")

    def fit(self, pairs: Floats) -> None:
        for at, window in enumerate(self._WINDOWS):
            recent = pairs[-window:]
            levels = np.linspace(0, 1, max(round(len(recent) ** (1 / 3)), 2) + 1)
            edges = np.unique(np.quantile(recent, levels, method="inverted_cdf"))
            baseline, candidate = (
                np.bincount(self._bins(edges, side), minlength=2 * edges.size + 1)
                for side in recent.T
            )
            graded = np.clip((baseline - candidate) / (baseline + candidate + 4), -0.5, 0.5)
            self._edges[at] = edges
            self._heights[at] = np.vstack([np.outer(self._STAKES, np.sign(graded) / 2), graded])

    def values(self, scores: Floats) -> Floats:
        fitted = zip(self._edges, self._heights, strict=True)
        return np.vstack([heights[:, self._bins(edges, scores)] for edges, heights in fitted])

    def extremes(self) -> tuple[Floats, Floats]:
        low = np.concatenate([heights.min(axis=1) for heights in self._heights])
        high = np.concatenate([heights.max(axis=1) for heights in self._heights])
        return low[:, None], high[:, None]

    def log_cost(self, tolerance: float) -> Floats:
        # A witness that spans less than 1 can gain only that share of the tolerance.
        low, high = self.extremes()
        return np.log1p(tolerance * (high - low)[:, 0])

    def state(self) -> Any:
        return [[part.tolist() for part in parts] for parts in (self._edges, self._heights)]

    def restore(self, state: Any) -> None:
        self._edges, self._heights = ([np.array(part, float) for part in parts] for parts in state)


class ShiftTest:
    """Raises an alarm once two score distributions are shown to differ by more than `tolerance`.

    If they never do, the chance of ever raising it is at most `alpha`. Assumes that each pair is
    fresh and independent of the earlier ones. An alarm doesn't say which model is better, and its
    absence doesn't show that they are alike.

    Args:
        tolerance: The total variation distance to allow, from 0 to 1.
        alpha: The greatest chance of a false alarm, however long the test runs.

    Example:
        >>> test = ShiftTest(tolerance=0.1)
        >>> test.update([0.5] * 100, [0, 1] * 50)
        >>> test.alarm_at is not None
        True
    """

    def __init__(
        self, tolerance: float = 0.0, alpha: float = 0.05, *, witnesses: Witnesses | None = None
    ) -> None:
        check_alpha(alpha)
        if not 0 <= tolerance < 1:
            raise InputError(
                "tolerance is a distance between distributions, at least 0 and "
                f"below 1, got {tolerance!r}."
            )
        self.tolerance = tolerance
        self.threshold = -math.log(alpha)
        self.items = 0
        self.errors = 0
        self.alarm_at: int | None = None
        self.log_wealth = 0.0
        self.recent: Floats = np.zeros((0, 2))
        self._witnesses = witnesses or HistogramWitnesses()
        self._staked: Floats = np.full(self._witnesses.count, -np.inf)
        self._fitted = False

    def update(self, baseline_scores: ArrayLike, candidate_scores: ArrayLike) -> None:
        """Add one pair or many, with scores in [0, 1]. `None` or NaN is an error, and never
        counts towards an alarm. Pairs after an alarm are ignored."""
        pairs = np.column_stack(
            [np.array(baseline_scores, float), np.array(candidate_scores, float)]
        )
        if np.any((pairs < 0) | (pairs > 1)):
            raise InputError("Scores must lie between 0 and 1. Rescale them.")
        batch = self._witnesses.batch
        while len(pairs) and self.alarm_at is None:
            if self.items % batch == 0 and self.items:
                self._start_batch(self.items // batch)
            room = batch - self.items % batch
            self._bet(pairs[:room])
            pairs = pairs[room:]

    def _start_batch(self, number: int) -> None:
        if len(self.recent) >= 2:
            self._witnesses.fit(self.recent)
            self._fitted = True
        # These shares add up to 1 over all batches.
        share = 1 / (number * (number + 1) * self._witnesses.count)
        self._staked = np.logaddexp(self._staked, math.log(share))

    def _bet(self, pairs: Floats) -> None:
        known = ~np.isnan(pairs)
        growth = np.zeros((self._witnesses.count, len(pairs)))
        if self._fitted:
            baseline, candidate = (self._witnesses.values(side) for side in np.nan_to_num(pairs).T)
            low, high = self._witnesses.extremes()
            gains = np.where(known[:, 0], baseline, low) - np.where(known[:, 1], candidate, high)
            with np.errstate(divide="ignore"):
                growth = np.log1p(gains) - self._witnesses.log_cost(self.tolerance)[:, None]
        staked = self._staked[:, None] + growth.cumsum(axis=1)
        held_back = -math.log(self.items // self._witnesses.batch + 1)
        wealth = np.logaddexp(np.logaddexp.reduce(staked, axis=0), held_back)
        crossings = np.flatnonzero(wealth >= self.threshold)
        used = int(crossings[0]) + 1 if crossings.size else len(pairs)
        complete = known[:used].all(axis=1)
        self._staked, self.log_wealth = staked[:, used - 1], float(wealth[used - 1])
        self.items += used
        self.errors += used - int(complete.sum())
        self.recent = np.vstack([self.recent, pairs[:used][complete]])[-self._witnesses.memory :]
        self.alarm_at = self.items if crossings.size else None

    def state(self) -> dict[str, Any]:
        """Everything that `restore` needs to carry on exactly, as JSON."""
        plain = {
            name: getattr(self, name) for name in ("items", "errors", "alarm_at", "log_wealth")
        }
        arrays = {"recent": self.recent.tolist(), "staked": self._staked.tolist()}
        return {**plain, **arrays, "witnesses": self._witnesses.state() if self._fitted else None}

    def restore(self, state: dict[str, Any]) -> None:
        self.items, self.errors = state["items"], state["errors"]
        self.alarm_at, self.log_wealth = state["alarm_at"], state["log_wealth"]
        self.recent = np.array(state["recent"], float).reshape(-1, 2)
        self._staked = np.array(state["staked"], float)
        self._fitted = state["witnesses"] is not None
        if self._fitted:
            self._witnesses.restore(state["witnesses"])


def calibrated_tolerance(pairs: Floats, kind: type[Witnesses]) -> tuple[float, float]:
    """A tolerance that allows the change in `pairs`, and that change's estimated distance.

    As in the paper, the distance is a fitted witness's gain on pairs that it has not seen. An
    estimate is too low half the time and a watch never ends, so two standard errors are added.
    """
    pairs = pairs[~np.isnan(pairs).any(axis=1)]
    if len(pairs) < _FEWEST_TO_CALIBRATE:
        raise InputError(
            f"Calibrating takes at least {_FEWEST_TO_CALIBRATE} complete pairs, and there are "
            f"{len(pairs)}. Score more items."
        )
    pairs = np.random.default_rng(0).permutation(pairs)[: 10 * kind.memory]
    folds = np.arange(len(pairs)) % _CALIBRATION_FOLDS
    gains = np.zeros(len(pairs))
    for fold in range(_CALIBRATION_FOLDS):
        witnesses = kind()
        witnesses.fit(pairs[folds != fold][-kind.memory :])
        baseline, candidate = (witnesses.values(side)[0] for side in pairs[folds == fold].T)
        gains[folds == fold] = (baseline - candidate) / witnesses.distance_unit
    distance = max(float(gains.mean()), 0.0)
    margin = 2 * float(gains.std(ddof=1)) / math.sqrt(len(gains))
    return round(min(distance + margin, 0.99), 4), distance
