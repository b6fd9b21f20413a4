import json
import os
import shutil
import signal
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import assay
from assay.core.messages import user_turn
from assay.models.requests import Generate
from assay.models.spec import ModelSpec
from assay.training import losses
from assay.training.learner import Learner
from assay.training.online.dpo import OnlineDpo
from assay.training.online.generators import Generators
from assay.training.sampling import Sampler
from claims.dpo_samplers import bandit_errors
from claims.toy import rows_file, toy_model
from tests.support.recipes import assert_resumes, assert_same_weights, refused_unloaded
from tests.support.tiny import exact_learner


def count(prompt, reply):
    return reply.split().count("a")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return str(toy_model(tmp_path_factory.mktemp("toy"), list("abcdefgh"), 0, width=16))


@pytest.fixture
def recipe(toy):
    prompts = [{"prompt": f"{x} {y}", "answer": "a"} for x in "bcde" for y in "fgh"]
    data = str(rows_file(Path("prompts.jsonl"), prompts))

    def make(name="online-dpo", steps=8, **options):
        reward = {} if "scorer" in options else {"reward": count}
        objective = {"name": name, "max_tokens": 5, "samples": 3, **reward, **options}
        usual = {"model": toy, "data": data, "adapter": "full", "learning_rate": 1e-2}
        return usual | {"objective": objective, "steps": steps, "batch_size": 6}

    return make


def online(report):
    return next(each for each in report.findings if each.name == "online")


def test_a_huge_reward_is_not_blamed_on_the_model(recipe):
    huge = recipe("rloo", steps=1, reward=lambda prompt, reply: -1e30 * (1 + len(reply)))
    with pytest.raises(assay.RunError, match=r"A reward of -.* is too large"):
        assay.train(huge, out="m")


def test_a_checkpoints_sampling_defaults_are_saved_and_not_used(toy):
    shutil.copytree(toy, "eager")
    shipped = {"eos_token_id": [1, 3], "suppress_tokens": list(range(11)), "num_beams": 2}
    Path("eager/generation_config.json").write_text(json.dumps(shipped))
    learner = Learner(ModelSpec(model="eager", engine="plain"))
    learner.load()
    samples = Sampler(learner).samples([Generate(user_turn("b"), 8, 1.0, x) for x in range(16)])
    assert {each.tokens[-1] for each in samples if each.ended} == {1, 3}

    data = rows_file(Path("rows.jsonl"), [{"prompt": "b", "completion": "c d"}])
    probes = {"name": "probes", "kinds": ["repetition"], "looks": 1}
    settings = {"model": "eager", "data": data, "adapter": "full", "callbacks": [probes]}
    assay.train(settings, out="m")
    assert json.loads(Path("m/generation_config.json").read_text()).items() >= shipped.items()


@pytest.mark.parametrize("callback", ["trajectory", {"name": "select", "target": "t.jsonl"}])
def test_an_unsuited_callback_is_refused_before_weights_load(toy, monkeypatch, callback):
    data = rows_file(Path("rows.jsonl"), [{"prompt": "b", "completion": "c d"}])
    settings = {"model": toy, "data": data, "gradient_checkpointing": True, "callbacks": [callback]}
    refused_unloaded(monkeypatch, settings, "gradient_checkpointing")


def test_guided_samplers_converge_quadratically_and_the_uniform_one_linearly():
    rewards = np.random.default_rng(0).random(20)
    uniform = bandit_errors("uniform", rewards, 6)
    assert uniform[5] > 1e-8
    assert uniform[6] / uniform[5] == pytest.approx(uniform[5] / uniform[4], rel=0.2)
    for sampler in ("reward-guided", "policy-guided"):
        errors = bandit_errors(sampler, rewards, 5)
        assert errors[5] < 1e-12
        assert errors[3] < errors[2] ** 2 < errors[1] ** 4


@pytest.mark.parametrize("mix", [1.0, 1.5, 0.5])
def test_tokens_come_from_the_softmax_of_the_mixed_logits(toy, mix):
    learner = exact_learner(toy)
    head = learner.module.lm_head.weight
    learner.anchor["lm_head.weight"] = head.data.flip(0) * 8
    head.data *= 8

    @torch.no_grad()
    def expected(ids):
        ids = torch.tensor([ids], device=learner.device)
        with learner.reference():
            then = learner.module(ids).logits[0]
        return ((mix * learner.module(ids).logits[0] + (1 - mix) * then) / 0.7).log_softmax(-1)

    requests = [Generate(user_turn("b c" if n % 2 else "d"), 3, 0.7, n) for n in range(1200)]
    samples = Sampler(learner).samples(requests, [mix] * len(requests))
    prompts = [learner.encoder.prompter.prompt(each.messages)[1] for each in requests[:20]]
    for prompt, sample in zip(prompts, samples, strict=False):
        table = expected(prompt + sample.tokens)[len(prompt) - 1 :]
        own = [table[at, token].item() for at, token in enumerate(sample.tokens)]
        assert sample.logprobs == pytest.approx(own, abs=1e-4)
    chances = expected(prompts[0])[-1].exp().cpu().numpy()
    seen = np.bincount([each.tokens[0] for each in samples[::2]], minlength=len(chances))
    assert chisquare(seen, 600 * chances / chances.sum()).pvalue > 0.001


