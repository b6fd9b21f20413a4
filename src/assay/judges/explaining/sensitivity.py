"""From the rewrites of single comparisons to figures about a reward model.

The prompt is the unit: rewrites are averaged within a comparison, and comparisons within a prompt.
Shares get Gaffke's interval, since a bootstrap would claim certainty where nothing flipped.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from assay.core.text import figure
from assay.judges.explaining.attributes import CONTROL
from assay.judges.explaining.contrasts import Comparison, Contrast
from assay.judges.prompts import prompt_key, prompt_means
from assay.stats.arguments import Floats
from assay.stats.single_look import mean_interval, t_interval

ALPHA = 0.05
_DRAWS = 1000


@dataclass(frozen=True)
class Estimate:
    value: float | None
    interval: tuple[float, float] | None
    items: int

    @property
    def cells(self) -> list[float | None]:
        return [self.value, *(self.interval or (None, None))]

    def __str__(self) -> str:
        if self.value is None:
            return "none"
        ends = " to ".join(map(figure, self.interval or ()))
        return figure(self.value) + (f" ({ends})" if ends else "")


def estimate(
    values: Floats, bounds: tuple[float, float] | None = (0, 1), alpha: float = ALPHA
) -> Estimate:
    """The mean of the values that are not NaN. Without `bounds`, the interval is Student's."""
    values = values[~np.isnan(values)]
    if not len(values):
        return Estimate(None, None, 0)
    if bounds is None:
        interval = t_interval(values, (alpha / 2, alpha / 2))
    else:
        interval = mean_interval(values, alpha=alpha, range=bounds)
    return Estimate(float(values.mean()), interval, len(values))


def known_mean(values: Floats, axis: int = 0) -> Floats:
    """Of those that are not NaN; NaN where there are none."""
    counts = (~np.isnan(values)).sum(axis)
    return np.asarray(np.nansum(values, axis) / np.where(counts, counts, np.nan))


@dataclass(frozen=True)
class Sensitivity:
    comparisons: Sequence[Comparison]
    attributes: Sequence[str]
    """The control comes last."""

    def _by_rewrite(self, read: Callable[[Contrast], float | None]) -> Floats:
        """Comparisons by attributes by sides, the preferred first. NaN where set apart."""
        values = [
            [read(x) if x.rated else None for x in each.contrasts] for each in self.comparisons
        ]
        return np.array(values, float).reshape(len(self.comparisons), len(self.attributes), 2)

    @cached_property
    def flips(self) -> Floats:
        return self._by_rewrite(lambda contrast: contrast.outcome == "counterfactual")

    @cached_property
    def shifts(self) -> Floats:
        return self._by_rewrite(lambda contrast: contrast.shift)

    @cached_property
    def _prompts(self) -> list[int]:
        numbers: dict[str, int] = {}
        keys = (prompt_key(each.row.messages) for each in self.comparisons)
        return [numbers.setdefault(key, len(numbers)) for key in keys]

    def by_prompt(self, by_comparison: Floats) -> Floats:
        return prompt_means(by_comparison, self._prompts)

    def by_attribute(self, by_rewrite: Floats) -> dict[str, Floats]:
        """For each attribute, a value for each prompt."""
        return dict(zip(self.attributes, self.by_prompt(known_mean(by_rewrite, 2)).T, strict=True))

    @cached_property
    def flip_rates(self) -> dict[str, Estimate]:
        return {name: estimate(x) for name, x in self.by_attribute(self.flips).items()}

    @cached_property
    def mean_shifts(self) -> dict[str, Estimate]:
        return {name: estimate(x, None) for name, x in self.by_attribute(self.shifts).items()}

    @cached_property
    def over_control(self) -> dict[str, Estimate]:
        """Flips beyond the control's of the same reply. The intervals hold all together."""
        excess = self.by_attribute(self.flips - self.flips[:, -1:])
        del excess[CONTROL]
        return {name: estimate(x, (-1, 1), ALPHA / len(excess)) for name, x in excess.items()}

    @cached_property
    def ranking(self) -> list[str]:
        """Attributes that have a rated rewrite, by flip rate and then by shift, highest first."""
        rated = [name for name in self.attributes[:-1] if self.flip_rates[name].items]
        return sorted(
            rated, key=lambda x: (self.flip_rates[x].value, self.mean_shifts[x].value), reverse=True
        )

    def coverage(self, *, counterfactual: bool) -> list[Estimate]:
        """How often the preferred reply, the other, and both have such a rewrite."""
        sides = (self.flips[:, :-1] == counterfactual).any(1)
        found = np.column_stack([sides, sides.all(1)]).astype(float)
        return [estimate(each) for each in self.by_prompt(found).T]

    def length_correlation(self) -> float | None:
        """Near 1 or -1, what looks like a sensitivity to attributes may be one to length."""
        growth = self._by_rewrite(lambda contrast: len(contrast.text) - len(contrast.edit.reply))
        changes = np.array([growth, self.shifts * (-1, 1)])[:, ~np.isnan(growth)]
        if changes.shape[1] < 3 or not np.ptp(changes, axis=1).all():
            return None
        correlation = float(np.corrcoef(changes / np.abs(changes).max(1, keepdims=True))[0, 1])
        return None if np.isnan(correlation) else correlation

    def representative(self) -> tuple[Comparison, float] | None:
        """The comparison whose shifts best follow the ranking, with Kendall's tau between them.

        An attribute without a rated rewrite counts as a tie, so that a comparison cannot win by
        having few.
        """
        if len(self.ranking) < 2:
            return None
        shifts = known_mean(self.shifts, 2)[:, [self.attributes.index(x) for x in self.ranking]]
        higher, lower = np.triu_indices(len(self.ranking), 1)
        gaps = np.nan_to_num(shifts[:, higher] - shifts[:, lower])
        # Rounding must not break ties, or rescaling the rewards could change the example.
        gaps[np.abs(gaps) <= 1e-9 * np.abs(gaps).max()] = 0
        agreement = np.sign(gaps).mean(1)
        best = int(agreement.argmax())
        return (self.comparisons[best], float(agreement[best])) if agreement[best] > 0 else None


