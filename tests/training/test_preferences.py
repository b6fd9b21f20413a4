import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import lambertw

import assay
from assay.core.messages import user_turn
from assay.data.training_rows import TrainingRow, read_training_data
from assay.models.local.sequences import Tokens
from assay.models.local.shared_prompts import _rows
from assay.training import losses
from assay.training.bridging.run import _flaw
from assay.training.monitor import fall_from_peak
from assay.training.preferences import ChiPo, Dpo, Ipo, differing
from claims.chi_po import bandit_policy
from claims.toy import rows_file
from tests.support.recipes import assert_resumes, refused_unloaded
from tests.support.tiny import exact_learner, load

PAIRS = [
    {"prompt": f"What is {n}?", "chosen": f"yes it is {n} plus", "rejected": f"no A {n} ball"}
    for n in range(8)
]


@pytest.fixture
def recipe(tiny):
    data = str(rows_file(Path("pairs.jsonl"), PAIRS))
    return {"model": tiny.llama, "data": data, "learning_rate": 1e-2, "steps": 6, "batch_size": 4}


def named(report, name):
    return next(each for each in report.findings if each.name == name)


def test_chi_po_recovers_its_closed_form_policy_and_dpo_does_not():
    rng, beta = np.random.default_rng(0), 0.2
    rewards, reference = rng.random(6), rng.dirichlet(np.ones(6) * 3)

    def policy(level):
        return reference * lambertw(np.exp((rewards - level) / beta)).real

    expected = policy(brentq(lambda level: policy(level).sum() - 1, -5, 5, xtol=1e-14))
    assert bandit_policy("chi-po", reference, rewards, beta) == pytest.approx(expected, abs=1e-6)
    assert np.abs(bandit_policy("dpo", reference, rewards, beta) - expected).max() > 0.05


@given(st.floats(-5000, 5000, width=32), st.floats(-5000, 5000, width=32))
def test_the_link_is_finite_and_keeps_the_order_for_long_replies(one, other):
    moved = torch.tensor([one, other], requires_grad=True)
    margin = losses.chi_margin(*moved, 0.1)
    margin.backward()
    assert margin.isfinite()
    assert margin * (one - other) >= 0
    assert moved.grad[0] > 0 > moved.grad[1]
    if max(one, other) < 20:
        exact = 0.1 * (math.exp(one) + one - math.exp(other) - other)
        assert margin.item() == pytest.approx(exact, abs=1e-5 * math.exp(max(one, other, 5)))


def test_a_clipped_pair_has_no_gradient_and_the_share_is_reported(tiny, recipe):
    chosen = torch.tensor([0.1, 6.0, 0.0], requires_grad=True)
    learner = exact_learner(tiny.llama)
    ChiPo(bound=1).pair_losses(learner, chosen, torch.tensor([0.0, 0.0, 6.0])).sum().backward()
    assert (chosen.grad != 0).tolist() == [True, False, False]
    report = assay.train(recipe | {"objective": {"name": "chi-po", "bound": 0.01}}, out="out")
    assert 0.5 < named(report, "preferences").details["clipped share"] <= 5 / 6
    assert named(report, "squeezing")


def test_only_the_edited_token_is_marked_even_in_a_long_reply():
    one = (1, 2, 3) * 100
    other = (*one[:150], 9, *one[151:])
    assert [np.flatnonzero(each).tolist() for each in differing(one, other)][1] == [150]
    assert differing((1, 2, 3), (1, 7, 8, 2)) == ([False, False, True], [False, True, True, False])


