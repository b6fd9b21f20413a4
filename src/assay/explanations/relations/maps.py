"""The affine map from a subject's state to the last block's, made of Jacobians."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from assay.models.local import hooks
from assay.models.local.prompting import Ids
from assay.training.inside import Inside

_ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, jacobians: Tensor, subjects: Tensor, outputs: Tensor) -> "Linear":
        """The mean of each example's first-order approximation."""
        return cls(jacobians.mean(0), (outputs - (jacobians @ subjects[..., None])[..., 0]).mean(0))

    def __call__(self, subjects: Tensor, beta: float = 1) -> Tensor:
        return beta * subjects @ self.weight.T + self.bias

    @cached_property
    def _factors(self) -> tuple[Tensor, Tensor, Tensor]:
        left, sizes, right = torch.linalg.svd(self.weight)
        return left, sizes, right

    def edits(self, changes: Tensor, rank: int) -> Tensor:
        """What to add to subjects for those changes in the output, by a low-rank inverse."""
        left, sizes, right = self._factors
        rank = min(rank, int((sizes > 1e-6 * sizes[0]).sum()))
        return changes @ left[:, :rank] / sizes[:rank] @ right[:rank]


def jacobians(output: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Of a vector, by the first token of each input. One backward pass serves all inputs."""

    def rows(direction: Tensor) -> list[Tensor]:
        found = torch.autograd.grad(output, inputs, direction, retain_graph=True)
        return [each[0, 0].float() for each in found]

    many: Callable[[Tensor], list[Tensor]] = torch.vmap(rows, chunk_size=_ROWS_AT_ONCE)
    return many(torch.eye(len(output)).to(output))


def linearised(
    inside: Inside, ids: Ids, subject: int, layers: Sequence[int]
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For each layer: the Jacobian, the state at position `subject`, and the output.

    Earlier tokens cannot depend on that state, so only the few from it on are differentiated.
    """
    module, blocks, cache = inside.module, inside.blocks, None
    tokens = torch.tensor([ids], device=inside.device)
    if subject:
        with torch.no_grad():
            cache = module(tokens[:, :subject], use_cache=True, logits_to_keep=1).cache
    with (
        hooks.editing_output(blocks[layers[0]], lambda states: states.detach().requires_grad_()),
        hooks.recording({str(at): blocks[at] for at in layers}) as states,
    ):
        last = hooks.output_of(
            blocks[-1], lambda: module(tokens[:, subject:], cache=cache, use_cache=True)
        )
    output, inputs = hooks.states_in(last)[0, -1], list(states.values())
    return [
        (
            inside.finite(slope).cpu(),
            own[0, 0].detach().float().cpu(),
            output.detach().float().cpu(),
        )
        for slope, own in zip(jacobians(output, inputs), inputs, strict=True)
    ]
