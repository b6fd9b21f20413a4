import base64
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import GATConv, GCNConv, Sequential, global_add_pool
from typer.testing import CliRunner

import assay
from assay import InputError, RunError
from assay.certificates.graph import open_voting_model
from assay.certificates.graph.picture import draw
from assay.cli.app import app
from assay.data.graphs import Graph, read_graphs

EXAMPLES = Path(__file__).parents[3] / "examples/graphs"
SMALL = {"subgraphs": 5, "epochs": 1, "held_out": 0.07, "size": 4}


def ring(label, nodes=4):
    ends = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
    x = torch.arange(2.0 * nodes).reshape(nodes, 2).sin() + label
    return Data(x, torch.cat([ends, ends.flip(0)], 1), y=torch.tensor([label]))


RINGS = [ring(number % 2, 4 + number % 3) for number in range(6)]


class Net(nn.Module):
    def __init__(self, after=lambda scores: scores, **layer):
        super().__init__()
        self.layer, self.after = GCNConv(2, 2, **layer), after

    def forward(self, x, edge_index, batch):
        return self.after(global_add_pool(self.layer(x, edge_index), batch))


class TakesData(nn.Module):
    """With a lazy layer, dropout, batch statistics and one logit."""

    def __init__(self):
        super().__init__()
        self.layer, self.norm = GATConv(-1, 1, dropout=0.5), nn.BatchNorm1d(1)

    def forward(self, data):
        return global_add_pool(self.norm(self.layer(data.x, data.edge_index)), data.batch)[:, 0]


def rows(folder):
    lines = Path(folder, "certificates.jsonl").read_text().splitlines()
    return {row["graph"]: row for row in map(json.loads, lines)}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voting")
    assay.certify_graph(EXAMPLES, subgraphs=12, epochs=10, held_out=0.1, size=4, out=folder)
    return folder


def test_the_report_and_the_saved_model_agree(saved):
    label, explanation, accuracy = assay.Report.load(saved / "report.json").findings
    right = [row["label"] == row["true_label"] for row in rows(saved).values()]
    assert (accuracy.baseline, accuracy.candidate) == (1, np.mean(right))
    assert label.guarantee.kind == "proof"
    assert label.value == np.mean([row["label_changes"] for row in rows(saved).values()]) > 0
    assert explanation.pictures
    model, graphs = open_voting_model(saved), {x.name: x for x in read_graphs(EXAMPLES).graphs}
    for name, row in rows(saved).items():
        # As a user would give it: both directions, in another order.
        ends = torch.tensor(graphs[name].pairs).T.flip(1)
        data = Data(torch.tensor(graphs[name].nodes), torch.cat([ends.flip(0), ends], 1))
        certificate = model.certify(data)
        assert model.predict(data) == certificate.label == row["label"]
        assert (certificate.votes, certificate.edge_votes) == (row["votes"], row["edge_votes"])
        assert certificate.explanation_changes == row["explanation_changes"]


@pytest.mark.parametrize(("keep", "status"), [(0, 0), (4, 1)])
def test_a_new_unlabelled_graph_gets_a_verdict(saved, keep, status):
    Path("new").mkdir()
    for name in ("nodes.csv", "edges.csv"):
        header, *lines = (EXAMPLES / name).read_text().splitlines()
        Path("new", name).write_text("\n".join([header, *(x for x in lines if x[:3] == "m2,")]))
    words = f"certify graph new --changes 1 --keep {keep} --json --load".split()
    result = CliRunner().invoke(app, [*words, str(saved)])
    assert result.exit_code == status, result.output
    _, explanation = json.loads(result.stdout)["findings"]
    assert [step["change"] for step in explanation.get("witness", [])] == ["delete"] * status


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade"),
        (lambda text: text[:100], "cut short"),
        (lambda text: text.replace('"offsets": [', '"offsets": [0,'), "offsets"),
        (lambda text: text.replace('"model": null', '"model": "made.py:net"'), "--model"),
        (lambda text: text.replace('"gradient"', '"made.py:net"'), "--explainer"),
        (lambda text: text.replace('"landmark": [', '"landmark": [1,'), "answer differently"),
    ],
)
def test_a_changed_folder_is_refused_and_runs_no_code(saved, change, message):
    Path("made.py").write_text("open('ran', 'w')")
    path = Path(shutil.copytree(saved, "copy"), "voting-model.json")
    path.write_text(change(path.read_text()))
    with pytest.raises(InputError, match=message):
        open_voting_model("copy")
    assert not Path("ran").exists()


