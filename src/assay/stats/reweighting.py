"""The worst mean of some losses, over all weights near to even ones."""

import numpy as np

from assay.stats.arguments import Floats


def _pole(losses: Floats, divergence: float, ceiling: float) -> float:
    """How far above `ceiling` the dual's minimum lies."""
    from scipy.optimize import brentq

    def surplus(log_gap: float) -> float:
        gaps = ceiling - losses + np.exp(log_gap)
        return float(np.log(np.mean(1 / gaps)) + np.log(gaps).mean() - divergence)

    scale = np.log(ceiling - losses.min())
    low, high = scale - 300, scale + 30
    if surplus(low) <= 0 or surplus(high) >= 0:
        return float(np.exp(low if surplus(low) <= 0 else high))
    return float(np.exp(brentq(surplus, low, high)))


def worst_weights(losses: Floats, divergence: float) -> Floats:
    """The weights p with the highest mean loss, such that KL(even ‖ p) is at most `divergence`.

    >>> worst_weights(np.array([0.0, 1.0]), 0.1).round(3).tolist()
    [0.287, 0.713]
    """
    if not (divergence and np.ptp(losses)):
        return np.full(len(losses), 1 / len(losses))
    weights: Floats = 1 / (losses.max() - losses + _pole(losses, divergence, losses.max()))
    return np.asarray(weights / weights.sum())


def worst_mean(losses: Floats, divergence: float, ceiling: float) -> float:
    """As above, where weight may also go to unseen losses of up to `ceiling`.

    With n independent losses and a divergence of ln(1 / alpha) / n, it bounds the mean of losses
    that are 0 or `ceiling`, except with probability alpha. That is Chernoff's bound.
    """
    if not divergence or losses.min() >= ceiling:
        return float(losses.mean())
    gap = _pole(losses, divergence, ceiling)
    return float(ceiling + gap - np.exp(np.log(ceiling - losses + gap).mean() - divergence))
