import pytest
import torch

from assay.training import losses
from assay.training.effect import by_layer
from assay.training.objectives import Sft
from assay.training.parts import OBJECTIVES, REGULARISERS, UNLEARNING
from assay.training.unlearning import Ga, Tnpo, Wga
from assay.training.whole_gradients import dot, gradient_of
from tests.support.tiny import exact_learner, lesson, nudge


@pytest.fixture
def taught(story):
    learner = exact_learner(story.base)
    return learner, [lesson(learner, "red 1", "yes"), lesson(learner, "ball", "yes no", number=1)]


@pytest.mark.parametrize("name", [*UNLEARNING, "kl", "representation"])
def test_the_g_effect_predicts_a_small_step_and_its_layers_add_up(taught, name):
    learner, rows = taught
    objective = (OBJECTIVES if name in UNLEARNING else REGULARISERS).get(name)()
    if name not in UNLEARNING:
        assert gradient_of(learner, objective, rows)[0] == pytest.approx(0, abs=1e-9)
    nudge(learner, gradient_of(learner, Ga(), rows)[1], 0.01)
    before, risk = gradient_of(learner, Sft(), rows)
    loss = gradient_of(learner, objective, rows)[1]
    layers, rate = by_layer(learner, risk, loss), 1e-4 / dot(loss, loss) ** 0.5
    nudge(learner, loss, rate)
    measured = (gradient_of(learner, Sft(), rows)[0] - before) / -rate
    assert layers.keys() == {-1, 0, 1}
    assert sum(layers.values()) == pytest.approx(measured, rel=0.01)


def test_what_the_objectives_reduce_to(taught):
    learner, rows = taught
    risk, ascent = (gradient_of(learner, each, rows)[1] for each in (Sft(), Ga()))
    assert dot(risk, ascent) == pytest.approx(-dot(risk, risk))
    for same in (Tnpo(), Wga(alpha=0)):
        torch.testing.assert_close(gradient_of(learner, same, rows)[1], ascent)


def test_the_losses_are_the_papers_formulas_and_their_weights_have_no_gradient():
    p, p0 = torch.tensor([0.05, 0.6, 0.9]).double(), torch.tensor([0.06, 0.9, 0.2]).double()
    logp = p.log().requires_grad_()
    losses.weighted_ascent(logp, p0.log(), 1.5, 4).sum().backward()
    torch.testing.assert_close(logp.grad, 2 * p**4 / (p**4 + p0**4) * p**1.5)
    torch.testing.assert_close(losses.npo(p.log(), p0.log(), 0.5), 4 * (1 + (p / p0) ** 0.5).log())
    one, other = (torch.distributions.Categorical(each) for each in (p0, p))
    expected = torch.distributions.kl_divergence(one, other)
    torch.testing.assert_close(losses.divergence(p0.log(), p.log()), expected)
    assert losses.npo(torch.tensor([-900.0, 900.0]), torch.zeros(2), 0.5).isfinite().all()