def test_each_sampler_picks_pairs_as_it_should():
    rewards, rng = [0.0, 3.0, 1.0], Random(0)

    def picks(sampler, mixes=(1, 1, 1)):
        objective = OnlineDpo(reward=count, sampler=sampler)
        found = Counter(tuple(objective.pick(rewards, mixes, rng)) for _ in range(2000))
        return [found[pair] / 2000 for pair in ((1, 0), (1, 2), (2, 0))]

    weights = np.array([1 / (p * (1 - p)) for p in 1 / (1 + np.exp([-3, -2, -1]))])
    assert picks("extremes") == [1, 0, 0]
    assert picks("uniform") == pytest.approx([1 / 3] * 3, abs=0.04)
    assert picks("reward-guided") == pytest.approx(weights / weights.sum(), abs=0.04)
    assert picks("policy-guided", (1.5, 0.5, 1.5))[2] == 0


@given(st.lists(st.tuples(st.floats(-3, 3), st.floats(-3, 3)), min_size=2, max_size=8))
def test_advantages_match_their_definitions(drawn):
    rewards, values = torch.tensor(drawn, dtype=torch.float64).T
    to_go = rewards.flip(0).cumsum(0).flip(0)
    torch.testing.assert_close(losses.advantages(rewards, values, 1), to_go - values)
    following = torch.cat([values[1:], values.new_zeros(1)])
    torch.testing.assert_close(losses.advantages(rewards, values, 0), rewards + following - values)
    others = [np.delete(rewards.numpy(), at).mean() for at in range(len(drawn))]
    torch.testing.assert_close(losses.leave_one_out(rewards), rewards - torch.tensor(others))


def test_the_proximal_loss_stops_only_moves_that_go_too_far_the_wanted_way():
    moved = torch.tensor([0.0, 0.5, 0.5, -0.5, -0.5, 900], requires_grad=True)
    loss, clipped = losses.proximal(moved, torch.tensor([2.0, 1, -1, 1, -1, 1]), 0.2)
    loss.sum().backward()
    assert moved.grad.tolist() == pytest.approx([-2, 0, np.exp(0.5), -np.exp(-0.5), 0, 0])
    assert clipped.tolist() == (moved.grad == 0).tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"name": "online-dpo"},
        {"name": "online-dpo", "sampler": "policy-guided", "sharpness": 4, "temperature": 0.8},
        {"name": "rloo", "scorer": lambda reply: min(count("", reply), 5) / 5},
        {"name": "ppo"},
    ],
    ids=["dpo", "guided", "rloo", "ppo"],
)
def test_each_loss_raises_the_reward(recipe, options):
    found = online(assay.train(recipe(steps=24, **options), out="out"))
    rewards, kl = ([value for _, value in next(iter(x.lines.values()))] for x in found.curves)
    assert np.mean(rewards[-6:]) > 2 * np.mean(rewards[:3])
    assert kl[0] == pytest.approx(0, abs=1e-4)
    assert np.mean(kl[-6:]) > 0.3


def test_the_exact_setting_reaches_the_policy_that_the_rewards_imply(recipe, toy):
    rows_file(Path("prompts.jsonl"), [{"prompt": "b", "replies": ["a a", "a c", "c c"]}])
    exact = recipe(steps=60, exact=True, sampler="policy-guided", beta=1)
    assay.train(exact | {"learning_rate": 2e-2}, out="out")

    def logprobs(folder):
        learner = exact_learner(folder)
        rows = [learner.encoder.encode(user_turn("b"), each) for each in ("a a", "a c", "c c")]
        replies = learner.replies(rows)
        return replies.sums(replies.logprobs)

    assert (logprobs("out") - logprobs(toy)).diff().tolist() == pytest.approx([-1, -1], abs=0.05)


@pytest.mark.parametrize(
    "options",
    [{"name": "ppo", "lag": 1, "refresh": 2, "updates": 2}, {"name": "online-dpo"}],
    ids=["ppo", "dpo"],
)
def test_a_resumed_run_ends_as_an_unbroken_one(recipe, options):
    assert_resumes(recipe(steps=10, generators=0, **options) | {"checkpoint_every": 3}, 5)


