"""A local model whose requests are answered by a pool of Ray workers."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from assay.core.errors import InputError
from assay.models.base import Ability, Model
from assay.models.cluster.pool import Pool
from assay.models.loading import open_models
from assay.models.requests import Generate, Reply, Request
from assay.models.spec import ModelSpec


class RayModel(Model):
    """`twin` is the same model opened here, for its tokenizer. Its weights never load."""

    def __init__(self, twin: Model, pool: Pool, number: int) -> None:
        self.name = twin.name
        self.concurrency = pool.count
        self._twin = twin
        self._pool = pool
        self._number = number
        self._facts = pool.facts(number)
        self._warnings: list[str] = []

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        most = self._rounds(requests[0])[1] if requests else 1
        size = min(math.ceil(len(requests) / self._pool.count), most) or 1

        def answer(start: int) -> dict[int, Reply]:
            replies, warnings = self._pool.answer(self._number, requests[start : start + size])
            self._warnings = warnings or self._warnings
            return {start + at: reply for at, reply in replies.items()}

        finished = self._pool.threads.as_they_finish(answer, range(0, len(requests), size))
        return (replies for parts in finished for replies in parts.values())

    def _rounds(self, request: Request) -> tuple[int, int]:
        writes = isinstance(request, Generate)
        return self._facts.writing_rounds if writes else self._facts.scoring_rounds

    def round_sizes(self, request: Request) -> tuple[int, int]:
        least, most = self._rounds(request)
        return least * self._pool.count, most * self._pool.count

    def close(self) -> None:
        self._pool.close()

    def fingerprint(self) -> str | None:
        return self._facts.fingerprint

    def describe(self) -> dict[str, Any]:
        return self._facts.description

    def warnings(self) -> list[str]:
        return self._warnings

    def can(self, ability: Ability) -> bool:
        return self._twin.can(ability)

    def takes_system(self) -> bool:
        return self._twin.takes_system()

    def vocabulary(self) -> str | None:
        return self._twin.vocabulary()

    def tokens(self) -> dict[int, str]:
        return self._twin.tokens()

    def labels(self) -> list[str]:
        return self._twin.labels()

    def count_tokens(self, request: Request) -> int:
        return self._twin.count_tokens(request)

    def overflow(self, request: Request) -> str | None:
        return self._twin.overflow(request)


def open_on_ray(specs: Sequence[ModelSpec], address: str | None, count: int | None) -> list[Model]:
    local = [at for at, spec in enumerate(specs) if spec.kind == "local"]
    if not local:
        raise InputError(
            "--ray runs local models, and none is named. For an endpoint, raise --concurrency."
        )
    here = {"device": "cpu"}
    models = open_models([s.model_copy(update=here) if s.kind == "local" else s for s in specs])
    pool = Pool([specs[at] for at in local], address, count)
    for number, at in enumerate(local):
        models[at] = RayModel(models[at], pool, number)
    return models
