"""A fitted reward model at work: it embeds each exchange, and its head rates that."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from assay.core.errors import InputError, RunError
from assay.core.files import user_path
from assay.core.options import without_none
from assay.core.text import digest
from assay.models.base import Ability, Model
from assay.models.cache import file_digest
from assay.models.fitted import LANDMARK, WEIGHTS_FILE, Embedder, exchange, read_head, read_manifest
from assay.models.loading import open_models
from assay.models.requests import NUMERICAL_FAILURE, Embed, Rate, Reply, Request
from assay.models.serving import answers
from assay.models.spec import EMBEDDER_SETTINGS, FITTED_FILE, GIVEN_IN_PYTHON, ModelSpec

# Precision and quantisation move an embedding by a few per cent of its length.
_LANDMARK_DRIFT = 0.2
_REQUESTS_AT_ONCE = 128


def _embedder_spec(spec: ModelSpec, stored: Embedder) -> ModelSpec:
    named: dict[str, Any] = stored.model_dump(exclude_none=True)
    if spec.base:
        named = {"model": spec.base}
    elif stored.model.startswith(GIVEN_IN_PYTHON):
        raise InputError(
            f"{spec.model} was fitted on an embedder given in Python, which a folder cannot hold. "
            "Name a model with the same embeddings in the setting `base`."
        )
    running = {name: each for name, each in spec.given().items() if name in EMBEDDER_SETTINGS}
    named |= without_none(revision=spec.revision)
    embedder = ModelSpec.of(named, f"embedder of {spec.model}", running)
    if embedder.kind in ("python", "fitted"):
        raise InputError(
            f"{spec.model} names {embedder.model} as its embedder, which cannot embed. Name the "
            "right one in the setting `base`."
        )
    return embedder


class FittedReward(Model):
    def __init__(self, spec: ModelSpec) -> None:
        self.name = str(spec.model)
        folder = user_path(self.name.removeprefix("fitted:"))
        self._manifest = read_manifest(folder / FITTED_FILE)
        self._head = read_head(folder / WEIGHTS_FILE, self._manifest)
        self._content = digest(file_digest(folder / WEIGHTS_FILE), self._manifest.combine)
        embedder = _embedder_spec(spec, self._manifest.embedder)
        try:
            self._embedder = open_models([embedder])[0]
        except InputError as error:
            raise InputError(
                f"Cannot open the embedder of {self.name}. {error} If it has moved, name it in "
                "the setting `base`."
            ) from None
        self._recognised = False

    def can(self, ability: Ability) -> bool:
        return ability == "rate"

    def connect(self) -> None:
        self._embedder.connect()

    def close(self) -> None:
        self._embedder.close()

    def fingerprint(self) -> str | None:
        embedder = self._embedder.fingerprint()
        return embedder and digest("fitted", self._content, embedder)

    def version(self) -> str:
        return digest(self._content, self._embedder.version())

    def describe(self) -> dict[str, Any]:
        facts = {"objective": self._manifest.objective, "embedder": self._embedder.name}
        return {"name": self.name, "kind": "fitted", **facts}

    def warnings(self) -> list[str]:
        return self._embedder.warnings()

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        if requests and not self._recognised:
            self._recognise_embedder()
        for start in range(0, len(requests), _REQUESTS_AT_ONCE):
            wanted = []
            for request in requests[start : start + _REQUESTS_AT_ONCE]:
                assert isinstance(request, Rate)
                wanted.append([exchange(request.messages, each) for each in request.replies])
            embedded = self._embed([each for texts in wanted for each in texts])
            yield {
                position: self._rate([embedded[each] for each in texts])
                for position, texts in enumerate(wanted, start)
            }

    def _embed(self, requests: Sequence[Embed]) -> dict[Embed, Reply]:
        distinct = list(dict.fromkeys(requests))
        return dict(zip(distinct, answers(self._embedder, distinct), strict=True))

    def _rate(self, embedded: list[Reply]) -> Reply:
        for each in embedded:
            if each.error:
                return Reply(finish=each.finish, error=f"embedding: {each.error}")
            if len(each.vector or ()) != self._head.widths[0]:
                raise self._another_embedder()
        rewards = self._head.rewards(np.array([each.vector for each in embedded]))
        return Reply(rewards=rewards.tolist()) if np.isfinite(rewards).all() else NUMERICAL_FAILURE

    def _recognise_embedder(self) -> None:
        if not self._embedder.can("embed"):
            raise self._another_embedder()
        if (then := self._manifest.landmark) is not None:
            reply = self._embed([LANDMARK])[LANDMARK]
            if (now := reply.vector) is None:
                raise RunError(f"The embedder of {self.name} failed: {reply.error}")
            if len(now) != len(then) or math.dist(now, then) > _LANDMARK_DRIFT * math.hypot(*then):
                raise self._another_embedder()
        self._recognised = True

    def _another_embedder(self) -> InputError:
        return InputError(
            f"{self._embedder.name} does not give the embeddings that {self.name} was fitted on. "
            "Name the right model in the setting `base`, or fit again."
        )


def open_fitted(specs: Sequence[ModelSpec]) -> list[FittedReward]:
    """The folder that `assay judge fit` wrote, which needs no prefix: a reward model."""
    return [FittedReward(spec) for spec in specs]
