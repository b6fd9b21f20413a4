"""The neural witness of Richter et al. (2025), arXiv:2410.19406."""

import copy
from typing import Any

import numpy as np
import torch

from assay.models.local.randomness import own_randomness
from assay.stats.arguments import Floats
from assay.stats.shift import Witnesses

_HIDDEN = 32
_LEARNING_RATE = 5e-4
_MOST_EPOCHS = 100
_PATIENCE = 10


class NetworkWitness(Witnesses):
    """Half the tanh of a small network, refitted after each batch to maximise log wealth.

    The newest pairs validate and the older ones train; with under two batches they split 80/20.
    """

    batch = 100
    memory = 60 * batch

    def __init__(self) -> None:
        with own_randomness(seed=0):
            layers: list[torch.nn.Module] = []
            for inputs in (1, _HIDDEN):
                layers += [
                    torch.nn.Linear(inputs, _HIDDEN),
                    torch.nn.LayerNorm(_HIDDEN),
                    torch.nn.ReLU(),
                ]
            self._network = torch.nn.Sequential(*layers, torch.nn.Linear(_HIDDEN, 1))

    def _witness(self, scores: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self._network(scores[..., None])
        return output[..., 0].tanh() / 2

    def _loss(self, pairs: torch.Tensor) -> torch.Tensor:
        baseline, candidate = self._witness(pairs).T
        return -torch.log((1 + baseline - candidate).clamp_min(1e-6)).mean()

    def fit(self, pairs: Floats) -> None:
        held = self.batch if len(pairs) >= 2 * self.batch else max(len(pairs) // 5, 1)
        training, validation = torch.tensor(pairs, dtype=torch.float32).split(
            [len(pairs) - held, held]
        )
        optimiser = torch.optim.Adam(self._network.parameters(), _LEARNING_RATE)
        order = torch.Generator().manual_seed(len(pairs))
        best, best_weights, waited = float("inf"), self._network.state_dict(), 0
        for _ in range(_MOST_EPOCHS):
            for rows in torch.randperm(len(training), generator=order).split(self.batch):
                optimiser.zero_grad()
                self._loss(training[rows]).backward()
                optimiser.step()
            with torch.no_grad():
                loss = self._loss(validation).item()
            if loss < best:
                best, best_weights, waited = loss, copy.deepcopy(self._network.state_dict()), 0
            elif (waited := waited + 1) == _PATIENCE:
                break
        self._network.load_state_dict(best_weights)

    @torch.no_grad()
    def values(self, scores: Floats) -> Floats:
        return np.array([self._witness(torch.tensor(scores, dtype=torch.float32)).tolist()])

    def state(self) -> Any:
        return {name: weight.tolist() for name, weight in self._network.state_dict().items()}

    def restore(self, state: Any) -> None:
        self._network.load_state_dict({name: torch.tensor(each) for name, each in state.items()})
