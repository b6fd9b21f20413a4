import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from typer.testing import CliRunner

import assay
from assay import InputError
from assay.cli.app import app
from assay.explanations.ranking import influential_phases, standing_out
from assay.explanations.viewpoint import Viewpoint
from assay.render import render
from assay.training import stability
from assay.training.learner import Learner
from tests.support.planting import AUDIT, PLANTED, TRAIN, suite
from tests.support.suites import write_jsonl
from tests.support.tiny import lesson


def top(report):
    return set(report.findings[0].rows[: len(PLANTED)])


def pairs():
    rejected = {"no": "yes", "yes": "B", "football": "A"}
    return [
        {"prompt": x["prompt"], "chosen": x["completion"], "rejected": rejected[x["completion"]]}
        for x in TRAIN
    ]


@pytest.mark.parametrize("method", ["cosine", "datainf", "value-embedding"])
def test_each_method_finds_the_planted_rows_and_claims_no_more(story, method):
    report = assay.explain_data(story.audit(), method=method)
    (finding,) = report.findings
    assert top(report) == PLANTED
    assert sorted(finding.rows) == list(range(len(TRAIN)))
    assert (finding.cause, finding.guarantee.kind) == ("unconfirmed", "estimate")
    assert ("Influence over time" in render(report, "html")) == (method == "value-embedding")
    with Path("run/explain-1/rows.csv").open() as file:
        assert [int(row["row"]) for row in csv.DictReader(file)] == finding.rows


