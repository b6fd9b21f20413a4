"""RIGBD: find poisoned nodes by dropping edges, and train against their label.

From "Robustness Inspired Graph Backdoor Defense". Unlike its code, this is not told the target
class, drops both directions of an edge together, and does not stop at the first two other labels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GCN
from torch_geometric.utils import remove_self_loops, to_undirected

from assay.core.errors import InputError
from assay.core.functions import blamed
from assay.core.report import Curve, Figures, Finding, Guarantee
from assay.core.text import counted, figure
from assay.data.prompts import require_enough
from assay.stats.rates import rate_interval
from assay.training.classifiers.loop import Loop, Names
from assay.training.classifiers.settings import Dropping

WIDTH, LAYERS = 64, 2
_FORM = (
    "Give a graph with finite features `x`, an `edge_index` of two rows, and a class number in `y` "
    "for each node, or -1."
)
_FEWEST, _CHANCE, _FLOOR, _SHOWN = 20, 1e-3, 1e-3, 20


@dataclass(frozen=True)
class Nodes:
    features: Tensor
    edges: Tensor
    labels: Tensor
    taught: Tensor
    """The numbers of the nodes that are trained on."""
    tested: Tensor

    @classmethod
    def of(cls, data: Any) -> "Nodes":
        """From PyTorch Geometric's `Data`. Without a `train_mask`, all but test nodes are used."""
        parts = [getattr(data, name, None) for name in ("x", "edge_index", "y")]
        if not all(isinstance(each, Tensor) for each in parts):
            raise InputError(_FORM)
        features, edges, labels = data.x, data.edge_index, data.y
        labels, count = labels.reshape(-1), len(features)
        whole = len(labels) == count and not labels.is_floating_point()
        if not (whole and edges.ndim == 2 and len(edges) == 2 and features.isfinite().all()):
            raise InputError(_FORM)
        if not edges.numel() or edges.min() < 0 or edges.max() >= count:
            raise InputError(f"`edge_index` must hold edges among nodes 0 to {count - 1}. Mend it.")

        def mask(name: str, default: Tensor) -> Tensor:
            own = torch.as_tensor(getattr(data, name, default), device=labels.device)
            if own.shape != labels.shape or own.dtype != torch.bool:
                raise InputError(f"`{name}` must hold true or false for each node. Mend it.")
            return torch.logical_and(own, labels >= 0)

        testing = mask("test_mask", torch.zeros_like(labels, dtype=torch.bool))
        training = mask("train_mask", ~testing)
        taught, tested = training.nonzero()[:, 0], (testing & ~training).nonzero()[:, 0]
        require_enough(len(taught), _FEWEST, "labelled nodes to train on")
        return cls(features.float(), edges.long(), labels.long(), taught, tested)

    def to(self, device: torch.device) -> "Nodes":
        return Nodes(*(each.to(device) for each in vars(self).values()))

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1


def gcn(features: int, classes: int, **options: Any) -> nn.Module:
    found: nn.Module = GCN(features, WIDTH, LAYERS, classes, dropout=0.5, **options)
    return found


def logits_of(model: nn.Module, nodes: Nodes) -> Tensor:
    with blamed("The model, given `x` and `edge_index`,"):
        found: Tensor = model(nodes.features, nodes.edges)
    if found.ndim != 2 or len(found) != len(nodes.labels) or found.shape[1] < nodes.classes:
        raise InputError(f"The model must give {nodes.classes} logits for each node. Mend it.")
    return found


def fit(model: nn.Module, nodes: Nodes, flagged: Tensor, penalty: float, loop: Loop) -> None:
    kept = nodes.taught[~torch.isin(nodes.taught, flagged)]

    def losses(_: np.random.Generator) -> Iterator[Tensor]:
        logits = logits_of(model, nodes)
        loss = cross_entropy(logits[kept], nodes.labels[kept])
        if len(flagged) and penalty:
            own = -cross_entropy(logits[flagged], nodes.labels[flagged], reduction="none")
            # The logarithm has no floor of its own.
            loss = loss + penalty * own.clamp_min(np.log(_FLOOR)).sum() / len(kept)
        yield loss

    loop.run(model, losses, 1)


