"""The plain path's generation: one padded batch, by transformers' own loop."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import transformers

from assay.models.local.batching import pad
from assay.models.local.drafts import Draft, advance
from assay.models.requests import Reply


def generate(module: Any, drafts: Sequence[Draft], filler: int | None) -> list[Reply]:
    """`filler` pads the prompts. The drafts choose their own tokens, and end themselves."""
    if filler is None or filler >= module.config.get_text_config().vocab_size:
        filler = 0
    side: Literal["left", "right"] = "right" if module.config.is_encoder_decoder else "left"
    ids, mask = pad([draft.prompt for draft in drafts], side, filler, module.device)

    def choose(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        tokens = torch.tensor(advance(drafts, logits), device=logits.device)
        return torch.zeros_like(logits).scatter_(1, tokens[:, None], 1.0)

    def ended(*_: Any, **__: Any) -> torch.Tensor:
        return torch.tensor([draft.ended for draft in drafts], device=ids.device)

    module.generate(
        input_ids=ids,
        attention_mask=mask,
        generation_config=transformers.GenerationConfig(
            max_new_tokens=max(draft.limit for draft in drafts),
            do_sample=False,
            use_cache=True,
            pad_token_id=filler,
        ),
        logits_processor=transformers.LogitsProcessorList([choose]),
        stopping_criteria=transformers.StoppingCriteriaList([ended]),
    )
    return [draft.reply() for draft in drafts]
