"""Text as windows of tokens, and their states as shuffled batches."""

from collections.abc import Iterator, Sequence
from itertools import cycle, repeat
from random import Random

import torch
from torch import Tensor

from assay.core.progress import Tell
from assay.data.plain_files import pieces
from assay.data.prompts import require_enough
from assay.data.training_rows import TrainingRow
from assay.explanations.features.fitting import BATCH
from assay.models.local.prompting import Ids
from assay.training.inside import Inside

_WINDOW, _PIECE = 128, 4000
_FEWEST_TOKENS, _MOST_HELD_OUT = 4 * BATCH, 32_768
_BUFFER_NUMBERS = 2**28


def windows(
    inside: Inside, rows: Sequence[TrainingRow], tokens: int, seed: int
) -> tuple[list[Ids], list[Ids]]:
    """To train on, and to judge on. No more text is encoded than `tokens` need."""
    rng, size = Random(seed), min(_WINDOW, inside.window)
    parts = [
        (row.messages, text)
        for row in rows
        for text in ([row.reply] if row.messages else pieces(row.reply, _PIECE))
    ]
    found, total = dict[tuple[int, ...], None](), 0
    for messages, text in rng.sample(parts, len(parts)):
        start, rest = (
            inside.exchange(messages, text) if messages else inside.prompter.exchange("", text)
        )
        lead, *ids = start + rest
        for at in range(0, len(ids), size - 1):
            if (window := (lead, *ids[at : at + size - 1])) not in found:
                found[window], total = None, total + len(window) - 1
        if total >= tokens + _MOST_HELD_OUT:
            break
    require_enough(total, _FEWEST_TOKENS, "tokens of text")
    every = list(map(list, rng.sample(list(found), len(found))))
    held = max(round(len(every) * min(0.1, _MOST_HELD_OUT / total)), 2)
    return every[held:], every[:held]


def states_of(inside: Inside, rows: Sequence[Ids], layer: int) -> Tensor:
    """End to end, without each row's first, which is far longer than any other."""
    found: dict[int, Tensor] = {}
    for batch in inside.batches(rows):
        states = inside.states([rows[at] for at in batch], layer)
        found |= {at: own[1 : len(rows[at])] for at, own in zip(batch, states, strict=True)}
    return torch.cat([found[at] for at in range(len(rows))])


def stream(
    models: Sequence[Inside], rows: Sequence[Ids], layer: int, seed: int, tell: Tell
) -> Iterator[Tensor]:
    """Endless. The models take turns. At most a gigabyte is held, and is kept if that is all."""
    generator, chunk = torch.Generator().manual_seed(seed), 32
    fill = max(_BUFFER_NUMBERS // (models[0].width * _WINDOW * chunk), 1) * chunk

    def filled(start: int) -> Tensor:
        found = []
        for turn, at in enumerate(range(start, min(start + fill, len(rows)), chunk)):
            own = rows[at : at + chunk]
            # A short text is given to every model.
            readers = models if len(rows) <= chunk else [models[turn % len(models)]]
            found += [states_of(each, own, layer) for each in readers]
            tell("reading text", at + len(own), len(rows))
        return torch.cat(found)

    starts = range(0, len(rows), fill)
    for buffer in repeat(filled(0)) if len(starts) == 1 else map(filled, cycle(starts)):
        order = torch.randperm(len(buffer), generator=generator).to(buffer.device)
        for batch in order.split(BATCH):
            if len(batch) >= min(BATCH, len(buffer)) > 1:
                yield buffer[batch]
