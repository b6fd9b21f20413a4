"""Properties that ignore the elements' names, from the probabilities at random quantiles.

Each is the mean of a monotone function of Q(x), for x drawn from Q. One band around the empirical
distribution of Q(x) (Dvoretzky, Kiefer and Wolfowitz, with Massart's constant) therefore bounds
them all at once. Each bound is then widened to hold for every D within ε of Q.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from assay.certificates.distribution.tree import Integers
from assay.stats.arguments import Floats

_ROUNDING = 1e-9


def quantiles_needed(band: float, alpha: float) -> int:
    return math.ceil(math.log(2 / alpha) / (2 * band**2))


@dataclass(frozen=True)
class Bounded:
    """An estimate for the claim, and bounds for the sampled distribution."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Profile:
    """How much of Q's mass lies on elements of each probability, to within `band`."""

    size: int
    chances: Floats
    """Rising."""
    weights: Floats
    band: float

    @classmethod
    def sampled(cls, size: int, chances: Floats, band: float) -> Self:
        values, counts = np.unique(chances, return_counts=True)
        return cls(size, values, counts / counts.sum(), band)

    @classmethod
    def exact(cls, masses: Integers) -> Self:
        values, counts = np.unique(masses[masses > 0] / masses.sum(), return_counts=True)
        return cls(len(masses), values, values * counts, 0.0)

    def shifted(self, direction: int) -> tuple[Floats, Floats]:
        """Probabilities and weights at the band's edge: −1 for the lightest, 1 for the heaviest."""
        below = np.cumsum(np.concatenate([[0], self.weights]))
        below = np.clip(below - direction * self.band, 0, 1)
        return np.concatenate([[0], self.chances, [1]]), np.diff(below, prepend=0, append=1)

    def excess(self, levels: Floats, direction: int) -> Floats:
        """Σ max(Q − θ, 0) for each level θ. It is the most that Q(A) − θ |A| can be over sets A,
        so it moves by no more than the distance between two distributions."""
        chances, weights = self.shifted(direction)
        chances, weights = chances[1:], weights[1:]
        mass, count = (
            np.append(np.cumsum(each[::-1])[::-1], 0) for each in (weights, weights / chances)
        )
        first = np.searchsorted(chances, levels, "right")
        excess: Floats = mass[first] - levels * count[first]
        return excess


def distance_from_uniform(profile: Profile, epsilon: float) -> Bounded:
    """Total variation: the excess over 1 / N."""
    level = np.array([1 / profile.size])
    low, middle, high = (float(profile.excess(level, side)[0]) for side in (-1, 0, 1))
    return _within(middle, low - epsilon, high + epsilon, 1 - 1 / profile.size)


def entropy(profile: Profile, epsilon: float) -> Bounded:
    """In bits.

    Probabilities are raised to a floor of band / N, which hides at most band / e nats. Between
    distributions ε apart, entropy differs by at most ε log(N − 1) + h(ε) (Fannes, Audenaert).
    """
    size, floor = profile.size, max(profile.band / profile.size, 1e-300)
    low, middle, high = (
        float(-weights @ np.log(np.maximum(chances, floor)))
        for chances, weights in map(profile.shifted, (1, 0, -1))
    )
    apart = min(epsilon, 1 - 1 / size)
    carried = apart * math.log(size - 1) + float(special.entr([apart, 1 - apart]).sum())
    ends = middle, low - carried, high + profile.band / math.e + carried, math.log(size)
    return _within(*(end / math.log(2) for end in ends))


def support_size(profile: Profile, epsilon: float, least: float | None) -> Bounded:
    """Elements that can occur.

    The support holds all of D, so at every level θ it has at least (1 − excess) / θ elements.
    Any distribution is close to one with full support, so an upper bound needs a promise: where no
    probability lies between 0 and `least`, the support has exactly (1 − excess) / least elements.
    """
    levels = np.append(profile.chances, least or 1.0)
    low = max(1.0, float(((1 - epsilon - profile.excess(levels, 1)) / levels).max()))
    high = float(profile.size)
    if least is not None:
        excess = max(0.0, float(profile.excess(np.array([least]), -1)[0]) - epsilon)
        high = min(high, (1 - excess) / least)
    return Bounded(
        min(profile.size, round(float((profile.weights / profile.chances).sum()))),
        math.ceil(low * (1 - _ROUNDING)),
        math.floor(high * (1 + _ROUNDING)),
    )


def _within(estimate: float, low: float, high: float, most: float) -> Bounded:
    ends = np.clip([estimate, low - _ROUNDING, high + _ROUNDING], 0, most)
    return Bounded(*ends.tolist())
