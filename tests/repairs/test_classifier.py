import copy
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from assay import InputError, RunError
from assay.repairs.classifier import game
from assay.repairs.classifier.command import forget
from assay.training import auditor
from assay.training.classifiers.examples import Examples


def points(count, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    inputs = rng.normal(size=(count, 30)) + 0.2 * (2 * labels[:, None] - 1)
    return torch.tensor(inputs).float(), torch.tensor(labels)


def network(*middle, classes=2):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(30, 64), *middle, nn.ReLU(), nn.Linear(64, classes))


def joined(*sets):
    return tuple(map(torch.cat, zip(*sets, strict=True)))


ROWS, RETAIN, NEVER = points(40, 1), points(65, 2), points(80, 3)


def briefly(model=None, rows=ROWS, **changes):
    usual = {"retain": RETAIN, "never_trained": NEVER, "epochs": 2, "batch_size": 32}
    return forget(model or network(), rows, **usual | changes)


def weights_after(rows=ROWS, **changes):
    briefly(model := network(), rows, **changes)
    return model.state_dict()


def test_an_overfitted_model_forgets_and_fine_tuning_alone_does_not():
    def noisy(count, seed):
        inputs, labels = points(count, seed)
        return inputs, labels ^ (torch.arange(count) % 5 == 0)

    rows, retain, never, untouched = map(noisy, (150, 350, 600, 1000), range(4))
    taught, (inputs, labels) = network(), joined(rows, retain)
    optimizer = torch.optim.Adam(taught.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        cross_entropy(taught(inputs), labels).backward()
        optimizer.step()

    def outcome(**settings):
        model = copy.deepcopy(taught)
        report = forget(model, rows, retain=retain, never_trained=never, tolerance=0.15, **settings)
        inputs, labels = joined(rows, untouched)
        losses = cross_entropy(model(inputs).double(), labels, reduction="none").detach()
        return report, roc_auc_score(np.arange(len(labels)) < 150, -losses)

    report, tuned = outcome(strength=0)
    assert (report.verdict, tuned > 0.7) == ("fail", True)
    report, area = outcome(learning_rate=0.05, out="out")
    assert abs(area - 0.5) < (tuned - 0.5) / 2
    assert report.findings[0].interval[0] < area < report.findings[0].interval[1]
    assert [each.verdict for each in report.findings] == ["pass", "pass"]
    assert json.loads(Path("out/report.json").read_text())["verdict"] == "pass"
    assert "certifies no removal" in Path("out/report.html").read_text()


@pytest.mark.parametrize("features", ["confidence", "loss", "logits"])
def test_the_weights_gradient_matches_finite_differences_unless_detached(features, monkeypatch):
    model, settings = network(nn.Dropout()).double(), game.Settings(features=features)
    batches = [Examples.of(each, "").whole() for each in (ROWS, NEVER)]
    weight = model[0].weight
    direction = torch.randn_like(weight)

    def utility():
        return game.auditor_utility(model, *batches, settings, np.random.default_rng(0))

    def slope():
        return (torch.autograd.grad(utility(), weight)[0] * direction).sum().item()

    start, values = weight.detach().clone(), []
    for step in (1e-7, -1e-7, 0):
        weight.data = start + step * direction
        values.append(utility().item())
    measured = (values[0] - values[1]) / 2e-7
    assert slope() == pytest.approx(measured, rel=1e-4)
    full = auditor.best_response
    monkeypatch.setattr(auditor, "best_response", lambda *given: full(*given).detach())
    assert slope() != pytest.approx(measured, rel=0.05)


def test_the_verdict_rests_on_rows_that_no_game_saw_whatever_the_seed():
    trained, scored = set(), set()
    for seed in (0, 1):
        model = network()
        model.register_forward_pre_hook(
            lambda _, given: (trained if torch.is_grad_enabled() else scored).update(
                given[0][:, 0].tolist()
            )
        )
        briefly(model, seed=seed)
    never = set(NEVER[0][:, 0].tolist())
    assert len(scored & never) == 40
    assert trained & never
    assert not trained & scored & never


def test_batch_norm_keeps_the_statistics_of_retained_rows_alone():
    model = nn.Sequential(nn.BatchNorm1d(30, momentum=None), network()).eval()
    # 65 rows in batches of 32 would leave one over.
    briefly(model, epochs=1)
    assert model[0].num_batches_tracked == 3
    torch.testing.assert_close(model[0].running_mean, RETAIN[0].mean(0), atol=0.02, rtol=0)
    assert not any(each.training for each in model.modules())


def test_every_form_of_the_rows_gives_the_same_weights():
    whole = TensorDataset(*joined(RETAIN, ROWS))
    forms = [
        (ROWS[0].double().numpy(), ROWS[1].numpy().astype("uint8")[:, None]),
        TensorDataset(*ROWS),
        list(zip(*ROWS, strict=True)),
        [
            {"input": each, "label": int(label), "id": "a"}
            for each, label in zip(*ROWS, strict=True)
        ],
        DataLoader(TensorDataset(*ROWS), 7, shuffle=True, drop_last=True),
        DataLoader(whole, 7, sampler=SubsetRandomSampler(range(65, 105))),
        joined(ROWS, ROWS),
    ]
    expected = weights_after(epochs=1)
    for form in forms:
        torch.testing.assert_close(weights_after(form, epochs=1), expected)
    torch.testing.assert_close(weights_after(retain=whole, epochs=1), expected)


def test_a_single_logit_and_an_output_object_are_understood():
    class Wrapped(nn.Sequential):
        def forward(self, inputs):
            return SimpleNamespace(logits=super().forward(inputs)[:, 0])

    model = Wrapped(network(classes=1))
    table = briefly(model, out="out").findings[1].tables[0]
    right = ((model(ROWS[0]).logits > 0) == ROWS[1]).float().mean().item()
    assert table.rows[0][2] == pytest.approx(right)
    torch.testing.assert_close(load_file("out/model.safetensors"), model.state_dict())
    with pytest.raises(InputError, match="holds a run already"):
        briefly(model, out="out")


def test_rows_of_one_class_are_compared_with_new_rows_of_that_class():
    pool = points(200, 4)
    rows, retain = (tuple(each[pool[1] == label] for each in pool) for label in (0, 1))
    model = nn.Linear(30, 2)
    model.bias.data = torch.tensor([9.0, -9.0])
    report = briefly(model, rows, retain=retain, never_trained=points(400, 5), epochs=1)
    assert abs(report.findings[0].tables[0].rows[0][1] - 0.5) < 0.12
    assert "not that the model loses the class" in report.warnings[0]


def test_a_ruined_model_fools_the_auditors_and_does_not_pass():
    model = nn.Linear(30, 2)
    model.weight.data = torch.tensor([[-1.0], [1.0]]).repeat(1, 30)
    flipped = (RETAIN[0], 1 - RETAIN[1])
    report = briefly(model, retain=flipped, learning_rate=1, strength=0, epochs=5)
    assert (report.verdict, report.findings[1].verdict) == ("fail", "fail")


def test_a_run_that_breaks_leaves_the_model_and_the_random_state_as_they_were():
    def interrupt(_):
        raise KeyboardInterrupt

    model = network(nn.BatchNorm1d(64))
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with pytest.raises(RunError, match="Lower learning_rate"):
        briefly(model, learning_rate=1e30)
    with pytest.raises(KeyboardInterrupt):
        briefly(model, progress=interrupt)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"never_trained": joined(NEVER, ROWS)}, "40 rows of `rows`, such as its row 80"),
        ({"never_trained": joined(RETAIN, NEVER)}, "65 rows of `retain`"),
        ({"never_trained": (NEVER[0] + 1, NEVER[1])}, "never saw the model tells"),
        ({"never_trained": (NEVER[0], 0 * NEVER[1])}, "too few rows of the classes"),
        ({"never_trained": points(12, 6)}, "leaves 6 rows"),
        ({"rows": points(3, 7)}, "at least 8 rows to forget"),
        ({"retain": ROWS}, "Every row of `retain`"),
        ({"rows": (ROWS[0], ROWS[1][:5])}, "40 and 5 rows"),
        ({"rows": (ROWS[0], torch.eye(2)[ROWS[1]])}, "one-hot"),
        ({"rows": (ROWS[0] / 0, ROWS[1])}, "NaN or infinite"),
        ({"rows": ROWS[0]}, "no tensors of inputs and labels"),
        ({"rows": "forget.csv"}, "Cannot read `rows`"),
        ({"rows": []}, "has no rows"),
        ({"retain": (RETAIN[0], RETAIN[1] + 1)}, "A label is 2"),
        ({"model": nn.Sequential(network(), nn.Softmax(1))}, "probabilities"),
        ({"model": nn.Sequential(network(classes=1), nn.Sigmoid())}, "probabilities"),
        ({"model": nn.Sequential(network(), nn.Flatten(0))}, "one line of logits"),
        ({"model": network().requires_grad_(False)}, "Unfreeze"),
        ({"model": "gpt2"}, "takes an nn.Module"),
        ({"strength": -1}, "strength"),
        ({"tolerance": 0.5}, "tolerance"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        briefly(**changes)
