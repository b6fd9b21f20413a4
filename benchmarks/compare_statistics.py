"""Error rates of `assay compare` by simulation, and its width and means on real results.

python -m benchmarks.compare_statistics [--runs N] [--gsm8k FILE] [--alpacaeval FILE]
"""

import argparse
import json
from collections import Counter
from csv import DictReader
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy import stats

import assay
from assay.stats.single_look import gaffke_interval
from benchmarks.gate_statistics import TOLERANCE, flips


def many_flips(rng, size):
    return flips(rng, size, 0.2 + TOLERANCE, 0.2)


def rare_flips(rng, size):
    return flips(rng, size, TOLERANCE, 0)


def rare_flips_both_ways(rng, size):
    return flips(rng, size, TOLERANCE + 0.01, 0.01)


def skewed_losses(rng, size):
    """Most scores barely move, and a few collapse."""
    return -rng.beta(0.1, 0.1 / TOLERANCE - 0.1, size)


def skewed_gains(rng, size):
    """Most scores fall by 0.1, and a few leap."""
    return rng.beta(0.1, 0.1 / TOLERANCE - 0.1, size) - 2 * TOLERANCE


NULLS = [many_flips, rare_flips, rare_flips_both_ways, skewed_losses, skewed_gains]


def verdict(changes):
    low, high = gaffke_interval(changes, changes, (-1, 1), (0.05, 0.05))
    return "pass" if low > -TOLERANCE else "fail" if high < -TOLERANCE else "undecided"


@cache
def verdict_of_flips(counts):
    return verdict(np.repeat([-1.0, 0.0, 1.0], counts))


def verdict_counts(draw, size, runs):
    rng = np.random.default_rng(0)
    return Counter(
        verdict_of_flips(tuple(np.bincount(changes.astype(int) + 1, minlength=3)))
        if "flips" in draw.__name__
        else verdict(changes)
        for changes in (draw(rng, size) for _ in range(runs))
    )


def widths(path, scores, **options):
    """Our width over the paired normal interval's, for each ordered pair of models."""
    ratios = {}
    for names in permutations(scores, 2):
        finding = assay.compare(
            path, baseline_name=names[0], candidate_name=names[1], **options
        ).findings[0]
        changes = np.subtract(scores[names[1]], scores[names[0]])
        normal = 2 * stats.norm.ppf(0.5 + finding.level / 2) * stats.sem(changes)
        ratios[names] = (finding.interval[1] - finding.interval[0]) / normal
    worst = max(ratios, key=ratios.get)
    print(
        f"{Path(path).name}: {len(ratios)} pairs, median {np.median(list(ratios.values())):.3f}, "
        f"widest {ratios[worst]:.3f} {worst}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000)
    parser.add_argument("--gsm8k", help="example_model_solutions.jsonl")
    parser.add_argument("--alpacaeval", help="a table of model, instruction_id and preference")
    arguments = parser.parse_args()
    if arguments.gsm8k:
        rows = list(map(json.loads, Path(arguments.gsm8k).read_text().splitlines()))
        models = [name for name, value in rows[0].items() if isinstance(value, dict)]
        widths(arguments.gsm8k, {m: [float(row[m]["is_correct"]) for row in rows] for m in models})
    if arguments.alpacaeval:
        widths(arguments.alpacaeval, preferences(arguments.alpacaeval), range=(1, 2))
    for draw in NULLS if arguments.runs else ():
        for size in (20, 50, 200, 2000):
            counts = verdict_counts(draw, size, arguments.runs)
            rates = ", ".join(
                f"{counts[each] / arguments.runs:.1%} {each}" for each in ("pass", "fail")
            )
            print(f"{draw.__name__}, {size}: {rates}", flush=True)


def preferences(path):
    """Each model's AlpacaEval preferences, in order of instruction."""
    scores = {}
    rows = DictReader(Path(path).read_text().splitlines())
    for row in sorted(rows, key=lambda row: int(row["instruction_id"])):
        scores.setdefault(row["model"], []).append(float(row["preference"]))
    return scores


if __name__ == "__main__":
    main()
