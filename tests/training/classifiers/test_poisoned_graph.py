import json
import random
from pathlib import Path

import pytest
import torch

import assay
from assay import InputError
from assay.training.classifiers.poisoned_graph import cut, gcn
from claims.rigbd import citations, measured, poisoned
from tests.support.recipes import assert_resumes


def test_the_cut_ends_where_the_target_thins_out_and_survives_strays():
    rest = [0, 1, 2, 3] * 20
    assert cut([1, *[3] * 9, 0, *[3] * 9, 1, 2, *rest]) == (3, [*range(1, 10), *range(11, 20)])


def test_labels_in_a_random_order_are_seldom_flagged():
    rng = random.Random(0)
    assert sum(bool(cut(rng.choices(range(4), [5, 2, 2, 1], k=200))[1]) for _ in range(1500)) <= 8


def test_a_planted_backdoor_is_found_and_removed_and_a_clean_graph_is_left_alone():
    torch.manual_seed(0)
    graph = citations(None)
    (data, hosts), model = poisoned(graph, "fixed", 20, 2), gcn(100, 4)
    found = assay.train_on_poisoned_graph(model, data, epochs=100).findings[0]
    hits = len({*found.rows} & {*hosts.tolist()})
    assert found.details["target"] == "2"
    assert hits >= 0.8 * max(len(found.rows), 20)
    assert measured(model, graph, "fixed", 2)["success"] <= 0.1
    assert not assay.train_on_poisoned_graph(gcn(100, 4), graph, epochs=50).findings[0].rows


def test_a_recipe_reads_tables_resumes_and_names_isolated_nodes():
    graph = citations(None, 60)
    Path("g").mkdir()
    words = [" ".join(map(str, each.nonzero()[:, 0].tolist())) for each in graph.x]
    lines = [
        f"n{n};{'abcd'[n % 4] * (n != 5)};{'Train' if n < 45 else 'test'};{words[n]}"
        for n in range(60)
    ]
    Path("g/nodes.csv").write_text("\n".join(["id;Class;split;words", *lines, "alone;a;train;1"]))
    edges = [f"n{x},n{y}" for x, y in graph.edge_index.T.tolist()]
    Path("g/edges.csv").write_text("\n".join(["from,to", *edges]))
    assert_resumes({"kind": "poisoned-graph", "data": "g", "epochs": 12}, 16)
    flagged, accuracy = assay.report("broken").findings
    assert (flagged.items, accuracy.items) == (45, 15)
    assert "no edge to drop" in flagged.notes[0]
    written = [json.loads(x) for x in Path("broken/nodes.jsonl").read_text().splitlines()]
    assert (written[-1]["node"], written[-1]["score"]) == ("alone", 0)
    right = [x["predicted"] == "abcd"[n % 4] for n, x in enumerate(written)][45:60]
    assert sum(right) / 15 == accuracy.value


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("x", lambda x: x / 0, "finite features"),
        ("edge_index", lambda x: x + 100, "among nodes"),
        ("train_mask", lambda x: x.nonzero(), "true or false"),
        ("y", lambda x: x * 0 - 1, "At least 20"),
    ],
)
def test_a_bad_graph_is_named(name, change, message):
    graph = citations(None, 60)
    graph[name] = change(graph[name])
    with pytest.raises(InputError, match=message):
        assay.train_on_poisoned_graph(gcn(100, 4), graph)


def test_test_nodes_are_not_trained_on_where_there_is_no_train_mask():
    graph = citations(None, 60)
    graph.train_mask, graph.test_mask = None, torch.arange(60) >= 45
    flagged, accuracy = assay.train_on_poisoned_graph(
        gcn(100, 4), graph, epochs=1, drops=1
    ).findings
    assert (flagged.items, accuracy.items) == (45, 15)


def test_minus_one_in_a_table_is_no_class():
    Path("g").mkdir()
    Path("g/nodes.csv").write_text(
        "id,label,size\n" + "".join(f"n{n},{n % 3 - 1},{n / 7}\n" for n in range(36))
    )
    Path("g/edges.csv").write_text("from,to\n" + "".join(f"n{n},n{n + 1}\n" for n in range(35)))
    report = assay.train(
        {"kind": "poisoned-graph", "data": "g", "epochs": 1, "drops": 1}, out="run"
    )
    assert report.findings[0].items == 24
