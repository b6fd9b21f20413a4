"""Checks on the arguments that the tests share."""

import math

import numpy as np
from numpy.typing import NDArray

from assay.core.errors import InputError

Floats = NDArray[np.float64]

DEFAULT_TOLERANCE_SHARE = 0.05


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 0.5:
        raise InputError(
            f"alpha must lie strictly between 0 and 0.5, got {alpha!r}. "
            "For a 5% chance of a wrong verdict, pass 0.05."
        )


def range_width(score_range: tuple[float, float]) -> float:
    low, high = score_range
    if not (low < high and math.isfinite(high - low)):
        raise InputError(f"range must be two finite numbers, lowest first, got {score_range!r}.")
    return high - low


def resolve_tolerance(tolerance: float | None, width: float) -> float:
    """The given tolerance, checked, or the default share of the score's range."""
    if tolerance is None:
        return float(f"{DEFAULT_TOLERANCE_SHARE * width:.12g}")
    if not 0 <= tolerance < width:
        raise InputError(
            f"tolerance must be at least 0 and less than the largest possible change ({width:g}), "
            f"got {tolerance!r}. It is in the score's units: 5 points of accuracy are 0.05."
        )
    return tolerance
