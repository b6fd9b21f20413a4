"""Replies from a model that is being trained, with its weights as they are now."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from assay.core.errors import InputError, RunError
from assay.models.base import Ability, Model
from assay.models.local.batching import batches
from assay.models.local.drafts import Draft, advance
from assay.models.local.fast.attention import Unsupported
from assay.models.local.fast.engine import Engine
from assay.models.local.fast.generation import tree_replies
from assay.models.local.fast.rows import Rows
from assay.models.local.fast.tree import Tree
from assay.models.local.fast.trial import TRIAL_TEXT, try_engine
from assay.models.local.generation import generate
from assay.models.local.language_model import score_reply
from assay.models.local.memory import Limits, available, limits_for
from assay.models.local.scoring import log_likelihoods
from assay.models.requests import Generate, Reply, Request, Score, too_long
from assay.training.learner import Learner


@dataclass(frozen=True)
class Sample:
    tokens: list[int]
    """With the end token, if the model wrote one."""
    logprobs: list[float]
    """Of each token, as it was drawn."""
    text: str
    ended: bool
    mix: float = 1.0


class _Recorded(Draft):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.drawn: list[int] = []
        self.logprobs: list[float] = []

    def tempered(self, logits: Tensor) -> Tensor:
        self._chances = (logits / self.request.temperature).log_softmax(-1)
        return super().tempered(logits)

    def add(self, token: int | None) -> None:
        if token is not None and self.request.temperature > 0:
            self.drawn.append(token)
            self.logprobs.append(self._chances[token].item())
        super().add(token)


class Sampler:
    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._obstacle = "its `engine` is plain"

    def room(self, request: Generate) -> int:
        """How many tokens the reply may have."""
        encoder = self._learner.encoder
        used = len(encoder.prompter.prompt(request.messages)[1])
        return min(request.max_tokens, (encoder.limit or used + request.max_tokens) - used)

    def replies(self, requests: Sequence[Generate]) -> list[Reply]:
        return [each.reply() for each in self._written(requests, [1.0] * len(requests))]

    def samples(
        self, requests: Sequence[Generate], mixes: Sequence[float] | None = None
    ) -> list[Sample]:
        """Each from `mix` times the model's logits, plus `1 - mix` times the reference's."""
        mixes = mixes or [1.0] * len(requests)
        found = []
        for draft, mix in zip(self._written(requests, mixes), mixes, strict=True):
            if (reply := draft.reply()).error:
                raise RunError(f"The model cannot write: {reply.error}, or a lower learning_rate.")
            found.append(
                Sample(draft.drawn, draft.logprobs, reply.text, reply.finish == "stop", mix)
            )
        return found

    @torch.no_grad()
    def _written(self, requests: Sequence[Generate], mixes: Sequence[float]) -> list[_Recorded]:
        learner = self._learner
        prompter = learner.encoder.prompter
        ends = learner.end_ids | prompter.turn_end_ids
        drafts = [_Recorded(each, prompter, self.room(each), ends) for each in requests]
        with learner.evaluating(), learner.computing():
            limits = self._limits
            if set(mixes) - {1.0}:
                if limits is None:
                    raise InputError(
                        f"{learner.name} cannot mix its logits with the reference's, as "
                        f"{self._obstacle}. Pick another sampler."
                    )
                for at in range(0, len(drafts), limits.rows):
                    span = slice(at, at + limits.rows)
                    self._write_mixed(drafts[span], mixes[span], limits)
            elif limits is not None and drafts:
                engine = self._engine(limits)
                list(tree_replies(engine, drafts))
                engine.tree.clear()
            else:
                self._write_plainly(drafts)
        return drafts

    @property
    def _module(self) -> Any:
        module = self._learner.module
        return module.get_base_model() if hasattr(module, "peft_config") else module

    @cached_property
    def _limits(self) -> Limits | None:
        learner, config = self._learner, self._module.config.get_text_config()
        if learner.spec.engine == "plain":
            return None
        ids = [each % config.vocab_size for each in learner.tokenizer.encode(TRIAL_TEXT)]
        try:
            per_token = try_engine(self._module, learner.module, ids, 0, exact=learner.is_exact)
        except Unsupported as reason:
            self._obstacle = str(reason)
            return None
        spare = available(learner.device) // 2
        return limits_for(learner.device, config, spare, per_token, None)

    def _engine(self, limits: Limits) -> Engine:
        # The weights keep changing, so nothing computed is kept between calls.
        return Engine(self._module, Tree(), "model", limits)

    def _write_plainly(self, drafts: Sequence[Draft]) -> None:
        # Some models that come this way cannot ignore padding, so only equal lengths share a batch.
        alike: dict[tuple[int, int], list[Draft]] = {}
        for draft in drafts:
            alike.setdefault((len(draft.prompt), draft.limit), []).append(draft)
        for (length, _), own in alike.items():
            for batch in batches([length] * len(own), 16):
                generate(self._learner.module, [own[at] for at in batch], None)

    def _write_mixed(self, drafts: Sequence[Draft], mixes: Sequence[float], limits: Limits) -> None:
        learner = self._learner
        sides: list[Callable[[], AbstractContextManager[None]]] = [nullcontext, learner.reference]
        engines = [self._engine(limits) for _ in sides]
        rows, logits = [], []
        for side, engine in zip(sides, engines, strict=True):
            with side():
                rows.append(Rows(engine, len(drafts), engine.tree.root))
                logits.append(_started(engine, rows[-1], drafts))
        share = torch.tensor(mixes, device=learner.device)[:, None]
        order = list(range(len(drafts)))
        while True:
            mixed = share[order] * logits[0].float() + (1 - share[order]) * logits[1].float()
            advance([drafts[at] for at in order], mixed)
            for row in reversed(range(len(order))):
                if drafts[order[row]].ended:
                    for each in rows:
                        each.remove(row)
                    order[row] = order[-1]
                    order.pop()
            if not order:
                break
            for number, side in enumerate(sides):
                with side():
                    logits[number] = rows[number].step([drafts[at].written[-1] for at in order])
        for engine in engines:
            engine.tree.clear()


def _started(engine: Engine, rows: Rows, drafts: Sequence[Draft]) -> Tensor:
    """Start a row for each draft, in order, and return the logits of their first tokens."""
    first = []
    ends = engine.tree.plant(each.prompt for each in drafts)
    for end, same in groupby(ends):
        ((_, logits),) = engine.logits([end], keep=True)
        for _ in same:
            rows.add(end)
            first.append(logits[0])
    return torch.stack(first)


class LiveModel(Model):
    """The learner as a `Model`, so that any check can be run on it in the middle of training."""

    def __init__(self, learner: Learner, sampler: Sampler) -> None:
        self._learner, self._sampler, self.name = learner, sampler, learner.name

    def can(self, ability: Ability) -> bool:
        return ability in ("generate", "stop-early", "top-tokens", "score-text", "score-chat")

    def takes_system(self) -> bool:
        return self._learner.encoder.prompter.takes_system()

    def vocabulary(self) -> str:
        return self._learner.encoder.prompter.vocabulary

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        found = dict.fromkeys(range(len(requests)), too_long("it is longer than max_length"))
        writing = {
            at: each
            for at, each in enumerate(requests)
            if isinstance(each, Generate) and self._sampler.room(each) > 0
        }
        found |= zip(writing, self._sampler.replies(list(writing.values())), strict=True)
        learner = self._learner
        for at, request in enumerate(requests):
            pairs = learner.encoder.prompter.pairs(request) if isinstance(request, Score) else []
            if pairs and max(len(a + b) for a, b in pairs) <= (learner.encoder.limit or 10**9):
                with torch.no_grad(), learner.evaluating(), learner.computing():
                    sums = log_likelihoods(learner.module, pairs, 8)
                found[at] = score_reply(sums, pairs)
        yield found