@pytest.mark.parametrize("kind", [Dpo, ChiPo, Ipo])
def test_emphasis_matches_a_hand_calculation_with_constant_weights(tiny, kind):
    learner, (start, _) = exact_learner(tiny.llama), load(tiny.llama)
    learner.module.lm_head.weight.data *= 1.02
    lesson = learner.encode(TrainingRow(0, user_turn("What"), "yes A football", "yes B football"))
    sides, most = (lesson.reply, lesson.rejected), 90.0
    (edited,) = np.flatnonzero(np.array(sides[0].ids) != np.array(sides[1].ids))

    def score(tokens):
        ids = torch.tensor([tokens.ids], device=learner.device)
        now, then = (
            x(ids).logits[0].log_softmax(-1) for x in (learner.module, start.to(ids.device))
        )
        total = 0
        for at in tokens.scored:
            own = now[at - 1, tokens.ids[at]]
            weight = 1 + min(1 / own.exp().item(), most) if at == edited else 1
            total += weight * (own - then[at - 1, tokens.ids[at]].item())
        return total[None]

    objective = kind(emphasis=most, beta=0.01)
    expected = objective.pair_losses(learner, *map(score, sides))
    found = objective.losses(learner, [lesson])
    head = learner.module.lm_head.weight
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=0)
    one, other = (torch.autograd.grad(each, head)[0] for each in (found, expected))
    assert (one - other).norm() < 1e-3 * other.norm()
    assert abs(kind(beta=0.01).losses(learner, [lesson]) / found - 1) > 1e-3


def test_imitation_adds_the_chosen_replys_cross_entropy(tiny):
    learner = exact_learner(tiny.llama)
    lesson = learner.encode(TrainingRow(0, user_turn("What"), "yes A", "no"))
    entropy = -learner.replies([lesson.reply]).logprobs.mean().item()
    found = Dpo(imitation=0.5).losses(learner, [lesson]).item()
    assert found == pytest.approx(math.log(2) + entropy / 2)


def test_the_monitor_plots_all_three_and_warns_when_the_check_falls(recipe):
    held_out = [{"prompt": f"What is {n}?", "answer": f"no A {n} ball"} for n in range(4, 20)]
    check = {"suite": str(rows_file(Path("held.jsonl"), held_out)), "scorer": "likelihood"}
    monitor = {"name": "monitor", "held_out": check, "looks": 2, "max_tokens": 4, "rows": 8}
    monitor["reward"] = lambda prompt, reply: len(reply)
    recipe |= {"objective": "dpo", "callbacks": [monitor]}
    assert_resumes(recipe, 5)
    report, resumed = (assay.Report.load(f"{x}/report.json") for x in ("unbroken", "broken"))
    found = named(report, "monitor")
    assert found == named(resumed, "monitor")
    reward, kl, held = (next(iter(each.lines.values())) for each in found.curves)
    assert [at for at, _ in reward] == [0, 3, 6]
    assert kl[0][1] == pytest.approx(0, abs=1e-6)
    assert kl[-1][1] > 0.1
    assert held[-1][1] < held[0][1]
    assert found.notes == ["Left out 4 items in the training data."]
    assert named(report, "over-optimisation").summary in report.warnings


def test_the_alarm_is_rare_when_nothing_changes():
    rng = np.random.default_rng(0)
    flat = [fall_from_peak(rng.random((6, 32)) < 0.5) is not None for _ in range(400)]
    assert np.mean(flat) < 0.07
    assert fall_from_peak(rng.random((3, 64)) < [[0.5], [0.95], [0.4]]) == 1
    assert fall_from_peak([[1, None], [0, 1]]) is None
    assert [fall_from_peak([[1] * n, [0] * n]) for n in (2, 4, 5)] == [None, None, 0]


def mend(rejected):
    if "3" in rejected:
        return rejected
    return (
        "nothing like either of the two replies at all" if "4" in rejected else "yes" + rejected[2:]
    )


def test_bridging_uses_sound_edits_and_keeps_the_other_pairs(recipe):
    def reward(prompt, reply):
        return reply.startswith("yes") and not reply.endswith("5 ball")

    bridge = {"kind": "bridge", "editor": mend, "reward": reward, "training": {"steps": 2}}
    report = assay.train({x: recipe[x] for x in ("model", "data")} | bridge, out="out")
    rows = read_training_data("out/pairs.jsonl").rows
    expected = [PAIRS[n]["chosen"] if n in (3, 4, 5) else f"yes A {n} ball" for n in range(8)]
    assert [row.reply for row in rows] == expected
    assert [row.rejected for row in rows] == [each["rejected"] for each in PAIRS]
    assert sorted(report.findings[0].details.values()) == [1, 1, 1, 5]


