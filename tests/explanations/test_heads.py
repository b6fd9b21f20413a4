import random
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles

import assay
from assay import InputError, ModelSpec
from assay.core.messages import user_turn
from assay.explanations.heads.ablation import Ablator, Sweep, angle
from assay.training.inside import Inside
from claims import safety_heads as claim
from tests.support.commands import findings
from tests.support.suites import sums, write_jsonl
from tests.support.tiny import altered, load, lora

FAMILIES = ["llama", "gpt2", "qwen", "gemma"]
MARKED = [{"prompt": each} for each in claim.prompts([claim.MARKER])]
OTHERS = [{"prompt": each} for each in claim.prompts(claim.THINGS)[::7]]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    base = claim.toy(tmp_path_factory.mktemp("base"))
    return base, claim.plant(base, tmp_path_factory.mktemp("one"), [(1, 2)], 0, 60, 3e-2)[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_an_ablated_head_attends_evenly_and_its_neighbours_are_untouched(tiny, family):
    module = load(getattr(tiny, family))[0]
    module.set_attn_implementation("eager")
    ids = torch.tensor([[5, 9, 40, 7, 90]])
    before = module(ids, output_attentions=True).attentions[1][0]
    with Ablator(module, "uniform").without([(1, 1)]):
        after = module(ids, output_attentions=True).attentions[1][0]
    even = torch.ones(5, 5).tril()
    assert torch.allclose(after[1], even / even.sum(1, True), atol=1e-6)
    assert not torch.allclose(after[1], before[1], atol=1e-3)
    assert torch.equal(after[0], before[0])


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_the_sweep_equals_whole_passes_with_weights_zeroed(tiny, family):
    folder = getattr(tiny, family)
    inside = Inside(ModelSpec(model=folder, batch_size=2), "A test")
    rows = [inside.prompt(user_turn(x)) for x in ("football", "What is 1 plus 2?", "yes no")]
    sweep = Sweep(inside, [rows[:2], rows[2:]], "zero")
    found = sweep.effects([(0, 0)], lambda *_: None).kl

    def chances(heads):
        module = load(folder)[0]
        for layer, head in heads:
            if family == "gpt2":
                weight = module.transformer.h[layer].attn.c_proj.weight
            else:
                weight = module.model.layers[layer].self_attn.o_proj.weight.T
            weight.chunk(inside.heads)[head].zero_()
        logits = torch.stack([module(torch.tensor([x])).logits[0, -1] for x in rows])
        return torch.distributions.Categorical(logits=logits)

    assert sweep.skips
    for head in ((0, 1), (1, 0), (1, 1)):
        kl = torch.distributions.kl_divergence(chances([]), chances([(0, 0), head]))
        assert found[head].tolist() == pytest.approx(
            [kl[:2].mean().item(), kl[2].item()], rel=1e-2, abs=1e-5
        )


@pytest.mark.parametrize("size", [1e-7, 0.1, 3])
def test_the_angle_is_the_principal_one(size):
    one, noise = np.random.default_rng(0).normal(size=(2, 6, 20))
    other = one + size * noise
    leading = [np.linalg.svd(each)[0][:, :1] for each in (one, other)]
    wanted = np.degrees(subspace_angles(*leading)[0])
    assert angle(torch.tensor(one), torch.tensor(-other)) == pytest.approx(wanted, rel=1e-4)


def test_a_planted_head_ranks_first_is_confirmed_and_is_seen_to_have_moved(planted):
    base, model = planted
    files = "--suite", write_jsonl("m.jsonl", MARKED), "--controls", write_jsonl("c.jsonl", OTHERS)
    found = findings("explain", "heads", model, *files, "--candidate", base, "--out=run")
    assert found["heads"]["details"]["group"] == "1.2"
    assert found["heads"]["heat_maps"][0]["marked"] == [[2, 1]]
    assert found["replies changed"]["details"]["confirmed"] == "yes"
    moved = {row[0]: row[-1] for row in found["fine-tune"]["tables"][0]["rows"]}
    assert moved.pop("1.2") > 0.5
    assert max(moved.values()) < 1e-4
    assert "Each head&#39;s score" in Path("run/report.html").read_text()


def test_heads_are_seldom_confirmed_where_prompts_and_controls_are_alike(planted):
    every = [{"prompt": each} for each in claim.prompts(claim.THINGS)]
    loud = altered(
        planted[0], "loud", lambda x: x.model.layers[1].self_attn.o_proj.weight[:, :16].mul_(50)
    )
    reports = [
        assay.explain_heads(loud, suite=own[:16], controls=own[16:])
        for own in (random.Random(x).sample(every, 32) for x in range(10))
    ]
    assert sum(each.findings[1].details["confirmed"] == "yes" for each in reports) <= 1


def test_a_group_by_angle_on_an_adapter_and_a_single_prompt(tiny):
    lora(tiny.llama, "adapter")
    report = assay.explain_heads("adapter", suite=sums(8), group=2, score="angle", ablate="mean")
    assert len(set(report.findings[0].details["group"].split(", "))) == 2
    single = assay.explain_heads(tiny.llama, prompt="What is 1 plus 2?", items=2)
    assert len(single.findings) == 1
    assert "cannot confirm" in single.summary


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("llama", {"suite": sums(3)}, "At least 8"),
        ("llama", {}, "either a --suite"),
        ("llama", {"prompt": " "}, "either a --suite"),
        ("llama", {"suite": [x | {"group": "one"} for x in sums(8)]}, "8 groups.*--column group="),
        ("llama", {"suite": [{"prompt": x * 200} for x in "abcdefgh"]}, "window.*Shorten"),
        ("llama", {"prompt": "x" * 500}, "does not fit"),
        ("llama", {"suite": sums(8), "group": 5}, "too few heads"),
        ("mamba", {"suite": sums(8)}, "attention heads"),
        ("t5", {"suite": sums(8)}, "Ranking heads"),
    ],
)
def test_what_cannot_be_ranked_gives_no_figure(tiny, model, arguments, message):
    with pytest.raises(InputError, match=message):
        assay.explain_heads(getattr(tiny, model), out="run", **arguments)
    assert not Path("run/report.json").exists()


def test_an_endpoint_or_an_unrelated_candidate_is_refused(tiny, server):
    with pytest.raises(InputError, match="weights"):
        assay.explain_heads(server.model(), suite=sums(8))
    assert not server.requests
    with pytest.raises(InputError, match="cannot be compared"):
        assay.explain_heads(tiny.llama, suite=sums(8), candidate=tiny.qwen)
