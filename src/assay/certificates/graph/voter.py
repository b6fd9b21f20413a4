"""One subgraph's vote, as a function of that subgraph alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from assay.certificates.graph.networks import Classifier
from assay.certificates.graph.partition import Subgraph
from assay.core.errors import InputError, RunError
from assay.core.functions import blamed
from assay.models.local.randomness import own_randomness
from assay.stats.arguments import Floats


@contextmanager
def _deterministic(device: torch.device) -> Iterator[None]:
    """One thread and ordered sums, since the last bit of a score can decide a vote."""
    before = torch.get_num_threads(), torch._C._get_deterministic_algorithms()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_num_threads(1)
    # The public switch also imports the compiler, which takes seconds.
    torch._C._set_deterministic_algorithms(True)
    try:
        with own_randomness(device, seed=0):
            yield
    finally:
        torch.set_num_threads(before[0])
        torch._C._set_deterministic_algorithms(before[1], warn_only=warn_only)


@dataclass(frozen=True)
class Voter:
    """Runs each subgraph alone and from one seed.

    In a batch, another subgraph's size would move this one's rounding, its random numbers and,
    in some layers, its statistics. One changed edge could then alter many votes.
    """

    classifier: Classifier
    explainer: Any

    def scores(self, subgraph: Subgraph) -> Floats:
        """A score for each class."""
        inputs = self.classifier.eval().inputs([subgraph])
        with _deterministic(inputs["x"].device), torch.no_grad():
            return _finite(self.classifier(**inputs)[0], "classifier")

    def importance(self, subgraph: Subgraph, label: int) -> Floats:
        """How much each edge speaks for `label`, over both of its directions."""
        count = len(subgraph.pairs)
        if not count:
            return np.zeros(0)
        inputs = self.classifier.eval().inputs([subgraph])
        target = torch.tensor([label], device=inputs["x"].device)
        with _deterministic(target.device), torch.enable_grad(), blamed("The explainer"):
            mask = _finite(self.explainer(**inputs, target=target).edge_mask, "explainer")
        back = subgraph.pairs[:, 0] != subgraph.pairs[:, 1]
        if mask.shape != (count + back.sum(),):
            raise InputError("The explainer must return an edge_mask with one number an edge.")
        both = mask[:count].copy()
        both[back] = (both[back] + mask[count:]) / 2
        return both


def _finite(values: torch.Tensor, who: str) -> Floats:
    numbers: Floats = values.detach().cpu().double().numpy()
    if not np.isfinite(numbers).all():
        raise RunError(
            f"The {who} gave a number that is not finite. Scale large features down, or lower "
            "--learning-rate."
        )
    return numbers
