"""Scores as arrays: from rows to independent units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from assay.checks.base import Scale
from assay.gate.store import ScoredRow

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Scores:
    """Each role's score for each row, with NaN for an error. Units count equally."""

    by_role: Mapping[str, Floats]
    units: NDArray[np.intp]
    """Each row's unit, numbered from 0 without gaps."""
    scale: Scale

    @classmethod
    def of(cls, rows: Sequence[ScoredRow], roles: Sequence[str], scale: Scale) -> "Scores":
        by_role = {
            role: np.array([row.outcomes[role].score for row in rows], float) for role in roles
        }
        units = np.unique(np.array([row.unit for row in rows], np.intp), return_inverse=True)[1]
        return cls(by_role, units, scale)

    def unit_means(self, values: Floats) -> Floats:
        """The mean of each unit's known values; NaN where it has none."""
        known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            totals = np.bincount(self.units, np.where(known, values, 0.0))
            return np.asarray(totals / np.bincount(self.units, known), float)

    def mean(self, values: Floats) -> float | None:
        means = self.unit_means(values)
        return None if np.isnan(means).all() else float(np.nanmean(means))

    def possible(self, role: str) -> tuple[Floats, Floats]:
        """The least and most that each row's score could be."""
        values, missing = self.by_role[role], np.isnan(self.by_role[role])
        return np.where(missing, self.scale.low, values), np.where(missing, self.scale.high, values)

    @property
    def raw_changes(self) -> Floats:
        return self.by_role["candidate"] - self.by_role["baseline"]

    def clipped(self, changes: Floats) -> Floats:
        return np.clip(changes, -self.scale.largest_change, self.scale.largest_change)

    @cached_property
    def change_bounds(self) -> tuple[Floats, Floats]:
        """The least and most that each unit's change could be. They differ only by errors."""
        baseline, candidate = self.possible("baseline"), self.possible("candidate")
        least, most = candidate[0] - baseline[1], candidate[1] - baseline[0]
        return self.unit_means(self.clipped(least)), self.unit_means(self.clipped(most))

    @cached_property
    def has_error(self) -> NDArray[np.bool_]:
        """For each unit."""
        missing = np.any([np.isnan(values) for values in self.by_role.values()], axis=0)
        return np.bincount(self.units, missing) > 0

    @property
    def change(self) -> float | None:
        if self.scale.clip_change:
            return self.mean(self.clipped(self.raw_changes))
        baseline, candidate = (self.mean(self.by_role[role]) for role in ("baseline", "candidate"))
        return None if baseline is None or candidate is None else candidate - baseline
