"""The gate's test: is the candidate worse by more than a tolerance?"""

from array import array
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from assay.core.errors import InputError
from assay.core.verdict import Verdict
from assay.stats.arguments import check_alpha, range_width, resolve_tolerance
from assay.stats.betting import bettor

# Ends of the interval, as shares of the range: finest where verdicts are decided.
_GRID = (
    np.unique(np.r_[np.arange(-990, 1000, 10), np.arange(-500, 500, 5), np.arange(-120, 120)])
    / 1000
)


class _LowerBound:
    """A lower confidence sequence for a mean in [-1, 1], with `threshold` among its values.

    The bound is the last grid point before the first one that stands unrejected. To pass the
    true mean it must reject the next grid point up, which is one test of a true null.
    """

    def __init__(self, threshold: float, alpha: float, horizon: int | None) -> None:
        self._threshold = threshold
        self._grid: NDArray[np.float64] = np.union1d(_GRID, [threshold])
        self._at_threshold = bettor(threshold, alpha, horizon)
        self._on_grid = bettor(self._grid, alpha, horizon)
        self._pending = array("d")

    def observe(self, value: float) -> None:
        self._at_threshold.observe(value)
        # The grid is needed rarely, so it catches up on demand.
        self._pending.append(value)

    def value(self) -> float:
        for observation in self._pending:
            self._on_grid.observe(observation)
        del self._pending[:]
        standing = np.flatnonzero(np.logical_not(self._on_grid.rejected))
        rejected = standing[0] if standing.size else self._grid.size
        return float(self._grid[rejected - 1]) if rejected else -1.0

    def hopeful_wait(self) -> float:
        return self._at_threshold.hopeful_wait()

    def cleared(self) -> bool:
        return bool(self._at_threshold.rejected) and self.value() >= self._threshold


class PairedTest:
    """An anytime-valid test of whether a candidate is worse than a baseline.

    It passes when the mean change is shown to be better than `-tolerance`, and fails when it is
    shown to be worse. You may read it after every pair and stop when you like: a wrong pass has
    probability at most `alpha`, and a wrong fail at most `alpha / checks`. The first verdict is
    final. Assumes that pairs are independent and arrive in an order unrelated to their scores.

    Args:
        tolerance: The largest acceptable drop, in the score's units. Default: 0.05 of the range.
        alpha: Greatest chance of each kind of wrong verdict.
        range: The lowest and highest possible score.
        horizon: How many pairs there will be, if known. It adds power, and never affects validity.
        checks: How many tests make up one decision, which fails if any of them does.
        lower_is_better: Whether a rise is the harm.

    Example:
        >>> test = PairedTest(tolerance=0.05, alpha=0.05, horizon=400)
        >>> while test.verdict == "undecided":
        ...     test.update(1, 0 if test.items % 3 == 0 else 1)
        >>> test.verdict, test.interval[1] <= -0.05
        ('fail', True)
    """

    def __init__(
        self,
        tolerance: float | None = None,
        alpha: float = 0.05,
        *,
        range: tuple[float, float] = (0.0, 1.0),
        horizon: int | None = None,
        checks: int = 1,
        lower_is_better: bool = False,
    ) -> None:
        check_alpha(alpha)
        for name, count in (("horizon", 1 if horizon is None else horizon), ("checks", checks)):
            if not (isinstance(count, Integral) and count >= 1):
                raise InputError(f"{name} must be a positive integer, got {count!r}.")
        self._range = range
        self._width = range_width(range)
        self._unit = -self._width if lower_is_better else self._width
        self.tolerance = resolve_tolerance(tolerance, self._width)
        self.level = round(1 - alpha - alpha / checks, 12)
        self.verdict: Verdict = "undecided"
        self.items = 0
        self.errors = 0
        self.decided_at: int | None = None
        share = self.tolerance / self._width
        self._gain = _LowerBound(-share, alpha, horizon)
        self._loss = _LowerBound(share, alpha / checks, horizon)
        self._least_total = self._most_total = 0.0

    def update(self, baseline_score: float | None, candidate_score: float | None) -> None:
        """Add one pair. `None` is an error, and counts against whichever verdict is tested."""
        baseline_low, baseline_high = self._possible(baseline_score)
        candidate_low, candidate_high = self._possible(candidate_score)
        self.update_change(candidate_low - baseline_high, candidate_high - baseline_low)

    def update_change(self, least: float, most: float) -> None:
        """Add a unit whose change is known only to lie between `least` and `most`."""
        limit = self._width * (1 + 1e-9)
        if not -limit <= least <= most <= limit:
            raise InputError(
                f"A change must lie within ±{self._width:g}, least first, got {least!r}, {most!r}."
            )
        self.items += 1
        self.errors += least < most
        self._least_total += least
        self._most_total += most
        worst, best = (least, most) if self._unit > 0 else (most, least)
        self._gain.observe(worst / self._unit)
        self._loss.observe(-best / self._unit)
        if self.decided_at is None:
            if self._loss.cleared():
                self.verdict, self.decided_at = "fail", self.items
            elif self._gain.cleared():
                self.verdict, self.decided_at = "pass", self.items

    def hopeful_wait(self) -> float:
        """Roughly the fewest further pairs that are likely to be needed: a size for a batch."""
        return min(self._gain.hopeful_wait(), self._loss.hopeful_wait())

    @property
    def interval(self) -> tuple[float, float]:
        """Bounds on the mean of candidate minus baseline, valid at all times at once.

        They are widened to hold the observed mean, which an early bound can exclude by chance.
        """
        ends = [self._gain.value() * self._unit, -self._loss.value() * self._unit]
        if self.items:
            ends += [self._least_total / self.items, self._most_total / self.items]
        return float(f"{min(ends):.12g}") + 0.0, float(f"{max(ends):.12g}") + 0.0

    def _possible(self, score: float | None) -> tuple[float, float]:
        if score is None:
            return self._range
        if not self._range[0] <= score <= self._range[1]:
            raise InputError(
                f"The score {score!r} lies outside the range {self._range!r}. "
                "Pass the true range, or None for an error."
            )
        return float(score), float(score)
