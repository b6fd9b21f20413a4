"""Adding vectors to heads' outputs, wherever a token of the reply is predicted."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from assay.core.errors import InputError
from assay.models.local import hooks
from assay.models.local.batching import batches
from assay.models.local.passes import replies
from assay.models.local.prompting import Ids
from assay.models.local.sequences import Tokens
from assay.models.steered.folder import Push


@contextmanager
def pushing(
    module: Any, pushes: Sequence[Push], strength: float, starts: Sequence[int] | None = None
) -> Iterator[None]:
    """From each row's position in `starts`, or else at the last position, as when writing."""
    layout, added = hooks.heads(module), dict[int, Tensor]()
    for each in pushes:
        own = layout[each.layer] if each.layer < len(layout) else None
        if own is None or each.head >= own.count or len(each.vector) != own.size:
            raise InputError("The steering is for a model with other heads. Name that with --base.")
        added.setdefault(each.layer, torch.zeros(own.count, own.size))
        added[each.layer][each.head] = strength * torch.tensor(each.vector)

    def push(layer: int, values: Tensor) -> Tensor | None:
        if layer not in added:
            return None
        first = torch.tensor([values.shape[1] - 1] if starts is None else starts)
        where = torch.arange(values.shape[1]) >= first[:, None]
        return values + where[..., None, None].to(values) * added[layer].to(values)

    with hooks.editing_heads(module, push):
        yield


def pushed_likelihoods(
    module: Any, pairs: Sequence[tuple[Ids, Ids]], pushes: Sequence[Push], strength: float
) -> list[float]:
    """The log-probability with which the steered model writes each continuation."""
    found: dict[int, float] = {}
    sequences = [Tokens(x + y, range(len(x), len(x + y))) for x, y in pairs]
    for batch in batches(list(map(len, sequences)), 16):
        with pushing(module, pushes, strength, [len(pairs[at][0]) - 1 for at in batch]):
            passed = replies(module, [sequences[at] for at in batch])
        found.update(zip(batch, passed.sums(passed.logprobs).tolist(), strict=True))
    return [found[at] for at in range(len(pairs))]