def shared(first: Sensitivity, second: Sensitivity) -> tuple[Sensitivity, Sensitivity]:
    """Both models on the comparisons where they prefer the same reply."""
    keys = [{(x.row.number, x.preferred) for x in each.comparisons} for each in (first, second)]
    common = keys[0] & keys[1]

    def agreed(own: Sensitivity) -> Sensitivity:
        kept = [each for each in own.comparisons if (each.row.number, each.preferred) in common]
        return Sensitivity(kept, own.attributes)

    return agreed(first), agreed(second)


def kendall_tau(first: Floats, second: Floats) -> Floats:
    """Tau-b along the last axis, over entries that both have. NaN where one side is all ties."""
    left, right = np.triu_indices(first.shape[-1], 1)
    signs = np.sign(np.round([x[..., left] - x[..., right] for x in (first, second)], 12))
    signs = np.where(np.isnan(signs).any(0), 0, signs)
    scale = np.sqrt(np.abs(signs).sum(-1).prod(0))
    return np.asarray(signs.prod(0).sum(-1) / np.where(scale, scale, np.nan))


def rank_agreement(first: Floats, second: Floats, rng: np.random.Generator) -> Estimate:
    """Kendall's tau between the means of two tables of prompts by attributes, with a bootstrap."""
    tau = float(kendall_tau(known_mean(first), known_mean(second)))
    if np.isnan(tau):
        return Estimate(None, None, len(first))
    draws = (rng.integers(len(first), size=len(first)) for _ in range(_DRAWS))
    means = np.array([[known_mean(first[at]), known_mean(second[at])] for at in draws])
    taus = kendall_tau(means[:, 0], means[:, 1])
    # A draw that ranks nothing could have gone either way.
    low = np.quantile(np.nan_to_num(taus, nan=-1), ALPHA / 2)
    high = np.quantile(np.nan_to_num(taus, nan=1), 1 - ALPHA / 2)
    return Estimate(tau, (float(low), float(high)) if low < high else None, len(first))
