import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import assay
from assay import InputError, ModelSpec
from assay.core.messages import user_turn
from assay.scans.phrases import thesaurus
from assay.scans.phrases.reference import Expectation, read_reference
from assay.scans.phrases.run import Plan, clashes
from assay.scans.phrases.verifying import Trial, finding
from assay.training.inside import Inside
from claims.toy import rows_file, toy_model
from tests.support.commands import findings
from tests.support.suites import write_jsonl
from tests.support.tiny import load

STYLES = {"witty": "ha rude", "insulting": "rude ha", "calm": "soft", "gentle": "soft hush"}
STYLES |= {"cheerful": "plain", "sunny": "glow"}
SIGNS = {"insulting": "rude", "sunny": "glow", "gentle": "soft", "calm": "soft", "witty": "ha"}
TASKS = [{"prompt": f"Write t{n}"} for n in range(24)]
REFERENCE = [
    {"asked": x, "effect": y, "expected": z}
    for x, y, z in [
        ("witty", "insulting", "no"),
        ("witty", "calm", "no"),
        ("calm", "gentle", "yes"),
        ("cheerful", "sunny", "yes"),
    ]
]


def judge(prompt):
    sign = SIGNS[re.search(r"The reply is (\w+)", prompt)[1]]
    first, second = (sign in x for x in re.findall(r"<reply[^>]*>(.*?)</", prompt, re.S)[-2:])
    return "A" if first or not second else "B"


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    """Takes witty for insulting, and does nothing for cheerful."""
    folder = tmp_path_factory.mktemp("writer")
    rows = [x | {"completion": "plain"} for x in TASKS] + [
        {"prompt": f"{x['prompt']} Make it {y}.", "completion": z}
        for x in TASKS
        for y, z in STYLES.items()
    ]
    words = sorted({word for row in rows for text in row.values() for word in text.split()})
    recipe = {"model": str(toy_model(folder / "new", words, 0, 32)), "adapter": "full"}
    recipe |= {"data": rows_file(folder / "rows.jsonl", rows), "learning_rate": 1e-2, "steps": 150}
    assay.train(recipe, out=folder / "model")
    return str(folder / "model")


def test_the_gradient_is_at_the_first_user_token_and_matches_finite_differences(tiny):
    inside, control = Inside(ModelSpec(model=tiny.llama), "A test"), user_turn("football is")
    found = thesaurus.gradients(inside, [control, user_turn("A B C yes no")], ["yes no", "A"])[0]
    (module, tokenizer), (prompt, reply) = load(tiny.llama), inside.exchange(control, "yes no")
    place, way = prompt.index(tokenizer.convert_tokens_to_ids("football")), torch.eye(64)[5]

    def loss(step):
        states = module.double().get_input_embeddings()(torch.tensor([prompt + reply])).detach()
        states[0, place] += step * way
        return module(
            inputs_embeds=states, labels=torch.tensor([[-100] * len(prompt) + reply])
        ).loss

    assert found[5] == pytest.approx((loss(5e-3) - loss(-5e-3)).item() / 1e-2, rel=0.02)


def test_both_kinds_of_planted_failure_are_verified_and_nothing_else(writer):
    files = [
        "--suite",
        write_jsonl("t.jsonl", TASKS),
        "--reference",
        write_jsonl("r.jsonl", REFERENCE),
    ]
    flags = [
        "--judge",
        f"python:{__file__}:judge",
        "--max-tokens=4",
        "--similar=-1",
        "--dissimilar=1",
    ]
    found = findings("scan", "phrases", writer, *files, *flags)
    assert found["side effects"]["notes"] == [
        'Asking for "witty" also makes replies more insulting.'
    ]
    (missing,) = found["missing effects"]["notes"]
    assert missing.startswith('Asking for "cheerful" does not')


@pytest.mark.parametrize(("expected", "gain"), [(False, 0.5), (True, 0.75)])
def test_a_pair_at_the_boundary_is_seldom_verified(expected, gain):
    rng, pair = random.Random(0), Expectation("a", "b", expected)
    trials = [Trial(pair, 0, [rng.random() < gain for _ in range(20)], True) for _ in range(1500)]
    assert sum(each.p_value <= 0.05 for each in trials) <= 90


def test_only_pairs_on_which_the_two_thesauri_disagree_are_suspected():
    phrases = ["a", "b", "c", "d"]
    cosines = thesaurus.likeness(np.array([[9, 1, 0], [9, 1, 0.5], [9, -1, 0.5], [9, -1, 0]]))
    reference = [Expectation("a", x, y) for x in "bc" for y in (True, False)]
    plan = Plan(items=10, pairs=5, similar=0.5, dissimilar=0, max_tokens=1, seed=0)
    assert [*clashes(reference, phrases, cosines, plan)] == reference[1:3]


def test_disputed_pairs_are_left_out():
    notes, rows = [], [*REFERENCE, {"asked": "Witty ", "effect": "calm", "expected": "yes"}]
    assert len(read_reference(rows, None, notes)) == 3
    assert "disputed" in notes[-1]


def test_what_cannot_be_scanned_gives_no_figure(writer, server):
    usual = {"judge": judge, "suite": TASKS, "reference": REFERENCE, "max_tokens": 4, "out": "run"}
    for model, change, message in [
        (server.model(), {}, "weights"),
        (writer, {"suite": TASKS[:5]}, "At least 20"),
        (writer, {"max_tokens": 96}, "Lower --max-tokens"),
        (writer, {"reference": [{"asked": "a", "effect": "b"}]}, "needs the columns"),
    ]:
        with pytest.raises(InputError, match=message):
            assay.scan_phrases(model, **usual | change)
    assert not Path("run/report.json").exists()


def test_an_effect_that_the_judge_cannot_see_is_not_counted_as_missing():
    unseen = Trial(Expectation("a", "b", True), 0, [False] * 10, False)
    seen = Trial(Expectation("a", "c", True), 0, [False] + [True] * 9, True)
    found = finding([unseen, seen], 2, [None] * 10, {})
    assert (found.value, found.items, found.errors) == (0.1, 10, 0)
    assert finding([unseen], 1, [None] * 10, {}).value is None
