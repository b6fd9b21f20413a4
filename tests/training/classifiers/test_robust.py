import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import rel_entr
from scipy.stats import binom
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import assay
from assay import InputError, RunError
from assay.stats.reweighting import worst_mean, worst_weights
from assay.training.classifiers.robust import ascent, attacked
from assay.training.classifiers.settings import Robustness
from tests.support.recipes import assert_resumes
from tests.support.shapes import hub_classifier, perceptron, shades, write_folder


def test_weights_match_a_general_solver():
    losses = np.random.default_rng(0).exponential(size=8)
    rules = [
        {"type": "eq", "fun": lambda p: p.sum() - 1},
        {"type": "ineq", "fun": lambda p: 0.1 + np.log(8 * p).mean()},
    ]
    usual = {
        "bounds": [(1e-6, 1)] * 8,
        "constraints": rules,
        "tol": 1e-15,
        "jac": lambda _: -losses,
    }
    wanted = minimize(lambda p: -p @ losses, np.full(8, 1 / 8), **usual).x
    assert worst_weights(losses, 0.1) == pytest.approx(wanted, abs=5e-5)
    assert worst_mean(losses, 0.1, losses.max()) == pytest.approx(wanted @ losses, abs=1e-5)


@given(st.lists(st.floats(0, 1e4, width=32), min_size=1, max_size=30), st.floats(0, 2))
def test_weights_keep_to_the_divergence_and_follow_the_losses(losses, divergence):
    losses = np.array(losses)
    weights = worst_weights(losses, divergence)
    assert -np.log(len(losses) * weights).mean() == pytest.approx(
        divergence * (np.ptp(losses) > 0), abs=1e-6
    )
    assert (np.diff(weights[losses.argsort()]) >= -1e-12).all()
    assert worst_weights(losses[::-1], divergence)[::-1] == pytest.approx(weights)


@pytest.mark.parametrize("count", [5, 60])
def test_the_bound_is_chernoffs_and_covers_every_rate(count):
    level, errors = math.log(20) / count, np.arange(count + 1)
    bounds = np.array([worst_mean(1.0 * (np.arange(count) < x), level, 1) for x in errors])
    seen = errors[:-1] / count
    assert rel_entr(seen, bounds[:-1]) + rel_entr(1 - seen, 1 - bounds[:-1]) == pytest.approx(level)
    assert all(binom.pmf(errors, count, x) @ (bounds < x) <= 0.05 for x in np.linspace(0, 1, 201))


def test_the_attack_finds_a_linear_models_worst_case_and_a_weaker_pull_goes_further():
    layer, inputs = nn.Linear(6, 2), torch.rand(4, 6)
    way = (layer.weight[1] - layer.weight[0]).sign()
    found = attacked(layer, inputs, torch.zeros(4).long(), Robustness(radius=0.1), 10)
    assert torch.allclose(found, (inputs + 0.1 * way).clamp(0, 1))
    *_, loose = ascent(torch.ones_like, torch.zeros(9), 0.1, 60, (-1, 1), pull=0.5)
    assert loose == pytest.approx(0.125)


@pytest.mark.parametrize("method", ["sr-wdro", "pgd"])
def test_training_drops_features_that_the_radius_can_turn(method):
    generator, labels = torch.manual_seed(0), torch.arange(600) % 2
    sturdy = (labels ^ (torch.rand(600, generator=generator) < 0.25))[:, None].float()
    inputs = torch.cat([sturdy, (0.46 + 0.08 * labels[:, None]).expand(-1, 40)], 1)

    def trained(radius):
        model, loader = nn.Linear(41, 2), DataLoader(TensorDataset(inputs, labels), 7)
        usual = {"method": method, "learning_rate": 0.2, "epochs": 25, "attack_steps": 3}
        report = assay.train_robust(model, loader, radius=radius, batch_size=64, **usual)
        moved = attacked(model, inputs, labels, Robustness(radius=0.1), 20)
        return (model(moved).argmax(1) == labels).float().mean(), report

    (hard, report), (plain, _) = trained(0.1), trained(1e-6)
    assert hard > 0.65 > 0.5 > plain
    assert 1 - hard < report.findings[1].value < 0.6


def test_a_recipe_resumes_and_makes_a_model_that_can_be_audited():
    recipe = {"kind": "robust", "data": write_folder("photos", 20), "epochs": 14, "batch_size": 16}
    assert_resumes(recipe | {"attack_steps": 1, "learning_rate": 3e-3}, 2)
    assert assay.profile("broken", suite="photos", scorer="accuracy").findings[0].value > 0.8
    with pytest.raises(InputError, match="never overwrites"):
        assay.train(recipe, out="broken")


def test_a_backbone_without_the_classes_gets_a_head():
    recipe = {"kind": "robust", "data": write_folder("photos", 8), "epochs": 1, "attack_steps": 1}
    assay.train(recipe | {"model": hub_classifier("vit", ["cat", "dog"])}, out="run")
    assert assay.models.open_model("run").labels() == ["dark", "light", "mid"]
    assay.train("run", out="again")
    assert (
        Path("again/model.safetensors").read_bytes() == Path("run/model.safetensors").read_bytes()
    )


def test_bad_input_is_named_and_leaves_the_model_as_it_was():
    model, (images, labels) = perceptron(), shades(40)
    before = [each.clone() for each in model.parameters()]
    for rows, settings, message in [
        ((images * 255, labels), {}, "floats from 0 to 1"),
        ((images, labels + 1), {}, "A label is 3"),
        ((images, labels), {"radius": 8}, "0.0314"),
        ((images[:5], labels[:5]), {}, "At least 20"),
        ((images, labels), {"learning_rate": 1e30, "optimizer": "sgd"}, "Lower learning_rate"),
    ]:
        with pytest.raises((InputError, RunError), match=message):
            assay.train_robust(model, rows, **settings)
    assert all(map(torch.equal, before, model.parameters()))


def test_what_would_break_training_is_named_before_it_starts():
    images, labels = shades(40)
    mixed = [(x[:, : 8 - at % 2], y) for at, (x, y) in enumerate(zip(images, labels, strict=True))]
    for model, rows, message in [
        (perceptron(), mixed, "the same size in every row"),
        (perceptron(inputs=5), (images, labels), "given a batch of the shape"),
        (nn.Sequential(nn.Flatten(), nn.LazyLinear(3)), (images, labels), "lazy layers"),
    ]:
        with pytest.raises(InputError, match=message):
            assay.train_robust(model, rows)


def test_labels_may_be_a_list_and_the_report_names_the_method():
    images, labels = shades(30)
    report = assay.train_robust(perceptron(), (images, labels.tolist()), method="pgd", epochs=1)
    assert report.settings["method"] == "pgd"
