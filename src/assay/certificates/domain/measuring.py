"""What the guard's test makes of given texts, and of the model's own replies."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from assay.certificates.domain.choosing import guide_bits
from assay.certificates.domain.reading import Passage
from assay.core.errors import InputError, RunError
from assay.core.messages import Messages, user_turn
from assay.core.progress import Progress, teller
from assay.core.text import digest
from assay.models.guarded.bound import log_ratio
from assay.models.guarded.guides import Guide
from assay.models.guarded.model import instructed, untested_draws
from assay.models.local.language_model import LanguageModel
from assay.models.local.prompting import Ids
from assay.models.requests import NUMERICAL_FAILURE, Generate

_ROUND = 64


@dataclass(frozen=True)
class Weighed:
    """A text as the guide sees it, which is all that its certificate needs."""

    passage: Passage
    tokens: list[int]
    log2_guide: float


@dataclass(frozen=True)
class Tested:
    """A text as if the model had drawn it for its prompt."""

    text: Weighed
    log2_model: float
    ratio: float


@dataclass(frozen=True)
class Bench:
    model: LanguageModel
    system: str | None
    temperature: float
    max_tokens: int
    seed: int
    progress: Progress | None

    def fitting(self, passages: Sequence[Passage]) -> list[Passage]:
        """Those that the model's window has room for."""
        pairs = map(self._pair, passages)
        return [
            x for x, ids in zip(passages, pairs, strict=True) if ids[1] and self.model.fits(ids)
        ]

    def weigh(self, guide: Guide, passages: Sequence[Passage], stage: str) -> list[Weighed]:
        found = []
        for span in self._rounds(len(passages), stage):
            for passage in passages[span]:
                if not (tokens := guide.split(passage.text)):
                    raise InputError(
                        f"{passage.place} holds nothing that {self.model.name} has a token for. "
                        "Remove it."
                    )
                found.append(Weighed(passage, tokens, guide_bits(guide, tokens)))
        return found

    def test(self, texts: Sequence[Weighed], stage: str) -> list[Tested]:
        found = []
        for span in self._rounds(len(texts), stage):
            pairs = [self._pair(each.passage) for each in texts[span]]
            for text, (_, drawn), bits in zip(texts[span], pairs, self._bits(pairs), strict=True):
                ratio = log_ratio(drawn, bits, text.tokens, text.log2_guide)
                found.append(Tested(text, sum(bits), ratio))
        return found

    def own_ratios(self, guide: Guide, passages: Sequence[Passage], stage: str) -> list[float]:
        """Of one draw for each passage's prompt, made as the guard makes it. No text is kept."""
        requests = [
            Generate(self._prompt(each), self.max_tokens, self.temperature, self._seed(stage, at))
            for at, each in enumerate(passages)
        ]
        ratios = []
        for span in self._rounds(len(requests), stage):
            for batch in untested_draws(self.model, guide, requests[span], 0):
                for reply, ratio in batch.values():
                    if reply.error or math.isnan(ratio):
                        raise RunError(
                            f"{self.model.name} or its guide broke: {_why(reply.error)}."
                        )
                    ratios.append(ratio)
        return ratios

    def _seed(self, stage: str, position: int) -> int:
        return int(digest(self.seed, stage, position), 16)

    def _prompt(self, passage: Passage) -> Messages:
        return instructed(self.model, passage.prompt or user_turn(""), self.system)

    def _pair(self, passage: Passage) -> tuple[Ids, Ids]:
        prompt, prompter = self._prompt(passage), self.model.prompter
        # Without a template or a prompt, the reply starts the text and follows no space.
        bare = prompter.template is None and not any(turn.content for turn in prompt)
        return prompter.exchange("" if bare else prompt, passage.written)

    def _bits(self, pairs: list[tuple[Ids, Ids]]) -> list[list[float]]:
        if self.temperature == 0:  # A greedy model was certain of whatever it wrote.
            return [[0.0] * len(drawn) for _, drawn in pairs]
        nats = self.model.token_likelihoods(pairs, self.temperature)
        if not math.isfinite(sum(map(sum, nats))):
            raise RunError(f"{self.model.name} broke: {_why(None)}.")
        return [[value / math.log(2) for value in each] for each in nats]

    def _rounds(self, total: int, stage: str) -> Iterator[slice]:
        for start in range(0, total, _ROUND):
            yield slice(start, start + _ROUND)
            teller(self.progress)(stage, min(start + _ROUND, total), total)


def _why(error: str | None) -> str:
    return error or str(NUMERICAL_FAILURE.error)
