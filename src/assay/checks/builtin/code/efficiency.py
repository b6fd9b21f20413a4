"""ENAMEL's formulas."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from statistics import median


def hodges_lehmann(times: Sequence[float]) -> float:
    """The median of the means of all pairs, which one slow run does not move."""
    return median((one + other) / 2 for one, other in combinations_with_replacement(times, 2))


def level_scores(times: Sequence[float], reference: Sequence[float], factor: float) -> list[float]:
    """1 at the reference's time, and 0 from the limit on, so a censored time need not be known.

    `times` ends before the first level that met the limit.
    """
    limit = factor * max(reference)
    scores = [
        max(0, limit - own) / (limit - best) for own, best in zip(times, reference, strict=False)
    ]
    return scores + [0.0] * (len(reference) - len(times))


def best_of(scores: Sequence[float], k: int) -> float:
    """The mean, over all subsets of `k` scores, of the best one: eff@k, or for 0 and 1 pass@k."""
    ordered = sorted(scores)
    total, weight = 0.0, k / len(ordered)
    for rank in range(len(ordered), k - 1, -1):
        total += weight * ordered[rank - 1]
        weight *= (rank - k) / max(rank - 1, 1)
    return total
