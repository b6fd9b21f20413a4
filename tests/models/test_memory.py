"""Local models when memory is short."""

import pytest
import torch
import transformers

import assay
from assay import RunError
from assay.core.messages import user_turn
from assay.models import Generate, Score
from assay.models.local import memory
from assay.models.local.network import Network
from tests.support.suites import sums
from tests.support.tiny import altered, answers, opened

PROMPTS = [f"{n} is the item, and it is long" for n in range(12)]


def allow_at_once(monkeypatch, tokens):
    """Returns the sizes of the passes that were refused."""
    kind, refused = transformers.models.llama.modeling_llama.LlamaMLP, []
    original = kind.forward

    def forward(self, states):
        if states[..., 0].numel() > tokens:
            refused.append(states[..., 0].numel())
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return original(self, states)

    monkeypatch.setattr(kind, "forward", forward)
    return refused


@pytest.mark.parametrize("engine", ["auto", "plain"])
def test_running_out_of_memory_costs_no_answer_and_changes_none(tiny, monkeypatch, engine):
    requests = [Generate(user_turn(prompt), 5) for prompt in PROMPTS]
    requests += [Score(prompt, (" yes", " no ball")) for prompt in PROMPTS]
    expected = answers(opened(tiny.llama)[0], requests)
    refused = allow_at_once(monkeypatch, 70)
    batches = list(opened(tiny.llama, engine=engine)[0].run(requests))
    assert refused
    assert sorted(at for batch in batches for at in batch) == list(range(24))
    for at, reply in (entry for batch in batches for entry in batch.items()):
        assert reply.text == expected[at].text
        assert reply.logprobs == pytest.approx(expected[at].logprobs, abs=1e-3)


def test_a_model_that_never_fits_stops_the_run_with_advice(tiny, monkeypatch):
    allow_at_once(monkeypatch, 0)
    with pytest.raises(RunError, match="does not fit in memory, even alone"):
        assay.profile(tiny.llama, suite=sums(2))


def test_a_real_failure_to_allocate_is_recognised_and_other_errors_are_not():
    with pytest.raises(RuntimeError) as failure:
        torch.empty(2**60, dtype=torch.uint8)
    assert memory.is_out_of_memory(failure.value)
    assert not memory.is_out_of_memory(RuntimeError("shapes cannot be multiplied"))


@pytest.mark.parametrize("known", [True, False], ids=["foreseen", "found on loading"])
def test_models_that_do_not_fit_together_take_turns(tiny, monkeypatch, known):
    altered(tiny.llama, "other", lambda module: module.lm_head.weight.mul_(2))
    arguments = {"suite": sums(30), "scorer": "likelihood", "all_items": True, "cache": False}
    expected = assay.audit(tiny.llama, "other", **arguments).findings[0]
    networks, loaded, original = set(), [], Network.load

    def load(self):
        networks.add(self)
        loaded.append(1 + sum(each.is_loaded for each in networks - {self}))
        if loaded[-1] > 1 and not known:
            loaded.pop()
            raise MemoryError
        return original(self)

    monkeypatch.setattr(Network, "load", load)
    size = opened(tiny.llama)[0].parts()[0].size
    cap = {"memory": 1.5 * size / 1e9} if known else {}
    finding = assay.audit(tiny.llama, "other", **arguments, **cap).findings[0]
    assert loaded == [1, 1]
    assert finding.change == pytest.approx(expected.change, abs=1e-5)


def test_limits_shrink_with_the_spare_memory():
    config, cpu = transformers.LlamaConfig(), torch.device("cpu")
    ample, short = (memory.limits_for(cpu, config, n * 2**30, 2**19, None) for n in (64, 1))
    assert short.pass_tokens < ample.pass_tokens
    assert 0 < (short.row_tokens + short.kept_tokens) * 2**19 < 2**30
