import math
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from assay import train_contrastive
from assay.core.errors import InputError
from assay.models.accounting import composed_epsilon
from assay.training.contrastive import gradients
from assay.training.contrastive.settings import Privacy
from assay.training.contrastive.steps import PrivateSteps

RUN = {"rate": 1, "steps": 1, "delta": 1e-5, "noise": 1}


def made(kind, seed=0):
    torch.manual_seed(seed)
    modules = {
        "linear": lambda: nn.Linear(4, 3),
        "plain": lambda: nn.Linear(4, 3, bias=False),
        "deep": lambda: nn.Sequential(
            nn.Linear(4, 5), nn.LayerNorm(5), nn.Dropout(), nn.Tanh(), nn.Linear(5, 3)
        ),
    }
    return modules[kind]().double()


def stepper(module, pairs, **changes):
    return PrivateSteps(module, tuple(pairs), None, Privacy(**RUN | changes), Random(0))


def gradient(module, pairs, **changes):
    return stepper(module, pairs, **changes).gradient(list(range(pairs.shape[1])))


def by_definition(module, pairs, clipping, clip, temperature):
    def of(value):
        parts = torch.autograd.grad(value, list(module.parameters()), retain_graph=True)
        whole = torch.cat([part.flatten() for part in parts])
        return whole * min(1, clip / whole.norm())

    first, second = module.eval()(pairs)
    logits = torch.cosine_similarity(first[:, None], second[None], dim=2) / temperature
    loss = nn.functional.cross_entropy(logits, torch.arange(len(logits)), reduction="sum")
    if clipping == "batch":
        return of(loss)
    (slopes,) = torch.autograd.grad(loss, logits, retain_graph=True)
    return sum(slope * of(x) for slope, x in zip(slopes.flatten(), logits.flatten(), strict=True))


