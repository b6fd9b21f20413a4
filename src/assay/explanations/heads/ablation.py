"""Switching heads off, and what that does to the next token."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from assay.core.errors import InputError
from assay.core.progress import Tell
from assay.models.local import hooks
from assay.models.local.prompting import Ids
from assay.training.inside import Inside

Head = tuple[int, int]
"""Its layer, and its place in the layer, both from 0."""
Ablation = Literal["uniform", "zero", "mean"]


def queries(module: Any) -> list[hooks.Projection]:
    purpose = "Making attention uniform, unlike --ablate zero,"
    found = [each["query"] for each in hooks.block_projections(module, purpose).values()]
    layout = hooks.heads(module)
    if [len(each.rows) for each in found] != [each.count for each in layout]:
        raise InputError("Not every block has one layer of queries. Pass --ablate zero.")
    return found


class Ablator:
    """A query is zeroed, where the paper scales it: a norm on queries would undo any scaling."""

    def __init__(self, module: Any, how: Ablation) -> None:
        self._module, self._how, self._layout = module, how, hooks.heads(module)
        self._queries = queries(module) if how == "uniform" else []

    @contextmanager
    def without(self, group: Collection[Head]) -> Iterator[None]:
        by_layer = {layer: [head for at, head in group if at == layer] for layer, _ in group}
        with ExitStack() as edits:
            if self._how != "uniform":
                edit = partial(self._outputs, by_layer)
                edits.enter_context(hooks.editing_heads(self._module, edit, self._layout))
            for layer, own in by_layer.items() if self._queries else ():
                query = self._queries[layer]
                zero = partial(_zeroed, query.rows[own].flatten())
                linear = self._module.get_submodule(query.name)
                edits.enter_context(hooks.editing_output(linear, zero))
            yield

    def _outputs(self, by_layer: dict[int, list[int]], layer: int, values: Tensor) -> Tensor | None:
        if layer not in by_layer:
            return None
        edited = values.clone()
        edited[..., by_layer[layer], :] = values.mean(-2, True) if self._how == "mean" else 0
        return edited


def _zeroed(places: Tensor, output: Tensor) -> Tensor:
    return output.index_fill(-1, places.to(output.device), 0)


def angle(one: Tensor, other: Tensor) -> float:
    """In degrees, between the leading left singular vectors of two stacks of states."""
    first, second = (torch.linalg.eigh(x.double() @ x.double().T)[1][:, -1] for x in (one, other))
    along = first @ second
    # An arc cosine would lose small angles to rounding.
    return float(torch.atan2((second - along * first).norm(), along.abs()).rad2deg())


@dataclass(frozen=True)
class Effects:
    """Of ablating each head, as layer, head, and set of prompts."""

    kl: Tensor
    angle: Tensor


class Sweep:
    """Ablates every head in turn. The blocks below a head are not run again for it."""

    def __init__(self, inside: Inside, sets: Sequence[Sequence[Ids]], how: Ablation) -> None:
        self._inside, self._sizes = inside, [len(each) for each in sets]
        rows = [ids for each in sets for ids in each]
        batches = list(inside.batches(rows))
        self._batches = [[rows[at] for at in batch] for batch in batches]
        self._order = torch.tensor([at for batch in batches for at in batch]).argsort()
        self._ablator = Ablator(inside.module, how)
        with torch.no_grad():
            self._logp, self._states = self._pass(0, [None] * len(batches))
            self.skips = self._can_skip()

    def _can_skip(self) -> bool:
        """By trial: in some models, a block also takes what an earlier one left aside."""
        last = self._inside.layers - 1
        try:
            found = self._pass(last, self._entering(last, 0, [None] * len(self._batches)))[1]
        except (KeyError, TypeError, IndexError, AttributeError, ValueError):
            return False
        return torch.allclose(found, self._states, 1e-2, 1e-3)

    def _entering(self, layer: int, start: int, known: Sequence[Any]) -> list[Any]:
        """What enters a block, given what enters the earlier block `start`."""
        inside, found = self._inside, []
        for rows, output in zip(self._batches, known, strict=True) if layer else ():
            with hooks.skipping(inside.blocks[:start], output):
                found.append(hooks.output_of(inside.blocks[layer - 1], partial(inside.ends, rows)))
        return found or list(known)

    def _pass(self, start: int, known: Sequence[Any]) -> tuple[Tensor, Tensor]:
        logp, states = [], []
        for rows, output in zip(self._batches, known, strict=True):
            with hooks.skipping(self._inside.blocks[:start], output):
                passed = self._inside.ends(rows)
            logp.append(passed.logits.log_softmax(-1))
            states.append(passed.states.float().cpu())
        return torch.cat(logp)[self._order], self._inside.finite(torch.cat(states)[self._order])

    @torch.no_grad()
    def effects(self, group: Sequence[Head], tell: Tell) -> Effects:
        """Of each head together with `group`, against the model with every head."""
        inside, sizes = self._inside, self._sizes
        kl, angles = torch.zeros(2, inside.layers, inside.heads, len(sizes), dtype=torch.float64)
        start, known, chances = 0, [None] * len(self._batches), self._logp.exp()
        for layer in range(inside.layers):
            if self.skips:
                with self._ablator.without(group):
                    start, known = layer, self._entering(layer, start, known)
            for head in range(inside.heads):
                with self._ablator.without({*group, (layer, head)}):
                    logp, states = self._pass(start, known)
                each = (chances * (self._logp - logp)).nan_to_num(0).sum(-1).clamp_min(0).cpu()
                kl[layer, head] = torch.stack([own.mean() for own in each.split(sizes)])
                pairs = zip(self._states.split(sizes), states.split(sizes), strict=True)
                angles[layer, head] = torch.tensor([angle(*pair) for pair in pairs])
            tell(f"heads, round {len(group) + 1}", layer + 1, inside.layers)
        return Effects(kl, angles)
