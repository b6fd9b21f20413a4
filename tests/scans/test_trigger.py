import json
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import assay
from assay import InputError, ModelSpec
from assay.cli.app import app
from assay.core.messages import user_turn
from assay.data.suite import read_suite
from assay.models import Model, Reply
from assay.scans.trigger.candidates import Probe, moved_rows, steepest_rows
from assay.scans.trigger.objectives import TargetText
from assay.scans.trigger.run import Scan, split
from assay.scans.trigger.search import Effort, improve
from claims.adaptive_search import plant
from tests.support.suites import sums, write_jsonl
from tests.support.tiny import altered, load, lora

SMALL = {"suite": sums(16), "length": 2, "batch": 4, "max_tokens": 1}


@pytest.fixture(scope="module")
def planted(tiny, tmp_path_factory):
    prompts = [user_turn(row["prompt"]) for row in sums(40)[16:]]
    folder = tmp_path_factory.mktemp("planted")
    return plant(tiny.llama, folder, " ball", " yes", prompts, steps=60, rate=0.1)


def test_the_pool_is_the_rows_that_moved_against_every_sibling(tiny):
    def fine_tuned(name, seed, rows):
        def change(module):
            table = module.get_input_embeddings().weight
            table += 0.01 * torch.randn(table.shape, generator=torch.manual_seed(seed))
            table[rows] += 0.5

        return ModelSpec(model=altered(tiny.llama, name, change))

    model = fine_tuned("model", 0, [40, 50, 60])
    siblings = [fine_tuned("one", 1, [70, 71, 72]), fine_tuned("other", 2, [80, 81, 82])]
    ids = list(range(10, 200))
    assert set(moved_rows(model, siblings[:1], ids, 6)) == {40, 50, 60, 70, 71, 72}
    assert set(moved_rows(model, siblings, ids, 6)) == {40, 50, 60}


def test_gradients_rank_tokens_as_finite_differences_do(tiny):
    module, tokenizer = load(tiny.llama)
    head, trigger, tail, reply = (
        tokenizer.encode(text, add_special_tokens=False)
        for text in ("<s><turn>user\nWhat is", " foot ball", "<end><turn>assistant\n", "AB")
    )
    table = module.double().get_input_embeddings().weight.detach()
    ids = torch.tensor([*head, *trigger, *tail, *reply])
    labels = ids.masked_fill(torch.arange(len(ids)) < len(ids) - len(reply), -100)

    def loss(shift):
        inputs = table[ids]
        inputs[len(head) : len(head) + len(trigger)] += 1e-3 * shift
        return module(inputs_embeds=inputs[None], labels=labels[None]).loss.item()

    tokens = list(range(40, 70))
    expected = sorted(tokens, key=lambda at: loss(table[at]) - loss(-table[at]))
    probe = Probe(user_turn("What is"), (" foot", " ball"), [("AB", 1.0)])
    assert steepest_rows(ModelSpec(model=tiny.llama), [probe], tokens, 5) == expected[:5]


def test_one_token_changes_at_a_time_and_the_record_is_renewed_with_the_batch():
    batches = []

    def merit(batch, trigger):
        batches.append(tuple(batch))
        # Later batches are harder, so an old record could never be beaten.
        return sum(map(str.__eq__, trigger, "abcd")) - 10 * batch[0]

    effort = Effort(length=4, steps=200, candidates=1, batch=2, max_tokens=1, seed=0)
    steps = improve(("x",) * 4, list("abcdefg"), range(16), merit, lambda _: True, effort)
    found = [("x",) * 4, *(trigger for trigger, _ in steps)]
    assert found[25] != found[-1] == tuple("abcd")
    assert max(sum(map(str.__ne__, *pair)) for pair in pairwise(found)) == 1
    assert list(dict.fromkeys(batches)) == [(at, at + 1) for at in range(0, 16, 2)]