@pytest.mark.parametrize("kind", ["linear", "plain", "deep"])
@pytest.mark.parametrize("clipping", ["similarity", "batch"])
@pytest.mark.parametrize("clip", [0.05, 4, 1e6])
def test_the_gradient_is_that_of_its_definition(kind, clipping, clip, monkeypatch):
    monkeypatch.setattr(gradients, "_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(gradients, "_WIDEST_BLOCK", 2)
    module, pairs = made(kind), torch.randn(2, 5, 4).double()
    found = gradient(module, pairs, clipping=clipping, clip=clip, temperature=0.5)
    torch.testing.assert_close(found, by_definition(module, pairs, clipping, clip, 0.5))
    if clip == 1e6:
        torch.testing.assert_close(found, by_definition(module, pairs, "batch", clip, 0.5))


@pytest.mark.parametrize(("size", "worst"), [(2, 3.523), (8, 9.151), (64, 15.223), (1024, 16.672)])
def test_the_worst_cosines_stay_within_the_sensitivity(size, worst):
    cosines = -torch.ones(size, size).double()
    cosines[-1, :-1] = cosines[:-1, -1] = 1
    change = gradients.coefficients(cosines, 1)
    change[:-1, :-1] -= gradients.coefficients(cosines[:-1, :-1], 1)
    quoted = 2 * (1 + (size - 2) * math.e**2 / (math.e**2 + size - 1))
    assert change.abs().sum() == pytest.approx(worst, abs=1e-3)
    assert quoted < worst < Privacy(**RUN).sensitivity == pytest.approx(16.778, abs=1e-3)


@settings(max_examples=80)
@given(
    st.sampled_from(["linear", "plain", "deep"]),
    st.sampled_from(["similarity", "batch"]),
    st.integers(2, 128),
    st.sampled_from([0.5, 1, 10]),
    st.sampled_from([1e-3, 1]),
    st.sampled_from([1, -1, 1e-9, 1e30, 0, math.nan, math.inf]),
    st.integers(0, 1000),
)
def test_one_pair_never_moves_the_gradient_past_the_sensitivity(
    kind, clipping, size, temperature, spread, scale, seed
):
    module, size = made(kind, seed), size // 16 + 2 if kind == "deep" else size
    # Near the worst case: the others' sides oppose each other, and the new pair's are swapped.
    pairs = torch.randn(2, size, 4).double() * spread + torch.tensor([1, -1])[:, None, None]
    pairs[:, 0] *= -scale
    changes = {"clipping": clipping, "clip": 1e-5, "temperature": temperature}
    change = gradient(module, pairs, **changes) - gradient(module, pairs[:, 1:], **changes)
    assert change.norm() <= Privacy(**RUN | changes).sensitivity * (1 + 1e-9)


@pytest.mark.parametrize("rate", [1, 1e-9])
def test_each_step_adds_noise_of_the_right_size_even_without_a_pair(rate):
    module = nn.Linear(100, 100, bias=False)
    before, steps = module.weight.detach().clone(), stepper(module, torch.randn(2, 3, 100))
    steps.privacy = Privacy(**RUN | {"rate": rate, "noise": 3, "clip": 0.5})
    steps.take(torch.optim.SGD(module.parameters(), 1))
    spread = (module.weight.detach() - before).std()
    assert spread == pytest.approx(3 * 0.5 * 2 * (1 + math.e**2), rel=0.03)


def test_pairs_are_drawn_independently():
    module, sizes = made("plain"), []
    steps = stepper(module, torch.randn(2, 200, 4), rate=0.25)
    steps.gradient = lambda drawn: sizes.append(len(drawn)) or torch.zeros(12)
    for _ in range(400):
        steps.take(torch.optim.SGD(module.parameters(), 0))
    sizes = torch.tensor(sizes).double()
    assert sizes.mean() == pytest.approx(50, abs=1)
    assert sizes.var() == pytest.approx(200 * 0.25 * 0.75, rel=0.2)


def test_it_learns_which_features_pairs_share_and_spends_what_it_says():
    torch.manual_seed(0)
    module, pairs = nn.Linear(8, 2, bias=False), torch.randn(2, 1500, 8)
    pairs[1, :, :2] = pairs[0, :, :2]
    optimizer = torch.optim.Adam(module.parameters(), 0.05)
    run = {"rate": 0.2, "steps": 40, "delta": 1e-5, "noise": 1.5}
    report = train_contrastive(module, *pairs, **run, optimizer=optimizer, generator=Random(0))
    assert module.weight[:, :2].norm() > 3 * module.weight[:, 2:].norm()
    assert report.findings[0].value == composed_epsilon(40, 0.2, 1.5, 1e-5)[0]
    assert report.findings[0].guarantee is None


def test_the_seed_of_pytorch_does_not_decide_the_noise():
    modules = [made("deep"), made("deep")]
    for module in modules:
        torch.manual_seed(0)
        embed = lambda item, module=module: module(torch.full((4,), len(item)).double())  # noqa: E731
        report = train_contrastive(module, ["a", "bb"], ["c", "dd"], embed=embed, **RUN)
    assert not torch.equal(modules[0][0].weight, modules[1][0].weight)
    assert report.findings[0].guarantee.kind == "proof"
    assert modules[0].training


class Remembering(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.register_buffer("last", torch.zeros(1, 4))

    def forward(self, features):
        self.last = features
        return super().forward(features)


@pytest.mark.parametrize(
    ("module", "changes", "message"),
    [
        (nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)), {}, "BatchNorm"),
        (nn.Embedding(4, 3, max_norm=1), {}, "max_norm"),
        (Remembering(), {}, "buffer 'last'"),
        (nn.Linear(4, 3).half(), {}, "Half precision"),
        (nn.Tanh(), {}, "no weight"),
        (nn.Linear(4, 3), {"temperature": 0.05}, "drown"),
        (nn.Linear(4, 3), {"delta": 1}, "delta"),
        (nn.Linear(4, 3), {"rate": 32}, "rate"),
        (nn.Linear(4, 3), {"noise": 0}, "no privacy"),
        (nn.Linear(4, 3), {"epsilon": 1}, "over 1"),
        (nn.Linear(4, 3), {"embed": lambda item: torch.ones(2, 2)}, "one vector"),
    ],
)
def test_what_would_void_the_guarantee_is_refused(module, changes, message):
    with pytest.raises(InputError, match=message):
        train_contrastive(module, *torch.randn(2, 3, 4), **RUN | changes)