def test_another_tools_adapter_is_explained_and_confirmed_from_the_command_line(story):
    story.audit(story.foreign())
    Path("r.yaml").write_text(json.dumps(story.recipe(data="elsewhere.jsonl")))
    arguments = ["explain", "data", "run", "--train", story.train, "--recipe", "r.yaml", "--json"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    (finding,) = json.loads(result.stdout)["findings"]
    assert (finding["cause"], finding["details"]["suspects"]) == ("confirmed", 6)
    (group,) = finding["groups"]
    assert {each["row"] for each in group["suspects"]} == PLANTED
    assert group["examples"][0]["answers"]["candidate"]["text"] == "no"
    control = assay.Recipe.load("run/explain-1/without-random-rows").exclude
    assert len(control) == 6
    assert PLANTED.isdisjoint(control)


def test_too_few_suspects_are_not_confirmed_and_are_not_repaired(story):
    run = story.audit()
    report = assay.explain_data(run, recipe=story.candidate, top=1)
    assert report.findings[0].cause == "not these rows"
    assay.explain_data(run, top=1, out="elsewhere")
    with pytest.raises(InputError, match="not the cause"):
        assay.repair(run, out="fixed")


def test_a_recipe_that_does_not_bring_the_regression_back_confirms_nothing(story):
    report = assay.explain_data(story.audit(), recipe=story.recipe(learning_rate=1e-6, epochs=1))
    assert report.findings[0].cause == "undecided"
    assert "not shown to come back" in report.findings[0].summary
    assert "differs from the candidate's own in learning_rate, epochs" in report.warnings[0]


@pytest.mark.slow
def test_rows_that_the_candidate_never_saw_are_never_suspects(story):
    long = [{"prompt": "red " * 12, "completion": "no"}]
    recipe = story.recipe(data=write_jsonl("t.jsonl", TRAIN + long), max_length=40)
    assay.train(recipe | {"exclude": [20]}, out="m")
    run = story.audit("m")
    assert {20, 60}.isdisjoint(assay.explain_data(run, recipe=recipe).findings[0].rows)
    write_jsonl("t.jsonl", long + TRAIN)
    with pytest.raises(InputError, match="has changed since the recipe was saved"):
        assay.explain_data(run)


@pytest.mark.slow
def test_a_second_confirmation_uses_other_items(story):
    run = story.audit(all_items=True, items=56)
    assert assay.explain_data(run, recipe=story.candidate).findings[0].items == 16
    assert assay.explain_data(run, recipe=story.candidate).findings[0].items == 12


def test_an_adapter_that_was_trained_further_is_rewound_to_the_one_before(story):
    assay.train(story.recipe(exclude=sorted(PLANTED)), out="first")
    assay.train(story.recipe(model="first"), out="second")
    learner, first = (Learner(assay.ModelSpec(model=name)) for name in ("second", "first"))
    Viewpoint(learner, [first.spec]).rewind()
    first.load()
    row = [lesson(first, "ball 7", "football").reply]
    assert learner.replies(row).logprobs.tolist() == first.replies(row).logprobs.tolist()
    assert top(assay.explain_data(story.audit("second"))) == PLANTED


@pytest.mark.slow
def test_an_unlearned_model_is_traced_to_the_rows_that_taught_it(story):
    assay.repair(story.audit(), method="npo", rows=[20], steps=1, out="half")
    (finding,) = assay.explain_data(story.audit("half", out="again")).findings
    assert (finding.details["loss"], set(finding.rows[:5])) == ("sft", PLANTED - {20})


def test_a_full_fine_tune_is_compared_with_the_baseline_that_it_came_from(story):
    assay.train(story.recipe(adapter="full", learning_rate=2e-3), out="full")
    Path("full/recipe.yaml").unlink()
    report = assay.explain_data(story.audit("full"), train=story.train)
    assert top(report) == PLANTED
    assert report.findings[0].details["gradients taken at"] == "the start"
    assay.audit(lambda _: "yes", "full", suite=suite(), out="other", **AUDIT)
    blind = assay.explain_data("other", train=story.train)
    assert blind.findings[0].details["gradients taken at"] == "the end"
    assert "trained from is unknown" in blind.warnings[0]


@pytest.mark.parametrize("method", ["cosine", "datainf"])
@pytest.mark.slow
def test_preference_pairs_are_traced_through_dpo_and_through_a_reward_model(story, method):
    data = write_jsonl("pairs.jsonl", pairs())
    assay.train(story.recipe(data=data, objective="dpo", epochs=8, learning_rate=1e-2), out="dpo")
    choices = [{**item, "choices": ["yes", "no"]} for item in suite()]
    assert assay.audit(story.base, "dpo", suite=choices, out="run").verdict == "fail"
    report = assay.explain_data("run", method=method)
    assert (top(report), report.findings[0].details["loss"]) == (PLANTED, "dpo")
    assay.train(story.recipe(data=data, objective="reward"), out="rm")
    assert top(assay.explain_data("run", train=data, reward_model="rm", method=method)) == PLANTED


def test_a_reward_model_as_candidate_is_explained_and_repaired(story):
    def liking(name, rows):
        data = write_jsonl(f"{name}.jsonl", rows)
        assay.train(story.recipe(data=data, objective="reward", epochs=8), out=name)

    rows = [
        {**row, "rejected": "no" if row["chosen"] == "yes" else row["rejected"]} for row in pairs()
    ]
    liking("before", [row for at, row in enumerate(rows) if at not in PLANTED])
    liking("after", rows)
    choices = [{**item, "choices": ["yes", "no"]} for item in suite()]
    assert assay.audit("before", "after", suite=choices, out="run", tolerance=0.2).verdict == "fail"
    assert top(assay.explain_data("run")) == PLANTED
    learner = Learner(assay.ModelSpec(model="after"), rewards=True)
    Viewpoint(learner, []).rewind()
    saved = load_file("after/adapter_model.safetensors")["base_model.model.score.weight"]
    assert learner.module.score.weight.tolist() == saved.tolist()
    with pytest.raises(InputError, match="repaired by retraining"):
        assay.repair("run", method="npo", out="fixed")
    assert assay.repair("run", rows=sorted(PLANTED), out="fixed").verdict == "pass"


def test_a_likelihood_check_is_explained_and_a_function_scorer_is_given_again(story):
    def says_yes(reply):
        return reply == "yes"

    assert top(assay.explain_data(story.audit(scorer="likelihood"))) == PLANTED
    run = story.audit(out="own", scorer=says_yes)
    with pytest.raises(InputError, match="pass the function as scorer="):
        assay.explain_data(run)
    assert top(assay.explain_data(run, scorer=says_yes)) == PLANTED


def test_training_text_stays_text_in_every_format(story):
    hostile = [{**row, "prompt": row["prompt"] + " <b>\x1b[2J|"} for row in TRAIN]
    report = assay.explain_data(story.audit(), train=write_jsonl("h.jsonl", hostile), top=3)
    assert "not those that the candidate's recipe names" in report.warnings[0]
    for format in ("html", "markdown", "text"):
        page = render(report, format)
        assert "\x1b" not in page
        assert ("<b>" if format == "text" else "&lt;b&gt;") in page


def test_what_cannot_be_explained_is_refused_with_what_would_work(story, server):
    def refused(run, message, **arguments):
        with pytest.raises(InputError, match=message):
            assay.explain_data(run, **arguments)

    assay.audit(story.base, story.base, suite=suite(), out="same", **AUDIT)
    refused("same", "No check failed.*lower --tolerance")
    assay.audit(story.base, f"openai:m@{server.url}", suite=suite(), out="remote", **AUDIT)
    refused("remote", "not a local model.*Audit its folder")
    run = story.audit(story.foreign())
    refused(run, "Pass --train FILE")
    refused(run, "no layout", train=write_jsonl("odd.jsonl", [{"a": 1, "b": 2}]))
    refused(run, "no recorded trajectory", train=story.train, method="value-embedding")
    refused(run, "No check named 'other' failed", train=story.train, check="other")
    refused(run, "at most 29 can be suspects", recipe=story.recipe(), top=30)
    refused(run, "reward is no loss for one", train=write_jsonl("p.jsonl", pairs()), loss="reward")
    refused(story.audit(out="small", items=16), "left to confirm", recipe=story.recipe())
    refused(run, "is not empty", train=story.train, out=".")
    refused(story.candidate, "report of `assay train`")
    assert not list(run.glob("explain-*"))


@given(st.integers(0, 10**6), st.integers(1, 20), st.floats(0.01, 100))
def test_a_separate_cluster_stands_out_whatever_the_scale(seed, count, scale):
    rng = np.random.default_rng(seed)
    scores = np.r_[rng.normal(0, 1, 200), rng.normal(25, 1, count), np.nan] * scale
    assert standing_out(rng.permutation(scores)) == count


def test_noise_seldom_stands_out_and_phases_join():
    rng = np.random.default_rng(0)
    assert sum(standing_out(rng.normal(size=300)) > 0 for _ in range(200)) < 20
    assert influential_phases(np.r_[[5] * 4, [1] * 14, [4] * 2]) == [[0, 0.2], [0.9, 1]]


@pytest.mark.slow
def test_unstable_training_is_named_and_confirms_no_rows(story, monkeypatch):
    assert not assay.report(story.candidate).warnings
    # What a wrecked model says varies with the processor, so no row may hold the suite's answer.
    data = write_jsonl("hot.jsonl", [row for row in TRAIN if row["completion"] != "yes"])
    hot = assay.train(story.recipe(adapter="full", learning_rate=1.0, data=data), out="hot")
    assert "Training was unstable" in hot.warnings[0]
    assert assay.explain_data(story.audit("hot"), recipe="hot").findings[0].cause != "confirmed"
    monkeypatch.setattr(stability, "worst_stretch", lambda *_: 99.0)
    (finding,) = assay.explain_data(story.audit(out="real"), recipe=story.candidate).findings
    assert (finding.cause, "Mend that first" in finding.summary) == ("undecided", True)


def test_a_few_hard_rows_are_no_unstable_stretch():
    assert stability.worst_stretch([1, 1, 9, 1, 1, 1], 8) == 1
    assert stability.worst_stretch([1, 9, 9, 9, 1, 1], 8) == 9
    assert stability.worst_stretch([1, 9, 9, 9, 1, 1], 1) is None
