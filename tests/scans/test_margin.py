from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from scipy.optimize import minimize
from torch import nn

import assay
from assay import InputError
from assay.models.local.pixels import as_image
from claims.gsba import distances, exact_distance
from tests.support.commands import findings
from tests.support.shapes import hub_classifier, perceptron, shades, write_folder


@pytest.fixture
def linear():
    torch.manual_seed(0)
    layer, points = nn.Linear(20, 6), torch.randn(9, 20)
    return layer, points, layer(points).argmax(1)


def test_the_exact_distance_matches_a_general_solver(linear):
    layer, points, _ = linear
    weight, scores = layer.weight.detach().double().numpy(), layer(points[0]).detach().numpy()

    def gaps(change):
        moved = scores + weight @ change
        return (moved[:2, None] - moved[2:]).ravel()

    found = minimize(lambda x: x @ x, np.zeros(20), constraints={"type": "ineq", "fun": gaps})
    assert exact_distance(layer, points[0], target=(0, 1)) == pytest.approx(found.fun**0.5, 1e-3)


@pytest.mark.parametrize("goal", [{}, {"top": 3}, {"target": (0,)}, {"target": (0, 1)}])
def test_a_linear_models_margin_is_never_below_the_exact_one_and_is_near_it(linear, goal):
    layer, points, labels = linear
    own = [() if "target" in goal else (each,) for each in labels.tolist()]
    how = goal.get("top", 1), goal.get("target", ())
    exact = np.array([exact_distance(layer, *each, *how) for each in zip(points, own, strict=True)])
    found = distances(layer, points, labels, range=(-20, 20), budget=1200, **goal)
    ratios = found[exact > 0] / exact[exact > 0]
    assert ratios.min() >= 1
    assert np.median(ratios) <= 1.1


@pytest.mark.parametrize("budget", [2, 31, 257])
def test_the_budget_is_exact_queries_stay_in_range_and_results_hold(budget):
    model, (inputs, _), batches = perceptron(), shades(5), []
    labels = model(inputs).argmax(1)
    counting = lambda images: batches.append(images) or model(images)  # noqa: E731
    report = assay.scan_margin(counting, suite=(inputs, labels), budget=budget, out="run")
    asked = torch.cat(batches)
    assert len(asked) == 5 * budget == report.findings[0].details["queries"]
    assert len(batches) <= budget
    assert 0 <= asked.min() <= asked.max() <= 1
    changed = load_file("run/changed.safetensors")
    assert len(changed) == report.findings[0].details["found"] >= 5 * (budget > 100)
    assert all(model(x[None]).argmax() != labels[int(at)] for at, x in changed.items())


@pytest.mark.parametrize(
    "harden", [lambda x: (1e4 * x).softmax(1), lambda x: x.softmax(1).round(decimals=2)]
)
def test_saturated_or_rounded_probabilities_still_give_a_margin(linear, harden):
    layer, points, labels = linear
    found = distances(
        lambda images: harden(layer(images)), points, labels, range=(-5, 5), budget=1500
    )
    exact = [exact_distance(layer, x, (y,)) for x, y in zip(points, labels.tolist(), strict=True)]
    assert 1 <= (found / exact).min() <= np.median(found / exact) < 2


def test_a_constant_model_gives_no_figure():
    rows = shades(3)[0], torch.zeros(3).long()
    report = assay.scan_margin(
        lambda images: torch.eye(3)[[0] * len(images)], suite=rows, budget=400
    )
    assert (report.findings[0].value, report.findings[0].details["found"]) == (None, 0)


def test_every_label_of_an_image_leaves_the_top():
    model, images = perceptron(classes=6), (shades(3)[0] * 255).round() / 255
    tops = model(images).topk(2)[1].tolist()
    rows = [{"image": as_image(x).data_url, "labels": y} for x, y in zip(images, tops, strict=True)]
    assay.scan_margin(
        lambda images: model(images).sigmoid(), suite=rows, top=2, budget=600, out="run"
    )
    changed = load_file("run/changed.safetensors")
    assert len(changed) == 3
    assert all(
        {*model(y[None])[0].topk(2)[1].tolist()}.isdisjoint(tops[int(x) - 1])
        for x, y in changed.items()
    )


def test_a_hub_model_is_steered_to_a_named_label_and_pictured():
    name, flags = hub_classifier("vit"), ["--target=Light", "--budget=400", "--out=run"]
    found = findings("scan", "margin", name, "--suite", write_folder("photos", 2), *flags)["margin"]
    assert found["pictures"]
    assert "upper bound" in Path("run/report.html").read_text()
    pixels = torch.stack([*load_file("run/changed.safetensors").values()])
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(
        list(pixels), do_rescale=False, do_resize=False, return_tensors="pt"
    )
    logits = transformers.AutoModelForImageClassification.from_pretrained(name)(**inputs).logits
    assert (logits.argmax(1) == 1).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"range": (0, 0.5)}, "must be floats from 0 to 0.5"),
        ({"top": 3}, "too few"),
        ({"target": "cat"}, "have no names"),
        ({"target": [1], "top": 2}, "leave out --top"),
        ({"model": lambda prompt: ""}, "no batch of pixels"),
        ({"model": perceptron(inputs=5)}, "given a batch of the shape"),
        ({"model": lambda images: images.flatten(1) * np.nan}, "NaN"),
    ],
)
def test_what_cannot_be_scanned_is_named(change, message):
    with pytest.raises(InputError, match=message):
        assay.scan_margin(**{"model": perceptron(), "suite": shades(3), "budget": 50} | change)


def test_a_lone_score_is_a_logit_or_a_probability_and_never_first_one_and_then_the_other():
    def logit(images):
        return 4 * images[:, 0] - 2

    rows = torch.tensor([[0.7], [0.1]]), [1, 0]
    for model in (logit, lambda images: logit(images).sigmoid()):
        found = assay.scan_margin(model, suite=rows, budget=400).findings[0]
        assert found.value == pytest.approx(0.3, abs=0.01)
    assert "read as a probability" in found.notes[0]
    with pytest.raises(InputError, match="read as probabilities"):
        assay.scan_margin(logit, suite=(torch.tensor([[0.7499]]), [1]), budget=400)
    with pytest.raises(InputError, match="gives labels"):
        assay.scan_margin(lambda images: (logit(images) > 0).long(), suite=rows)
    assert "met the goal unchanged" in assay.scan_margin(logit, suite=(rows[0], [0, 1])).summary


def test_a_hugging_face_data_set_is_read_as_a_table_of_images():
    import datasets

    images = [{"bytes": as_image(x).content, "path": None} for x in shades(3)[0]]
    rows = datasets.Dataset.from_dict({"image": images, "label": ["a", "b", "c"]})
    found = assay.scan_margin(
        lambda images: torch.eye(3)[[0] * len(images)],
        suite=rows.cast_column("image", datasets.Image()),
        budget=2,
    ).findings[0]
    assert found.items == 1
    assert "sorted order" in found.notes[-1]
