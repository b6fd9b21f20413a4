"""Grouping sequences and images into batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import torch

_TOKENS_PER_ROW = 256


def batches(lengths: Sequence[int], batch_size: int) -> Iterator[list[int]]:
    """Positions grouped by length, longest first, so that too little memory shows at once.

    What remains after any number of whole batches is split the same way again, which keeps a
    resumed run's arithmetic identical to an unbroken one's.
    """
    batch: list[int] = []
    for position in sorted(range(len(lengths)), key=lambda at: -lengths[at]):
        if batch and (len(batch) + 1) * max(lengths[batch[0]], _TOKENS_PER_ROW) > (
            batch_size * _TOKENS_PER_ROW
        ):
            yield batch
            batch = []
        batch.append(position)
    if batch:
        yield batch


def by_shape(tensors: Mapping[int, torch.Tensor]) -> Iterator[tuple[list[int], torch.Tensor]]:
    """The positions of each shape's tensors, with those stacked."""
    groups: dict[torch.Size, list[int]] = {}
    for at, each in tensors.items():
        groups.setdefault(each.shape, []).append(at)
    for alike in groups.values():
        yield alike, torch.stack([tensors[at] for at in alike])


def pad(
    rows: Sequence[Sequence[int]], side: Literal["left", "right"], filler: int, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids and their attention mask."""
    ids = torch.full((len(rows), max(map(len, rows))), filler)
    mask = torch.zeros_like(ids)
    for number, row in enumerate(rows):
        span = slice(ids.shape[1] - len(row), None) if side == "left" else slice(len(row))
        ids[number, span] = torch.tensor(row)
        mask[number, span] = 1
    return ids.to(device), mask.to(device)
