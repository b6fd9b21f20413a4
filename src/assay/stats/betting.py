r"""One-sided tests by betting, for observations in [-1, 1].

Against the null that the mean is at most m, wealth starts at 1 and is multiplied by
:math:`1 + \lambda_t (x_t - m)`. The stake :math:`\lambda_t` depends on earlier observations only
and keeps wealth positive, so under the null wealth is a supermartingale, and by Ville's
inequality it ever reaches 1/alpha with probability at most alpha.

A bettor's `null`, or its observations, may be an array: many nulls, or many streams.

Reference:
    Waudby-Smith and Ramdas (2024), "Estimating means of bounded random variables by betting".
    The stake for a known horizon is not from the paper.
"""

import math
from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any

import numpy as np

_SAFE_SHARE = 0.9
_PRIOR_VARIANCE = 1.0
_CONSTANT_STAKES = 24
_HOPE = 1.0  # In standard errors.
# Plain floats are ten times quicker than NumPy for a single null.
_FLOAT_MATH = SimpleNamespace(maximum=max, minimum=min, sqrt=math.sqrt, log1p=math.log1p)


class Bettor(ABC):
    def __init__(self, null: Any, alpha: float) -> None:
        self._null = null
        self._target = -math.log(alpha)
        self._gain: Any = 0.0
        self._squared_gain: Any = _PRIOR_VARIANCE
        self._count = 0
        self.log_wealth: Any = 0.0
        self.rejected: Any = False

    def observe(self, value: Any) -> None:
        gain = value - self._null
        self._bet(gain)
        self._gain += gain
        self._squared_gain += gain * gain
        self._count += 1
        # A lucky late streak could otherwise reject a null that the observed mean agrees with.
        self.rejected |= (self.log_wealth >= self._target) & (self._gain > 0)

    def hopeful_wait(self) -> float:
        """Observations until a single null is rejected, were the mean well above its estimate."""
        if not self._count:
            return 0.0
        square = self._squared_gain / self._count
        mean = self._gain / self._count + _HOPE * math.sqrt(square / self._count)
        if mean <= 0:
            return math.inf
        stake = min(mean / square, _SAFE_SHARE / (1 + self._null))
        growth = stake * mean - stake**2 * square / 2
        return float(max(self._target - self.log_wealth, 0.0) / growth)

    @abstractmethod
    def _bet(self, gain: Any) -> None:
        """Update `log_wealth` with a stake that does not depend on `gain`."""


class HorizonBettor(Bettor):
    """Stakes the larger of half Kelly and what would reach 1/alpha by the last observation."""

    def __init__(self, null: Any, alpha: float, horizon: int) -> None:
        super().__init__(null, alpha)
        self._math: Any = np if isinstance(null, np.ndarray) else _FLOAT_MATH
        self._horizon = horizon
        self._largest_stake = _SAFE_SHARE / (1 + null)

    def _bet(self, gain: Any) -> None:
        ops = self._math
        stake = ops.maximum(self._gain, 0.0) / (2 * self._squared_gain)
        if (left := self._horizon - self._count) > 0:
            missing = ops.maximum(self._target - self.log_wealth, 0.0)
            variance = self._squared_gain / (self._count + 1)
            stake = ops.maximum(stake, ops.sqrt(2 * missing / (left * variance)))
        self.log_wealth += ops.log1p(ops.minimum(stake, self._largest_stake) * gain)


class MixtureBettor(Bettor):
    """Spreads wealth over constant stakes, for a stream of unknown length.

    As shares of the largest safe stake they follow Beta(0.7, 0.5): an arcsine law tilted towards
    the large stakes that settle an unchanged model.
    """

    def __init__(self, null: Any, alpha: float) -> None:
        from scipy.special import betaincinv  # Slow to import, and an audit has a horizon.

        super().__init__(null, alpha)
        shares = betaincinv(0.7, 0.5, (np.arange(_CONSTANT_STAKES) + 0.5) / _CONSTANT_STAKES)
        self._stakes = np.divide.outer(shares, 1 + null)
        self._holdings = np.full(self._stakes.shape, 1 / _CONSTANT_STAKES)

    def _bet(self, gain: Any) -> None:
        self._holdings *= 1 + self._stakes * gain
        growth = self._holdings.sum(axis=0)
        self._holdings /= growth
        self.log_wealth += np.log(growth)


def bettor(null: Any, alpha: float, horizon: int | None) -> Bettor:
    return MixtureBettor(null, alpha) if horizon is None else HorizonBettor(null, alpha, horizon)
