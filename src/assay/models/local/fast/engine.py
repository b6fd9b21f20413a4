"""Forward passes over the nodes of a tree."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from assay.models.local.amplification import Amplification
from assay.models.local.fast.attention import Layout, TreeLayout, attending
from assay.models.local.fast.tree import Node, Tree
from assay.models.local.hooks import blocks, recording, skipping
from assay.models.local.memory import Limits


@dataclass
class Engine:
    """One loaded model's use of a tree, in which it is known as `owner`."""

    module: Any
    tree: Tree
    owner: Hashable
    limits: Limits
    amplification: Amplification | None = None
    """It applies to `logits` alone, so a model that has one writes on the plain path."""

    @property
    def device(self) -> torch.device:
        device: torch.device = self.module.device
        return device

    def forward(
        self, tokens: Sequence[int], positions: Sequence[int], layout: Layout
    ) -> Callable[[Sequence[int]], Tensor]:
        """Run the blocks. The result gives the logits after the tokens at any rows.

        Logits are large, so they are made a few at a time: by the model's own forward pass, which
        may cap or scale them, with its blocks' output replayed.
        """
        ids, places = torch.tensor([[tokens], [positions]], device=self.device)
        inputs = {"input_ids": ids, "position_ids": places, "use_cache": False}
        body = self.module.get_decoder()
        with attending(self.module, layout):
            output = body(**inputs)

        def logits_at(rows: Sequence[int]) -> Tensor:
            kept = torch.tensor(rows, dtype=torch.long, device=self.device)
            with skipping([body], output):
                logits: Tensor = self.module(**inputs, logits_to_keep=kept).logits[0]
            return logits

        return logits_at

    def is_ready(self, node: Node, *, whole: bool = True) -> bool:
        return self.owner in node.ready_for and (node.has_lower or not whole)

    def mark_ready(self, nodes: Iterable[Node], *, whole: bool = True) -> None:
        for node in nodes:
            node.has_lower |= whole
            if self.owner not in node.ready_for:
                node.ready_for += (self.owner,)

    def logits(self, wanted: Sequence[Node], *, keep: bool) -> Iterator[tuple[list[Node], Tensor]]:
        """A few at a time, the `wanted` nodes with the logits that follow them.

        It is quickest if they are distinct and in depth-first order. With `keep`, the keys and
        values of all their blocks can be read from the tree until the next pass.
        """
        done = 0
        while done < len(wanted):
            nodes, targets = self._plan(wanted, done, whole=keep)
            skips = all(
                node.boundary is not None and (node.has_lower or not keep) for node in nodes
            )
            if not skips and not keep and self.tree.common_blocks:
                nodes, targets = self._plan(wanted, done, whole=True)
            self.tree.hold(list(nodes), self.limits.kept_tokens, keep_all=keep)
            layout = TreeLayout(self.tree, self.owner, list(nodes), self.device, self.amplification)
            with self._skipping_common(nodes) if skips else self._recording_common(nodes):
                tokens, positions = zip(*((x.token, x.position) for x in nodes), strict=True)
                logits_at = self.forward(tokens, positions, layout)
            self.mark_ready(nodes, whole=not skips)
            done += len(targets)
            for start in range(0, len(targets), self.limits.logit_rows):
                some = targets[start : start + self.limits.logit_rows]
                yield some, logits_at([nodes[node] for node in some])

    def _plan(
        self, wanted: Sequence[Node], start: int, *, whole: bool
    ) -> tuple[dict[Node, int], list[Node]]:
        """The next pass's nodes with their rows, and which of them are wanted."""
        nodes: dict[Node, int] = {}
        targets: list[Node] = []
        for at in range(start, len(wanted)):
            # A node's logits are not stored, so a wanted one is computed even if it is ready.
            missing, node = [wanted[at]], wanted[at].parent
            while node.position >= 0 and not (node in nodes or self.is_ready(node, whole=whole)):
                missing.append(node)
                node = node.parent
            for node in reversed(missing):
                if len(nodes) == self.limits.pass_tokens:
                    return nodes, targets
                nodes.setdefault(node, len(nodes))
            targets.append(wanted[at])
        return nodes, targets

    def _common(self) -> list[Any]:
        count = self.tree.common_blocks
        return list(blocks(self.module).values())[:count] if count else []

    @contextmanager
    def _recording_common(self, nodes: Iterable[Node]) -> Iterator[None]:
        common = self._common()
        with recording({"last": common[-1]} if common else {}) as outputs:
            yield
        if outputs:
            for node, state in zip(nodes, outputs["last"][0], strict=True):
                # A view would keep the whole pass in memory for as long as the prefix lasts.
                node.boundary = state.clone() if node.shared else state

    def _skipping_common(self, nodes: Iterable[Node]) -> AbstractContextManager[None]:
        states = [node.boundary for node in nodes if node.boundary is not None]
        return skipping(self._common(), torch.stack(states)[None])