def test_own_module_and_explainer_are_copied_and_can_be_loaded_again():
    module = Net()
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    explainer = Explainer(module, GNNExplainer(2), "model", config, edge_mask_type="object")
    weights, state = module.layer.lin.weight.clone(), torch.get_rng_state()
    assay.certify_graph(RINGS, model=module, explainer=explainer, out="run", **SMALL)
    assert torch.equal(weights, module.layer.lin.weight)
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.are_deterministic_algorithms_enabled()
    ((name, row),) = rows("run").items()
    loaded = open_voting_model("run", Net, explainer)
    assert loaded.certify(RINGS[int(name)]).edge_votes == row["edge_votes"]
    with pytest.raises(InputError, match="answer differently"):
        open_voting_model("run", Net(lambda scores: -scores), explainer)


def sequential(features, classes):
    layers = [
        (GCNConv(features, classes), "x, edge_index -> x"),
        (global_add_pool, "x, batch -> x"),
    ]
    return Sequential("x, edge_index, batch", layers)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "explainer"), [(TakesData, "pg"), (sequential, None)])
def test_other_kinds_of_module_give_the_same_certificates_once_loaded(model, explainer):
    graphs = [*RINGS, Data(torch.ones(1, 2), torch.zeros(2, 0, dtype=torch.long), y=0)]
    assay.certify_graph(graphs, model=model, explainer=explainer, out="run", **SMALL)
    assay.certify_graph(graphs, model=model, load="run", out="again")
    assert rows("run").items() <= rows("again").items()
    assert rows("again")["6"]["explanation"] == []


def test_integer_features_and_edge_weights_reach_the_module_as_they_came():
    class Embedding(Net):
        def forward(self, x, edge_index, batch, edge_weight):
            assert set(edge_weight.tolist()) <= {0, 2.5}
            return super().forward(torch.eye(2)[x[:, 0]], edge_index, batch)

    graphs = [
        Data((x.x > 1).long(), x.edge_index, y=x.y, edge_weight=torch.full([x.num_edges], 2.5))
        for x in RINGS
    ]
    assert assay.certify_graph(graphs, model=Embedding, **SMALL).findings[0].items == 1


def test_given_weights_vote_as_they_are():
    save_file((module := Net()).state_dict(), "own.safetensors")
    settings = SMALL | {"epochs": 0}
    assay.certify_graph(RINGS, model=Net, weights="own.safetensors", out="run", **settings)
    loaded = open_voting_model("run", Net).voter.classifier.module
    assert torch.equal(loaded.layer.lin.weight, module.layer.lin.weight)


def drifting():
    calls = iter(range(10**6))
    return Net(lambda scores: scores + 1e-5 * next(calls))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model": drifting}, "two answers for one subgraph"),
        ({"model": Net(cached=True)}, "cached=False"),
        ({"model": Net(lambda scores: scores.repeat(1, 2))}, "row of logits"),
        ({"model": Net(lambda scores: 1 / 0)}, "ZeroDivisionError"),
        ({"model": Net(torch.Tensor.detach)}, "passes no messages"),
        ({"model": lambda width: None}, "features, edge_features, classes"),
        ({"explainer": "gradent"}, "Did you mean 'gradient'"),
        ({"explainer": 3}, "Give an Explainer"),
        ({"weights": EXAMPLES / "model.py"}, "Pickles are not read"),
        ({"keep": 5}, "has 4 edges"),
        ({"filler": 2}, "filler"),
        ({"load": "run"}, "is for making"),
        ({"data": []}, "No graphs"),
        ({"data": RINGS[::2]}, "two classes"),
        ({"data": [*RINGS, ring(0, 2001)]}, "2,001 nodes"),
        ({"data": [*RINGS, Data(RINGS[0].x, RINGS[0].edge_index)]}, "has no label"),
        ({"data": [*RINGS, Data(RINGS[0].x[:, :1], RINGS[0].edge_index)]}, "1 features a node"),
        ({"data": [Data(RINGS[0].x[:2], RINGS[0].edge_index)]}, "does not fit"),
        ({"data": [Data(edge_index=RINGS[0].edge_index)]}, "num_nodes"),
    ],
)
def test_bad_input(given, message):
    with pytest.raises(InputError, match=message):
        assay.certify_graph(**{"data": RINGS, **SMALL, **given})


def test_scores_that_are_not_numbers_prove_nothing():
    with pytest.raises(RunError, match="not finite"):
        assay.certify_graph(RINGS, model=Net(lambda scores: scores * torch.nan), **SMALL)


@pytest.mark.parametrize("nodes", [1, 2, 5])
def test_a_picture_keeps_names_as_text(nodes):
    names = ["<a>&"] * nodes
    loop = np.zeros((1, 2), int)
    graph = Graph("g", np.ones((nodes, 1)), loop, None, node_names=names, node_facts={"k": names})
    svg = base64.b64decode(draw(graph, {(0, 0): 3}, [(0, nodes - 1)], "k").partition(",")[2])
    assert b"nan" not in svg
    assert list(ElementTree.fromstring(svg).itertext()) == [*names, "3", names[0]]
