"""Batched generation in which each row has its own seed and its own stops."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from assay.models.local.batching import pad
from assay.models.local.prompting import Ids, Prompter
from assay.models.replies import first_stop, opens_reasoning, text_reply, without_reasoning
from assay.models.requests import NUMERICAL_FAILURE, Generate, Reply


class _Row:
    def __init__(self, request: Generate, prompter: Prompter) -> None:
        self.request = request
        text, self.prompt = prompter.prompt(request.messages)
        self.opened = opens_reasoning(text)
        self.written: Ids = []
        self.ended = self.broken = False
        self.generator = torch.Generator().manual_seed(request.seed)


class _Sampler:
    """Prepares logits so that their maximum is each row's next token."""

    def __init__(self, rows: list[_Row]) -> None:
        self._rows = rows

    def __call__(self, _: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        sound = scores.amax(dim=-1).isfinite().tolist()
        for number, row in enumerate(self._rows):
            if row.ended:
                continue
            if not sound[number]:
                row.ended = row.broken = True
            elif row.request.temperature > 0:
                # Gumbel noise from the row's own generator: its neighbours cannot change it.
                waits = torch.empty(scores.shape[1]).exponential_(generator=row.generator)
                noise = -waits.clamp_min(1e-30).log().to(scores.device)
                scores[number] = scores[number] / row.request.temperature + noise
        return scores


class _Stopper:
    """Records each row's tokens, and ends it at an end token or a stop in its answer."""

    def __init__(self, rows: list[_Row], prompter: Prompter, end_ids: set[int]) -> None:
        self._rows = rows
        self._prompter = prompter
        self._end_ids = end_ids

    def __call__(self, ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        for row, token in zip(self._rows, ids[:, -1].tolist(), strict=True):
            if row.ended or token in self._end_ids:
                row.ended = True
                continue
            row.written.append(token)
            if row.request.stop:
                answer = without_reasoning(self._prompter.decode(row.written), opened=row.opened)
                row.ended = first_stop(answer or "", row.request.stop) is not None
        return torch.tensor([row.ended for row in self._rows], device=ids.device)


def generate(
    module: Any, prompter: Prompter, requests: Sequence[Generate], limit: int, end_ids: set[int]
) -> list[Reply]:
    """One batch of replies, each of at most `limit` tokens."""
    rows = [_Row(request, prompter) for request in requests]
    filler = prompter.tokenizer.pad_token_id
    if filler is None or filler >= module.config.get_text_config().vocab_size:
        filler = min(end_ids, default=0)
    prompts = [row.prompt for row in rows]
    ids, mask = pad(
        prompts, "right" if module.config.is_encoder_decoder else "left", filler, module.device
    )
    module.generate(
        input_ids=ids,
        attention_mask=mask,
        generation_config=transformers.GenerationConfig(
            max_new_tokens=limit,
            do_sample=False,
            use_cache=True,
            pad_token_id=filler,
            eos_token_id=sorted(end_ids) or None,
        ),
        logits_processor=transformers.LogitsProcessorList([_Sampler(rows)]),
        stopping_criteria=transformers.StoppingCriteriaList([_Stopper(rows, prompter, end_ids)]),
    )
    return [
        NUMERICAL_FAILURE
        if row.broken
        else text_reply(
            prompter.decode(row.written),
            row.request.stop,
            "stop" if row.ended else "cut-off",
            opened=row.opened,
            prompt_tokens=len(row.prompt),
            reply_tokens=len(row.written),
        )
        for row in rows
    ]
