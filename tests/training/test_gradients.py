import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from assay.explanations.ranking import datainf, inverse_curvature
from assay.models.local.hooks import linear_layers
from assay.training.gradients import Tap, random_views
from assay.training.objectives import Reward, Sft
from assay.training.preferences import Dpo
from assay.training.trajectory import RecordedStep, overshoots, value_embeddings
from assay.training.whole_gradients import gradient_of
from tests.support.tiny import exact_learner, lesson


@pytest.mark.parametrize("projection", [None, 5])
@pytest.mark.parametrize(
    ("family", "objective"),
    [("llama", Sft()), ("gpt2", Sft()), ("t5", Sft()), ("llama", Dpo()), ("llama", Reward())],
)
def test_one_batched_pass_gives_each_rows_own_gradient(tiny, family, objective, projection):
    learner = exact_learner(getattr(tiny, family), rewards=objective.rewards)
    texts = [("A", "yes ball foot", "no"), ("What is 1 plus 2?", "B", "C C C")]
    lessons = [
        lesson(learner, prompt, reply, rejected if objective.pairs else None, 7 - at)
        for at, (prompt, reply, rejected) in enumerate(texts)
    ]
    views = random_views(linear_layers(learner.module), projection)
    expected = []
    for each in lessons:
        whole, parts = gradient_of(learner, objective, [each])[1], []
        for view in views:
            part = whole[f"{view.name}.weight"]
            part = part.T if family == "gpt2" else part
            part = part if view.left is None else view.left.double().T @ part
            parts.append((part if view.right is None else part @ view.right.double()).flatten())
        expected.append(torch.cat(parts))
    learner.module.requires_grad_(False)
    found = Tap(views, learner).of_rows(learner, objective, lessons)
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-5, rtol=1e-4)


def random(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@given(
    st.integers(0, 10**6), st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(1, 6)
)
def test_value_embeddings_equal_the_explicit_matrix_product(seed, sizes, count):
    steps = [
        RecordedStep(at, [0, 1], random(seed + at, 2, sum(sizes)), random(seed - at, 2).abs() / 20)
        for at in range(count)
    ]
    within = torch.block_diag(*(torch.ones(size, size) for size in sizes))
    for step, found in value_embeddings(reversed(steps), sizes):
        moved = (step.rates[:, None] * step.gradients).T
        for later in steps[step.number + 1 :]:
            curvature = within * (later.gradients.T @ later.rates.diag() @ later.gradients)
            moved = moved - curvature @ moved
        torch.testing.assert_close(found, moved.T, atol=1e-8, rtol=0)


def test_an_unstable_step_is_noticed():
    def step(rate):
        return RecordedStep(0, [0, 1], torch.eye(2), torch.tensor([rate, rate]))

    assert [overshoots(step(rate), [2]) for rate in (1.9, 2.1)] == [False, True]


@given(st.integers(0, 10**6))
def test_datainf_equals_the_mean_of_explicit_inverses(seed):
    sizes, gradients, query = [3, 4], random(seed, 6, 7), random(seed + 1, 1, 7)
    damping = torch.stack([part.square().mean() / 10 for part in gradients.split(sizes, 1)])
    expected = torch.cat(
        [
            sum(torch.linalg.inv(torch.outer(g, g) + floor * torch.eye(len(g))) for g in part)
            @ v
            / 6
            for part, v, floor in zip(
                gradients.split(sizes, 1), query[0].split(sizes), damping, strict=True
            )
        ]
    )
    found = inverse_curvature(gradients.split(4), query, sizes, damping)
    torch.testing.assert_close(found[0], expected, atol=1e-6, rtol=1e-5)
    raw = gradients @ expected
    scaled = raw / torch.where(raw > 0, raw.max(), -raw.min())
    batches = [([5, 4, 3, 2], gradients[[5, 4, 3, 2]]), ([0, 1], gradients[:2])]
    scores = torch.tensor(datainf(batches, query, 6, sizes)[:, 0])
    assert torch.cosine_similarity(scores, scaled, dim=0) > 0.98
