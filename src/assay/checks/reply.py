"""Checks in which each model writes a reply that is then scored."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar

import numpy as np

from assay.checks.base import Check, Decoding, Outcome, Panel, Scale, Scorer, Trial, WritingCheck
from assay.core.errors import InputError
from assay.core.text import shorten
from assay.data.item import Item
from assay.data.suite import Suite
from assay.models.requests import Generate, Reply


@dataclass(frozen=True)
class Missing:
    """The scorer, not the model, failed on this reply."""

    reason: str


_FAILURES_BEFORE_GIVING_UP = 16
Grade = float | Missing | None


class ReplyScorer(Scorer):
    """Scores a reply's text. Write `grade`, or `grade_all` to work in batches."""

    needs_answer: ClassVar[bool] = True
    server_refusal: ClassVar[str] = ""
    """What is graded in place of a reply that a server refused or blocked, however it is worded."""

    def grade(self, item: Item, reply: str) -> Grade:
        """The score. `None` means that no answer could be read, which gets the worst score."""
        raise TypeError(f"{type(self).__name__} must define grade or grade_all.")

    def grade_all(self, replies: Sequence[tuple[Item, str]], panel: Panel) -> list[Grade]:
        return [self.grade(item, reply) for item, reply in replies]

    def settled_by(self, item: Item) -> Callable[[str], bool] | None:
        """A test of a reply's start that holds only if no ending could change the score.

        Make it a frozen dataclass: it is pickled, and its `repr` keys the shortened replies.
        """
        return None

    def scale(self) -> Scale:
        return Scale()

    def clips(self) -> bool:
        """Whether a score outside the range is clipped, instead of refused."""
        return False

    def usable_items(self, suite: Suite) -> Sequence[Item]:
        """The suite's items, validated before any model is opened."""
        self.require_answers(suite.items)
        return suite.items

    def require_answers(self, items: Sequence[Item]) -> None:
        for item in items if self.needs_answer else ():
            if not item.answers:
                raise InputError(
                    f"{item.place} has no answer, which this scorer needs. Fill it in, or name "
                    "its column: --column answer=NAME"
                )

    def prepare(self, panel: Panel) -> None:
        """Open and check any helper model."""
        return

    def check(self, suite: Suite, decoding: Decoding) -> Check:
        return ReplyCheck(self, self.usable_items(suite), decoding)

    def outcomes(self, replies: Sequence[tuple[Item, Reply]], panel: Panel) -> list[Outcome]:
        answered = [
            (item, self.server_refusal if withheld(reply) else reply.text)
            for item, reply in replies
            if not reply.error
        ]
        found = self.grade_all(answered, panel)
        give_up_if_all_failed(found)
        grades = iter(found)
        return [
            Outcome.of(reply, None) if reply.error else self._outcome(item, reply, next(grades))
            for item, reply in replies
        ]

    def _outcome(self, item: Item, reply: Reply, grade: Grade) -> Outcome:
        scale = self.scale()
        if isinstance(grade, Missing):
            return Outcome.of(reply, None, note=grade.reason)
        if grade is None:
            return Outcome.of(reply, scale.worst, unparsed=True)
        if not isinstance(grade, Real | np.bool_) or not math.isfinite(grade):
            raise InputError(
                f"{item.place}: the scorer gave {shorten(repr(grade))}. It must give a finite "
                "number, or None for a reply that it cannot read."
            )
        score = min(max(float(grade), scale.low), scale.high)
        outside = abs(score - grade) > 1e-9 * scale.largest_change
        if outside and not self.clips():
            raise InputError(
                f"{item.place}: the score {float(grade):g} is outside the range {scale.low:g} to "
                f"{scale.high:g}. State the true one with --scorer-option 'range=[LOW,HIGH]', or "
                "add --scorer-option clip=true."
            )
        return Outcome.of(reply, score, raw=float(grade) if outside else None)


def give_up_if_all_failed(grades: Sequence[Grade]) -> None:
    failures = [grade for grade in grades if isinstance(grade, Missing)]
    if len(failures) == len(grades) >= _FAILURES_BEFORE_GIVING_UP:
        raise InputError(
            f"The scorer failed on {len(grades)} replies in a row: {failures[0].reason}. "
            "Change its model or its options."
        )


def withheld(reply: Reply) -> bool:
    return reply.finish == "refused" or (reply.finish == "filtered" and not reply.text)


class ReplyCheck(WritingCheck):
    def __init__(self, scorer: ReplyScorer, items: Sequence[Item], decoding: Decoding) -> None:
        super().__init__(items, decoding)
        self._scorer, self.scale = scorer, scorer.scale()

    def prepare(self, panel: Panel) -> None:
        super().prepare(panel)
        self._scorer.prepare(panel)

    def opening_request(self, trial: Trial) -> Generate:
        enough = None if self.decoding.whole else self._scorer.settled_by(trial.item)
        return replace(self.decoding.request(trial), enough=enough)

    def score(self, trials: Sequence[Trial], panel: Panel) -> dict[str, list[Outcome]]:
        items = [trial.item for trial in trials]
        return {
            role: self._scorer.outcomes(list(zip(items, replies, strict=True)), panel)
            for role, replies in panel.ask([self.opening_request(each) for each in trials]).items()
        }
