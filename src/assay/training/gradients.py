"""Each row's gradient, projected, from one backward pass over a batch.

A linear layer's gradient is the sum over tokens of (output gradient)(input)ᵀ. Both factors are
shrunk before they are multiplied, so the full gradient never exists.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from assay.core.errors import InputError
from assay.models.local.hooks import linear_layers, shape_of
from assay.models.local.passes import at_least_float32
from assay.training.learner import Learner, Lesson
from assay.training.parts import Objective
from assay.training.seeding import seed_of


@dataclass(frozen=True)
class View:
    """Sees a layer's gradient G as leftᵀ G right. A side that is `None` is kept whole."""

    name: str
    layer: nn.Module
    left: Tensor | None
    right: Tensor | None

    @property
    def size(self) -> int:
        shape = shape_of(getattr(self.layer, "base_layer", self.layer))
        assert shape is not None
        sides = zip((self.left, self.right), shape, strict=True)
        rows, columns = (whole if side is None else side.shape[1] for side, whole in sides)
        return rows * columns


def random_side(name: str, whole: int, size: int | None) -> Tensor | None:
    """Signs, scaled to keep inner products on average. Only `name` and the sizes decide them."""
    if not size or whole <= size:
        return None
    generator = torch.Generator().manual_seed(seed_of(name))
    return (2.0 * torch.randint(2, (whole, size), generator=generator) - 1) / math.sqrt(size)


def random_views(layers: Mapping[str, nn.Module], size: int | None) -> list[View]:
    views = []
    for name, layer in layers.items():
        shape = shape_of(getattr(layer, "base_layer", layer))
        assert shape is not None
        left, right = (random_side(f"{name}/{at}", shape[at], size) for at in (0, 1))
        views.append(View(name, layer, left, right))
    return views


def trained_layers(module: nn.Module) -> dict[str, nn.Module]:
    layers = linear_layers(module).items()
    return {name: layer for name, layer in layers if layer.get_parameter("weight").requires_grad}


class Tap:
    """Collects per-row gradients."""

    def __init__(self, views: Sequence[View], learner: Learner) -> None:
        self.views = views
        self.sizes = [view.size for view in views]
        self._learner = learner
        learner.mixes_rows = False
        self._sides: dict[tuple[int, torch.dtype], Tensor] = {}

    def _through(self, values: Tensor, side: Tensor | None) -> Tensor:
        values = values.reshape(len(values), -1, values.shape[-1])
        if side is not None:
            key = (id(side), values.dtype)
            if key not in self._sides:
                self._sides[key] = side.to(values)
            values = values @ self._sides[key]
        return at_least_float32(values)

    @contextmanager
    def collecting(self, rows: Sequence[int]) -> Iterator[Callable[[], Tensor]]:
        """Gives a function that returns the gradients so far, one line for each of `rows`."""
        slots = {row: at for at, row in enumerate(rows)}
        sums: list[Tensor | None] = [None] * len(self.views)

        def watcher(number: int, view: View) -> Callable[..., Tensor | None]:
            def on_forward(_: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
                owners = self._learner.rows_in_pass
                # A mixture's experts see tokens without their rows, and are left out.
                if not torch.is_grad_enabled() or len(output) != len(owners):
                    return None
                seen = self._through(inputs[0].detach(), view.right)
                index = torch.tensor([slots[row] for row in owners], device=output.device)

                def on_backward(gradient: Tensor) -> None:
                    each = (self._through(gradient, view.left).mT @ seen).flatten(1)
                    if (total := sums[number]) is None:
                        total = sums[number] = each.new_zeros(len(rows), each.shape[1])
                    total.index_add_(0, index, each)

                if not output.requires_grad:
                    output = output + output.new_zeros((), requires_grad=True)
                output.register_hook(on_backward)
                return output

            return on_forward

        def gathered() -> Tensor:
            found = next((each for each in sums if each is not None), None)
            if found is None:
                raise InputError("The loss reaches no linear layer that assay can follow by row.")
            parts = zip(sums, self.sizes, strict=True)
            return torch.cat(
                [found.new_zeros(len(rows), n) if x is None else x for x, n in parts], 1
            )

        with ExitStack() as hooks:
            for number, view in enumerate(self.views):
                hooks.enter_context(view.layer.register_forward_hook(watcher(number, view)))
            yield gathered

    def gradients(self, rows: Sequence[int], losses: Callable[[], Tensor]) -> Tensor:
        """Each row's gradient of its own entry in `losses()`."""
        with torch.enable_grad(), self.collecting(rows) as gathered:
            losses().sum().backward()
            return gathered()

    def of_rows(self, learner: Learner, objective: Objective, lessons: Sequence[Lesson]) -> Tensor:
        rows = [each.row.number for each in lessons]
        return self.gradients(rows, lambda: objective.losses(learner, lessons))
