"""Error rates, power and speed of the gate's test, by simulation.

python -m benchmarks.gate_statistics [--runs N]
"""

import argparse
import math
from collections import Counter

import numpy as np

from assay.stats import PairedTest

TOLERANCE = 0.05
# P(worse), P(better), and the items that the best constant bet needs at tolerance 0.02.
SPEED_CASES = [
    (0.25, 0.05, 50),
    (0.15, 0.05, 176),
    (0.09, 0.03, 421),
    (0.0, 0.0, 148),
    (0.01, 0.01, 393),
    (0.05, 0.05, 1521),
    (0.05, 0.10, 184),
]


def flips(rng, size, worse, better):
    draws = rng.random(size)
    return (draws > 1 - better).astype(float) - (draws < worse)


def exact(changes):
    return changes, changes


def many_flips(rng, size):
    return exact(flips(rng, size, 0.2 + TOLERANCE, 0.2))


def rare_flips(rng, size):
    return exact(flips(rng, size, TOLERANCE, 0))


def unequal_groups(rng, size):
    """Groups of 1 to 20 rows. Rows of a group mostly flip together, and large groups flip more."""
    rows = rng.choice([1, 3, 20], size, p=[0.5, 0.25, 0.25])
    shared = flips(rng, size, 0.1 + TOLERANCE / 0.8 * np.where(rows == 20, 2.5, 0.5), 0.1)
    return exact(shared * rng.binomial(rows, 0.8) / rows)


def errors_on_hard_items(rng, size):
    """The candidate errors on a fifth of the items it would lose; dropping them would pass it."""
    changes = flips(rng, size, 0.05 + TOLERANCE, 0.05)
    errored = (changes < 0) & (rng.random(size) < 0.2)
    return changes, np.where(errored, 0.0, changes)


def baseline_errors_on_hard_items(rng, size):
    """The baseline errors on a fifth of the items it would lose; dropping them would fail."""
    changes = flips(rng, size, 0.05 + TOLERANCE, 0.05)
    errored = (changes > 0) & (rng.random(size) < 0.2)
    return np.where(errored, 0.0, changes), changes


NULLS = [
    many_flips,
    rare_flips,
    unequal_groups,
    errors_on_hard_items,
    baseline_errors_on_hard_items,
]


def run(bounds, **settings):
    test = PairedTest(**settings)
    for least, most in zip(bounds[0].tolist(), bounds[1].tolist(), strict=True):
        test.update_change(least, most)
        if test.verdict != "undecided":
            break
    return test


def verdict_counts(draw, size, runs, seed=0):
    rng = np.random.default_rng(seed)
    return Counter(run(draw(rng, size), horizon=size).verdict for _ in range(runs))


def wrong_fails_of_eight_checks(size, runs, seed=0):
    rng = np.random.default_rng(seed)
    return sum(
        any(run(many_flips(rng, size), horizon=size, checks=8).verdict == "fail" for _ in range(8))
        for _ in range(runs)
    )


def equal_model_pass_rate(runs, seed=0):
    counts = verdict_counts(lambda rng, size: exact(flips(rng, size, 0.05, 0.05)), 400, runs, seed)
    return counts["pass"] / runs


def median_items(worse, better, bound, runs, seed=0):
    rng = np.random.default_rng(seed)
    # Only the median matters, so a run may be cut off well above it.
    tests = (run(exact(flips(rng, 2 * bound, worse, better)), tolerance=0.02) for _ in range(runs))
    return float(np.median([test.items for test in tests]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    print(f"equal model passes: {equal_model_pass_rate(runs):.3f}", flush=True)
    ratios = []
    for worse, better, bound in SPEED_CASES:
        median = median_items(worse, better, bound, runs)
        ratios.append(median / bound)
        print(f"{worse}, {better}: median {median:.0f}, {ratios[-1]:.2f} of the bound", flush=True)
    print(f"geometric mean: {math.prod(ratios) ** (1 / len(ratios)):.2f}")
    for size in (400, 5000):
        for draw in NULLS:
            counts = verdict_counts(draw, size, runs)
            print(f"{draw.__name__}, {size}: {counts['pass']} passes, {counts['fail']} fails")
        print(f"8 checks, {size}: {wrong_fails_of_eight_checks(size, runs)} fails", flush=True)


if __name__ == "__main__":
    main()