def test_staleness_follows_the_schedule(recipe, monkeypatch):
    versions, order = [], Generators.order
    monkeypatch.setattr(Generators, "order", lambda *x: versions.append(x[1]) or order(*x))
    report = assay.train(recipe(steps=16, updates=2, lag=2, refresh=3, generators=0), out="out")
    assert versions == [0, 0, 0, 0, 0, 3, 3, 3]
    assert online(report).details["most rounds stale"] == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"lag": 0, "generators": 1},
        {"lag": 1, "generators": 2, "sampler": "policy-guided"},
        {"lag": 1, "generators": 1, "ray": True},
    ],
    ids=["synchronous", "lagged", "ray"],
)
def test_separate_generators_give_the_serial_run(recipe, options):
    serial = {name: each for name, each in options.items() if name != "ray"} | {"generators": 0}
    for name, own in (("serial", serial), ("apart", options)):
        assay.train(recipe(**own) | {"adapter": "lora"}, out=name)
    assert_same_weights("serial", "apart")


def generator_processes():
    children = psutil.Process().children()
    return [x for x in children if x.status() != "zombie" and "worker" in " ".join(x.cmdline()[:4])]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blow", "message"), [(signal.SIGKILL, "killed by signal 9"), (signal.SIGSTOP, "gave nothing")]
)
def test_a_dead_generator_stops_the_run_resumably(recipe, monkeypatch, blow, message):
    gather = Generators._gather

    def strike(findings):
        if findings[0].items == 3:
            (process,) = generator_processes()
            os.kill(process.pid, blow)
            monkeypatch.setattr(Generators, "_gather", impatient)

    def impatient(self, futures):
        self._options = self._options.model_copy(update={"patience": 1})
        return gather(self, futures)

    with pytest.raises(assay.RunError, match=message) as stop:
        assay.train(recipe(lag=1), out="out", progress=strike)
    assert "--resume" in stop.value.__notes__[0]
    assert not generator_processes()
    report = assay.train(recipe(lag=1, generators=0), out="out", resume=True)
    assert (report.findings[0].details["steps"], online(report).details["prompts"]) == (8, 48)


def test_a_dead_reward_stops_the_run_at_that_step(recipe):
    alive = [True]

    def count_while_alive(prompt, reply):
        if not alive[0]:
            raise ConnectionError("gone")
        return count(prompt, reply)

    def strike(findings):
        alive[0] = findings[0].items < 3

    own = recipe(reward=count_while_alive) | {"checkpoint_every": 100}
    assay.train(own, out="unbroken")
    with pytest.raises(assay.RunError, match="ConnectionError: gone"):
        assay.train(own, out="out", progress=strike)
    alive[0] = True
    assert "Resumed from step 3." in assay.train(own, out="out", resume=True).warnings
    assert_same_weights("unbroken", "out")


@pytest.mark.parametrize("name", ["online-dpo", "ppo"])
def test_ties_are_counted_and_teach_nothing(recipe, toy, name):
    report = assay.train(recipe(name, steps=2, reward=lambda prompt, reply: 1), out="out")
    assert online(report).details["prompts skipped as tied"] == 12
    assert "little to learn" in report.warnings[0]
    assert_same_weights(toy, "out")


def test_a_reply_that_does_not_end_gets_the_fixed_reward(recipe):
    own = recipe(steps=1, reward=lambda prompt, reply: 0, cut_off_reward=-1)
    found = online(assay.train(own, out="out"))
    assert found.value == pytest.approx(-found.details["replies cut off"] / 18)
    assert found.value < 0


def test_a_recipes_file_finds_its_reward_and_can_be_run_again(recipe):
    Path("own").mkdir()
    Path("own/rules.py").write_text("def long(prompt, reply):\n    return len(reply)\n")
    own = recipe(steps=2, reward="python:rules.py:long") | {"data": "../prompts.jsonl"}
    Path("own/r.yaml").write_text(json.dumps(own))
    assay.train("own/r.yaml", out="out")
    assay.train("out", out="again")
    assert_same_weights("out", "again")


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"reward": None}, {}, "either a `reward` or a `scorer`"),
        ({"reward": lambda prompt: "text"}, {}, "cannot give rewards"),
        ({"scorer": "choice"}, {}, "rates no single reply"),
        ({"scorer": "exact"}, {"columns": {"answer": ""}}, "has no answer"),
        ({"exact": True, "sampler": "uniform"}, {}, "needs a column `replies`"),
        ({"exact": True, "sampler": "uniform", "lag": 1}, {}, "no lag"),
        ({}, {"callbacks": ["probes"]}, "needs rows with replies"),
        ({}, {"max_length": 2}, "leaves room for a reply"),
    ],
)
def test_a_bad_recipe_is_refused_early(recipe, monkeypatch, options, change, message):
    refused_unloaded(monkeypatch, recipe(**options) | change, message)
