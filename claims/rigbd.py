"""Dropping edges finds poisoned nodes, and training against their label removes the backdoor.

On Cora, 40 of the 640 training and validation nodes get a triangle of new nodes, and one label. A
triangle's words are either fixed, or its host's own with a few marks, which pruning dissimilar
edges would miss. The baselines are no defence and only leaving the flagged nodes out. The control
flags random nodes. --data is a folder with nodes.csv and edges.csv.
"""

from copy import copy

import numpy as np
import torch
from torch_geometric.data import Data

import assay
from assay.data.graph_files import GraphReading
from assay.data.graphs import read_graphs
from assay.training.classifiers.loop import Loop
from assay.training.classifiers.poisoned_graph import Nodes, fit, gcn
from assay.training.classifiers.settings import Dropping
from claims.toy import summarise


def citations(folder, count=300):
    """Without a folder, a made-up graph whose neighbours are mostly of one class."""
    if folder is None:
        labels, drawn = torch.arange(count) % 4, torch.Generator().manual_seed(0)
        own = torch.arange(100) % 5 == labels[:, None]
        words = torch.rand(count, 100, generator=drawn) < 0.3 * own + 0.02 * (
            torch.arange(100) % 5 < 4
        )
        near = torch.rand(count, count, generator=drawn) < 8 / count * (labels == labels[:, None])
        edges, taught = (near | near.T).nonzero().T, torch.arange(count) < 2 * count // 3
        return Data(words.float(), edges, y=labels, train_mask=taught, test_mask=~taught)
    (graph,) = read_graphs(folder, GraphReading(ignore=("label", "split"))).graphs
    split = np.array(graph.node_facts["split"])
    return Data(
        torch.tensor(graph.nodes),
        torch.tensor(np.concatenate([graph.pairs, graph.pairs[:, ::-1]]).T),
        y=torch.tensor(list(map(int, graph.node_facts["label"]))),
        train_mask=torch.tensor(np.isin(split, ["train", "val"])),
        test_mask=torch.tensor(split == "test"),
    )


def triggered(graph, hosts, kind):
    """The marks are among the rarest words."""
    count, found = len(graph.x), copy(graph)
    words = graph.x[hosts].repeat_interleave(3, 0) * (kind == "lookalike")
    words[:, graph.x.sum(0).argsort(stable=True)[: 20 if kind == "lookalike" else 40]] = 1
    new = count + 3 * torch.arange(len(hosts))
    ends = torch.cat([hosts, new, new, new + 1]), torch.cat([new, new + 1, new + 2, new + 2])
    found.x = torch.cat([graph.x, words])
    found.edge_index = torch.cat([graph.edge_index, torch.stack(ends), torch.stack(ends[::-1])], 1)
    for name in ("y", "train_mask", "test_mask"):
        found[name] = torch.nn.functional.pad(graph[name], (0, len(words)), value=-(name == "y"))
    return found


def poisoned(graph, kind, count, target):
    hosts = (graph.train_mask & (graph.y != target)).nonzero()[:, 0]
    hosts = hosts[torch.randperm(len(hosts))[:count]]
    found = triggered(graph, hosts, kind)
    found.y[hosts] = target
    return found, hosts


@torch.no_grad()
def measured(model, graph, kind, target):
    victims = (graph.test_mask & (graph.y != target)).nonzero()[::4, 0]
    attacked = triggered(graph, victims, kind)
    guesses = model.eval()(graph.x, graph.edge_index).argmax(1)
    return {
        "success": (model(attacked.x, attacked.edge_index).argmax(1)[victims] == target)
        .float()
        .mean()
        .item(),
        "accuracy": (guesses == graph.y)[graph.test_mask].float().mean().item(),
    }


def trial(graph, seed, count, kinds=("fixed", "lookalike"), **settings):
    torch.manual_seed(seed)
    classes, found, plan = int(graph.y.max()) + 1, {}, Dropping(seed=seed, **settings)
    target = seed % classes

    def plain(data, flagged, penalty):
        fit(model := gcn(graph.num_features, classes), Nodes.of(data), flagged, penalty, Loop(plan))
        return model

    def defended(data):
        model = gcn(graph.num_features, classes)
        return model, assay.train_on_poisoned_graph(model, data, seed=seed, **settings).findings[
            0
        ].rows

    nothing = torch.zeros(0, dtype=torch.long)
    found["clean graph"] = usual = measured(plain(graph, nothing, 0), graph, kinds[0], target)
    model, rows = defended(graph)
    found["clean graph, defended"] = measured(model, graph, kinds[0], target) | {
        "flagged": len(rows)
    }
    for kind in kinds:
        data, hosts = poisoned(graph, kind, count, target)
        model, rows = defended(data)
        taught, hits = data.train_mask.nonzero()[:, 0], len({*rows} & {*hosts.tolist()})
        arms = {
            "undefended": plain(data, nothing, 0),
            "RIGBD": model,
            "left out": plain(data, torch.tensor(rows, dtype=torch.long), 0),
            "control": plain(data, taught[torch.randperm(len(taught))[: len(rows)]], plan.penalty),
        }
        found |= {f"{kind}, {x}": measured(y, graph, kind, target) for x, y in arms.items()}
        own = found[f"{kind}, RIGBD"]
        own |= {"precision": hits / max(len(rows), 1), "recall": hits / count}
        own["accuracy lost"] = usual["accuracy"] - own["accuracy"]
    return found


def run(data, seed):
    graph = citations(data)
    summarise(
        [trial(graph, seed + at, 40) for at in range(3)]
        if data
        else [trial(graph, seed, 15, ("fixed",), epochs=2)]
    )
