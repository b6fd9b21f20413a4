"""A pass that can be differentiated, in which sequences share the tokens that they begin with.

Sequences are laid in a row as a tree. Each token keeps its position and sees only its ancestors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import Any

import torch

from assay.models.local import passes
from assay.models.local.batching import pad
from assay.models.local.memory import is_out_of_memory
from assay.models.local.own_attention import penalty, reproduces, unusual_layers
from assay.models.local.sequences import Tokens

# Attention costs the square of a row's length, so unrelated sequences share only this much.
_ROW_TOKENS = 768
# Sequences with a longer beginning in common share a row until it is this long.
_LONGEST_ROW = 4096
_WORTH_A_MASK = 0.85


@dataclass
class _Row:
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)
    """By sequence, where each of its tokens lies."""


def _common(one: Sequence[int], other: Sequence[int]) -> int:
    return sum(1 for _ in takewhile(lambda x: x[0] == x[1], zip(one, other, strict=False)))


def _rows(sequences: Sequence[Tokens], *, mix_rows: bool) -> list[_Row]:
    # A last token predicts nothing.
    inputs = [list(each.ids[:-1]) for each in sequences]
    owners = [0 if mix_rows else each.row for each in sequences]
    order = sorted(range(len(inputs)), key=lambda at: (owners[at], inputs[at]))
    shared = [0] + [_common(inputs[a], inputs[b]) for a, b in pairwise(order)]
    total = sum(map(len, inputs)) - sum(shared)
    even = total / math.ceil(total / _ROW_TOKENS)
    rows: list[_Row] = []
    for before, at, same in zip([-1, *order], order, shared, strict=False):
        new = len(inputs[at]) - same
        room = even if even > same else max(_LONGEST_ROW, 2 * same)
        if not rows or owners[before] != owners[at] or len(rows[-1].ids) + new / 2 > room:
            rows.append(_Row())
        row = rows[-1]
        path = row.paths.get(before, [])[:same]
        row.paths[at] = path + [len(row.ids) + n for n in range(len(inputs[at]) - len(path))]
        row.ids += inputs[at][len(path) :]
        row.positions += range(len(path), len(inputs[at]))
    return rows


class SharedPass:
    """With `mix_rows` off, a row of the batch holds one training row, as its own gradient needs."""

    def __init__(self, sequences: Sequence[Tokens], *, mix_rows: bool) -> None:
        self._sequences, self._rows = sequences, _rows(sequences, mix_rows=mix_rows)
        self.owners = [sequences[next(iter(each.paths))].row for each in self._rows]

    def suits(self, module: Any) -> bool:
        """Whether it saves work. A mask overrides a sliding window, so none may be reached."""
        config, longest = module.config.get_text_config(), max(map(len, self._sequences))
        windows = (getattr(config, x, None) for x in ("sliding_window", "attention_chunk_size"))
        size = len(self._rows) * max(len(each.ids) for each in self._rows)
        within = longest <= min(filter(None, windows), default=longest)
        return within and size < _WORTH_A_MASK * len(self._sequences) * longest

    def replies(self, module: Any) -> passes.Replies:
        rows, sequences, device = self._rows, self._sequences, module.device
        ids, positions = (
            pad([getattr(row, name) for row in rows], "right", 0, device)[0]
            for name in ("ids", "positions")
        )
        width = ids.shape[1]
        # In depth-first order, a token's descendants follow it without a gap.
        reach = [list(range(width)) for _ in rows]
        where = {}
        for number, row in enumerate(rows):
            for at, path in row.paths.items():
                where[at] = (number, path)
                for place in path:
                    reach[number][place] = max(reach[number][place], path[-1])
        steps = torch.arange(width, device=device)
        last = torch.tensor(reach, device=device)[:, None, None]
        visible = (steps <= steps[:, None]) & (steps[:, None] <= last)
        mask = penalty(visible, module.dtype)
        scored = [
            (at, where[at][0], where[at][1][position - 1], each.ids[position])
            for at, each in enumerate(sequences)
            for position in each.scored
        ]
        owners, lines, places, targets = torch.tensor(scored, device=device).T
        inputs = {"input_ids": ids, "position_ids": positions, "attention_mask": mask}
        logits, states = passes.logits_at(module, inputs, lines, places)
        return passes.Replies(logits, states, targets, owners, lines, places, len(sequences))


@torch.no_grad()
def takes_shared_prompts(module: Any, *, exact: bool) -> bool:
    """By trial. Recurrent layers, position biases and virtual tokens all ignore the tree."""
    config = module.config.get_text_config()
    local = "local" in getattr(config, "attention_layers", ())
    if config.is_encoder_decoder or local or unusual_layers(config):
        return False
    ids = [(7 * at + 11) % config.vocab_size for at in range(11)]
    sequences = [Tokens(ids[:7], range(3, 7)), Tokens(ids[:3] + ids[7:], range(3, 7))]
    expected = passes.replies(module, sequences).logits
    try:
        found = SharedPass(sequences, mix_rows=True).replies(module).logits
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return False
    return reproduces(found, expected, exact=exact)
