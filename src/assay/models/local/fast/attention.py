"""Attention that transformers calls in place of its own, over tokens packed into one row."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from assay.models.local.amplification import Amplification
from assay.models.local.fast.tree import Layer, Node, Tree
from assay.models.local.own_attention import penalty, soft_capped, using_attention

_ARGUMENTS_WITHOUT_EFFECT = {"position_ids", "cache_position"}


class Unsupported(Exception):
    """The architecture does something that the fast path does not. The text says what."""


@dataclass(frozen=True)
class Form:
    """How one layer turns queries and keys into scores."""

    scale: float
    window: int | None
    softcap: float | None

    def capped(self, scores: Tensor) -> Tensor:
        return soft_capped(scores, self.softcap)


class Layout(ABC):
    """Knows which earlier tokens each token of a pass may see."""

    @abstractmethod
    def attend(self, layer: Layer, query: Tensor, new: Sequence[Tensor], form: Form) -> Tensor:
        """Queries come, and outputs go, as token, key head, head within its group, size.

        `new` holds the same tokens' keys and values, as token, key head, size.
        """


@dataclass
class _Pass:
    layout: Layout
    config: Any
    calls: Counter[int] = field(default_factory=Counter)


_current: ContextVar[_Pass] = ContextVar("assay")


def attending(module: Any, layout: Layout) -> AbstractContextManager[None]:
    """For one forward pass of `module`."""
    state = _Pass(layout, module.config.get_text_config())
    return using_attention(module, _attention, _current, state)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    tensors = {name for name, each in others.items() if isinstance(each, Tensor)}
    if attention_mask is not None or tensors - _ARGUMENTS_WITHOUT_EFFECT:
        raise Unsupported("its attention has a mask, bias or sinks of its own")
    current, number = _current.get(), module.layer_idx
    kinds = getattr(current.config, "layer_types", None)
    slides = not kinds or kinds[number] == "sliding_attention"
    window = getattr(current.config, "sliding_window", None) if slides else None
    form = Form(scaling or query.shape[-1] ** -0.5, window or None, softcap)
    current.calls[number] += 1
    output = current.layout.attend(
        (number, current.calls[number]),
        query[0].transpose(0, 1).unflatten(1, (key.shape[1], -1)),
        [part[0].transpose(0, 1) for part in (key, value)],
        form,
    )
    return output.flatten(1, 2)[None], None


class _Stretch:
    """Neighbouring tokens of a pass, with only the keys that one of them sees.

    One mask over the whole pass would cost time in the square of its length.
    """

    def __init__(self, tree: Tree, nodes: Sequence[Node], device: torch.device) -> None:
        breaks = [at for at in range(1, len(nodes)) if nodes[at].parent is not nodes[at - 1]]
        chains = list(pairwise([0, *breaks, len(nodes)]))
        paths = [tree.slots_to(nodes[end - 1]) for _, end in chains]
        slots = np.unique(np.concatenate(paths))
        positions = np.zeros_like(slots)
        on_path = np.zeros((len(nodes), len(slots)), bool)
        for (start, end), path in zip(chains, paths, strict=True):
            columns = np.searchsorted(slots, path)
            positions[columns] = np.arange(len(path))
            on_path[start:end, columns] = True
        self.size = len(nodes)
        self.slots = torch.from_numpy(slots).to(device)
        self._on_path = torch.from_numpy(on_path).to(device)
        self.keys_at = torch.from_numpy(positions).to(device)
        self._queries_at = torch.tensor([node.position for node in nodes], device=device)[:, None]
        self._masks: dict[int | None, Tensor] = {}

    def mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._masks:
            visible = self._on_path & (self.keys_at <= self._queries_at)
            if window:
                visible &= self.keys_at > self._queries_at - window
            self._masks[window] = penalty(visible, dtype)
        return self._masks[window]


class TreeLayout(Layout):
    """Each token sees its ancestors, whether they are in this pass or were in an earlier one."""

    def __init__(
        self,
        tree: Tree,
        owner: Hashable,
        nodes: Sequence[Node],
        device: torch.device,
        amplification: Amplification | None = None,
    ) -> None:
        self._tree, self._owner, self._amplification = tree, owner, amplification
        if amplification:
            self._tokens = torch.from_numpy(tree.tokens_by_slot()).to(device)
        self._slots = torch.tensor([node.slot for node in nodes], device=device)
        size = 64 if device.type == "cpu" else 512
        starts = range(0, len(nodes), size)
        self._stretches = [_Stretch(tree, nodes[at : at + size], device) for at in starts]

    def attend(self, layer: Layer, query: Tensor, new: Sequence[Tensor], form: Form) -> Tensor:
        self._tree.write(self._owner, layer, self._slots, new)
        outputs = []
        sizes = [stretch.size for stretch in self._stretches]
        for stretch, queries in zip(self._stretches, query.split(sizes), strict=True):
            queries = queries.permute(1, 2, 0, 3)
            keys, values = (
                part[:, None].expand(-1, queries.shape[1], -1, -1)
                for part in self._tree.read(self._owner, layer, stretch.slots)
            )
            mask = stretch.mask(form.window, query.dtype)
            raising = self._amplification
            raising = raising if raising and layer[0] in raising.layers else None
            if form.softcap is None and raising is None:
                output = torch.nn.functional.scaled_dot_product_attention(
                    queries, keys, values, mask, scale=form.scale
                )
            else:
                scores = form.capped(queries @ keys.mT * form.scale)
                if raising:
                    marks = raising.marks(self._tokens[stretch.slots], stretch.keys_at)
                    scores = raising.raised(scores, marks)
                output = (scores + mask).softmax(-1, dtype=torch.float32).to(values.dtype) @ values
            outputs.append(output.permute(2, 0, 1, 3))
        return torch.cat(outputs)
