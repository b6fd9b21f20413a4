"""A tree of token sequences, with the keys and values of those that have been computed."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Layer = tuple[int, int]
"""A block's number, and which of its attention calls this is."""

_CALLS_A_SHARED_PREFIX_LASTS = 64


class Node:
    """One token, in the context of its ancestors."""

    __slots__ = (
        *("boundary", "children", "has_lower", "parent", "position", "ready_for"),
        *("shared", "slot", "source", "token", "used"),
    )

    def __init__(self, token: int, parent: "Node | None", source: int) -> None:
        self.token = token
        self.parent = parent or self
        self.position: int = parent.position + 1 if parent else -1
        self.children: dict[int, Node] = {}
        self.source = source
        self.shared = False
        """Whether different prompts have passed through it."""
        self.used = 0
        self.slot = -1
        self.ready_for: tuple[Hashable, ...] = ()
        """The models whose own blocks have their keys and values in the slot."""
        self.has_lower = False
        """Whether the blocks common to all the models have theirs."""
        self.boundary: Tensor | None = None
        """The output of those common blocks."""


class Tree:
    """Serves `owners` models whose first `common_blocks` blocks are the same.

    A node holds a slot only while all its ancestors do.
    """

    def __init__(self, owners: int = 1, common_blocks: int = 0) -> None:
        self.common_blocks = common_blocks
        self._owners = owners
        self._clock = 0
        self.root = Node(-1, None, 0)
        self._nodes: list[Node] = []
        self._held: dict[Node, None] = {}
        self._free: list[int] = []
        self._size = 0
        self._pools: dict[tuple[Hashable, Layer], list[Tensor]] = {}
        self._trail: list[Node] = []
        self._trail_slots: list[int] = []

    def clear(self) -> None:
        for node in self._nodes:
            node.children.clear()
        self.root.children.clear()
        for part in (self._nodes, self._held, self._free, self._pools, self._trail):
            part.clear()
        self._size = 0

    def plant(self, prompts: Iterable[Sequence[int]]) -> list[Node]:
        """Begin a call: add its prompts, and forget what has not been asked for lately."""
        self._clock += 1
        ends = [self.extend(self.root, ids, hash(tuple(ids))) for ids in prompts]
        kept = []
        for node in self._nodes:
            # Each model must get its turn, and then the next turn of its conversations.
            if self._clock - node.used < (
                _CALLS_A_SHARED_PREFIX_LASTS if node.shared else self._owners
            ):
                kept.append(node)
            else:
                self._release(node)
                node.parent.children.pop(node.token)
        self._nodes = kept
        return ends

    def extend(self, node: Node, ids: Iterable[int], source: int | None = None) -> Node:
        source = node.source if source is None else source
        for token in ids:
            if (child := node.children.get(token)) is None:
                child = node.children[token] = Node(token, node, source)
                self._nodes.append(child)
            child.shared |= child.source != source and (node.shared or node is self.root)
            child.used, node = self._clock, child
        return node

    def lineage(self, nodes: Iterable[Node]) -> set[Node]:
        found = {self.root}
        for node in nodes:
            while node not in found:
                found.add(node)
                node = node.parent
        return found

    def hold(self, nodes: Sequence[Node], capacity: int, *, keep_all: bool) -> None:
        """Give `nodes` slots. Unless `keep_all`, only shared prefixes stay beside them."""
        pinned = self.lineage(nodes)
        homeless = [node for node in nodes if node.slot < 0]
        excess = len(self._held) + len(homeless) - capacity
        if excess > 0 or not keep_all:
            # A child never sorts after its parent.
            spare = sorted(
                (node for node in self._held if node not in pinned),
                key=lambda node: (node.shared, node.used, -node.position),
            )
            for count, node in enumerate(spare):
                if count >= excess and (keep_all or node.shared):
                    break
                self._release(node)
        if (lacking := len(homeless) - len(self._free)) > 0:
            grown = max(self._size + lacking, min(self._size * 3 // 2, capacity))
            self._free[:0] = range(grown - 1, self._size - 1, -1)
            self._size = grown
        for node in homeless:
            node.slot = self._free.pop()
            self._held[node] = None

    def _release(self, node: Node) -> None:
        if node.slot >= 0:
            self._free.append(node.slot)
            del self._held[node]
            node.slot, node.ready_for, node.has_lower = -1, (), False
            self._trail.clear()

    def slots_to(self, node: Node) -> NDArray[np.int64]:
        """The slots from the first token to `node`. Quick where the last call's node was near."""
        trail, fresh = self._trail, []
        while node.position >= 0 and (
            node.position >= len(trail) or trail[node.position] is not node
        ):
            fresh.append(node)
            node = node.parent
        fresh.reverse()
        trail[node.position + 1 :] = fresh
        self._trail_slots[node.position + 1 :] = [each.slot for each in fresh]
        return np.array(self._trail_slots, np.int64)

    def tokens_by_slot(self) -> NDArray[np.int64]:
        tokens = np.zeros(self._size, np.int64)
        tokens[[node.slot for node in self._held]] = [node.token for node in self._held]
        return tokens

    def _key(self, owner: Hashable, layer: Layer) -> tuple[Hashable, Layer]:
        return (None if layer[0] < self.common_blocks else owner), layer

    def layers(self, owner: Hashable) -> list[Layer]:
        return [layer for who, layer in self._pools if who in (None, owner)]

    def write(self, owner: Hashable, layer: Layer, slots: Tensor, parts: Sequence[Tensor]) -> None:
        """Store keys and values, each as token, head, size."""
        pools = self._pools.setdefault(
            self._key(owner, layer), [part[:0].clone() for part in parts]
        )
        for at, part in enumerate(parts):
            if len(pools[at]) < self._size:
                grown = part.new_empty((self._size, *part.shape[1:]))
                grown[: len(pools[at])] = pools[at]
                pools[at] = grown
            pools[at].index_copy_(0, slots, part)

    def read(self, owner: Hashable, layer: Layer, slots: Tensor) -> list[Tensor]:
        """Keys and values, each as head, token, size."""
        pools = self._pools[self._key(owner, layer)]
        return [torch.index_select(pool, 0, slots).transpose(0, 1) for pool in pools]

    def bytes_a_token(self, owner: Hashable) -> int:
        pools = (self._pools[self._key(owner, layer)] for layer in self.layers(owner))
        return sum(pool[0].nbytes for pair in pools for pool in pair)
