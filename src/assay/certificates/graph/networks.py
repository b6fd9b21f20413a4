"""The user's classifier behind one signature, and the default one."""

import inspect
from collections.abc import Sequence
from copy import deepcopy
from itertools import chain
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch_geometric.data import Batch
from torch_geometric.nn import GINConv, GINEConv, global_add_pool

from assay.certificates.graph.partition import Subgraph
from assay.core.errors import InputError
from assay.core.functions import blamed, call_factory, load_function
from assay.core.options import Options
from assay.data.graphs import Graph

_WIDTH, _LAYERS = 32, 3


class Shape(Options):
    """What a classifier takes and gives. A factory may ask for the three sizes by name."""

    features: int = Field(ge=1, le=100_000)
    edge_features: int = Field(ge=0, le=100_000)
    classes: int = Field(ge=2, le=100_000)
    whole: tuple[bool, bool] = (False, False)
    """Whether the nodes' and the edges' features are passed as integers."""


class DefaultNetwork(nn.Module):
    """A graph isomorphism network (Xu et al., 2019) that reads edges' features if they have any."""

    def __init__(self, features: int, edge_features: int, classes: int) -> None:
        super().__init__()

        def layer() -> Any:
            inner = nn.Sequential(
                nn.Linear(_WIDTH, _WIDTH),
                nn.LayerNorm(_WIDTH),
                nn.ReLU(),
                nn.Linear(_WIDTH, _WIDTH),
            )
            return GINEConv(inner, edge_dim=edge_features) if edge_features else GINConv(inner)

        self.embed = nn.Linear(features, _WIDTH)
        self.layers = nn.ModuleList(layer() for _ in range(_LAYERS))
        self.head = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, classes))

    def forward(
        self, x: Tensor, edge_index: Tensor, batch: Tensor, edge_attr: Tensor | None
    ) -> Any:
        x = self.embed(x)
        for layer in self.layers:
            x = torch.relu(layer(x, edge_index, *(() if edge_attr is None else (edge_attr,))))
        return self.head(global_add_pool(x, batch))


class Classifier(nn.Module):
    """Calls a module with what its `forward` names, and returns a score for each class."""

    def __init__(self, module: nn.Module, shape: Shape) -> None:
        super().__init__()
        self.module, self.shape = module, shape
        self._names = list(inspect.signature(module.forward).parameters)
        if any(getattr(layer, "cached", False) is True for layer in module.modules()):
            raise InputError(
                "The classifier has a layer with cached=True, which would use one subgraph's "
                "edges for all. Set cached=False."
            )

    def forward(
        self, x: Tensor, edge_index: Tensor, batch: Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        optional = {"batch": batch, "edge_attr": edge_attr}
        if edge_attr is not None and edge_attr.shape[1] == 1 and "edge_attr" not in self._names:
            optional["edge_weight"] = edge_attr[:, 0]
        with blamed("The classifier"):
            if self._names[:1] == ["args"]:  # PyG's own `Sequential` hides its signature.
                scores = self.module(x, edge_index, batch)
            elif "edge_index" in self._names or len(self._names) > 2:
                named = {name: each for name, each in optional.items() if name in self._names}
                scores = self.module(x, edge_index, **named)
            else:
                scores = self.module(Batch(x=x, edge_index=edge_index, **optional))
        graphs, classes = int(batch[-1]) + 1, self.shape.classes
        if isinstance(scores, Tensor) and scores.numel() == graphs and classes == 2:
            return nn.functional.pad(scores.reshape(graphs, 1), (1, 0))
        if not isinstance(scores, Tensor) or scores.shape != (graphs, classes):
            given = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise InputError(
                f"The classifier returned {given} for {graphs} graphs of {classes} classes. It "
                "must take `batch`, pool each graph's nodes, and return a row of logits for each."
            )
        return scores

    def inputs(self, graphs: Sequence[Graph | Subgraph]) -> dict[str, Any]:
        """The arguments of `forward`, with every edge in both directions."""
        like = next(chain(self.parameters(), [torch.zeros(1)]))
        sizes = [len(graph.nodes) for graph in graphs]
        starts = np.cumsum([0, *sizes])
        pairs = np.concatenate([graph.pairs + starts[at] for at, graph in enumerate(graphs)])
        edges = np.concatenate([graph.edges for graph in graphs])
        back = pairs[:, 0] != pairs[:, 1]
        node_type, edge_type = (torch.long if whole else like.dtype for whole in self.shape.whole)

        def tensor(values: Any, dtype: torch.dtype) -> Tensor:
            return torch.tensor(np.ascontiguousarray(values), dtype=dtype, device=like.device)

        return {
            "x": tensor(np.concatenate([graph.nodes for graph in graphs]), node_type),
            "edge_index": tensor(np.concatenate([pairs, pairs[back, ::-1]]).T, torch.long),
            "batch": tensor(np.repeat(np.arange(len(graphs)), sizes), torch.long),
            "edge_attr": tensor(np.concatenate([edges, edges[back]]), edge_type)
            if edges.shape[1]
            else None,
        }


def build_classifier(model: object, shape: Shape) -> Classifier:
    """A copy of a module, or what a factory makes. The caller's own weights are never touched."""
    if not isinstance(model, nn.Module):
        factory = load_function(model) if isinstance(model, str) else model or DefaultNetwork
        if not callable(factory):
            raise InputError(f"The model is a {type(model).__name__}. Give a module or a factory.")
        model = call_factory(factory, shape.model_dump(exclude={"whole"}))
    if not isinstance(model, nn.Module):
        raise InputError(f"The factory returned a {type(model).__name__}. Return an nn.Module.")
    with blamed("Copying the classifier"):
        return Classifier(deepcopy(model), shape)
