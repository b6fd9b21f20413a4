"""False alarms and delays of `assay watch`, by simulation.

python -m benchmarks.watch_statistics [--bettor network] [--runs N]
"""

import argparse

import numpy as np

from assay.stats import ShiftTest
from assay.stats.shift import HistogramWitnesses


def coins(baseline, candidate):
    return lambda rng, size: (rng.random(size) < baseline, rng.random(size) < candidate)


def same_skewed(rng, size):
    return rng.beta(0.3, 4, size), rng.beta(0.3, 4, size)


def constant_against_coin(rng, size):
    return np.full(size, 0.5), rng.random(size) < 0.5


def late_shift(rng, size):
    candidate = np.where(np.arange(size) < size / 2, 0.3, 0.5)
    return coins(0.3, candidate)(rng, size)


# Name, stream, pairs, tolerance.
NULLS = [
    ("0.3 against 0.3", coins(0.3, 0.3), 10_000, 0),
    ("one skewed distribution", same_skewed, 10_000, 0),
    ("0.3 against 0.5, at tolerance 0.2", coins(0.3, 0.5), 10_000, 0.2),
]
SHIFTS = [
    ("constant 0.5 against a fair coin", constant_against_coin, 1000, 0),
    ("0.3 against 0.5", coins(0.3, 0.5), 1000, 0),
    ("0.3 becomes 0.5 at pair 5,000, tolerance 0.05", late_shift, 10_000, 0.05),
]


def alarms(draw, size, tolerance, runs, kind=HistogramWitnesses):
    """The pair at which each run that raised the alarm did so."""
    rng = np.random.default_rng(0)
    tests = [ShiftTest(tolerance, witnesses=kind()) for _ in range(runs)]
    for test in tests:
        test.update(*draw(rng, size))
    return [test.alarm_at for test in tests if test.alarm_at]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bettor", choices=["histogram", "network"], default="histogram")
    parser.add_argument("--runs", type=int, default=500)
    arguments = parser.parse_args()
    kind = HistogramWitnesses
    if arguments.bettor == "network":
        from assay.gate.watching.network import NetworkWitness as kind
    for name, *stream in SHIFTS + NULLS:
        raised = alarms(*stream, arguments.runs, kind)
        median = f", median at pair {np.median(raised):.0f}" if raised else ""
        print(f"{name}: {len(raised)} alarms in {arguments.runs}{median}", flush=True)


if __name__ == "__main__":
    main()
