"""Labelled rows as PyTorch users hold them, and a classifier's logits for them."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset, WeightedRandomSampler, default_collate

from assay.core.errors import InputError
from assay.core.text import shorten
from assay.models.local.passes import at_least_float32

Positions = NDArray[np.intp]
_FORMS = (
    "Give (inputs, labels), or a Dataset or DataLoader of such pairs or of mappings with `labels`."
)


@dataclass(frozen=True)
class Batch:
    arguments: tuple[Tensor, ...]
    keywords: dict[str, Tensor]
    labels: Tensor

    def flat(self) -> Tensor:
        """Each row's inputs as one vector."""
        parts = (*self.arguments, *(self.keywords[name] for name in sorted(self.keywords)))
        return torch.cat([each.detach().cpu().reshape(len(each), -1).float() for each in parts], 1)

    def keys(self) -> list[str]:
        """Equal for equal inputs, whatever their labels and however far a batch pads them."""
        vectors = self.flat().numpy() + 0.0
        if (
            mask := self.keywords.get("attention_mask")
        ) is not None and "input_ids" in self.keywords:
            pairs = zip(self.keywords["input_ids"], mask.bool(), strict=True)
            return [str(ids[shown].tolist()) for ids, shown in pairs]
        return [hashlib.sha256(each.tobytes()).hexdigest() for each in vectors]


@dataclass(frozen=True)
class Examples:
    name: str
    positions: Positions
    """In the user's own set."""
    fetch: Callable[[Positions], Any]

    @classmethod
    def of(cls, source: Any, name: str) -> Self:
        try:
            count, fetch = _reader(source)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"Cannot read `{name}`: {error}. {_FORMS}") from None
        if not count:
            raise InputError(f"`{name}` has no rows. Add some.")
        return cls(name, np.arange(count), fetch)

    def __len__(self) -> int:
        return len(self.positions)

    def only(self, chosen: Any) -> Self:
        return replace(self, positions=self.positions[chosen])

    def whole(self) -> Batch:
        try:
            fetched = self.fetch(self.positions)
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"Cannot make a batch of `{self.name}`: {shorten(str(error), 200)}. Have each row "
                "give tensors, of the same size in every row."
            ) from error
        if isinstance(fetched, Mapping):
            named = dict(fetched)
            parts: list[Any] = [named, named.pop("labels", named.pop("label", None))]
        else:
            parts = list(fetched) if isinstance(fetched, Sequence) else [fetched, None]
        *inputs, labels = parts
        named = dict(inputs.pop()) if inputs and isinstance(inputs[-1], Mapping) else {}
        keywords = {name: each for name, each in named.items() if torch.is_tensor(each)}
        if not (inputs or keywords) or not all(map(torch.is_tensor, [*inputs, labels])):
            raise InputError(f"`{self.name}` gives no tensors of inputs and labels. {_FORMS}")
        if labels.numel() != len(self) or ((labels < 0) | (labels != labels.long())).any():
            raise InputError(
                f"The labels of `{self.name}` must be class numbers from 0, one for each row. "
                "If they are one-hot, take their argmax."
            )
        return Batch(tuple(inputs), keywords, labels.reshape(-1).long().cpu())

    def batches(self, size: int) -> Iterator[Batch]:
        """Of even sizes, since batch norm cannot train on one row that is left over."""
        for part in np.array_split(np.arange(len(self)), -(-len(self) // size)):
            yield self.only(part).whole()


def _reader(source: Any) -> tuple[int, Callable[[Positions], Any]]:
    if _is_columns(source):
        columns = [_tensor(each) for each in source]
        if len({len(each) for each in columns}) > 1:
            raise ValueError(f"its arrays have {' and '.join(str(len(x)) for x in columns)} rows")
        return len(columns[0]), lambda chosen: [each[chosen] for each in columns]
    is_loader = isinstance(source, DataLoader)
    rows = source.dataset if is_loader else source
    if isinstance(rows, IterableDataset | str | Mapping) or not hasattr(rows, "__getitem__"):
        raise TypeError(f"a {type(rows).__name__} has no numbered rows")
    order: Sequence[int] = _sampled(source) if is_loader else range(len(rows))
    collate = source.collate_fn if is_loader else default_collate
    return len(order), lambda chosen: collate([rows[order[at]] for at in chosen])


def _sampled(loader: DataLoader[Any]) -> list[int]:
    """A sampler may be what picks the rows out of a larger data set."""
    if loader.batch_sampler is None:
        raise TypeError("its DataLoader makes no batches")
    # Batches may drop the last rows, and their sampler does not.
    sampler = getattr(loader.batch_sampler, "sampler", None)
    if isinstance(sampler, WeightedRandomSampler):
        return list(map(int, np.flatnonzero(sampler.weights)))
    drawn = chain.from_iterable(loader.batch_sampler) if sampler is None else sampler
    return sorted(set(map(int, drawn)))


def _is_columns(source: Any) -> bool:
    """Arrays, of which the labels may be a list of numbers."""
    if not isinstance(source, tuple | list) or not source:
        return False
    *inputs, labels = source
    listed = inputs and isinstance(labels, list) and all(map(np.isscalar, labels))
    return all(map(_is_array, inputs if listed else source))


def _is_array(value: Any) -> bool:
    return torch.is_tensor(value) or hasattr(value, "__array__")


def _tensor(value: Any) -> Tensor:
    return value.detach() if isinstance(value, Tensor) else torch.tensor(np.array(value))


def logits_of(model: nn.Module, batch: Batch) -> Tensor:
    """A column for each class, on the model's device."""
    weight = next(each for each in model.parameters() if each.is_floating_point())

    def placed(value: Tensor) -> Tensor:
        return value.to(weight.device, weight.dtype if value.is_floating_point() else None)

    given = model(
        *map(placed, batch.arguments), **{k: placed(v) for k, v in batch.keywords.items()}
    )
    found = getattr(given, "logits", given)
    rows = len(batch.labels)
    if (
        not torch.is_tensor(found)
        or found.ndim > 2
        or len(torch.atleast_1d(found)) not in (rows, found.numel() * (rows == 1))
    ):
        what = (
            f"shape {tuple(found.shape)}" if torch.is_tensor(found) else f"a {type(found).__name__}"
        )
        raise InputError(
            f"For {rows} rows the model gave {what}. Wrap it so that it gives one line of logits "
            "for each row."
        )
    logits = at_least_float32(found).reshape(rows, -1)
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)
    if (highest := int(batch.labels.max())) >= logits.shape[1]:
        raise InputError(
            f"A label is {highest}, and the model has classes 0 to {logits.shape[1] - 1}. Number "
            "the labels as it does."
        )
    return logits


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """Of the label. Unlike the loss, it still tells rows apart when the model is sure of all."""
    own = labels.to(logits.device)[:, None]
    return logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).logsumexp(1)
