"""Intervals for a mean that is looked at once."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from assay.core.errors import InputError
from assay.stats.arguments import check_alpha, range_width

Floats = NDArray[np.float64]

_MOST_DISTINCT_VALUES = 1024
_SMALLEST_ALPHA = 1e-9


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

    if values.size < 2 or np.ptp(values) == 0:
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
    from scipy import optimize  # Slow to import, and an audit never needs it.

    if alpha < _SMALLEST_ALPHA:
        raise InputError(f"alpha must be at least {_SMALLEST_ALPHA:g} for each bound. Raise it.")
    points, weights = _summarise(values)
    points, weights = np.append(points - floor, 0.0), np.append(weights, 1.0)
    scale = points.max()
    if scale <= 0:
        return floor
    points = points / scale
    mean = np.average(points, weights=weights)
    spread = np.sqrt(np.average((points - mean) ** 2, weights=weights) / (weights.sum() + 1))

    def excess(level: float) -> float:
        below = _chance_negative(points - level, weights) if 0 < level < 1 else float(level >= 1)
        return below - alpha

    # Search near the mean: far from it the integrand oscillates too fast to be summed.
    low, high = mean - spread, min(mean + spread, 1.0)
    while excess(low) > 0:
        low, high = low - spread, low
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
    """P(sum of coefficient * Gamma(shape) < 0), by Imhof's inversion on a logarithmic axis."""
    scaled = coefficients / np.sqrt(shapes @ coefficients**2)
    step = 0.1
    frequencies = np.exp(np.arange(-28.0, 28.0, step))
    products = np.outer(frequencies, scaled)
    phase = np.arctan(products) @ shapes
    decay = np.exp(-0.5 * np.log1p(products**2) @ shapes)
    return float(0.5 - step * (np.sin(phase) @ decay) / np.pi)
