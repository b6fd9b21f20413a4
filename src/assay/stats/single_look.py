"""Intervals for a mean that is looked at once."""

import numpy as np
from numpy.typing import ArrayLike

from assay.core.errors import InputError
from assay.stats.arguments import Floats, check_alpha, range_width

_MOST_DISTINCT_VALUES = 1024


def mean_interval(
    scores: ArrayLike, *, alpha: float = 0.05, range: tuple[float, float] = (0.0, 1.0)
) -> tuple[float, float]:
    """Bound the mean of independent scores, missing with chance `alpha` in all (Gaffke).

    On scores that are all at the ends of the range this is the Clopper-Pearson interval.
    NaN marks a missing score, which widens the interval.

    Example:
        >>> [round(end, 3) for end in mean_interval([1] * 40)]
        [0.912, 1.0]
    """
    check_alpha(alpha)
    range_width(range)
    values = np.asarray(scores, dtype=float).ravel()
    if np.any((values < range[0]) | (values > range[1])):
        raise InputError(f"Some scores lie outside the range {range!r}. Pass the true range.")
    missing = np.isnan(values)
    return gaffke_interval(
        np.where(missing, range[0], values),
        np.where(missing, range[1], values),
        range,
        (alpha / 2, alpha / 2),
    )


def gaffke_interval(
    least: Floats, most: Floats, limits: tuple[float, float], alphas: tuple[float, float]
) -> tuple[float, float]:
    """Bound a mean from below using `least` and from above using `most`, each at its alpha."""
    return (
        _gaffke_lower(least, limits[0], alphas[0]) + 0.0,
        -_gaffke_lower(-most, -limits[1], alphas[1]) + 0.0,
    )


def t_interval(values: Floats, alphas: tuple[float, float]) -> tuple[float, float] | None:
    """Student's interval, or `None` where the values show no spread to estimate it from."""
    from scipy.special import stdtrit

    if values.size < 2 or np.ptp(values) <= 1e-9 * np.abs(values).max():
        return None
    error = values.std(ddof=1) / np.sqrt(values.size)
    below, above = (error * stdtrit(values.size - 1, alpha) for alpha in alphas)
    return float(values.mean() + below), float(values.mean() - above)


def _gaffke_lower(values: Floats, floor: float, alpha: float) -> float:
    """The `alpha` quantile of a uniformly Dirichlet-weighted mean of `values` and `floor`.

    It is computed by integration, not by sampling, so it depends on no seed and no row order.

    Reference:
        Gaffke (2005), "Three test statistics for a nonparametric one-sided hypothesis on the
        mean of a nonnegative variable".
    """
    from scipy import optimize, special  # Slow to import, and an audit never needs it.

    points, weights = _summarise(values)
    points, weights = np.append(points - floor, 0.0), np.append(weights, 1.0)
    scale = points.max()
    if scale <= 0:
        return floor
    points = points / scale
    if np.isin(points, (0, 1)).all():
        return float(
            floor + scale * special.betaincinv(weights @ points, weights @ (1 - points), alpha)
        )
    mean = np.average(points, weights=weights)
    spread = np.sqrt(np.average((points - mean) ** 2, weights=weights) / (weights.sum() + 1))

    def excess(level: float) -> float:
        below = (
            _chance_negative(points - level, weights) if 1e-13 < level < 1 else float(level >= 1)
        )
        return below - alpha

    low, high = mean - spread, min(mean + spread, 1.0)
    while excess(low) > 0:
        low, high, spread = low - 2 * spread, low, 2 * spread
    return float(floor + scale * optimize.brentq(excess, max(low, 0.0), high, xtol=1e-12))


def _summarise(values: Floats) -> tuple[Floats, Floats]:
    """Distinct values with their counts.

    Where there are very many, each is shared between its two neighbours on a grid, which keeps
    the mean and can only add variance.
    """
    points, counts = np.unique(values, return_counts=True)
    size = _MOST_DISTINCT_VALUES
    if points.size <= size:
        return points, counts.astype(float)
    grid = np.linspace(points[0], points[-1], size)
    position = (points - grid[0]) / (grid[-1] - grid[0]) * (size - 1)
    left = np.minimum(position.astype(int), size - 2)
    to_right = counts * (position - left)
    weights = np.bincount(left, counts - to_right, size) + np.bincount(left + 1, to_right, size)
    return grid, weights.astype(float)


def _chance_negative(coefficients: Floats, shapes: Floats) -> float:
    """P(sum of coefficient * Gamma(shape) < 0), by inverting its Laplace transform.

    The line of integration passes through the saddle point, so small tails are as accurate as
    large ones. A smooth taper ends the integral, which can oscillate for ever.
    """
    from scipy.optimize import brentq

    def slope(point: float) -> float:
        return float(shapes @ (coefficients / (1 - coefficients * point)) - 1 / point)

    pole = 1 / coefficients.min()
    saddle = pole * brentq(
        lambda share: slope(pole * share), 1e-30, 1 - 1e-15, xtol=1e-30, rtol=1e-6
    )
    tilted = coefficients / (1 - coefficients * saddle)
    width = 1 / np.sqrt(shapes @ tilted**2 + saddle**-2)
    step = 0.25
    # The integrand only shrinks with height, and in a large sample has vanished by 10.
    vanished = shapes @ np.log1p((10 * width * tilted) ** 2) / 2 > 30
    heights = np.arange(step / 2, 10 if vanished else 100, step)
    products = np.outer(heights * width, tilted)
    logarithm = (1j * np.arctan(products) - np.log1p(products**2) / 2) @ shapes
    logarithm -= shapes @ np.log1p(-coefficients * saddle) + (heights / 70) ** 8
    integrand = np.exp(logarithm) / -(saddle + 1j * heights * width)
    return float(integrand.real.sum() * step * width / np.pi)