def instability(nodes: Nodes, plan: Dropping, loop: Loop) -> Tensor:
    """For each node, the summed KL between its prediction and those after dropping edges."""
    edges = to_undirected(remove_self_loops(nodes.edges)[0])
    whole, pairs = replace(nodes, edges=edges), edges[:, edges[0] < edges[1]]
    detector = gcn(nodes.features.shape[1], nodes.classes, add_self_loops=False).to(edges.device)
    fit(detector, whole, nodes.taught[:0], 0, loop)
    with torch.no_grad():
        usual, total = logits_of(detector, whole).log_softmax(1), 0 * nodes.features[:, 0]
        for _ in range(plan.drops):
            kept = torch.rand_like(pairs[0], dtype=torch.float) >= plan.drop_share
            bare = pairs[:, kept].flatten().bincount(minlength=len(total)) == 0
            left = pairs[:, kept | bare[pairs].any(0)]
            thinned = replace(nodes, edges=torch.cat([left, left.flip(0)], 1))
            total += (usual.exp() * (usual - logits_of(detector, thinned).log_softmax(1))).sum(1)
    return total.clamp_min(0)


def cut(labels: Sequence[int]) -> tuple[int, list[int]]:
    """From labels in order of suspicion: the target, and the places of those that are flagged.

    They end where the evidence that one class is over-represented peaks. That is a likelihood
    ratio, so labels in a random order pass its threshold with a chance of about `_CHANCE` at most.
    """
    every, found = np.array(labels), []
    for target in (classes := np.unique(every)).tolist():
        share = float((every == target).mean())
        evidence = np.log(np.where(every == target, (1 + share) / 2 / share, 0.5)).cumsum()
        found.append((float(evidence.max()), target, int(evidence.argmax()) + 1))
    peak, target, end = max(found)
    places = np.flatnonzero(every[:end] == target).tolist()
    return target, places if peak > np.log(len(classes) / _CHANCE) else []


def train(
    model: nn.Module,
    nodes: Nodes,
    plan: Dropping,
    loop: Loop,
    names: Names = (str, str),
) -> tuple[list[Finding], Tensor]:
    """Each node's score is returned too."""
    scores = instability(nodes, plan, Loop(plan, loop.progress))
    order = nodes.taught[scores[nodes.taught].argsort(descending=True, stable=True)]
    target, places = cut(nodes.labels[order].tolist())
    flagged = order[places]
    fit(model, nodes, flagged, plan.penalty, loop)
    shown: list[list[int | float | str | None]] = [
        [names[0](x), float(scores[x])] for x in flagged[:_SHOWN].tolist()
    ]
    ranked = [
        (at + 1.0, x) for at, x in enumerate(scores[order[: max(4 * len(places), 100)]].tolist())
    ]
    found = Finding(
        name="flagged",
        rows=flagged.tolist(),
        items=len(order),
        guarantee=Guarantee(
            kind="estimate", assumes=["A trigger is attached by few edges, and has one target."]
        ),
        summary=f"{counted(len(places), 'node')} of class {names[1](target)!r} "
        f"{'rests' if len(places) == 1 else 'rest'} on a few edges, and the model was trained "
        "without that label."
        if places
        else "No class stands out among the least stable nodes, so none was flagged.",
        details={"suspects": len(places), **({"target": names[1](target)} if places else {})},
        curves=[Curve(title="Instability", across="rank", lines={"KL": ranked})],
        tables=[Figures(title="The first flagged", columns=["Node", "KL"], rows=shown)]
        * bool(shown),
    )
    joined = remove_self_loops(nodes.edges)[0].flatten()
    if alone := int((~torch.isin(nodes.taught, joined)).sum()):
        found.notes.append(
            f"{counted(alone, 'training node has', 'training nodes have')} no edge to drop."
        )
    return [found, *_accuracy(model, nodes, loop)], scores


@torch.no_grad()
def _accuracy(model: nn.Module, nodes: Nodes, loop: Loop) -> list[Finding]:
    if not (count := len(nodes.tested)):
        return []
    hits = int((logits_of(model, nodes).argmax(1) == nodes.labels)[nodes.tested].sum())
    found = Finding(
        name="accuracy",
        value=hits / count,
        interval=rate_interval(hits, count),
        level=0.95,
        items=count,
        guarantee=Guarantee(kind="estimate", method="as if test nodes were independent"),
        summary=f"Accuracy on the test nodes is {figure(hits / count)}.",
        curves=[loop.curve("Training loss", "loss")],
    )
    return [found]
