"""Exact gradients over the trained weights, for the few rows that a probe or target has."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from assay.data.training_rows import read_training_data
from assay.training.learner import Learner, Lesson
from assay.training.parts import Objective

Gradient = dict[str, Tensor]
Spread = TypeVar("Spread")


def gradient_of(
    learner: Learner, objective: Objective, lessons: Sequence[Lesson]
) -> tuple[float, Gradient]:
    """The objective over the rows, and its gradient. The weights' own `grad` is left alone."""
    weights = learner.trainable()
    gradient = {name: torch.zeros_like(each) for name, each in weights.items()}
    whole, value = sum(map(objective.weight, lessons)), 0.0
    with learner.evaluating(), torch.enable_grad():
        for batch in learner.batches(lessons):
            losses = objective.losses(learner, batch)
            loss = losses @ losses.new_tensor([objective.weight(each) / whole for each in batch])
            value += loss.item()
            if loss.requires_grad:
                parts = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
                for total, part in zip(gradient.values(), parts, strict=True):
                    total += part
    return value, gradient


def products(one: Gradient, other: Gradient) -> dict[str, float]:
    """The inner product within each weight."""
    return {name: torch.dot(one[name].flatten(), other[name].flatten()).item() for name in one}


def dot(one: Gradient, other: Gradient) -> float:
    return sum(products(one, other).values())


def present_gradient(learner: Learner) -> Gradient:
    """What the last backward passes left."""
    weights = learner.trainable().items()
    return {
        name: torch.zeros_like(each) if each.grad is None else each.grad for name, each in weights
    }


def read_lessons(learner: Learner, source: str, most: int, *, pairs: bool = False) -> list[Lesson]:
    """Up to `most` rows of a file, spread evenly over it."""
    data = read_training_data(source, pairs=pairs)
    return list(learner.lessons(data, spread(data.rows, most), []))


def spread(values: Sequence[Spread], most: int) -> list[Spread]:
    count = min(most, len(values))
    return [values[at * len(values) // count] for at in range(count)]
