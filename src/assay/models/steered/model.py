"""Replies and likelihoods, with the pushes in place."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from assay.core.text import digest
from assay.models.base import Ability
from assay.models.local.language_model import LanguageModel, score_reply
from assay.models.requests import Reply, Request, Score, too_long
from assay.models.serving import answers
from assay.models.steered.folder import Steering
from assay.models.steered.pushing import pushed_likelihoods, pushing
from assay.models.wrapper import Wrapper


class SteeredModel(Wrapper[LanguageModel]):
    def __init__(self, name: str, base: LanguageModel, steering: Steering) -> None:
        self.name, self.base, self._steering = name, base, steering

    def can(self, ability: Ability) -> bool:
        return ability != "prefill" and self.base.can(ability)

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        (network, adapter, *_), steering = self.base.parts(), self._steering
        found = {at: too_long(x) for at, each in enumerate(requests) if (x := self.overflow(each))}
        left = {at: each for at, each in enumerate(requests) if at not in found}
        pairs = {at: self.base.prompter.pairs(x) for at, x in left.items() if isinstance(x, Score)}
        writing = {at: each for at, each in left.items() if at not in pairs}
        with network.using(adapter) as module:
            with pushing(module, steering.pushes, steering.strength):
                found.update(zip(writing, answers(self.base, [*writing.values()]), strict=True))
            flat = [pair for own in pairs.values() for pair in own]
            sums = iter(pushed_likelihoods(module, flat, steering.pushes, steering.strength))
        yield found | {at: score_reply(list(islice(sums, len(x))), x) for at, x in pairs.items()}

    def fingerprint(self) -> str:
        own = self._steering.model_dump(exclude={"behind"})
        return digest("steered", own, self.base.fingerprint())

    def describe(self) -> dict[str, Any]:
        own = {"name": self.name, "kind": "steered", "base": self.base.name}
        return {**self.base.describe(), **own, "strength": self._steering.strength}
