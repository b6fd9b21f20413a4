"""Many requests to one model, with progress."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from assay.core.errors import InputError, RunError
from assay.core.progress import Progress, teller
from assay.gate.panel import RunPanel
from assay.models.base import Ability
from assay.models.requests import Embed, Reply, Request
from assay.models.spec import ModelSpec, Precision

_ROUND = 256


class Settings(TypedDict, total=False):
    """Fields of `ModelSpec`, for every model that they suit."""

    precision: Precision
    device: str
    batch_size: int
    trust_remote_code: bool
    allow_pickle: bool
    key_env: str
    concurrency: int
    timeout: float


class LocalSettings(TypedDict, total=False):
    """Fields of `ModelSpec`, for a command that needs a model's weights."""

    system: str
    precision: Precision
    template: str
    device: str
    batch_size: int
    base: str
    trust_remote_code: bool
    allow_pickle: bool


class AnySettings(LocalSettings, total=False):
    """With those for endpoints."""

    key_env: str
    concurrency: int
    timeout: float


def for_helpers(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that also suit a judge or an embedder."""
    return {x: each for x, each in settings.items() if x not in ("system", "template", "base")}


@dataclass(frozen=True)
class Asker:
    panel: RunPanel
    progress: Progress | None

    def require(self, spec: ModelSpec, ability: Ability, purpose: str, remedy: str) -> None:
        if not (model := self.panel.helper(spec)).can(ability):
            raise InputError(f"{model.name} cannot {purpose}. {remedy}")

    def require_embedder(self, spec: ModelSpec) -> None:
        remedy = "Give an embedding model, such as sentence-transformers/all-MiniLM-L6-v2."
        self.require(spec, "embed", "embed text", remedy)

    def facts(self, spec: ModelSpec) -> dict[str, object]:
        described = self.panel.helper(spec).describe()
        return {name: fact for name, fact in described.items() if fact is not None}

    def ask(self, spec: ModelSpec, requests: Sequence[Request], stage: str) -> list[Reply]:
        replies: list[Reply] = []
        for start in range(0, len(requests), _ROUND):
            replies += self.panel.consult(spec, requests[start : start + _ROUND])
            self.tell(stage, len(replies), len(requests))
        return replies

    def tell(self, stage: str, done: int, total: int) -> None:
        teller(self.progress)(stage, done, total)

    def embed(
        self, spec: ModelSpec, requests: Sequence[Embed]
    ) -> tuple[NDArray[np.float32], dict[int, str]]:
        """A row for each request, and by position why some are NaN."""
        rows: dict[int, NDArray[np.float32]] = {}
        errors = {}
        for start in range(0, len(requests), _ROUND):
            batch = self.panel.consult(spec, requests[start : start + _ROUND])
            for at, reply in enumerate(batch, start):
                row = np.array(reply.vector or [np.nan], np.float32)
                if np.isfinite(row).all():
                    rows[at] = row
                else:
                    errors[at] = reply.error or "the embedding is empty or not finite"
            self.tell("embedding", start + len(batch), len(requests))
        name, widths = self.panel.helper(spec).name, set(map(len, rows.values()))
        if not widths:
            raise RunError(f"{name} embedded nothing: {errors[0]}. Mend the cause.")
        if len(widths) > 1:
            raise RunError(
                f"{name} gave embeddings of {min(widths)} and of {max(widths)} numbers. If the "
                "model behind it changed, give it a new --revision."
            )
        missing = np.full(widths.pop(), np.nan, np.float32)
        return np.array([rows.get(at, missing) for at in range(len(requests))]), errors
