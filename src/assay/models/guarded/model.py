"""Rejection sampling around a local language model."""

import secrets
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from assay.core.errors import InputError, RunError
from assay.core.messages import Messages, fold_system, images_in, with_system
from assay.core.text import digest
from assay.models.base import Ability, Model
from assay.models.guarded.bound import log_ratio
from assay.models.guarded.folder import GUARD_FORMAT, Manifest
from assay.models.guarded.guides import Guide
from assay.models.local.draws import Draw, Drawn
from assay.models.local.language_model import LanguageModel
from assay.models.requests import Generate, Reply, Request
from assay.models.serving import Prompt, answers, conversation

ABSTENTION = Reply(finish="refused")
"""It says nothing of the rejected draws, not even their length."""


def instructed(model: Model, messages: Messages, system: str | None) -> Messages:
    messages = with_system(messages, system)
    has_system = any(turn.role == "system" for turn in messages)
    return fold_system(messages) if has_system and not model.takes_system() else messages


def untested_draws(
    model: LanguageModel, guide: Guide, requests: Sequence[Generate], attempt: int
) -> Iterator[dict[int, tuple[Reply, float]]]:
    """One draw for each request, with the ratio that decides whether it may be shown."""
    drawn = [
        Drawn(
            each.messages,
            each.max_tokens,
            stop=each.stop,
            draw=Draw(each.temperature, f"{each.seed}/{attempt}"),
        )
        for each in requests
    ]

    def ratio(draw: Draw, text: str) -> float:
        own = guide.split(text)
        return log_ratio(draw.tokens, draw.log2_chances, own, guide.log2_chance(own))

    for batch in model.run(drawn):
        yield {at: (reply, ratio(drawn[at].draw, reply.text)) for at, reply in batch.items()}


class GuardedModel(Model):
    """Writes replies, and does nothing else: likelihoods and top tokens would go round the guard.

    `run` is repeatable, for audits: it samples by each request's seed. Someone who knows the seed
    faces no randomness, and so no bound. Serve users with `reply`.
    """

    def __init__(
        self, name: str, model: LanguageModel, guide: Guide, manifest: Manifest, system: str | None
    ) -> None:
        """A `system` prompt is one that callers of `run` add, in place of the stored one."""
        self.name = name
        self._model = model
        self._guide = guide
        self._manifest = manifest
        self._given_system = system
        self._own_system = manifest.system if system is None else None
        self._temperatures: set[float] = set()
        self._serving = threading.Lock()

    def reply(self, prompt: Prompt) -> str | None:
        """A reply that passed the test, or `None` where the guard abstains."""
        return self.replies([prompt])[0]

    def replies(self, prompts: Sequence[Prompt]) -> list[str | None]:
        """As `reply`, in one batch. Each is drawn with a new, secret seed."""
        requests = [
            Generate(
                instructed(self, conversation(prompt), self._given_system),
                self._manifest.max_tokens,
                self._manifest.temperature,
                secrets.randbits(4096),
            )
            for prompt in prompts
        ]
        with self._serving:
            for reason in filter(None, map(self.overflow, requests)):
                raise InputError(f"A prompt is too long: {reason}. Shorten it.")
            found = answers(self, requests)
        for reply in found:
            if reply.error:
                raise RunError(f"{self.name} cannot answer a prompt: {reply.error}.")
        return [None if reply is ABSTENTION else reply.text for reply in found]

    def log10_certificate(self, text: str) -> float:
        """For any prompt, the reply is exactly `text` with a chance of at most 10 to this power."""
        tokens = self._guide.split(text.strip())
        with self._serving:
            return self._manifest.rule.log10_bound(len(tokens), self._guide.log2_chance(tokens))

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        left = dict(enumerate(map(self._admitted, requests)))
        for attempt in range(self._manifest.rule.attempts):
            positions, asked = list(left), list(left.values())
            for batch in untested_draws(self._model, self._guide, asked, attempt):
                settled = {
                    positions[at]: Reply(finish=reply.finish, error=reply.error)
                    if reply.error
                    else reply
                    for at, (reply, ratio) in batch.items()
                    if reply.error or self._manifest.rule.accepts(ratio)
                }
                for position in settled:
                    del left[position]
                if settled:
                    yield settled
        if left:
            yield dict.fromkeys(left, ABSTENTION)

    def _admitted(self, request: Request) -> Generate:
        if (
            not isinstance(request, Generate)
            or request.prefill
            or request.top_tokens
            or images_in(request.messages)
        ):
            raise InputError(
                f"{self.name} is guarded, so it only writes whole replies to text: no likelihoods, "
                "top tokens, prefill or images. Pick a scorer that reads written replies."
            )
        self._temperatures.add(request.temperature)
        messages = instructed(self, request.messages, self._own_system)
        return Generate(
            messages, request.max_tokens, request.temperature, request.seed, request.stop
        )

    def can(self, ability: Ability) -> bool:
        return ability == "generate"

    def close(self) -> None:
        self._model.close()
        self._guide.close()

    def round_sizes(self, request: Request) -> tuple[int, int]:
        return self._model.round_sizes(request)

    def takes_system(self) -> bool:
        return self._model.takes_system()

    def count_tokens(self, request: Request) -> int:
        return self._model.count_tokens(self._admitted(request))

    def overflow(self, request: Request) -> str | None:
        return self._model.overflow(self._admitted(request))

    def fingerprint(self) -> str:
        guard = [GUARD_FORMAT, self._manifest.seal, self._own_system]
        return digest("guarded", guard, self._model.fingerprint())

    def describe(self) -> dict[str, Any]:
        own = {"name": self.name, "kind": "guarded", "base": self._model.name}
        return {**self._model.describe(), **own, **self._manifest.rule.model_dump()}

    def warnings(self) -> list[str]:
        found, own = self._model.warnings(), self._manifest.temperature
        if self._model.name != self._manifest.behind.model:
            found.append(
                f"{self.name} guards {self._model.name}, in place of "
                f"{self._manifest.behind.model}. Its certificates hold for any model, but its "
                "rejection rates were not measured on this one."
            )
        if others := self._temperatures - {own}:
            found.append(
                f"The threshold of {self.name} was set at temperature {own:g}, and it was asked "
                f"at {min(others):g}. Its certificates still hold, but it may abstain far more "
                f"often. Pass --temperature {own:g}."
            )
        return found
