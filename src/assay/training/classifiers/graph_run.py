"""From a recipe on a graph's tables to a node classifier, and a line for each node."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from assay.checks.classifying.labels import as_numbers, in_order
from assay.core.errors import InputError
from assay.core.files import write_text
from assay.core.functions import call_factory, load_function
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.core.text import shorten
from assay.data.graph_files import GraphReading
from assay.data.graphs import Graph, read_graphs
from assay.data.prompts import require_enough
from assay.data.table import plain_name
from assay.models.local.hardware import choose_device
from assay.models.local.randomness import own_randomness
from assay.training.classifiers.commands import WEIGHTS
from assay.training.classifiers.loop import Loop, require_trainable, save_weights
from assay.training.classifiers.poisoned_graph import Nodes, gcn, logits_of, train
from assay.training.classifiers.recipes import PoisonedGraph
from assay.training.classifiers.runs import conducted, require_free
from assay.training.saving import NODE_MODEL_FILE

NODES_FORMAT = 1
NODES_FILE = "nodes.jsonl"
_ROLES = {"label": ("label", "class", "y"), "split": ("split", "set")}
_TRAINED, _TESTED = {"train", "training"}, {"test", "testing"}


def _column(graph: Graph, role: str, recipe: PoisonedGraph) -> list[str] | None:
    wanted = [plain_name(recipe.columns[role])] if role in recipe.columns else _ROLES[role]
    found = [cells for name, cells in graph.node_facts.items() if plain_name(name) in wanted]
    if len(found) > 1 or (not found and (role == "label" or role in recipe.columns)):
        raise InputError(f"The nodes need one {role} column. Name it: `columns: {{{role}: NAME}}`")
    return list(found[0]) if found else None


def _nodes(graph: Graph, recipe: PoisonedGraph) -> tuple[Nodes, list[str]]:
    labels, splits = _column(graph, "label", recipe) or [], _column(graph, "split", recipe)
    numbered = as_numbers(set(labels) - {"", "-1"}) or {}
    # Among classes that are numbered from 0, -1 marks a node without a label, as in tensors.
    classes = in_order(numbered if 0 in numbered.values() else set(labels) - {""})
    require_enough(len(classes), 2, "classes")
    numbers, masks = {name: at for at, name in enumerate(classes)}, {}
    if splits is not None:
        for name, words in (("train_mask", _TRAINED), ("test_mask", _TESTED)):
            masks[name] = torch.tensor([each.casefold() in words for each in splits])
        if not masks["train_mask"].any():
            raise InputError(f"No node's split is `train`: {shorten(str({*splits}))}. Mend them.")
    edges = torch.tensor(np.concatenate([graph.pairs, graph.pairs[:, ::-1]]).T)
    y = torch.tensor([numbers.get(each, -1) for each in labels])
    return Nodes.of(
        SimpleNamespace(x=torch.tensor(graph.nodes), edge_index=edges, y=y, **masks)
    ), classes


def run_graph(
    recipe: PoisonedGraph, folder: Path, *, resume: bool, progress: Progress | None
) -> Report:
    require_free(folder, resume=resume)
    facts = [x for role, own in _ROLES.items() for x in (recipe.columns.get(role, ""), *own) if x]
    columns = {role: name for role, name in recipe.columns.items() if role not in _ROLES}
    read = read_graphs(recipe.data, GraphReading(columns, (), recipe.encoding, facts=facts))
    if len(read.graphs) != 1:
        raise InputError(f"{read.source} holds {len(read.graphs):,} graphs. Give one.")
    (graph,), device = read.graphs, choose_device(recipe.device)
    nodes, classes = _nodes(graph, recipe)
    sizes = {"features": nodes.features.shape[1], "classes": len(classes)}
    with own_randomness(device, recipe.seed):
        model = call_factory(load_function(recipe.network) if recipe.network else gcn, sizes)
    require_trainable(model)
    nodes, loop, lines = nodes.to(device), Loop(recipe, progress, folder), list[str]()

    def work() -> list[Finding]:
        found, scores = train(model, nodes, recipe, loop, (graph.node_name, classes.__getitem__))
        flagged = set(found[0].rows or ())
        for at, guess in enumerate(logits_of(model, nodes)[:, : len(classes)].argmax(1).tolist()):
            line = {
                "format": NODES_FORMAT,
                "node": graph.node_name(at),
                "predicted": classes[guess],
            }
            lines.append(json.dumps(line | {"score": float(scores[at]), "flagged": at in flagged}))
        return found

    def save(target: Path) -> None:
        assert read.features is not None
        save_weights(model, target / WEIGHTS)
        write_text(target / NODES_FILE, "\n".join(lines) + "\n")
        stored = {
            "format": NODES_FORMAT,
            "classes": classes,
            "features": read.features.model_dump(),
        }
        write_text(target / NODE_MODEL_FILE, json.dumps(stored) + "\n")

    rows = [
        graph.pairs.tolist(),
        nodes.labels.tolist(),
        nodes.taught.tolist(),
        float(graph.nodes.sum()),
    ]
    return conducted(recipe, loop, rows, model.to(device), work, save, read.notes)
