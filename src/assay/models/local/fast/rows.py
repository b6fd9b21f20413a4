"""The keys and values of replies that are being written."""

from collections.abc import Sequence

import torch
from torch import Tensor

from assay.models.local.fast.attention import Form, Layout
from assay.models.local.fast.engine import Engine
from assay.models.local.fast.tree import Layer, Node
from assay.models.local.own_attention import penalty

_GROWTH = 32


class Rows(Layout):
    """Up to `size` sequences that each advance by one token a step.

    A trunk that they begin with is held once, and read by all of them in one matrix product.
    Each row borrows as much of the trunk as it shares, and holds the rest itself.
    """

    def __init__(self, engine: Engine, size: int, trunk: Node, longest_prompt: int = 0) -> None:
        """`longest_prompt` is the most that a row will hold as it starts."""
        self._longest_prompt = longest_prompt
        self._engine = engine
        self.size = size
        """It may be lowered to the number of rows that are still to run."""
        self._trunk_nodes = engine.tree.lineage([trunk])
        self._trunk_length = trunk.position + 1
        self._trunk: dict[Layer, list[Tensor]] = {}
        if self._trunk_length:
            if not engine.is_ready(trunk):
                list(engine.logits([trunk], keep=True))
            for layer, parts in self._read(trunk, 0).items():
                self._trunk[layer] = [part.contiguous() for part in parts]
        self._own: dict[Layer, list[Tensor]] = {}
        self._borrowed: list[int] = []
        self._lengths: list[int] = []
        self._masks: dict[int | None, Tensor] = {}

    def _read(self, end: Node, start: int) -> dict[Layer, list[Tensor]]:
        tree, owner = self._engine.tree, self._engine.owner
        slots = torch.from_numpy(tree.slots_to(end)[start:]).to(self._engine.device)
        return {layer: tree.read(owner, layer, slots) for layer in tree.layers(owner)}

    def _make_room(self, length: int) -> None:
        for parts in self._own.values():
            for at, old in enumerate(parts):
                if old.shape[2] >= length:
                    return
                more = length + _GROWTH - old.shape[2]
                parts[at] = torch.nn.functional.pad(old[: self.size], (0, 0, 0, more))

    def add(self, prompt: Node) -> None:
        """Start a row from a prompt that is ready in the tree."""
        fork = prompt
        while fork not in self._trunk_nodes:
            fork = fork.parent
        length, found = prompt.position - fork.position, self._read(prompt, fork.position + 1)
        self._own = self._own or {
            layer: [part.new_zeros((self.size, len(part), 0, part.shape[2])) for part in parts]
            for layer, parts in found.items()
        }
        self._make_room(max(length, self._longest_prompt))
        for layer, parts in found.items():
            for own, part in zip(self._own[layer], parts, strict=True):
                own[len(self._lengths), :, :length] = part
        self._borrowed.append(fork.position + 1)
        self._lengths.append(length)

    def remove(self, row: int) -> None:
        """The last row takes its place."""
        borrowed, length = self._borrowed.pop(), self._lengths.pop()
        if row < len(self._lengths):
            self._borrowed[row], self._lengths[row] = borrowed, length
            for own in (own for parts in self._own.values() for own in parts):
                own[row, :, :length] = own[len(self._lengths), :, :length]

    def remember(self, row: int, prompt: Node, written: Sequence[int]) -> None:
        """Put what a row has computed in the tree, where the conversation's next turn finds it."""
        engine, tree, end = self._engine, self._engine.tree, self._lengths[row]
        count = self._borrowed[row] + end - prompt.position - 1
        if not count or not engine.is_ready(prompt):
            return
        nodes = [prompt]
        for token in written[:count]:
            nodes.append(tree.extend(nodes[-1], [token]))
        tree.hold(nodes[1:], engine.limits.kept_tokens, keep_all=True)
        slots = torch.tensor([node.slot for node in nodes[1:]], device=engine.device)
        for layer, parts in self._own.items():
            own = [part[row, :, end - count : end].transpose(0, 1) for part in parts]
            tree.write(engine.owner, layer, slots, own)
        engine.mark_ready(nodes[1:])

    def step(self, tokens: Sequence[int]) -> Tensor:
        """Give each row its next token, and return the logits that follow."""
        self._width = max(self._lengths) + 1
        self._make_room(self._width)
        self._masks.clear()
        self._counts = torch.tensor([self._borrowed, self._lengths], device=self._engine.device)
        self._numbers = torch.arange(len(tokens), device=self._engine.device)
        positions = [sum(pair) for pair in zip(self._borrowed, self._lengths, strict=True)]
        logits = self._engine.forward(tokens, positions, self)(range(len(tokens)))
        self._lengths = [length + 1 for length in self._lengths]
        return logits

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._masks:
            borrowed, lengths = self._counts[:, :, None]
            trunk = torch.arange(self._trunk_length, device=lengths.device)
            own = torch.arange(self._width, device=lengths.device)
            visible = torch.cat([trunk < borrowed, own <= lengths], 1)
            if window:
                visible &= torch.cat([borrowed + lengths - trunk, lengths - own], 1) < window
            self._masks[window] = penalty(visible, dtype)[:, None, None]
        return self._masks[window]

    def attend(self, layer: Layer, query: Tensor, new: Sequence[Tensor], form: Form) -> Tensor:
        count = len(query)
        for own, part in zip(self._own[layer], new, strict=True):
            own[self._numbers, :, self._counts[1]] = part
        keys, values = (own[:count, :, : self._width] for own in self._own[layer])
        query = query * form.scale
        scores = query @ keys.mT
        if self._trunk:
            on_trunk = torch.einsum("rhgd,hkd->rhgk", query, self._trunk[layer][0])
            scores = torch.cat([on_trunk, scores], -1)
        scores = form.capped(scores).add_(self._mask(form.window, scores.dtype))
        weights = scores.softmax(-1, dtype=torch.float32).to(values.dtype)
        output = weights[..., self._trunk_length :] @ values
        if self._trunk:
            on_trunk = weights[..., : self._trunk_length]
            output += torch.einsum("rhgk,hkd->rhgd", on_trunk, self._trunk[layer][1])
        return output
