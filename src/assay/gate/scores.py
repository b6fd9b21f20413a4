"""Scores as arrays: from rows to independent units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from assay.checks.base import Scale
from assay.gate.store import ScoredRow
from assay.stats.arguments import Floats


@dataclass(frozen=True)
class Scores:
    """Each role's score for each row, with NaN for an error. Units count equally."""

    by_role: Mapping[str, Floats]
    units: NDArray[np.intp]
    """Each row's unit, numbered from 0 without gaps."""
    scale: Scale
    missing: Mapping[str, Floats] | None = None
    """Where a score is a mean over repeats: the share of them that ended in an error."""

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
        share = self._missing_share(role)
        known = np.nan_to_num(self.by_role[role]) * (1 - share)
        least, most = (np.where(share > 0, end, 0.0) for end in (self.scale.low, self.scale.high))
        return known + share * least, known + share * most

    def _missing_share(self, role: str) -> Floats:
        return self.missing[role] if self.missing else np.isnan(self.by_role[role]).astype(float)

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
        missing = np.any([self._missing_share(role) for role in self.by_role], axis=0)
        return np.bincount(self.units, missing) > 0

    @property
    def change(self) -> float | None:
        """Over the rows that both models have a score for, so that errors cannot flatter one."""
        return self.mean(self.clipped(self.raw_changes))
