"""Betting finds a change in behaviour within hundreds of pairs, with few false alarms.

--data is AlpacaEval 2's per-item results, as a CSV of model, instruction_id and preference.
Each run streams the instructions in a new order. The control swaps each pair's sides at random,
which makes the null exactly true. The baseline is a Kolmogorov-Smirnov test read after each batch.
"""

import warnings
from functools import partial

import numpy as np
from scipy import stats

from assay.gate.watching.network import NetworkWitness
from assay.stats import ShiftTest, mean_interval
from assay.stats.shift import HistogramWitnesses, calibrated_tolerance
from benchmarks.compare_statistics import preferences

ACCEPTABLE = ("vicuna-13b-v1.5", "vicuna-13b-v1.5-togetherai")
CHANGES = [("claude-2.1", "claude-2.1_concise"), ("claude-2", "claude-2.1")]


def betting(kind, pairs, acceptable):
    tolerance = 0 if acceptable is None else calibrated_tolerance(acceptable, kind)[0]
    test = ShiftTest(tolerance, witnesses=kind())
    test.update(*pairs.T)
    return test.alarm_at


def repeated_ks(pairs, _):
    with warnings.catch_warnings(action="ignore"):
        looks = range(25, len(pairs) + 1, 25)
        return next((n for n in looks if stats.ks_2samp(*pairs[:n].T).pvalue < 0.05), None)


def run(data, seed):
    if data:
        scores, runs = {name: np.array(each) - 1 for name, each in preferences(data).items()}, 40
    else:
        rng, runs = np.random.default_rng(seed), 1
        shapes = dict.fromkeys([*ACCEPTABLE, *CHANGES[1]], 2) | {CHANGES[0][1]: 0.5}
        scores = {name: rng.beta(shape, 2, 220) for name, shape in shapes.items()}

    def stream(names, rng):
        return rng.permutation(np.column_stack([scores[name] for name in names]))

    def control(rng):
        return rng.permuted(stream(CHANGES[0], rng), axis=1), None

    def other_host(rng):
        return np.array_split(stream(ACCEPTABLE, rng), 2)

    cases = {"control": control, "another host, calibrated on the other half": other_host}
    for names in CHANGES:
        cases[" to ".join(names)] = lambda rng, names=names: (stream(names, rng), None)
    methods = {
        "network": partial(betting, NetworkWitness),
        "histogram": partial(betting, HistogramWitnesses),
        "repeated KS": repeated_ks,
    }
    for case, draw in cases.items():
        for name, method in methods.items():
            found = [method(*draw(np.random.default_rng(seed + n))) for n in range(runs)]
            raised = list(filter(None, found))
            low, high = mean_interval([bool(each) for each in found])
            median = f", median pair {np.median(raised):.0f}" if raised else ""
            print(
                f"{case}; {name}: {len(raised)}/{runs} ({low:.2f} to {high:.2f}){median}",
                flush=True,
            )
