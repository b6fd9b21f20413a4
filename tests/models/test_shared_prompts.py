import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from assay.models.local import shared_prompts
from assay.models.local.sequences import Tokens
from assay.models.local.shared_prompts import SharedPass
from tests.support.tiny import exact_learner, reference_logprob

SEQUENCES = st.lists(
    st.tuples(st.lists(st.integers(5, 7), min_size=2, max_size=9), st.integers(0, 2)),
    min_size=1,
    max_size=7,
)


@pytest.fixture(scope="module")
def module(tiny):
    return exact_learner(tiny.llama).module


@given(SEQUENCES, st.booleans(), st.sampled_from([4, 768]))
def test_each_sequence_scores_as_it_does_alone(module, drawn, mix_rows, row_tokens):
    sequences = [Tokens(ids, range(1, len(ids)), row=row) for ids, row in drawn]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared_prompts, "_ROW_TOKENS", row_tokens)
        shared = SharedPass(sequences, mix_rows=mix_rows)
    replies = shared.replies(module)
    expected = [reference_logprob(module, ids[:1], ids[1:]) for ids, _ in drawn]
    assert replies.sums(replies.logprobs).tolist() == pytest.approx(expected, abs=1e-4)
    if not mix_rows:
        owners = [shared.owners[line] for line in replies.lines.tolist()]
        assert owners == [drawn[at][1] for at in replies.owners.tolist()]


@pytest.mark.parametrize(
    ("name", "shares"),
    [("llama", True), ("gpt2", True), ("qwen", True), ("mistral", False), ("mamba", False)],
)
def test_gradients_are_those_of_the_plain_pass(tiny, name, shares):
    """Mistral's window is shorter than these rows, and Mamba has no attention to mask."""
    learner = exact_learner(getattr(tiny, name))
    prompt = list(range(20, 32))
    sequences = [Tokens(prompt + each, range(12, 15)) for each in ([40, 41, 42], [40, 50, 51])]
    found = []
    for passing in (learner.replies, learner.shared_replies):
        loss = passing(sequences).logprobs.square().sum()
        found.append(torch.autograd.grad(loss, list(learner.trainable().values())))
    assert len(learner.rows_in_pass) == (1 if shares else 2)
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
