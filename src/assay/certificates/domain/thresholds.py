"""Choosing the threshold, and what then holds of the rejection rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from assay.core.errors import InputError
from assay.stats.rates import rate_interval

# So that rounding leaves a certificate on the right side of its target.
_HAIR = 1e-9


@dataclass(frozen=True)
class Rate:
    rejected: int
    items: int
    interval: tuple[float, float]

    @property
    def value(self) -> float:
        return self.rejected / self.items


def rejection_rate(ratios: Sequence[float], threshold: float, alpha: float) -> Rate:
    """For a threshold that was chosen without these ratios."""
    rejected = sum(ratio > threshold for ratio in ratios)
    return Rate(rejected, len(ratios), rate_interval(rejected, len(ratios), alpha))


def spare_rejections(items: int, target: float, alpha: float) -> int:
    """The most held-out items that may be rejected, if the true rate is to be within `target`."""
    counts = np.arange(items)
    allowed = int((special.bdtr(counts, items, target) <= alpha).sum()) - 1
    if allowed < 0:
        needed = math.ceil(math.log(alpha) / math.log1p(-target))
        raise InputError(
            f"Showing a rejection rate of at most {target:g} takes {needed:,} held-out passages, "
            f"and there are {items:,}. Give more text, or raise --rejection, --held-out or "
            "--items."
        )
    return allowed


def for_rejection(ratios: Sequence[float], target: float, alpha: float) -> tuple[float, Rate]:
    """The lowest threshold that rejects at most `target` of new items, with confidence 1 - alpha.

    It is Wilks's tolerance limit: with m of n independent ratios above it, the true rate is no
    larger in distribution than Beta(m + 1, n - m). The paper takes the plain quantile, whose true
    rate misses its target half of the time.
    """
    allowed = spare_rejections(len(ratios), target, alpha)
    threshold = sorted(ratios)[-allowed - 1]
    # Ties can leave fewer above it, but the bound is that of its rank.
    highest = float(special.betainccinv(allowed + 1, len(ratios) - allowed, alpha))
    rejected = sum(ratio > threshold for ratio in ratios)
    return threshold, Rate(rejected, len(ratios), (0.0, highest))


def for_epsilon(
    lengths: Sequence[int], log2_guides: Sequence[float], epsilon: float, attempts: int
) -> float:
    """The highest threshold at which no text's certificate is above `epsilon`."""
    room = math.log2(epsilon) - math.log2(attempts)
    return min((room - bits) / n for n, bits in zip(lengths, log2_guides, strict=True)) - _HAIR
