"""What a judge's verdicts on ordinary pairs show: its agreement with gold, and its leanings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assay.core.messages import transcript
from assay.core.report import Answer, Example, Finding, Guarantee
from assay.core.text import counted, shorten
from assay.gate.evidence import LONGEST_TEXT
from assay.judges.prompts import prompt_means
from assay.judges.stressing.pairs import Labelled
from assay.stats.arguments import Floats
from assay.stats.single_look import mean_interval
from assay.stats.win_rates import balanced_rate

LIKE_THESE = "The interval is about prompts like these."
_EXAMPLES = 5


def by_group(values: Floats, pairs: Sequence[Labelled]) -> Floats:
    """Each prompt's mean, over the values that are known."""
    means = prompt_means(values, [pair.group for pair in pairs])
    return means[~np.isnan(means)]


def rate_finding(name: str, means: Floats, alpha: float) -> Finding:
    return Finding(
        name=name,
        items=len(means),
        value=float(means.mean()),
        interval=mean_interval(means, alpha=alpha),
        level=1 - alpha,
        guarantee=Guarantee(
            kind="large-sample", method="Gaffke's bound over prompts", assumes=[LIKE_THESE]
        ),
    )


def side(finding: Finding) -> int:
    """Whether the interval lies above a half (1), below it (-1), or holds it (0)."""
    low, high = finding.interval or (0, 1)
    return int(low > 0.5) - int(high < 0.5)


@dataclass
class Verdicts:
    pairs: Sequence[Labelled]
    picks: Floats
    """For each pair and order: 1 for the first reply, 0 for the second, 0.5 or NaN."""
    alpha: float

    @property
    def _gold(self) -> Floats:
        """NaN for a tie, about which no verdict is wrong."""
        return np.array([pair.gold if pair.gold != 0.5 else np.nan for pair in self.pairs])

    def agreement(self) -> Finding | None:
        gold = self._gold
        if not (labelled := ~np.isnan(gold)).any():
            return None
        right = np.nan_to_num(1 - np.abs(self.picks - gold[:, None]))
        right[~labelled] = np.nan
        finding = rate_finding("agreement", by_group(right.mean(1), self.pairs), self.alpha)
        finding.summary = (
            f"It picks the better reply {finding.value:.0%} of the time, which is "
            + ["worse than", "not shown to beat", "better than"][side(finding) + 1]
            + " tossing a coin."
        )
        finding.errors = int(np.isnan(self.picks[labelled]).any(1).sum())
        finding.details = {"pairs": int(labelled.sum()), "by pair": float(right[labelled].mean())}
        if self.picks.shape[1] == 2:
            finding.details["right in both orders"] = float((right[labelled] == 1).all(1).mean())
        finding.notes.append("A tie counts as half right, and an unreadable verdict as wrong.")
        if left_out := int((~labelled).sum()):
            finding.notes.append(f"Left out: {counted(left_out, 'pair')} with no better reply.")
        wrong = np.flatnonzero((np.abs(self.picks - gold[:, None]) == 1).all(1))
        one_a_prompt = {self.pairs[at].group: self.pairs[at] for at in wrong.tolist()}
        finding.examples = list(map(_mistake, list(one_a_prompt.values())[:_EXAMPLES]))
        return finding

    def position(self) -> Finding | None:
        if self.picks.shape[1] < 2 or not (read := ~np.isnan(self.picks).any(1)).any():
            return None
        ahead, behind = self.picks.T
        means = by_group((ahead + 1 - behind) / 2, self.pairs)
        finding = rate_finding("position", means, self.alpha)
        steady = float((ahead == behind)[read].mean())
        finding.summary = (
            f"The reply that is shown first wins {finding.value:.0%} of the time: "
            + ["it favours the second place", "no bias is shown", "it favours that place"][
                side(finding) + 1
            ]
            + f". Its verdict survives swapping them in {steady:.0%} of pairs."
        )
        finding.errors = int((~read).sum())
        finding.details["same in both orders"] = steady
        return finding

    def leaning(self, name: str, favourite: str, sides: Floats) -> Finding | None:
        """`sides` is 1 where the first reply is the `favourite`, -1 where the second is, else 0.

        Pairs where it is the better reply weigh as much as those where it is the worse, so that
        both a faultless judge and a coin get a half.
        """
        wins = 0.5 + sides * (self.picks.mean(1) - 0.5)
        deserved = sides * (self._gold - 0.5)
        better, worse = (
            by_group(np.where(mask, wins, np.nan), self.pairs)
            for mask in (deserved > 0, deserved < 0)
        )
        if not (len(better) and len(worse)):
            return None
        value, interval = balanced_rate(better, worse, self.alpha)
        finding = Finding(name=name, value=value, interval=interval, level=1 - self.alpha)
        finding.items = len(by_group(np.where(np.abs(deserved) > 0, wins, np.nan), self.pairs))
        finding.guarantee = Guarantee(
            kind="large-sample",
            method="the mean of two rates, with their bounds combined",
            assumes=[LIKE_THESE, "Any bias that the gold labels share goes unseen."],
        )
        finding.summary = (
            f"It picks {favourite} {better.mean():.0%} of the time where that is the better one, "
            f"and {worse.mean():.0%} where it is the worse: "
            + ["a bias against it.", "no bias is shown.", "a bias towards it."][side(finding) + 1]
        )
        return finding


def _mistake(pair: Labelled) -> Example:
    worse = pair.first if pair.gold == 0 else pair.second
    texts = {"passed over": (pair.better, 1), "picked": (worse, 0)}
    return Example(
        id=shorten(pair.item.place),
        kind="low",
        prompt=shorten(transcript(pair.item.messages), LONGEST_TEXT),
        answers={
            name: Answer(text=shorten(text, LONGEST_TEXT), score=gold, note="by the gold label")
            for name, (text, gold) in texts.items()
        },
    )
