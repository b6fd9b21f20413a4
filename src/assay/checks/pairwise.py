"""A check in which a judge sees both models' replies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from assay.checks.base import Check, Decoding, Outcome, Panel, Scale, Scorer, Trial, WritingCheck
from assay.checks.comparison import Pair, PairJudge, Preference
from assay.checks.reply import Missing, give_up_if_all_failed, withheld
from assay.core.errors import InputError
from assay.data.suite import Suite
from assay.models.requests import Reply

_SAME_PLACE = "The judge picked the same place in both orders"


class Pairwise(PairJudge, Scorer):
    """Each model's win rate against the other, by a judge that sees both replies in both orders.

    The two rates add up to 1, so the default tolerance of 0.1 allows a win rate of 45%.
    """

    def check(self, suite: Suite, decoding: Decoding) -> Check:
        return _PairwiseCheck(self, suite, decoding)


class _PairwiseCheck(WritingCheck):
    scale = Scale(tolerance=0.1)
    method = "written replies, judged in both orders"

    def __init__(self, judge: PairJudge, suite: Suite, decoding: Decoding) -> None:
        super().__init__(suite.items, decoding)
        self._judge = judge

    def prepare(self, panel: Panel) -> None:
        if len(panel.models) != 2:
            raise InputError(
                "The scorer pairwise compares two models. Use `assay audit`, or --scorer judge."
            )
        super().prepare(panel)
        self._judge.prepare(panel)

    def score(self, trials: Sequence[Trial], panel: Panel) -> dict[str, list[Outcome]]:
        replies = panel.ask([self.opening_request(each) for each in trials])
        sides = list(zip(*replies.values(), strict=True))
        pairs = {
            at: Pair(trial.item.messages, _text(new), _text(old))
            for at, (trial, (old, new)) in enumerate(zip(trials, sides, strict=True))
            if not (old.error or new.error) and _text(old) != _text(new)
        }
        found = self._judge.both_orders(panel, list(pairs.values()))
        give_up_if_all_failed([each for orders in found for each in orders])
        judged = dict(zip(pairs, found, strict=True))
        outcomes = [_outcomes(old, new, judged.get(at)) for at, (old, new) in enumerate(sides)]
        return {role: [each[at] for each in outcomes] for at, role in enumerate(replies)}

    def remarks(self, means: Mapping[str, float]) -> list[str]:
        if (share := means.get(_SAME_PLACE, 0)) <= 0.5:
            return []
        return [
            f"won in one order and lost in the other in {share:.0%} of the judged rows. A judge "
            "that goes by position passes any model: try it with `assay judge stress`."
        ]


def _text(reply: Reply) -> str:
    return "" if withheld(reply) else reply.text


def _outcomes(
    old: Reply, new: Reply, orders: tuple[Preference, Preference] | None
) -> tuple[Outcome, Outcome]:
    if old.error or new.error:
        orders = (Missing("the other model gave no reply to compare with"),) * 2
    if orders is None:
        return Outcome.of(old, 0.5), Outcome.of(new, 0.5)
    ahead, behind = orders
    if isinstance(ahead, Missing) or isinstance(behind, Missing):
        note = next(each.reason for each in orders if isinstance(each, Missing))
        return Outcome.of(old, None, note=note), Outcome.of(new, None, note=note)
    wins, split = (ahead + behind) / 2, (ahead - 0.5) * (behind - 0.5) < 0
    figures = {_SAME_PLACE: float(split)}
    return Outcome.of(old, 1 - wins), replace(Outcome.of(new, wins), figures=figures)
