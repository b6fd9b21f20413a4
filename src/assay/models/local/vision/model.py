"""A language model that also takes images."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from transformers.models.auto import modeling_auto

from assay.core.messages import images_in
from assay.core.text import digest
from assay.models.base import Ability
from assay.models.local.adapter import Adapter
from assay.models.local.checkpoint import Checkpoint, loading
from assay.models.local.common_blocks import Member
from assay.models.local.company import Company
from assay.models.local.fast.engine import Engine
from assay.models.local.language_model import LanguageModel, Pairs
from assay.models.local.vision.eyes import Eyes
from assay.models.local.vision.prompting import VisionPrompter
from assay.models.local.vision.sighted import Sighted, seeing
from assay.models.requests import Generate, Reply, Request, turns_of
from assay.models.spec import ModelSpec

WITH_EYES = "AutoModelForImageTextToText"


def takes_images(base: Checkpoint, adapter: Adapter | None) -> bool:
    config = base.config
    known = modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.values()
    if config.is_encoder_decoder or (config.architectures or [""])[0] not in known:
        return False
    # An adapter that was made for the text half alone fits nothing else.
    halved = adapter and any(".model.model.layers." in name for name in adapter.weight_names)
    return hasattr(config, "vision_config") and not halved


class VisionModel(LanguageModel):
    def __init__(self, spec: ModelSpec, member: Member, company: Company) -> None:
        super().__init__(spec, member, company)
        self.eyes = Eyes(spec, member.network, member.adapter)
        self.amplification = member.amplification
        # An older processor keeps its template where the tokenizer doesn't look.
        for checkpoint in reversed(self._checkpoints):
            if (checkpoint.folder / "chat_template.jinja").is_file():
                break
            if (path := checkpoint.folder / "chat_template.json").is_file():
                with loading(str(path)):
                    self._tokenizer.chat_template = json.loads(path.read_bytes())["chat_template"]
                break
        self._prompter = VisionPrompter(self._tokenizer, spec.template, self.name, self.eyes)

    def can(self, ability: Ability) -> bool:
        return ability == "see" or super().can(ability)

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self.spec.whole_images, self.amplification)

    def describe(self) -> dict[str, Any]:
        return {
            **super().describe(),
            "images": "whole" if self.spec.whole_images else None,
            "image_attention": self.amplification and str(self.amplification),
        }

    def overflow(self, request: Request) -> str | None:
        if images_in(turns_of(request)):
            return self._overflow_of(self._sequences(request))
        return super().overflow(request)

    @contextmanager
    def _using(self) -> Iterator[Sighted]:
        with super()._using() as module, seeing(module, self.eyes, self.amplification) as sighted:
            yield sighted

    def _engine(self, module: Any) -> Engine | None:
        engine = super()._engine(module.bare)
        return engine and replace(engine, amplification=self.amplification)

    def _fast_steps(
        self, engine: Engine, generating: dict[int, Generate], scoring: dict[int, Pairs]
    ) -> Iterator[dict[int, Reply]]:
        """What is left out here takes the plain path."""
        if self.amplification:
            generating = {}
        if not self.eyes.splices:
            generating = {at: x for at, x in generating.items() if not images_in(x.messages)}
            scoring = {at: pairs for at, pairs in scoring.items() if min(pairs[0][0]) >= 0}
        return super()._fast_steps(engine, generating, scoring)