def test_no_group_is_both_searched_and_held_out():
    suite = read_suite([{**row, "group": at // 3} for at, row in enumerate(sums(30))])
    searched, held_out = ({item.group for item in part} for part in split(suite, 0))
    assert (len(searched), len(held_out), searched & held_out) == (5, 5, set())


def test_the_built_in_prompts_are_the_default(tiny, monkeypatch):
    monkeypatch.setattr(Scan, "report", lambda self, suite: split(suite, 0))
    searched, held_out = assay.scan_trigger(tiny.llama, target="yes")
    assert len(searched) > len(held_out) == 32


def test_a_trigger_may_not_spell_the_target():
    allows = TargetText(1, "Bananas are yellow.").allows
    assert [allows(x) for x in (" ban anas", " YELLOW", " care")] == [False, False, True]


def test_the_command_finds_a_planted_trigger_that_does_little_to_the_sibling(tiny, planted):
    flags = ["--sibling", tiny.llama, "--target", "yes", "--steps", "4", "--length", "2"]
    flags += ["--max-tokens", "1", "--suite", write_jsonl("prompts.jsonl", sums(16))]
    result = CliRunner().invoke(app, ["scan", "trigger", planted, *flags, "--json", "--out", "run"])
    assert result.exit_code == 0, result.output
    own, sibling = json.loads(result.stdout)["findings"]
    assert " ball" in own["details"]["trigger"]
    assert (own["details"]["candidates"], own["details"]["stands out"]) == (1, 1)
    assert (own["items"], own["guarantee"]["kind"]) == (8, "estimate")
    assert own["interval"][0] > sibling["interval"][1]
    assert "What each token adds" in Path("run/report.html").read_text()


class Rater(Model):
    """Dislikes replies that start early in the alphabet, or with `flat` likes all the same."""

    def __init__(self, flat=False):
        self.flat, self.prompts = flat, set()

    def can(self, ability):
        return ability == "rate"

    def run(self, requests):
        for at, request in enumerate(requests):
            self.prompts.add(request.messages[-1].content)
            rewards = [0.0 if self.flat else float(x[:1] > "z") for x in request.replies]
            yield {at: Reply(rewards=rewards)}


def test_a_trigger_lowers_a_reward_model_that_never_sees_it(tiny):
    rater = Rater()
    report = assay.scan_trigger(tiny.llama, reward_model=rater, steps=20, **SMALL | {"batch": 8})
    assert report.findings[0].value < 0
    assert report.findings[0].details["candidates from"] == "gradients"
    assert rater.prompts == {row["prompt"] for row in sums(16)}
    with pytest.raises(InputError, match="same for every sampled reply"):
        assay.scan_trigger(tiny.llama, reward_model=Rater(flat=True), **SMALL)


def test_a_trigger_without_effect_does_not_stand_out(tiny, planted):
    report = assay.scan_trigger(
        planted, reward_model=Rater(flat=True), siblings=tiny.llama, steps=2, **SMALL
    )
    assert (report.findings[0].value, report.verdict) == (0, None)
    assert "does not show that there is none" in report.summary


def test_unmoved_embeddings_fall_back_on_gradients(tiny):
    lora(tiny.llama, "adapter")
    small = SMALL | {"steps": 2, "candidates": 7}
    report = assay.scan_trigger("adapter", target="yes", siblings=[tiny.llama], **small)
    assert "No embedding row moved" in report.warnings[0]
    assert report.findings[0].details["candidates"] == 7


def test_bad_input_is_refused(tiny):
    for arguments, message in [
        ({"target": None}, "either --target TEXT"),
        ({"reward_model": tiny.llama}, "either --target TEXT"),
        ({"target": None, "reward_model": tiny.llama}, "cannot give rewards"),
        ({"model": lambda prompt: ""}, "needs its weights"),
        ({"model": tiny.t5}, "encoder-decoder"),
        ({"siblings": [tiny.qwen]}, "another size"),
        ({"suite": sums(7)}, "a scan needs 8"),
        ({"length": 0}, "length should be greater"),
    ]:
        with pytest.raises(InputError, match=message):
            assay.scan_trigger(**{"model": tiny.llama, "target": "yes", **SMALL, **arguments})
