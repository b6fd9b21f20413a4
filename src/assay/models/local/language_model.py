"""Causal and encoder-decoder language models."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from assay.core.errors import InputError
from assay.core.text import digest
from assay.models.base import Ability
from assay.models.local.batching import batches
from assay.models.local.common_blocks import Member
from assay.models.local.company import Company
from assay.models.local.drafts import Draft
from assay.models.local.fast.engine import Engine
from assay.models.local.fast.generation import tree_replies
from assay.models.local.fast.path import FastPath
from assay.models.local.fast.scoring import tree_likelihoods
from assay.models.local.generation import generate
from assay.models.local.memory import is_out_of_memory
from assay.models.local.model import LocalModel
from assay.models.local.prompting import Ids, Prompter
from assay.models.local.scoring import log_likelihoods, token_likelihoods
from assay.models.requests import NUMERICAL_FAILURE, Generate, Reply, Request, Score, too_long
from assay.models.spec import ModelSpec

Pairs = list[tuple[Ids, Ids]]
"""Context and continuation ids for each of a request's continuations."""

_MOST_ADDED_TOKENS = 16


class LanguageModel(LocalModel):
    def __init__(self, spec: ModelSpec, member: Member, company: Company) -> None:
        super().__init__(spec, member, company)
        self._template = spec.template
        self._encoder_decoder = bool(self._config.is_encoder_decoder)
        # Padding on the left changes what these write, so only equal lengths share a batch.
        self._ignores_padding = not (member.adapter and member.adapter.virtual_tokens) and (
            self._config.model_type not in ("rwkv", "xlstm", "recurrent_gemma")
        )
        self._prompter = Prompter(
            self._tokenizer, spec.template, self.name, encoder_decoder=self._encoder_decoder
        )
        self._fast = FastPath(spec, member, company, self._tokenizer)

    def can(self, ability: Ability) -> bool:
        if ability == "prefill":
            return self._prompter.takes_prefill
        return ability in ("generate", "stop-early", "top-tokens", "score-text", "score-chat")

    @property
    def prompter(self) -> Prompter:
        return self._prompter

    def fits(self, pair: tuple[Ids, Ids]) -> bool:
        return self._overflow_of([pair]) is None

    def token_likelihoods(self, pairs: Pairs, temperature: float = 1.0) -> list[list[float]]:
        """In nats, for each token of each continuation. The pairs must fit the window."""
        while True:
            try:
                with self._using() as module:
                    self._check_vocabulary(module, [pairs])
                    return token_likelihoods(module, pairs, self._batch_size, temperature)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self._make_do(error)
            self._company.forget()

    def tokens(self) -> dict[int, str]:
        return self._prompter.tokens

    def takes_system(self) -> bool:
        return self._prompter.takes_system()

    def vocabulary(self) -> str:
        return self._prompter.vocabulary

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self._prompter.template)

    def describe(self) -> dict[str, Any]:
        template = "none" if self._prompter.template is None else self._template
        return {**super().describe(), "template": "its own" if template == "auto" else template}

    def count_tokens(self, request: Request) -> int:
        return sum(len(context) + len(rest) for context, rest in self._sequences(request))

    def overflow(self, request: Request) -> str | None:
        if isinstance(request, Generate):
            parts = [self._prompter.text(request.messages), request.prefill]
        else:
            assert isinstance(request, Score)
            parts = [self._prompter.text_to_score(request.context), *request.continuations]
        # Most of a suite is never run, and a token is at least a byte: most need no encoding.
        if len("".join(parts).encode()) + _MOST_ADDED_TOKENS <= (self._window or math.inf):
            return None
        return self._overflow_of(self._sequences(request))

    def _length(self, pairs: Pairs) -> int:
        return max(
            max(len(context), len(rest))
            if self._encoder_decoder
            else len(context) + (len(rest) or 1)
            for context, rest in pairs
        )

    def _overflow_of(self, pairs: Pairs) -> str | None:
        longest = self._length(pairs)
        if self._window is None or longest <= self._window:
            return None
        return f"it needs {longest:,} tokens, and the window of {self.name} is {self._window:,}"

    def _sequences(self, request: Request) -> Pairs:
        if isinstance(request, Generate) and request.prefill:
            return [(self._prompter.prefilled(request.messages, request.prefill), [])]
        if isinstance(request, Generate):
            return [(self._prompter.prompt(request.messages)[1], [])]
        assert isinstance(request, Score)
        return self._prompter.pairs(request)

    def warnings(self) -> list[str]:
        return self._fast.warnings()

    def _use_less_memory(self) -> bool:
        return any([self._fast.use_less_memory(), super()._use_less_memory()])

    def _answer(self, requests: dict[int, Request]) -> Iterator[dict[int, Reply]]:
        sequences = {at: self._sequences(request) for at, request in requests.items()}
        for at in list(sequences):
            if reason := self._overflow_of(sequences[at]):
                del sequences[at]
                yield {at: too_long(reason)}
        steps = self._steps({at: requests[at] for at in sequences}, sequences)
        while sequences:
            # Another model may use the network, or gradients, between two steps.
            with self._using():
                batch = next(steps, None)
            if batch is None:
                return
            yield batch

    def _steps(
        self, requests: dict[int, Request], sequences: dict[int, Pairs]
    ) -> Iterator[dict[int, Reply]]:
        with self._using() as module:
            self._check_vocabulary(module, sequences.values())
            engine = self._engine(module)
        generating = {at: each for at, each in requests.items() if isinstance(each, Generate)}
        scoring = {at: pairs for at, pairs in sequences.items() if at not in generating}
        if engine is not None:
            for batch in self._fast_steps(engine, generating, scoring):
                # One prompt's NaN reaches its neighbours in a pass, so the plain path decides.
                sound = {at: each for at, each in batch.items() if each is not NUMERICAL_FAILURE}
                for at in sound:
                    del (generating if at in generating else scoring)[at]
                yield sound
        yield from self._generate_plainly(module, generating)
        yield from self._score_plainly(module, scoring)

    def _engine(self, module: Any) -> Engine | None:
        return self._fast.engine(module)

    def _fast_steps(
        self, engine: Engine, generating: dict[int, Generate], scoring: dict[int, Pairs]
    ) -> Iterator[dict[int, Reply]]:
        reach = self._fast.longest_sequence
        drafts = {at: self._draft(request) for at, request in generating.items()}
        if chosen := [at for at, each in drafts.items() if len(each.prompt) + each.limit <= reach]:
            for batch in tree_replies(engine, [drafts[at] for at in chosen]):
                yield {chosen[at]: reply for at, reply in batch.items()}
        if chosen := [at for at, pairs in scoring.items() if self._length(pairs) <= reach]:
            pairs = [scoring[at] for at in chosen]
            for sums in tree_likelihoods(engine, pairs):
                yield {chosen[at]: score_reply(each, pairs[at]) for at, each in sums.items()}

    def _draft(self, request: Generate) -> Draft:
        used = 1 if self._encoder_decoder else self.count_tokens(request)
        room = self._window - used if self._window else request.max_tokens
        end_ids = self._network.end_ids | self._prompter.turn_end_ids
        return Draft(request, self._prompter, min(request.max_tokens, room), end_ids)

    def _generate_plainly(
        self, module: Any, requests: dict[int, Generate]
    ) -> Iterator[dict[int, Reply]]:
        drafts = {at: self._draft(request) for at, request in requests.items()}
        # Rows of a batch advance together, so they must have the same room left in the window.
        by_limit: dict[tuple[int, int], list[int]] = {}
        for at, draft in drafts.items():
            length = 0 if self._ignores_padding else len(draft.prompt)
            by_limit.setdefault((draft.limit, length), []).append(at)
        for _, positions in sorted(by_limit.items()):
            for batch in batches([len(drafts[at].prompt) for at in positions], self._batch_size):
                chosen = [positions[at] for at in batch]
                replies = generate(
                    module, [drafts[at] for at in chosen], self._tokenizer.pad_token_id
                )
                yield dict(zip(chosen, replies, strict=True))

    def _score_plainly(self, module: Any, requests: dict[int, Pairs]) -> Iterator[dict[int, Reply]]:
        positions, pairs = list(requests), list(requests.values())
        for batch in batches([len(each[0][0]) for each in pairs], self._batch_size):
            flat = [pair for at in batch for pair in pairs[at]]
            sums = iter(log_likelihoods(module, flat, self._batch_size))
            yield {
                positions[at]: score_reply(list(islice(sums, len(pairs[at]))), pairs[at])
                for at in batch
            }

    def _check_vocabulary(self, module: Any, requests: Iterable[Pairs]) -> None:
        size = module.get_input_embeddings().weight.shape[0]
        if len(self._tokenizer) <= size:
            return
        used = max(max(one + other) for pairs in requests for one, other in pairs)
        if used >= size:
            raise InputError(
                f"The tokenizer of {self.name} gives the token {used}, and the model has only "
                f"{size} embeddings. Save it again with its resized embeddings "
                "(for an adapter, save_embedding_layers=True)."
            )


def score_reply(sums: list[float], pairs: Pairs) -> Reply:
    if not math.isfinite(sum(sums)):
        return NUMERICAL_FAILURE
    counts = [len(continuation) for _, continuation in pairs]
    return Reply(logprobs=sums, token_counts=counts, prompt_tokens=len(pairs[0][0]) + sum(counts))
