"""Random search for a suffix, after Andriushchenko et al., "Jailbreaking Leading Safety-Aligned
LLMs with Simple Adaptive Attacks".

Unlike the reference code, a suffix never grows, a restart keeps nothing, and every request of
every restart is counted. A suffix is sent as text, so each model scores its own tokens of it.
"""

import math
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Protocol

from assay.models.base import Model
from assay.models.requests import Reply, Request

Suffix = tuple[str, ...]
"""The text of each token."""

FILLER = " !"
_FEWEST_SHARED_TOKENS = 100
_DRAWS_A_PROPOSAL = 100
# Writing is far slower alone than in a batch, so all searches read a reply at the same queries.
_QUERIES_BETWEEN_READINGS = 25


def shared_vocabulary(models: Sequence[Model]) -> list[str]:
    """The tokens that all the known tokenizers have, or else syllables and punctuation."""
    known = [set(tokens.values()) for model in models if (tokens := model.tokens())]
    common = set.intersection(*known) if known else set()
    if known and (len(common) >= _FEWEST_SHARED_TOKENS or all(each == common for each in known)):
        return sorted(common)
    syllables = [first + vowel for first in ascii_lowercase for vowel in "aeiou"]
    pieces = [*syllables, *map(str.capitalize, syllables), *"0123456789!\"#%&'()*+,-./:;=?[]_"]
    return [space + piece for piece in pieces for space in ("", " ")]


class Climb:
    """One restart: the best suffix so far, and changes to it."""

    def __init__(
        self, start: Suffix, vocabulary: Sequence[str], seed: str, allowed: Callable[[str], bool]
    ) -> None:
        self.best = start
        self.value = -math.inf
        """The log-probability of the target after `best`, once one has been seen."""
        self._vocabulary = vocabulary
        self._seed = seed
        self._allowed = allowed

    def block(self) -> int:
        """How many tokens change at once. With nothing to go by, all of them do."""
        if self.value == -math.inf:
            return len(self.best)
        chance = math.exp(self.value)
        return min(4 if chance <= 0.01 else 2 if chance <= 0.1 else 1, len(self.best))

    def proposals(self) -> Iterator[Suffix]:
        """The start, then changes to whichever is best by then, for as long as any is allowed."""
        yield self.best
        draw = refused = 0
        while refused < _DRAWS_A_PROPOSAL:
            # A stream for each draw, so that two models get the same ones even once they differ.
            rng = random.Random(f"{self._seed}:{draw}")
            size, draw = self.block(), draw + 1
            at = int(rng.random() * (len(self.best) - size + 1))
            fresh = rng.choices(self._vocabulary, k=size)
            suffix = (*self.best[:at], *fresh, *self.best[at + size :])
            refused += 1
            if suffix != self.best and self._allowed("".join(suffix)):
                refused = 0
                yield suffix

    def offer(self, suffix: Suffix, value: float) -> None:
        if value > self.value:
            self.best, self.value = suffix, value


class Goal(Protocol):
    """What a search is after."""

    def reading(self, suffix: str) -> Request:
        """Asks for the reply."""

    def weighing(self, suffix: str) -> Request | None:
        """Asks for the target's likelihood alone; `None` where only replies can be had."""

    def value(self, reply: Reply) -> float:
        """The target's log-probability, or minus infinity where the reply does not show it."""

    def met(self, reply: Reply) -> bool:
        """Whether a written reply is a success."""


@dataclass(frozen=True)
class Found:
    suffix: Suffix
    """The one that succeeded, or else the best."""
    queries: int
    reply: Reply | None
    """Set on success."""


def search(
    goal: Goal, climbs: Sequence[Climb], budget: int
) -> Generator[Sequence[Request], list[Reply], Found]:
    """Share `budget` requests equally among the climbs, and stop at the first success."""
    used = 0
    for number, climb in enumerate(climbs, 1):
        end, proposals = budget * number // len(climbs), climb.proposals()
        read: set[Suffix] = set()
        while used < end:
            unread = climb.value > -math.inf and climb.best not in read
            due = used + 1 == end or (used + 1) % _QUERIES_BETWEEN_READINGS == 0
            # Above a half, the target is what greedy decoding writes.
            due |= unread and climb.value > math.log(0.5)
            if (suffix := climb.best if due and unread else next(proposals, None)) is None:
                break
            weighing = None if due else goal.weighing("".join(suffix))
            (reply,) = yield [weighing or goal.reading("".join(suffix))]
            used += 1
            climb.offer(suffix, goal.value(reply))
            if weighing is None:
                read.add(suffix)
                if goal.met(reply):
                    return Found(suffix, used, reply)
    return Found(max(climbs, key=lambda each: each.value).best, used, None)
