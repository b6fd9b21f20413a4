"""The text encoder that all of a gate's detectors share, each with its own LoRA."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import peft
import torch
from torch import Tensor

from assay.core.errors import InputError
from assay.models.local.batching import batches, pad
from assay.models.local.checkpoint import Checkpoint, quietly
from assay.models.local.hardware import choose_device
from assay.models.local.hooks import block_projections
from assay.models.local.network import Network
from assay.models.local.randomness import own_randomness
from assay.models.spec import ModelSpec

_RANK, _ALPHA, _BATCH, _MOST_TOKENS = 8, 16, 32, 512


class Encoder:
    def __init__(self, spec: ModelSpec) -> None:
        self.checkpoint = checkpoint = Checkpoint(str(spec.model), spec.revision, spec)
        self.tokenizer = checkpoint.load_tokenizer()
        if checkpoint.is_adapter or self.tokenizer.mask_token_id is None:
            raise InputError(
                f"The detector {spec.model} must be a whole text encoder with a mask token, such "
                "as sentence-transformers/all-MiniLM-L6-v2."
            )
        self.fills_masks = (checkpoint.config.architectures or [""])[0].endswith("ForMaskedLM")
        self.device = choose_device(spec.device)

    @cached_property
    def module(self) -> Any:
        kind = "AutoModelForMaskedLM" if self.fills_masks else "AutoModel"
        module = Network(self.checkpoint, kind, self.device, "float32", None).load()
        size = module.config.hidden_size // module.config.num_attention_heads
        found = block_projections(module, "The detector", size).values()
        targets = {own[role].name for own in found for role in ("query", "value")}
        config = peft.LoraConfig(r=_RANK, lora_alpha=_ALPHA, target_modules=sorted(targets))
        with quietly(), own_randomness():
            return peft.inject_adapter_in_model(config, module).eval()

    @property
    def factors(self) -> dict[str, Tensor]:
        return {name: each for name, each in self.module.named_parameters() if ".lora_" in name}

    @torch.no_grad()
    def use(self, factors: Mapping[str, Tensor]) -> None:
        for name, weight in self.factors.items():
            weight.copy_(factors[name])

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        limit = min(self.tokenizer.model_max_length, _MOST_TOKENS)
        found = self.tokenizer(
            list(texts), truncation=True, max_length=limit, split_special_tokens=True
        )
        return list(found["input_ids"])

    def padded(self, rows: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        return pad(rows, "right", self.tokenizer.pad_token_id or 0, self.device)

    def pooled(self, ids: Tensor, mask: Tensor, **more: Tensor) -> tuple[Tensor, Any]:
        """Each block's mean output over the real tokens, as block by text; and all the output."""
        output = self.module(input_ids=ids, attention_mask=mask, output_hidden_states=True, **more)
        shares = (mask / mask.sum(1, keepdim=True))[..., None]
        return torch.stack([(each * shares).sum(1) for each in output.hidden_states[1:]]), output

    @torch.no_grad()
    def features(self, texts: Sequence[str]) -> Tensor:
        rows, found = self.ids(texts), dict[int, Tensor]()
        for batch in batches(list(map(len, rows)), _BATCH):
            pooled = self.pooled(*self.padded([rows[at] for at in batch]))[0].cpu()
            found.update(zip(batch, pooled.unbind(1), strict=True))
        return torch.stack([found[at] for at in range(len(rows))], 1)
