"""Labelled images from files, and the checks on any rows that are to be perturbed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from assay.checks.classifying.labels import assumed, in_order, positions, renumbered
from assay.checks.classifying.scorers import classes_of
from assay.checks.spec import CheckSpec
from assay.core.errors import InputError
from assay.core.functions import blamed
from assay.core.images import Image
from assay.core.messages import images_in
from assay.data.item import Item
from assay.data.prompts import Reading, require_enough
from assay.data.reader import TableSource
from assay.data.suite import Suite
from assay.models.local.pixels import Pixels, in_mode
from assay.training.classifiers.examples import Batch, Examples, Positions, logits_of
from assay.training.classifiers.settings import Measured

_MOST_HELD_OUT, _FEWEST, _KEPT_BYTES = 1000, 20, 2**30


@dataclass(frozen=True)
class ImageFiles:
    suite: Suite

    @classmethod
    def read(cls, source: TableSource, reading: Reading) -> Self:
        given = {"suite": source, "columns": reading.columns or {}, "encoding": reading.encoding}
        suite = CheckSpec.parse({**given, "scorer": "accuracy"}, "The images").read()
        reading.notes.extend(suite.notes)
        for item in (each for each in suite.items if len(images_in(each.messages)) != 1):
            raise InputError(f"{item.place} needs one image. Name its column: --column image=NAME")
        return cls(suite)

    @property
    def items(self) -> list[Item]:
        return self.suite.items

    def image(self, at: int) -> Image:
        return images_in(self.items[at].messages)[0]

    @property
    def classes(self) -> list[str]:
        return in_order(set(classes_of(self.suite).values()))

    def notes(self, labels: Sequence[str]) -> list[str]:
        """What `numbers` takes on trust."""
        note = any(each.answers for each in self.items) and assumed(
            self.classes, renumbered(labels, self.items)
        )
        return [note] if note else []

    def numbers(self, labels: Sequence[str], model: str) -> list[list[int]]:
        """Each item's labels, as that model's outputs."""
        spellings = classes_of(self.suite)
        places = positions(set(spellings.values()), renumbered(labels, self.items), model)
        return [[places[spellings[x]] for x in item.answers] for item in self.items]

    def examples(
        self,
        model: Pixels,
        tensor: Callable[[Image], Tensor] | None = None,
        *,
        labelled: bool = True,
    ) -> Examples:
        """Each image is decoded once, as far as a gigabyte goes."""
        numbers = self.numbers(model.labels, model.name) if labelled else [[0]] * len(self.items)
        kept: dict[int, Tensor] = {}
        for item in (each for each in self.items if len(each.answers) > 1):
            raise InputError(f"{item.place} has several labels. Keep one.")
        labels = torch.tensor(numbers)[:, 0]

        def pixels(at: int) -> Tensor:
            if at in kept:
                return kept[at] / 255
            found = ((tensor or model.tensor)(self.image(at)) * 255).round().byte()
            if len(kept) * found.numel() < _KEPT_BYTES:
                kept[at] = found
            return found / 255

        def fetch(chosen: Positions) -> list[Tensor]:
            found = {at: pixels(at) for at in [0, *chosen.tolist()]}
            for at in (at for at, each in found.items() if each.shape != found[0].shape):
                raise InputError(
                    f"{self.items[at].place} has the shape {tuple(found[at].shape)}, and the first "
                    f"image {tuple(found[0].shape)}. Make them alike."
                )
            return [torch.stack([found[at] for at in chosen.tolist()]), labels[chosen]]

        return Examples(self.suite.source, np.arange(len(labels)), fetch)


def read_rows(source: Any, reading: Reading) -> ImageFiles | Examples:
    """Files or a table's rows; or else tensors, as PyTorch users hold them."""
    # A Hugging Face data set has `column_names`.
    has_rows = (isinstance(source, list) or hasattr(source, "column_names")) and len(source)
    first = source[0] if has_rows and not isinstance(source, Mapping) else None
    is_table = isinstance(first, Mapping) and not any(map(torch.is_tensor, first.values()))
    if isinstance(source, str | Path) or is_table or hasattr(source, "itertuples"):
        return ImageFiles.read(source, reading)
    return Examples.of(source, "suite")


def within(inputs: Tensor, ends: tuple[float, float], name: str) -> Tensor:
    if not inputs.is_floating_point() or not ((inputs >= ends[0]) & (inputs <= ends[1])).all():
        raise InputError(
            f"The inputs of {name} must be floats from {ends[0]:g} to {ends[1]:g}, and run from "
            f"{inputs.min():g} to {inputs.max():g}. Scale them, and normalise inside the model."
        )
    return inputs


def pair_of(
    batch: Batch, like: Tensor, ends: tuple[float, float] | None = None, name: str = "the data"
) -> tuple[Tensor, Tensor]:
    """Its one tensor of inputs and its labels, where `like` is."""
    parts = [*batch.arguments, *batch.keywords.values()]
    if len(parts) != 1:
        raise InputError(f"A row has {len(parts)} inputs. Give pairs of one input and its label.")
    inputs = within(parts[0], ends, name) if ends else parts[0]
    return inputs.to(like), batch.labels.to(like.device)


def scores_of(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    with blamed(f"The model, given a batch of the shape {tuple(inputs.shape)},"):
        return logits_of(model, Batch((inputs,), {}, labels))


@torch.no_grad()
def require_usable(model: nn.Module, feed: "Feed") -> None:
    """For rows that are otherwise first read after training, when an error would lose it."""
    with in_mode(model, training=False):
        for inputs, labels in feed:
            scores_of(model, inputs, labels)


def split(examples: Examples, plan: Measured) -> tuple[Examples, Examples]:
    """To train on, and to measure on."""
    require_enough(len(examples), _FEWEST, f"rows in {examples.name}")
    order = np.random.default_rng(plan.seed).permutation(len(examples))
    cut = min(max(round(plan.held_out * len(order)), 2), _MOST_HELD_OUT)
    return examples.only(order[cut:]), examples.only(order[:cut])


@dataclass(frozen=True)
class Feed:
    """Rows as batches on a model's device."""

    examples: Examples
    size: int
    like: Tensor
    ends: tuple[float, float] | None = None

    def __len__(self) -> int:
        return -(-len(self.examples) // self.size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self.shuffled(None)

    def shuffled(self, rng: np.random.Generator | None) -> Iterator[tuple[Tensor, Tensor]]:
        own = self.examples.only(rng.permutation(len(self.examples))) if rng else self.examples
        return (pair_of(each, self.like, self.ends, own.name) for each in own.batches(self.size))
