"""Weighting peer reviewers by consistency ranks models better than equal votes do.

Ten simulated models are ranked in three worlds. The abler ones review better, as PiCO assumes; or
worse; or, in the control, all review alike.

--data is a suite with short right answers, such as examples/demo/facts.jsonl. Four small real
models answer 20 of its prompts and review each other. The right answers, which they never see,
give the true ranking, and show whether the abler ones do review better.
"""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
from scipy import special, stats

import assay
from assay.data.suite import read_suite
from assay.stats.bradley_terry import Games
from assay.stats.peer_review import Reviews, weigh_reviewers

ABILITY = np.linspace(1, -1, 10)
WORLDS = {
    "abler models review better": np.linspace(1, 0, 10),
    "abler models review worse": np.linspace(0, 1, 10),
    "control, all review alike": np.full(10, 0.5),
}
POOL = [
    *("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M-Instruct"),
    *("google/flan-t5-small", "google/flan-t5-base"),
]


def world(reliability, rng, count=20_000):
    """A reviewer goes by ability as far as it is reliable, and otherwise by style."""
    style = rng.standard_normal(10)
    left, right, reviewers = rng.random((count, 10)).argsort(1)[:, :3].T
    trust = reliability[reviewers]
    odds = 2 * trust * (ABILITY[left] - ABILITY[right]) + (1 - trust) * (style[left] - style[right])
    return Games(left, right, 1.0 * (rng.random(count) < special.expit(odds)), 10), reviewers


def trial(reliability, seed):
    """Spearman with ability: equal weights, PiCO without and with removal. Then its Pearson."""
    reviews = Reviews.of(*world(reliability, np.random.default_rng(seed)))
    kept, pruned = weigh_reviewers(reviews, 0), weigh_reviewers(reviews, 0.6)
    scores = (reviews.scores(np.ones(10)), kept.scores, pruned.scores)
    return [*(stats.spearmanr(each, ABILITY)[0] for each in scores), kept.correlation]


def mean(values):
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{np.mean(values):.2f} ± {margin:.2f}"


def simulated(seeds):
    for name, reliability in WORLDS.items():
        equal, kept, pruned, pearson = np.array([trial(reliability, x) for x in seeds]).T
        print(f"{name}: Spearman {mean(equal)} with equal weights; Pearson {pearson.mean():.3f}")
        for label, found in (("PiCO", kept), ("PiCO with removal", pruned)):
            print(
                f"  {label}: {mean(found)}, a change of {mean(found - equal)}; better in "
                f"{(found > equal + 1e-9).sum()} and worse in {(found < equal - 1e-9).sum()} "
                f"of {len(seeds)} seeds"
            )


def share(flags):
    ends = stats.binomtest(sum(flags), len(flags)).proportion_ci() if flags else (0, 1)
    return f"{sum(flags)} of {len(flags)} ({ends[0]:.2f} to {ends[1]:.2f})"


def real(suite, seed):
    with tempfile.TemporaryDirectory() as name:
        report = assay.judge_rank(
            models=POOL, suite=suite, items=20, max_tokens=24, seed=seed, out=name
        )
        answers, reviews = (
            list(map(json.loads, Path(name, file).read_text().splitlines()))
            for file in ("answers.jsonl", "judgments.jsonl")
        )
    key = {item.id: item.answers for item in read_suite(suite, as_choices=False).items}
    right = {
        (row["model"], row["item"]): any(
            re.search(rf"\b{re.escape(each)}\b", row.get("reply", ""), re.I)
            for each in key[row["item"]]
        )
        for row in answers
    }
    accuracy, found = [], report.findings[: len(POOL)]
    for model in found:
        own = [flag for (author, _), flag in right.items() if author == model.name]
        telling = [
            right.get((row.get(row["winner"]), row["item"]), False)
            for row in reviews
            if row["judge"] == model.name
            and right[row["left"], row["item"]] != right[row["right"], row["item"]]
        ]
        accuracy.append(np.mean(own))
        print(f"{model.name}: {model.summary}")
        print(f"  answers rightly {share(own)}; prefers right to wrong {share(telling)}")
    for label, scores in (
        ("Bradley-Terry", [each.value for each in found]),
        ("PiCO", [each.details["PiCO score"] for each in found]),
    ):
        print(f"{label}: Spearman {stats.spearmanr(scores, accuracy)[0]:.2f} with accuracy")
    print(report.findings[-1].summary, *report.warnings, sep="\n")


def run(data, seed):
    simulated(range(seed, seed + (50 if data else 3)))
    if data:
        real(data, seed)
