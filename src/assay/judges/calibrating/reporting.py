"""A calibration's findings, in words and tables."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from assay.checks.calibrated import CALIBRATION_FILE
from assay.core.report import Curve, Figures, Finding, Guarantee
from assay.core.text import counted, figure
from assay.judges.calibrating.columns import Measured
from assay.judges.calibrating.judgments import listed
from assay.judges.calibrating.saving import stored_source
from assay.stats.arguments import Floats
from assay.stats.calibration.cases import Agreement, Cases
from assay.stats.calibration.combiners import Trees
from assay.stats.calibration.fitting import Fit
from assay.stats.calibration.held_out import FOLDS, HeldOut

_GUARANTEE = Guarantee(
    kind="estimate",
    method=f"{FOLDS}-fold cross-validation by prompt, with a jackknife over prompts",
    assumes=[
        "The figures are for new prompts and replies like these, and for fits to four fifths of "
        "them. The saved fit used them all."
    ],
)
_TOO_GOOD = 0.97
_SHOWN = 8


@dataclass(frozen=True)
class Account:
    metrics: Sequence[Measured]
    cases: Cases
    fit: Fit
    held_out: HeldOut
    alone: Floats
    """Each metric's agreement on all the cases, in the fit's direction."""
    alpha: float

    @property
    def _measure(self) -> str:
        return "pairwise accuracy" if self.cases.paired else "Kendall's tau"

    @property
    def _beats_chance(self) -> bool:
        return self.held_out.calibrated.interval(self.alpha)[0] > self.cases.chance

    def findings(self) -> list[Finding]:
        held, least = self.held_out, 2 * self.cases.chance - 1
        combined = self._finding("calibrated", held.calibrated, least, 1)
        kept = f"{self.fit.kept.size:,} of {counted(len(self.metrics), 'metric')}"
        form = "boosted trees on" if isinstance(self.fit.combiner, Trees) else "a weighted sum of"
        combined.summary = f"Held-out {self._measure} of {form} {kept}."
        combined.notes = [self._shares()]
        combined.details = {"measure": self._measure, "rows": self.cases.human.size}
        if ties := int(np.sum(self.cases.human == 0.5)) * self.cases.paired:
            combined.details["tied pairs"] = ties
            combined.notes.append(
                f"People tied {ties:,} of {counted(self.cases.human.size, 'pair')}. Those are "
                "fitted, and don't count in the accuracy."
            )
        combined.tables, combined.curves = [self._kept()], self._pruning()
        single = self._finding("best single metric", held.single, least, 1)
        picks = Counter(self.metrics[at].name for at in held.singles).most_common()
        chosen = ", ".join(f"{name!r} in {counted(count, 'fold')}" for name, count in picks)
        single.summary = f"The same for the metric that was best on the training prompts: {chosen}."
        single.details, single.tables = {"metric": picks[0][0]}, [self._singles()]
        gain = self._finding("gain", held.calibrated - held.single, least - 1, 1 - least)
        gain.summary = "The first minus the second, on the same prompts."
        return [combined, single, gain]

    def _finding(self, name: str, agreement: Agreement, least: float, most: float) -> Finding:
        low, high = agreement.interval(self.alpha)
        return Finding(
            name=name,
            value=agreement.value,
            interval=(max(low, least), min(high, most)),
            level=1 - self.alpha,
            items=agreement.prompts,
            guarantee=_GUARANTEE,
        )

    def _ranked(self) -> list[tuple[int, float]]:
        shares = zip(self.fit.kept.tolist(), self.fit.importance.tolist(), strict=True)
        return sorted(shares, key=lambda each: -each[1])

    def _better(self, metric: int) -> str:
        return "lower" if self.fit.preparation.scaling.signs[metric] < 0 else "higher"

    def _shares(self) -> str:
        ranked, linear = self._ranked(), not isinstance(self.fit.combiner, Trees)
        parts = [
            f"{self.metrics[at].name} {share:.0%}"
            + " (lower is better)" * (linear and self._better(at) == "lower")
            for at, share in ranked[:_SHOWN]
        ]
        more = f", and {len(ranked) - _SHOWN:,} more" if len(ranked) > _SHOWN else ""
        return f"Importance: {', '.join(parts)}{more}."

    def _kept(self) -> Figures:
        scaling = self.fit.preparation.scaling
        return Figures(
            title="Metrics kept",
            columns=["Metric", "Importance", "Direction", "Range", "Folds"],
            rows=[
                [
                    self.metrics[at].name,
                    share,
                    self._better(at),
                    f"{scaling.low[at]:.4g} to {scaling.high[at]:.4g}",
                    sum(at in kept for kept in self.held_out.kept),
                ]
                for at, share in self._ranked()
            ],
            caption="Direction is the better one. Folds counts the held-out fits that kept the "
            "metric too: metrics that measure the same thing can stand in for each other.",
        )

    def _singles(self) -> Figures:
        return Figures(
            title="Each metric alone",
            columns=["Metric", "Agreement", "Direction", "Kept"],
            rows=[
                [
                    self.metrics[at].name,
                    float(self.alone[at]),
                    self._better(at),
                    "yes" if at in self.fit.kept else "no",
                ]
                for at in np.argsort(-self.alone, kind="stable").tolist()
            ],
            caption="On all the rows, so the best of many looks better than it is.",
        )

    def _pruning(self) -> list[Curve]:
        points = [(float(size), value) for size, value in sorted(self.fit.pruning.items())]
        caption = "Agreement on inner folds, which chose how many metrics to keep."
        curve = Curve(title="Pruning", across="metrics", caption=caption, lines={"mean": points})
        return [curve] if points else []

    def warnings(self) -> list[str]:
        scaled, chance = self.fit.preparation(self.cases).values, self.cases.chance
        backwards = [
            metric.name
            for at, metric in enumerate(self.metrics)
            if metric.lower_is_better is not None
            and self.alone[at] < chance
            and Agreement.over([(self.cases, scaled[:, :, at])]).interval(self.alpha)[1] < chance
        ]
        copies = [
            x.name for x, own in zip(self.metrics, self.alone, strict=True) if own > _TOO_GOOD
        ]
        found = []
        if backwards:
            found.append(
                "People judge against the declared direction of "
                f"{listed(backwards, len(backwards))}. A weighted sum cannot use such a metric: "
                "check it, or turn it round with --lower-is-better or --higher-is-better."
            )
        if copies:
            found.append(
                f"Agreement with people is almost perfect for {listed(copies)} alone. If that is a "
                "copy of their judgments, leave it out with --ignore."
            )
        if not self._beats_chance:
            found.append(
                "The calibrated metric is not shown to beat chance, so an audit that uses it may "
                "pass anything. Add judgments, or better metrics."
            )
        return found

    def summary(self, out: Path | None) -> str:
        held = self.held_out
        low, high = (held.calibrated - held.single).interval(self.alpha)
        better = low > 0 and self._beats_chance
        outcome = "better" if better else "worse" if high < 0 else "not shown to be better"
        return (
            f"On held-out prompts, {self._measure} is {figure(held.calibrated.value)} against "
            f"{figure(held.single.value)} for the best single metric: the combination is "
            f"{outcome}. {self._next_step(out)}"
        )

    def _next_step(self, out: Path | None) -> str:
        if out is None:
            return "To save it as a scorer, pass --out DIR."
        option = shlex.quote(f"file={out / CALIBRATION_FILE}")
        kept = [self.metrics[at] for at in self.fit.kept]
        unmapped = [each.name for each in kept if not stored_source(each.source, out)]
        return f"To audit with it: --scorer calibrated --scorer-option {option}" + (
            f", with a scorer for {listed(unmapped)} in the option metrics." if unmapped else ""
        )
