"""Forward passes that can be differentiated: replies' log-probabilities, and rewards."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from assay.core.errors import InputError
from assay.models.local.batching import pad
from assay.models.local.sequences import Tokens


@dataclass
class Replies:
    """A batch's scored tokens, laid end to end."""

    logits: Tensor
    states: Tensor
    """What the logits are made from."""
    targets: Tensor
    owners: Tensor
    """Which sequence each token belongs to."""
    lines: Tensor
    places: Tensor
    """The row of the batch, and the position in it, whose output predicts each token."""
    count: int

    @cached_property
    def logprobs(self) -> Tensor:
        return -torch.nn.functional.cross_entropy(self.logits, self.targets, reduction="none")

    def sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.count).index_add(0, self.owners, values)

    def means(self, values: Tensor) -> Tensor:
        return self.sums(values) / self.sums(torch.ones_like(values)).clamp_min(1)

    def at_scored(self, states: Tensor) -> Tensor:
        """From a layer's output, the states that predict the scored tokens."""
        return states[self.lines, self.places]


def at_least_float32(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def replies(module: Any, sequences: Sequence[Tokens]) -> Replies:
    device = module.device
    ids, mask = pad([each.ids for each in sequences], "right", 0, device)
    if device.type == "cpu":
        # A CPU prepares its kernels anew for each shape, which costs more than a little padding.
        window = getattr(module.config, "max_position_embeddings", None) or ids.shape[1]
        spare = -ids.shape[1] % 8 if ids.shape[1] < window // 2 else 0
        ids, mask = (torch.nn.functional.pad(each, (0, spare)) for each in (ids, mask))
    pairs = [(number, at) for number, each in enumerate(sequences) for at in each.scored]
    owners, positions = torch.tensor(pairs, device=device, dtype=torch.long).reshape(-1, 2).T
    # Counted from the end, since an adapter's virtual tokens may come first.
    places = positions - 1 - ids.shape[1]
    inputs = {"input_ids": ids, "attention_mask": mask}
    if module.config.is_encoder_decoder:
        source, source_mask = pad([each.source for each in sequences], "right", 0, device)
        inputs = {"input_ids": source, "attention_mask": source_mask, "decoder_input_ids": ids}
    logits, states = logits_at(module, inputs, owners, places)
    return Replies(logits, states, ids[owners, positions], owners, owners, places, len(sequences))


def logits_at(
    module: Any, inputs: dict[str, Tensor], lines: Tensor, places: Tensor
) -> tuple[Tensor, Tensor]:
    """With the states that they are made from."""
    states = []

    def only_scored(_: Any, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        states.append(arguments[0][lines, places])
        return (states[0][None], *arguments[1:])

    # The vocabulary's logits are most of a pass's memory, and a prompt needs none.
    with module.get_output_embeddings().register_forward_pre_hook(only_scored):
        logits = module(**inputs, use_cache=False).logits[0]
    return at_least_float32(logits), states[0]


def rewards(module: Any, sequences: Sequence[Tokens]) -> Tensor:
    config = module.config.get_text_config()
    if config.pad_token_id is None:
        # A decoder's head reads the last token that is not padding, so any unused id will do.
        used = {token for each in sequences for token in each.ids}
        config.pad_token_id = next(at for at in range(config.vocab_size) if at not in used)
        try:
            return rewards(module, sequences)
        finally:
            config.pad_token_id = None
    ids, mask = pad([each.ids for each in sequences], "right", config.pad_token_id, module.device)
    inputs = {"input_ids": ids, "attention_mask": mask}
    if sequences[0].segments:
        segments = [each.segments for each in sequences]
        inputs["token_type_ids"] = pad(segments, "right", 0, module.device)[0]
    logits: Tensor = module(**inputs).logits
    if logits.shape[1] != 1:
        raise InputError(
            f"A reward model has one output, and this model has {logits.shape[1]}. Pick another."
        )
    return at_least_float32(logits[:, 0])
