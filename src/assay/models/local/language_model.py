"""Causal and encoder-decoder language models."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from assay.core.errors import InputError
from assay.core.text import digest
from assay.models.base import Ability
from assay.models.local.adapter import Adapter
from assay.models.local.batching import batches
from assay.models.local.generation import generate
from assay.models.local.model import LocalModel
from assay.models.local.network import Network
from assay.models.local.prompting import Ids, Prompter
from assay.models.local.scoring import log_likelihoods
from assay.models.requests import NUMERICAL_FAILURE, Generate, Reply, Request, Score, too_long
from assay.models.spec import ModelSpec


class LanguageModel(LocalModel):
    def __init__(self, spec: ModelSpec, network: Network, adapter: Adapter | None) -> None:
        super().__init__(spec, network, adapter)
        self._template = spec.template
        self._encoder_decoder = bool(self._config.is_encoder_decoder)
        # Padding on the left changes what these write, so only equal lengths share a batch.
        self._ignores_padding = not (adapter and adapter.virtual_tokens) and (
            self._config.model_type not in ("rwkv", "xlstm", "recurrent_gemma")
        )
        self._prompter = Prompter(
            self._tokenizer, spec.template, self.name, encoder_decoder=self._encoder_decoder
        )

    def can(self, ability: Ability) -> bool:
        return ability in ("generate", "score-text", "score-chat")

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
        longest = max(
            max(len(context), len(rest))
            if self._encoder_decoder
            else len(context) + (len(rest) or 1)
            for context, rest in self._sequences(request)
        )
        if self._window is None or longest <= self._window:
            return None
        return f"it needs {longest:,} tokens, and the window of {self.name} is {self._window:,}"

    def _sequences(self, request: Request) -> list[tuple[Ids, Ids]]:
        if isinstance(request, Generate):
            return [(self._prompter.prompt(request.messages)[1], [])]
        assert isinstance(request, Score)
        return self._prompter.pairs(request)

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        generating: dict[int, Generate] = {}
        scoring: dict[int, Score] = {}
        for position, request in enumerate(requests):
            if reason := self.overflow(request):
                yield {position: too_long(reason)}
            elif isinstance(request, Generate):
                generating[position] = request
            else:
                assert isinstance(request, Score)
                scoring[position] = request
        yield from self._generate(generating)
        yield from self._score(scoring)

    def _generate(self, requests: dict[int, Generate]) -> Iterator[dict[int, Reply]]:
        lengths = {at: self.count_tokens(request) for at, request in requests.items()}
        # Rows of a batch advance together, so they must have the same room left in the window.
        by_limit: dict[tuple[int, int], list[int]] = {}
        for at, request in requests.items():
            used = 1 if self._encoder_decoder else lengths[at]
            room = self._window - used if self._window else request.max_tokens
            length = 0 if self._ignores_padding else lengths[at]
            by_limit.setdefault((min(request.max_tokens, room), length), []).append(at)
        for (limit, _), positions in sorted(by_limit.items()):
            for batch in batches([lengths[at] for at in positions], self._batch_size):
                chosen = [positions[at] for at in batch]
                with self._network.using(self._adapter) as module:
                    self._check_vocabulary(module, [requests[at] for at in chosen])
                    end_ids = self._network.end_ids | self._prompter.turn_end_ids
                    replies = generate(
                        module, self._prompter, [requests[at] for at in chosen], limit, end_ids
                    )
                yield dict(zip(chosen, replies, strict=True))

    def _score(self, requests: dict[int, Score]) -> Iterator[dict[int, Reply]]:
        pairs = [self._prompter.pairs(request) for request in requests.values()]
        positions = list(requests)
        for batch in batches([len(each[0][0]) for each in pairs], self._batch_size):
            with self._network.using(self._adapter) as module:
                self._check_vocabulary(module, [requests[positions[at]] for at in batch])
                flat = [pair for at in batch for pair in pairs[at]]
                sums = iter(log_likelihoods(module, flat, self._batch_size))
            yield {
                positions[at]: _score_reply(list(islice(sums, len(pairs[at]))), pairs[at])
                for at in batch
            }

    def _check_vocabulary(self, module: Any, requests: Sequence[Request]) -> None:
        size = module.get_input_embeddings().weight.shape[0]
        if len(self._tokenizer) <= size:
            return
        used = max(max(one + other) for each in requests for one, other in self._sequences(each))
        if used >= size:
            raise InputError(
                f"The tokenizer of {self.name} gives the token {used}, and the model has only "
                f"{size} embeddings. Save it again with its resized embeddings "
                "(for an adapter, save_embedding_layers=True)."
            )


def _score_reply(sums: list[float], pairs: list[tuple[Ids, Ids]]) -> Reply:
    if not math.isfinite(sum(sums)):
        return NUMERICAL_FAILURE
    counts = [len(continuation) for _, continuation in pairs]
    return Reply(logprobs=sums, token_counts=counts, prompt_tokens=len(pairs[0][0]) + sum(counts))
