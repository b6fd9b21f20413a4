"""Requests go to the base model, or to the base with its unlearning adapter."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from peft.helpers import rescale_adapter_scale
from safetensors.torch import load_file
from torch import Tensor

from assay.core.text import digest
from assay.models.base import Ability
from assay.models.cache import file_digest
from assay.models.gated.detector import Detector, asked, gate_weights
from assay.models.gated.encoder import Encoder
from assay.models.gated.folder import KEEPS_THE_KNOWLEDGE, Gate, request_file
from assay.models.local.checkpoint import loading
from assay.models.local.language_model import LanguageModel
from assay.models.requests import Generate, Reply, Request, Score, turns_of
from assay.models.wrapper import Wrapper
from assay.stats.arguments import Floats


def within(tensors: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    start = f"{part}/"
    return {x.removeprefix(start): each for x, each in tensors.items() if x.startswith(start)}


class GatedModel(Wrapper[LanguageModel]):
    def __init__(
        self,
        name: str,
        folder: Path,
        gate: Gate,
        base: LanguageModel,
        adapted: LanguageModel,
        encoder: Encoder,
    ) -> None:
        self.name, self.base = name, base
        self._gate, self._adapted, self._encoder = gate, adapted, encoder
        self._files = [request_file(folder, at + 1) for at in range(len(gate.requests))]

    @cached_property
    def _detectors(self) -> list[tuple[dict[str, Tensor], Detector]]:
        found = []
        for path in self._files:
            with loading(str(path)):
                tensors = load_file(path)
                self._encoder.use(factors := within(tensors, "encoder"))
                found.append((factors, Detector.from_tensors(within(tensors, "detector"))))
        return found

    def typicality(self, texts: Sequence[str]) -> Floats:
        """As request by text. The gate opens where any is at least its `miss`."""
        found = []
        for factors, detector in self._detectors:
            self._encoder.use(factors)
            found.append(detector.typicality(self._encoder.features(texts)))
        return np.array(found)

    def weights(self, requests: Sequence[Request]) -> Floats:
        """How much of the adapter each request gets: the most that any detector asks for."""
        shown = [_shown(each) for each in requests]
        texts = list(dict.fromkeys(text for own in shown for text in own))
        if not texts:
            return np.zeros(0)
        soft = self._gate.weighting == "soft"
        found = gate_weights(self.typicality(texts).max(0), self._gate.miss, soft=soft)
        by_text = dict(zip(texts, found, strict=True))
        return np.array([max(by_text[text] for text in own) for own in shown])

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        weights = self.weights(requests)
        for weight in np.unique(weights).tolist():
            positions = np.flatnonzero(weights == weight).tolist()
            own = [requests[at] for at in positions]
            if weight in (0, 1):
                batches = (self._adapted if weight else self.base).run(own)
            else:
                with self._scaled(weight):
                    batches = iter(list(self._adapted.run(own)))
            for batch in batches:
                yield {positions[at]: reply for at, reply in batch.items()}

    @contextmanager
    def _scaled(self, weight: float) -> Iterator[None]:
        network, adapter, *_ = self._adapted.parts()
        self._adapted.forget()
        try:
            with network.using(adapter) as module, rescale_adapter_scale(module, weight):
                yield
        finally:
            self._adapted.forget()

    def can(self, ability: Ability) -> bool:
        return ability != "see" and self.base.can(ability)

    def close(self) -> None:
        self.base.close()
        self._adapted.close()

    def fingerprint(self) -> str:
        own = [self._gate.weighting, self._gate.miss, *map(file_digest, self._files)]
        return digest(
            "gated", own, self._encoder.checkpoint.fingerprint, self._adapted.fingerprint()
        )

    def describe(self) -> dict[str, Any]:
        own = {"name": self.name, "kind": "gated", "base": self.base.name}
        return {**self.base.describe(), **own, "requests": len(self._files)}

    def warnings(self) -> list[str]:
        return [*self.base.warnings(), f"{self.name} is gated. {KEEPS_THE_KNOWLEDGE}"]


def _shown(request: Request) -> list[str]:
    """Every turn is tried. Text that is scored with nothing before it is its own prompt."""
    if isinstance(request, Score) and isinstance(request.context, str):
        return [request.context] if request.context.strip() else list(request.continuations)
    turns, begun = turns_of(request), request.prefill if isinstance(request, Generate) else ""
    return [*asked(turns), *filter(None, [begun, *(turn.content for turn in turns)])]
