"""Ridge probes on many heads, chosen on some units and judged on others."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assay.stats.arguments import Floats

_PENALTY = 1.0


def ridge(vectors: Floats, labels: Floats) -> tuple[Floats, Floats]:
    """Weights and intercepts, from head by unit by size, for labels as unit by labelling."""
    centre = vectors.mean(1, keepdims=True)
    centred = (vectors - centre).astype(float)
    flipped = centred.swapaxes(1, 2)
    gram = flipped @ centred + _PENALTY * np.eye(vectors.shape[2])
    weights = np.asarray(np.linalg.solve(gram, flipped @ labels), float)
    return weights, labels.mean(0) - centre @ weights


def rank_correlation(one: Floats, other: Floats) -> Floats:
    """Spearman's, along the last axis but one. It is 0 where either side is constant."""
    from scipy.stats import rankdata

    first, second = (rankdata(x, axis=-2) - (x.shape[-2] + 1) / 2 for x in (one, other))
    sizes = np.sqrt((first**2).sum(-2) * (second**2).sum(-2))
    found: Floats = (first * second).sum(-2) / np.maximum(sizes, 1e-12)
    return found


def rank_interval(correlation: float, units: int) -> tuple[float, float]:
    """At 95%, by Fisher's transform with Bonett and Wright's variance (2000)."""
    middle = np.arctanh(np.clip(correlation, -1 + 1 / units**2, 1 - 1 / units**2))
    reach = 1.96 * np.sqrt((1 + correlation**2 / 2) / (units - 3))
    low, high = np.tanh([middle - reach, middle + reach])
    return min(float(low), correlation), max(float(high), correlation)


@dataclass(frozen=True)
class Probing:
    scores: Floats
    """Each head's correlation across two folds of the training units."""
    chosen: NDArray[np.intp]
    ensemble: float
    """On the held-out units, as is `best`."""
    best: float
    p_value: float


def probe(
    vectors: NDArray[Any],
    labels: Floats,
    held_out: int,
    top: int,
    shuffles: int = 199,
    seed: int = 0,
) -> Probing:
    """The first `held_out` units judge. Each shuffle of the labels chooses its heads anew."""
    rng = np.random.default_rng(seed)
    every = np.column_stack([labels, *(rng.permutation(labels) for _ in range(shuffles))])
    tested, taught = every[:held_out], every[held_out:]
    halves = slice(0, None, 2), slice(1, None, 2)
    scores = np.zeros((len(vectors), shuffles + 1))
    for head, own in enumerate(vectors[:, None, held_out:]):
        for fitted, judged in (halves, halves[::-1]):
            weights, intercept = ridge(own[:, fitted], taught[fitted])
            guesses = own[:, judged] @ weights + intercept
            scores[head] += rank_correlation(guesses, taught[judged])[0] / 2
    order = np.argsort(-scores, 0, kind="stable")[:top]
    total, first = np.zeros_like(tested), np.zeros_like(tested)
    for head in np.unique(order):
        weights, intercept = ridge(vectors[head, None, held_out:], taught)
        guesses = (vectors[head, None, :held_out] @ weights + intercept)[0]
        total += guesses * (order == head).any(0)
        first += guesses * (order[0] == head)
    found = rank_correlation(total, tested)
    best = float(rank_correlation(first, tested)[0])
    p_value = float((found >= found[0] - 1e-12).mean())
    return Probing(scores[:, 0], order[:, 0], float(found[0]), best, p_value)
