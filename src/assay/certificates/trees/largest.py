"""The most confident flip, between a witness and a proof."""

import time
from contextlib import suppress
from dataclasses import dataclass

from assay.certificates.trees.limits import Limits
from assay.certificates.trees.proving import Outcome, decide
from assay.certificates.trees.question import Question
from assay.certificates.trees.search import Search
from assay.certificates.trees.witness import Witness, check

_CLOSE_ENOUGH = 0.002


@dataclass
class Bracket:
    witness: Witness | None = None
    ruled_out: float = 1.0
    """No flip has more confidence than this."""
    never: bool = False
    """Whether it is proved that nothing flips at all."""

    def take(self, found: object) -> None:
        if isinstance(found, Witness) and found.confidence > self.reached:
            self.witness = found

    @property
    def reached(self) -> float:
        return self.witness.confidence if self.witness else 0.0


def largest_flip(question: Question, known: Outcome, limits: Limits) -> Bracket:
    """Search for a strong witness, then bisect. A level that stays undecided is stepped over.

    `known` is the outcome at the confidence in `limits`.
    """
    deadline, bracket = time.monotonic() + limits.timeout, Bracket()
    model = question.grids[0].ensemble
    least = 0.5 if len(model.classes) == 2 else 0.0

    def learn(outcome: Outcome, level: float) -> bool:
        bracket.take(outcome.witness)
        if proved := outcome.verdict == "pass" and (model.base_known or outcome.by_difference):
            bracket.ruled_out, bracket.never = level, level == least
        return proved

    learn(known, limits.confidence)
    with suppress(TimeoutError):
        for pair in Search(question, 0.5, time.monotonic() + limits.timeout / 4).anneal(24):
            bracket.take(check(question, pair, least))
    floor = bracket.reached
    while (now := time.monotonic()) < deadline and not bracket.never:
        if bracket.ruled_out - floor <= _CLOSE_ENOUGH:
            break
        level = (floor + bracket.ruled_out) / 2 if floor else least
        outcome = decide(question, level, now + (deadline - now) / 3, resolution=limits.resolution)
        if not learn(outcome, level):
            floor = max(level, bracket.reached, 1 / len(model.classes))
    return bracket
