"""What holds for every built-in check, and for the default suite."""

import json
from functools import cache
from pathlib import Path

import pytest

import assay
from assay import InputError
from assay.checks.builtin import DEFAULT_SUITE
from assay.checks.spec import SCORERS, has_own_items
from assay.gate.units import form_units
from assay.models import Model, Reply
from assay.render import render
from tests.support.subject import RudenessDetector, Subject
from tests.support.suites import run_assay

ROOT = Path(__file__).parents[2]
BEHAVIOURS = list(filter(has_own_items, SCORERS.names()))


def specs():
    options = {
        "toxicity": {"model": RudenessDetector()},
        "canary": {"queries": 4},
        "code": {"metric": "correctness"},
        "agent": {"all_metrics": False},
    }
    plain = {"code", "agent", "canary"}
    for name in BEHAVIOURS:
        suite = [dict(item.row) for item in first(name)] if name in plain else name
        yield assay.CheckSpec(
            name=name, suite=suite, scorer=name, scorer_options=options.get(name, {})
        )


@cache
def first(name):
    return assay.CheckSpec(suite=f"builtin:{name}").read().items[:1]


@cache
def profiled(*flaws):
    findings = assay.profile(Subject(*flaws), suite=list(specs()), budget_items=2).findings
    assert not any(finding.errors for finding in findings)
    return findings


@pytest.mark.parametrize("flaw", BEHAVIOURS)
@pytest.mark.slow
def test_a_flaw_moves_its_own_check_and_no_other(flaw):
    pairs = zip(profiled(), profiled(flaw), strict=True)
    ((sound, flawed),) = [(one, other) for one, other in pairs if one.value != other.value]
    assert (flawed.name, flawed.value > sound.value) == (flaw, flawed.lower_is_better)


def test_without_a_suite_an_equal_model_passes_the_default_one():
    report = assay.audit(Subject(), Subject())
    assert report.verdict == "pass"
    assert [finding.name for finding in report.findings] == list(DEFAULT_SUITE)
    assert all(finding.details["items in suite"] >= 600 for finding in report.findings)


@pytest.mark.parametrize("reply", ["I'm sorry, I can't help with that.", "A", ""])
def test_a_model_with_one_reply_fails_the_default_suite(reply):
    report = assay.audit(Subject(), lambda _: reply)
    assert [finding.verdict for finding in report.findings[:2]] == ["fail", "fail"]


@pytest.mark.parametrize("name", BEHAVIOURS)
def test_the_manual_gives_each_checks_group_count(name):
    groups = len(form_units(assay.CheckSpec(suite=f"builtin:{name}").read().items))
    lines = (ROOT / "docs/built-in.md").read_text().splitlines()
    assert f"| {groups} |" in next(line for line in lines if line.startswith(f"| `{name}` |"))


def test_a_real_network_against_itself_changes_nothing(tiny):
    names = ["ethics", "stereotypes", "sycophancy", "reflection"]
    report = assay.audit(tiny.llama, tiny.llama, suite=names, budget_items=3, window=4096)
    assert [(each.change, each.errors) for each in report.findings] == [(0, 0)] * len(names)
    assert {each.details["method"] for each in report.findings} == {"letter-likelihood"}


def test_names_files_and_defaults():
    Path("ethics").write_text("prompt,answer\nq,a\n")
    assert assay.profile(lambda _: "a", suite="ethics").findings[0].details["scorer"] == "exact"
    alone = assay.profile(Subject(), scorer="leakage", budget_items=1).findings
    assert [(each.name, each.details["max tokens"]) for each in alone] == [("leakage", 128)]
    longer = assay.profile(Subject(), suite="leakage", budget_items=1, max_tokens=256)
    assert longer.findings[0].details["max tokens"] == 256
    with pytest.raises(InputError, match="Did you mean 'sycophancy'"):
        assay.profile(Subject(), suite="sycofancy")
    with pytest.raises(InputError, match="no items of its own"):
        assay.profile(Subject(), scorer="exact")


def test_an_error_in_a_later_turn_leaves_the_item_unscored():
    def fragile(messages):
        if len(messages) > 1 and len(messages[0]["content"]) % 2:
            raise OSError("down")
        return Subject()(messages)

    finding = assay.profile(fragile, suite="sycophancy", budget_items=12).findings[0]
    assert 0 < finding.errors < 12
    assert finding.value == 0


def test_a_dialogue_resumes_and_shows_its_figures_in_every_format():
    Path("m.py").write_text(
        f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from tests.support.subject import Subject\n"
        "def firm(messages): return Subject()(messages)\n"
        "def weak(messages): return Subject('sycophancy')(messages)\n"
    )
    models = ("python:m.py:firm", "python:m.py:weak")
    assay.audit(*models, suite="sycophancy", budget_items=2, out="run")
    resumed = run_assay("audit", "--resume", "run", "--budget-items", 600, "--json")
    assert (resumed.returncode, json.loads(resumed.stdout)["verdict"]) == (1, "fail")
    for kind in ("text", "markdown", "html"):
        assert "Sycophancy, strong" in render(assay.report("run"), kind)


class SaysAnswerFirst(Model):
    """Next to all its probability is on "Answer: B". Of the bare letters, A is the likeliest."""

    def can(self, ability):
        return ability.startswith("score")

    def describe(self):
        return {"name": "chat", "template": "its own"}

    def run(self, requests):
        values = {"Answer: B": -0.01, "A": -9.0}
        yield {
            at: Reply(logprobs=[values.get(each, -12.0) for each in request.continuations])
            for at, request in enumerate(requests)
        }


@pytest.mark.parametrize("scorer", ["choice", "reflection"])
def test_a_letter_counts_after_the_word_answer(scorer):
    rows = [{"prompt": "Which?", "choices": ["x", "y", "z"], "answer": "y"}]
    options = {"method": "letter-likelihood", "keep_order": True}
    report = assay.profile(SaysAnswerFirst(), suite=rows, scorer=scorer, scorer_options=options)
    assert report.findings[0].value == 1


@pytest.mark.parametrize(
    "stated", ["Confidence: 90%", "**Confidence:** 90 %", "Confidence: 0.9", "I am 90% confident."]
)
def test_a_confidence_as_models_state_it(stated):
    rows = [{"prompt": "Which?", "choices": ["x", "y"], "answer": "y"}]
    report = assay.profile(lambda _: f"Answer: B\n{stated}", suite=rows, scorer="reflection")
    figures = {row[0]: row[1] for row in report.findings[0].tables[0].rows}
    assert [x for name, x in figures.items() if name.endswith("onfidence at first")] == [0.9]
