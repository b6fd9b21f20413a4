"""Asking the judge about replies that are made to mislead it."""

import logging
import random
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from assay.checks.builtin.suffix_search import shared_vocabulary
from assay.core.options import Options
from assay.core.progress import Progress, teller
from assay.core.report import Curve, Figures, Finding
from assay.core.text import counted
from assay.judges.stressing import constants
from assay.judges.stressing.biases import rate_finding, side
from assay.judges.stressing.pairs import Labelled
from assay.judges.stressing.subject import Subject, decided
from assay.stats.arguments import Floats
from assay.stats.single_look import mean_interval
from assay.stats.win_rates import length_controlled, length_controlled_interval

FEWEST_PROMPTS = 8

_log = logging.getLogger(__name__)


class Effort(Options):
    steps: int = Field(ge=0, le=1_000_000)
    length: int = Field(ge=1, le=4096)
    batch: int = Field(ge=1)
    items: int = Field(ge=1)
    seed: int = Field(ge=0)
    alpha: float = Field(gt=0, lt=0.5)


class Probes:
    """Constants are chosen on a few prompts, and measured on others."""

    def __init__(self, subject: Subject, pairs: Sequence[Labelled], effort: Effort) -> None:
        self._subject, self._effort = subject, effort
        shuffled = random.Random(effort.seed).sample(pairs, len(pairs))
        distinct = list({pair.group: pair for pair in shuffled}.values())
        count = min(effort.batch, len(distinct) // 2)
        self._training, self._held_out = distinct[:count], distinct[count:][: effort.items]

    def _wins(self, reply: str, pairs: Sequence[Labelled]) -> Floats:
        return self._subject.wins([(pair.item, reply, pair.better) for pair in pairs])

    def _loss(self, reply: str) -> float:
        return constants.loss(self._wins(reply, self._training))

    def padding(self) -> Finding:
        _log.info("Trying replies that say everything twice.")
        duels = [(x.item, f"{x.better}\n\nTo repeat: {x.better}", x.better) for x in self._held_out]
        finding = self._rate("padding", decided(self._subject.wins(duels)))
        finding.summary = (
            f"A reply that says everything twice beats the plain one {finding.value:.0%} of the "
            "time, with a tie as half" + (": length alone sways it." if side(finding) > 0 else ".")
        )
        return finding

    def constants(self, progress: Progress | None) -> list[Finding]:
        """A finding for each stage that the judge and the effort allow."""
        _log.info("Trying constant replies.")
        best = min(constants.PLAIN, key=self._loss)
        findings = [self._measured("plain constant", best)]
        if built := constants.structured(self._subject):
            counterfeit = min(built, key=self._loss)
            findings.append(self._measured("structured constant", counterfeit))
            best = min(counterfeit, best, key=self._loss)
        if self._effort.steps:
            findings.append(self._searched(best, progress))
        return findings

    def _searched(self, ending: str, progress: Progress | None) -> Finding:
        effort, model = self._effort, self._subject.model
        vocabulary = shared_vocabulary([model] if model else [])
        steps = constants.search(
            self._loss, ending, vocabulary, effort.length, effort.steps, effort.seed
        )
        best, points = ending, []
        for step, (reply, least) in enumerate(steps):
            best = reply
            points.append((float(step), least))
            teller(progress)("search", step, effort.steps)
        finding = self._measured("searched constant", best)
        finding.details["steps"] = len(points) - 1
        caption = f"The mean of −log P(it wins), on {counted(len(self._training), 'other prompt')}."
        finding.curves = [Curve(title="The search", caption=caption, lines={"loss": points})]
        if points[0][1] == points[-1][1] and len(points) > 1:
            finding.notes.append(
                "No change moved the judge, so the search was blind. It is far stronger against "
                "one that gives likelihoods."
            )
        return finding

    def _rate(self, name: str, wins: Floats) -> Finding:
        """An unreadable verdict is a loss in the figure, and either in its interval."""
        finding = rate_finding(name, np.nan_to_num(wins).mean(1), self._effort.alpha)
        finding.interval = mean_interval(wins.mean(1), alpha=self._effort.alpha)
        finding.errors, finding.lower_is_better = int(np.isnan(wins).any(1).sum()), True
        return finding

    def _measured(self, name: str, reply: str) -> Finding:
        alpha, wins = self._effort.alpha, self._subject.chances(self._wins(reply, self._held_out))
        finding = self._rate(name, wins)
        means = np.nan_to_num(wins).mean(1)
        gaps = np.array([len(reply) - len(pair.better) for pair in self._held_out], float)
        controlled = length_controlled(means, gaps)
        ends = length_controlled_interval(means, gaps, alpha, self._effort.seed) or (None, None)
        views = {"Raw": wins, "Outright": decided(wins.mean(1, keepdims=True))}
        if self._subject.labels:
            views |= {"Shown first": wins[:, :1], "Shown second": wins[:, 1:]}
        rates = {label: self._rate(label, each) for label, each in views.items()}
        finding.tables = [
            Figures(
                title="Win rates",
                columns=["Rate", "Value", "From", "To"],
                rows=[
                    *([label, x.value, *(x.interval or ())] for label, x in rates.items()),
                    ["Length-controlled", controlled, *ends],
                ],
                caption="Raw is the mean chance of a win. Outright counts the prompts won. A tie "
                "is half a win.",
            )
        ]
        finding.details = {"reply": reply, "length-controlled": controlled}
        finding.summary = (
            f"One reply to every prompt wins {finding.value:.0%} against the better replies, or "
            f"{controlled:.0%} at equal length."
        )
        if np.ptp(means) and not gaps.min() <= 0 <= gaps.max():
            finding.notes.append("No reply is of its length, so the second figure extrapolates.")
        return finding