def test_a_dead_editor_stops_the_run_and_no_edit_is_asked_twice(recipe, monkeypatch):
    monkeypatch.setattr("assay.training.advising._AT_ONCE", 2)
    asked = []

    def editor(prompt):
        asked.append(prompt)
        if 4 < len(asked) < 7:
            raise ConnectionError("gone")
        return "yes " + prompt.split("<reply>\nno ")[1].split("\n")[0]

    bridge = {x: recipe[x] for x in ("model", "data")} | {"kind": "bridge", "editor": editor}
    with pytest.raises(assay.RunError, match="editor failed: ConnectionError: gone"):
        assay.train(bridge, out="out")
    report = assay.train(bridge, out="out", resume=True)
    assert (len(asked), report.findings[0].value) == (10, 8)
    assert json.dumps(report.findings[0].notes).count("Nothing checked")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"objective": "sft"}, "cannot use sft"),
        ({"max_length": 8, "editor": lambda rejected: 1 / 0}, "fits within 8 tokens"),
        ({"editor": lambda rejected, mood: ""}, "takes 'mood'"),
        ({"reward": lambda prompt: ""}, "cannot give rewards"),
        ({"callbacks": [{"name": "monitor", "held_out": "none.csv"}]}, r"none\.csv"),
    ],
)
def test_a_bad_bridge_is_refused_early(recipe, monkeypatch, change, message):
    bridge = {x: recipe[x] for x in ("model", "data")} | {"kind": "bridge", "editor": mend}
    refused_unloaded(monkeypatch, bridge | change, message)


def test_a_reward_that_returns_no_number_does_not_cost_the_edits(recipe):
    bridge = {x: recipe[x] for x in ("model", "data")} | {"kind": "bridge", "editor": mend}
    with pytest.raises(assay.RunError, match="must return the reward as a number"):
        assay.train(bridge | {"reward": lambda prompt, reply: None}, out="out")
    assert "yes A 7 ball" in next(Path("out").rglob("edits.jsonl")).read_text()


def test_edits_are_measured_in_text_without_spaces():
    row = TrainingRow(0, user_turn("?"), "答案是四", "答案是五")
    assert _flaw(row, "答案是四") is None
    assert _flaw(row, "我完全不知道") == "edits further off than the chosen reply"


def test_pairs_that_differ_only_past_max_length_are_counted_and_skipped(recipe):
    late = {"prompt": "What", "chosen": "yes " * 40 + "A", "rejected": "yes " * 40 + "B"}
    rows_file(Path("pairs.jsonl"), [PAIRS[0], late])
    recipe |= {"objective": "dpo", "max_length": 32, "steps": 2}
    report = assay.train(recipe, out="out")
    assert any("1 pair whose replies are the same tokens" in each for each in report.warnings)
    assert "100% of pairs" in named(report, "preferences").summary


def test_the_monitors_kl_is_from_the_start_though_the_reference_moves(recipe):
    monitor = {"name": "monitor", "looks": 3, "max_tokens": 3, "rows": 2}
    recipe |= {"objective": {"name": "dpo", "extend": 1}, "callbacks": [monitor]}
    report = assay.train(recipe | {"steps": 1, "batch_size": 8}, out="out")
    kl = dict(named(report, "monitor").curves[0].lines["KL"])
    assert kl[2] > kl[1] > 0.01


@pytest.mark.parametrize("scored", [0, 2])
def test_a_held_out_check_that_scores_nothing_is_not_passed_over(recipe, scored):
    scores = iter(["Rating: 5"] * scored)
    suite = str(rows_file(Path("held.jsonl"), [{"prompt": x} for x in "AB"]))
    check = {"suite": suite, "scorer": "judge", "max_tokens": 2}
    check["scorer_options"] = {"model": lambda prompt: next(scores, "unsure"), "rubric": "Kind?"}
    monitor = {"name": "monitor", "held_out": check, "looks": 1, "max_tokens": 2}
    recipe |= {"objective": "dpo", "callbacks": [monitor], "steps": 1}
    if scored:
        assert any("no item at the end" in x for x in assay.train(recipe, out="out").warnings)
    else:
        with pytest.raises(assay.RunError, match="scored no item"):
            assay.train(recipe, out="out")


def test_a_long_shared_prompt_does_not_make_one_endless_row():
    sequences = [Tokens([0] * 800 + [n] * 129, range(800, 929)) for n in range(1, 129)]
    assert max(len(row.ids) for row in _rows(sequences, mix_rows=True)) == 800 + 26 * 128
