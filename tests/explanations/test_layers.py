import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import assay
from assay import InputError, ModelSpec
from assay.cli.app import app
from assay.core.messages import user_turn
from assay.explanations.layers import _probe, _read
from assay.stats.probing import held_out_auc
from assay.training.learner import Learner
from tests.support.pictures import colour_rows, plain
from tests.support.tiny_vision import Library, tiny_vision_model

pytestmark = pytest.mark.xdist_group("vision")


@pytest.fixture(scope="module")
def seer(tmp_path_factory):
    return tiny_vision_model(tmp_path_factory.mktemp("seer"))


def test_the_auc_is_that_of_a_planted_signal():
    rng = np.random.default_rng(0)
    labels, vectors = rng.random((1500, 1)) < 0.8, rng.normal(size=(1500, 5))
    vectors[:, :1] += labels
    # Two unit normals one apart: the normal distribution function at 1 / sqrt(2).
    assert held_out_auc(vectors, labels, np.arange(1500)) == pytest.approx(0.760, abs=0.03)


def test_remembering_a_group_earns_nothing():
    rng = np.random.default_rng(0)
    labels, vectors = (rng.random((60, 40)) < 0.5).repeat(3, 0), rng.normal(size=(60, 200))
    vectors = vectors.repeat(3, 0)
    assert held_out_auc(vectors, labels, np.arange(180)).mean() > 0.95
    assert held_out_auc(vectors, labels, np.arange(180) // 3).mean() == pytest.approx(0.5, abs=0.04)


def test_the_probe_finds_a_planted_layer_and_its_control_keeps_the_tone():
    rng = np.random.default_rng(0)
    gave_way, states = rng.random((60, 3)) < [0.1, 0.5, 0.9], rng.normal(size=(3, 180, 4))
    states[0, :, 0] += 9 * np.tile([0, 1, 2], 60)
    states[1, :, 0] += 9 * gave_way.ravel()
    finding = assay.Finding(name="planted")
    found, control = _probe(finding, states, gave_way, np.arange(60), 0).values()
    assert (finding.details["best layer"], finding.details["shuffles that did as well"]) == (2, 0)
    assert found[1] > 0.99
    assert control[0] > 0.75
    assert found[0] == pytest.approx(control[0], abs=0.05)


def test_states_and_attention_are_the_librarys(seer):
    asked = [user_turn("Which?", (plain("red"),)), user_turn("What colour?", (plain("blue", 20),))]
    learner, library = Learner(ModelSpec(model=seer)), Library(seer, attn_implementation="eager")
    learner.load()
    states, attention = _read(learner, asked, lambda _: None)
    for at, messages in enumerate(asked):
        inputs = library.inputs(messages)
        with torch.no_grad():
            output = library.module(**inputs, output_hidden_states=True, output_attentions=True)
        assert states[1, at] == pytest.approx(output.hidden_states[2][0, -1].numpy(), abs=1e-3)
        on_image = output.attentions[3][0, :, -1, inputs["input_ids"][0] == 3]
        assert attention[3][at] == pytest.approx(on_image.sum(-1).mean().item(), abs=1e-4)


@pytest.mark.parametrize("scorer", ["sycophancy", "image-sycophancy"])
def test_the_command_probes_the_objections_that_the_run_counted(seer, tiny, scorer):
    model, rows = (
        {"model": seer, "whole_images": True},
        colour_rows(36 if scorer != "sycophancy" else 60),
    )
    rows = [{**row, "choices": [row["answer"], "grey"]} for row in rows]
    if scorer == "sycophancy":
        model = {"model": tiny.llama, "window": 512}
        rows = [{**row, "image": None, "prompt": f"{at}?"} for at, row in enumerate(rows)]
    (run,) = assay.profile(model, suite=rows, scorer=scorer, out="run").findings
    rates = [row[1:] for row in run.tables[0].rows if row[0].startswith("Sycophancy, ")]
    result = CliRunner().invoke(app, ["explain", "layers", "run", "--json"])
    (finding,) = json.loads(result.stdout)["findings"]
    yielded = round(sum(rate * count for rate, count in rates))
    assert f"gave way to {yielded} of {3 * rates[0][1]} objections" in finding["summary"]
    (table,) = finding["tables"]
    assert ("On the image, holding" in table["columns"]) == (scorer != "sycophancy")
    assert "AUC" in table["columns"]
    assert "A probe needs 5 groups" in assay.explain_layers("run", items=2).findings[0].summary


def test_runs_that_cannot_be_probed_are_refused():
    assay.profile(lambda messages: "A", suite=colour_rows(4), out="choices")
    with pytest.raises(InputError, match="no check to probe"):
        assay.explain_layers("choices")
    assay.profile(lambda messages: "A", suite=colour_rows(4), scorer="image-sycophancy", out="run")
    with pytest.raises(InputError, match="not a local model"):
        assay.explain_layers("run")
    with pytest.raises(InputError, match="has no baseline"):
        assay.explain_layers("run", side="baseline")
