from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge

import assay
from assay import InputError
from assay.core.messages import user_turn
from assay.models import Generate, Score, open_model
from assay.models.steered.folder import Steering
from assay.stats.head_probes import probe, rank_correlation, rank_interval, ridge
from tests.support.commands import findings
from tests.support.suites import sums, write_jsonl
from tests.support.tiny import answers, load

ROWS = [{"prompt": f"{n} {'A' * (n % 5)}{'B' * (4 - n % 5)}", "label": n % 5} for n in range(64)]


def test_ridge_matches_scikit_learn():
    rng = np.random.default_rng(0)
    vectors, labels = rng.normal(3, 1, (2, 20, 6)), rng.normal(5, 1, (20, 1))
    weights, intercepts = ridge(vectors, labels)
    fitted = Ridge(alpha=1).fit(vectors[1], labels[:, 0])
    assert weights[1, :, 0] == pytest.approx(fitted.coef_)
    assert intercepts[1].item() == pytest.approx(fitted.intercept_)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=5, max_size=20))
def test_rank_correlation_matches_scipy_with_ties(pairs):
    one, other = np.array(pairs, float).T
    wanted = spearmanr(one, other)[0] if np.ptp(one) and np.ptp(other) else 0
    found = rank_correlation(one[:, None], other[:, None])[0]
    assert found == pytest.approx(wanted, abs=1e-9)
    low, high = rank_interval(found, len(pairs))
    assert low <= found <= high


def test_a_planted_head_is_found_and_noise_is_not():
    rng = np.random.default_rng(0)
    vectors, labels = rng.normal(size=(12, 80, 4)), rng.normal(size=80)
    vectors[7] += 3 * labels[:, None]
    found = probe(vectors, labels, 20, 3)
    assert (found.chosen[0], found.p_value) == (7, 0.005)
    nulls = [probe(vectors[:4], rng.normal(size=80), 20, 2, 19, at).p_value for at in range(200)]
    assert np.mean(np.array(nulls) <= 0.05) <= 0.09


def test_the_steered_model_equals_one_with_a_hook_and_can_be_audited(tiny):
    suite = write_jsonl("s.jsonl", ROWS)
    flags = ["--transfer", suite, "--low", "no", "--high", "yes", "--top", 3, "--out", "run"]
    found = findings(
        "explain", "scale", tiny.llama, "--suite", suite, *flags, "--steer=0", "--steer=4"
    )
    assert found["probes"]["value"] > 0.5
    assert "fitted on 64 of these" in found["transfer"]["notes"][0]
    assert found["monitor"]["exhibits"][0]["passages"][0]["pieces"]
    module, tokenizer = load(tiny.llama)
    turns = [{"role": "user", "content": "football"}]
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    for push in Steering.model_validate_json(
        Path("run/steered+4/steering.json").read_text()
    ).pushes:

        def add(_, inputs, push=push):
            own = inputs[0][0, len(prompt) - 1 :].view(-1, 4, 16)
            own[:, push.head] += 4 * torch.tensor(push.vector)

        module.model.layers[push.layer].self_attn.o_proj.register_forward_pre_hook(add)
    ids, reply = list(prompt), tokenizer.encode("yes no", add_special_tokens=False)
    with torch.no_grad():
        logp = module(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 :].log_softmax(-1)
        for _ in range(4):
            ids.append(module(torch.tensor([ids])).logits[0, -1].argmax().item())
    asked, said = (
        [Score(user_turn("football"), ("yes no",)), Generate(user_turn("football"), 4)],
        [],
    )
    for name in ("run/steered+4", "run/steered+0", tiny.llama):
        with closing(open_model(name)) as model:
            said.append(answers(model, asked))
    assert said[0][0].logprobs == pytest.approx(
        [logp[range(len(reply)), reply].sum().item()], abs=1e-3
    )
    assert said[0][1].text == tokenizer.decode(ids[len(prompt) :])
    assert said[1][0].logprobs == pytest.approx(said[2][0].logprobs, abs=1e-3)
    report = assay.audit(tiny.llama, "run/steered+4", suite=sums(8), scorer="likelihood")
    assert report.findings[0].change != 0


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        (ROWS[:10], {}, "At least 32"),
        ([x | {"label": 1} for x in ROWS], {}, "is the same"),
        ([x | {"label": int(x is ROWS[3])} for x in ROWS], {}, "rarer labels"),
        ([*ROWS, {"prompt": "x", "label": "left"}], {}, "left"),
        ([x | {"group": "one"} for x in ROWS], {}, "another label"),
        ([{"prompt": x["prompt"]} for x in ROWS], {}, "no labels"),
        (ROWS, {"low": "no"}, "go together"),
        (ROWS, {"steer": 2}, "--out"),
    ],
)
def test_bad_labels_are_named(tiny, rows, arguments, message):
    with pytest.raises(InputError, match=message):
        assay.explain_scale(tiny.llama, suite=rows, **arguments)
