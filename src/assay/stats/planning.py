"""How many items a verdict takes, and how likely it is."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from assay.stats.betting import bettor

_LONGEST_SIMULATION = 20_000
_MOST_ITEMS_WORTH_NAMING = 1_000_000
# Learning the best stake costs items; benchmarks/gate_statistics.py measures about this much.
_COST_OF_LEARNING = 1.2


@dataclass(frozen=True)
class Forecast:
    passes: float
    fails: float
    median_items: int


def forecast(
    worse: float,
    better: float,
    step: float = 1.0,
    *,
    tolerance: float,
    alpha: float,
    checks: int,
    items: int,
) -> Forecast:
    """Simulate the gate where shares of items get `worse` or `better` by `step` of the range."""
    runs = 1000
    rng = np.random.default_rng(0)
    passing = bettor(np.full(runs, -tolerance), alpha, items)
    failing = bettor(np.full(runs, tolerance), alpha / checks, items)
    verdicts = np.zeros(runs)
    used = np.full(runs, items)
    for count in range(1, min(items, _LONGEST_SIMULATION) + 1):
        draws = rng.random(runs)
        changes = step * ((draws > 1 - better).astype(float) - (draws < worse))
        passing.observe(changes)
        failing.observe(-changes)
        decided = (verdicts == 0) & (passing.rejected | failing.rejected)
        verdicts[decided] = np.where(failing.rejected, -1, 1)[decided]
        used[decided] = count
        if verdicts.all():
            break
    return Forecast(
        float(np.mean(verdicts > 0)), float(np.mean(verdicts < 0)), int(np.median(used))
    )


def more_items_needed(
    worst: NDArray[np.float64],
    best: NDArray[np.float64],
    tolerance: float,
    alphas: tuple[float, float],
) -> int | None:
    """Roughly how many more items like these would give a verdict; `None` if no number would.

    `worst` and `best` bound each item's gain, and like `tolerance` are shares of the range.
    `alphas` are the levels for passing and for failing.
    """
    needed = math.inf
    for gains, largest_loss, alpha in (
        (worst + tolerance, 1 - tolerance, alphas[0]),
        (-best - tolerance, 1 + tolerance, alphas[1]),
    ):
        if gains.size and gains.mean() > 0:
            stakes = np.geomspace(1e-3, 0.9, 60) / largest_loss
            growth = max(float(np.log1p(stake * gains).mean()) for stake in stakes)
            if growth > 0:
                needed = min(needed, -_COST_OF_LEARNING * math.log(alpha) / growth)
    if needed > _MOST_ITEMS_WORTH_NAMING:
        return None
    # Luck may have run against a suite that is already large enough on average.
    more = max(needed - worst.size, worst.size / 4, 10)
    return int(float(f"{more:.2g}"))
