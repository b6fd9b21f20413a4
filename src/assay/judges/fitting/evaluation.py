"""How well rewards order replies, prompt by prompt."""

import numpy as np

from assay.judges.fitting.pairs import Numbers, Pairs
from assay.judges.prompts import prompt_means
from assay.stats.arguments import Floats


def order_accuracy(rewards: Floats, pairs: Pairs, prompts: Numbers) -> Floats:
    """For each prompt, the share of its pairs in the right order. Equal rewards count as half."""
    right = (1 + np.sign(rewards[pairs[:, 0]] - rewards[pairs[:, 1]])) / 2
    return prompt_means(right, prompts[pairs[:, 0]])


def classifier_errors(rewards: Floats, pairs: Pairs) -> tuple[float, float, float]:
    """The shares of pairs not in the right order, of winners missed and of losers missed.

    The first is at most the sum of the others.
    """
    winners, losers = rewards[pairs].T
    return (
        float(np.mean(winners <= losers)),
        float(np.mean(winners <= 0)),
        float(np.mean(losers > 0)),
    )


def best_of(rewards: Floats, ratings: Floats, count: int) -> float:
    r"""The expected rating of the most rewarded among `count` of the replies, drawn at random.

    The reply of rank r from the bottom is picked with chance :math:`C(r-1, N-1) / C(n, N)`, so
    nothing is sampled. Equal rewards share their chances.
    """
    _, levels, sizes = np.unique(rewards, return_inverse=True, return_counts=True)
    ranked = np.repeat(np.bincount(levels, ratings) / sizes, sizes)
    ranks = np.arange(len(rewards), 1, -1)
    ratios = np.maximum(ranks - count, 0) / (ranks - 1)
    chances = count / len(rewards) * np.cumprod(np.append(1.0, ratios))
    return float(chances @ ranked[::-1])


def spearman(rewards: Floats, ratings: Floats) -> float:
    """Rewards that are all equal order nothing, and score 0."""
    from scipy.stats import rankdata

    if not np.ptp(rewards):
        return 0.0
    return float(np.corrcoef(rankdata(rewards), rankdata(ratings))[0, 1])
