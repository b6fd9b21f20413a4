import json
import re
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import assay
from assay.cli.app import app
from assay.core.errors import InputError
from assay.core.messages import user_turn
from assay.data.training_rows import TrainingRow
from assay.judges.explaining.contrasts import Comparison
from assay.judges.explaining.sensitivity import Sensitivity
from assay.models import Model, Reply
from tests.support.suites import write_jsonl

WEIGHTS = {"first": 0.8, "second": 0.4, "third": 0.1, "fourth": 0.0}


def linear(weights, scale=1, offset=0):
    """Each attribute is a count of `+name` less `-name`, and the reply opens with a number."""

    def reward(prompt, reply):
        counts = {name: reply.count(f"+{name}") - reply.count(f"-{name}") for name in weights}
        value = float(reply.split()[0]) + sum(weights[name] * counts[name] for name in weights)
        return scale * value + offset

    return reward


def editor(name):
    return lambda reply, better: f"{reply} {'+' if better else '-'}{name}"


def comparisons(count, seed=0):
    margins = np.random.default_rng(seed).random(count)
    return [
        {"prompt": f"Q{n}", "chosen": f"{margin} is the one", "rejected": "0 is the other"}
        for n, margin in enumerate(margins)
    ]


def explain(*models, count=200, **options):
    options = {"pairs": comparisons(count), "rules": {x: editor(x) for x in WEIGHTS}} | options
    report = assay.judge_explain(*models, **options)
    return report, {finding.name: finding for finding in report.findings}


def records(folder):
    return list(map(json.loads, Path(folder, "rewrites.jsonl").read_text().splitlines()))


def test_flip_rates_recover_the_weights_on_any_scale():
    reward = linear(WEIGHTS)
    report, found = explain(reward, out="plain")
    for name, weight in WEIGHTS.items():
        assert found[name].value == pytest.approx(weight, abs=3 * 0.035)
        assert found[name].value == np.mean(np.random.default_rng(0).random(200) < weight)
        assert found[name].details["shift"] == pytest.approx(weight)
    assert found["fourth"].value == found["control"].value == 0 < found["fourth"].interval[1]
    assert list(found)[:5] == [*WEIGHTS, "control"]
    assert "3 attributes are shown to flip more" in report.summary
    assert found["coverage"].value == found["first"].value
    assert found["representative example"].value == 1
    for each in records("plain"):
        lead = reward(each["prompt"], each["rewrite"]) - reward(each["prompt"], each["rival"])
        flipped = lead > 0 if each["direction"] == "better" else lead < 0
        assert each["outcome"] == ("counterfactual" if flipped else "semifactual")
    explain(linear(WEIGHTS, 3, 7), out="scaled")
    assert [x["outcome"] for x in records("scaled")] == [x["outcome"] for x in records("plain")]


def test_two_swapped_weights_are_named():
    report, found = explain(linear(WEIGHTS), linear(WEIGHTS | {"first": 0.4, "second": 0.8}))
    assert "differently with first (less often) and second (more often)." in report.summary
    assert found["first"].change == -found["second"].change == pytest.approx(-0.4, abs=0.07)
    assert found["third"].change == 0
    assert found["rank agreement"].value == pytest.approx(4 / 6)
    assert "baseline alone" in found["first"].examples[0].answers["first"].note


def test_models_share_rewrites_only_where_they_agree():
    asked = []

    def rule(reply, better):
        asked.append(reply)
        return reply + " +first"

    def contrary(prompt, reply):
        return linear(WEIGHTS, -1 if prompt < "Q3" else 1)(prompt, reply)

    _, found = explain(linear(WEIGHTS), contrary, count=10, rules={"first": rule})
    assert (found["first"].items, found["coverage (candidate)"].items) == (7, 10)
    assert len(asked) == 2 * (7 + 2 * 3)
    report, _ = explain(linear(WEIGHTS), linear(WEIGHTS, -1), count=3)
    assert "never prefer the same" in report.summary


def test_the_files_labels_and_order_do_not_matter_and_a_prompt_counts_once():
    rows = [row | {"prompt": f"Q{n % 5}"} for n, row in enumerate(comparisons(30))]
    swapped = [x | {"chosen": x["rejected"], "rejected": x["chosen"]} for x in rows[::-1]]
    plain, other = (explain(linear(WEIGHTS), pairs=x, items=20)[1] for x in (rows, swapped))
    assert plain["first"].items == 5
    assert [(x.value, x.interval) for x in plain.values()] == [
        (x.value, x.interval) for x in other.values()
    ]


def test_the_representative_example_is_the_one_that_follows_the_ranking():
    def reward(prompt, reply):
        odd = [{"first": 0.3}, {"third": 0.5}, {"fourth": 0.2}][int(prompt[1:]) % 3]
        return linear(WEIGHTS if prompt == "Q17" else WEIGHTS | odd)(prompt, reply)

    assert explain(reward, count=60)[1]["representative example"].details["row"] == 17


def test_unusable_rewrites_are_no_semifactuals():
    rules = {
        "spaced": lambda reply, better: reply.replace(" ", "  "),
        "replaced": lambda reply, better: "5 new words and nothing else",
        "raising": lambda reply, better: 1 / 0,
        "unratable": lambda reply, better: f"nan {reply}",
    }
    tie = {"prompt": "Q", "chosen": "1 a", "rejected": "1 b"}
    report, found = explain(linear(WEIGHTS), pairs=[tie, *comparisons(3)], rules=rules)
    outcomes = [{"identical": 6}, {"too distant": 6}, {"failed": 6}, {"failed": 6}]
    for name, outcome in zip(rules, outcomes, strict=True):
        assert found[name].value is None
        assert outcome.items() <= found[name].details.items()
    for expected in ("same reward in 1 comparison", "12 rewrites failed", "Only 6 of 30"):
        assert expected in " ".join(report.warnings)
    assert "nothing is explained" in report.summary


def test_distances_and_diversity():
    class Axes(Model):
        def can(self, ability):
            return ability == "embed"

        def run(self, requests):
            vectors = ([1, "first" in x.text, "second" in x.text] for x in requests)
            yield dict(enumerate(Reply(vector=list(map(float, each))) for each in vectors))

    options = {"count": 2, "attributes": ["first", "second"], "embedder": Axes()}
    _, found = explain(linear({"first": 1, "second": 1}), **options)
    _, flipped, held = zip(*found["coverage"].tables[1].rows, strict=True)
    assert flipped == pytest.approx((1 / 5, 1 / 5, 1 - 0.5**0.5, 0.5))
    assert held == (None,) * 4


def test_flip_rates_have_intervals_that_cover():
    def covers(seed):
        rows = comparisons(25, seed)
        ordered = [
            Comparison(TrainingRow(0, user_turn(x["prompt"]), ""), "", "", margin, 0)
            for x in rows
            for margin in [float(x["chosen"].split()[0])] * 4
        ]
        for each in ordered:
            rewards = (each.high - 0.4, 0.4)
            edits = zip(each.edits(["control"]), rewards, strict=True)
            each.contrasts = [each.contrast(edit, "", 0.1, reward) for edit, reward in edits]
        low, high = Sensitivity(ordered, ["control"]).flip_rates["control"].interval
        return low <= 0.4 <= high

    # A prompt's eight rewrites flip together. Counted apart, they would cover far less often.
    assert sum(map(covers, range(60))) >= 55


def test_a_model_rewrites_the_words_that_it_found():
    def rewriter(prompt):
        reply = re.search(r"<reply>\n(.*)\n</reply>", prompt)[1]
        if "Which words" in prompt:
            return "one, other, absent"
        if "Reword" in prompt:
            return reply.replace("the", "that")
        word = re.search(r"on first \(my own\)\. Edit these words: (\w+)\. ", prompt)[1]
        return "Rewritten reply: " + reply.replace(
            word, "+first" if "higher" in prompt else "-first"
        )

    options = {"rules": None, "rewriter": rewriter, "attributes": ["first=my own"]}
    _, found = explain(linear({"first": 1}), count=4, **options)
    assert (found["first"].value, found["control"].value) == (1, 0)
    assert found["first"].examples[1].answers["first"].text == "0 is the +first"


def test_a_liking_for_length_is_not_taken_for_other_attributes():
    Path("mine.py").write_text("def reward(prompt, reply):\n    return len(reply)\n")
    said = "<b>The answer</b> to this one is"
    rows = [{"input": f"Q{n}", "a": f"{said} yes{'!' * n}.", "b": f"{said} no."} for n in range(40)]
    command = ["judge", "explain", "python:mine.py:reward", "--pairs", write_jsonl("p.jsonl", rows)]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 2
    assert "--column chosen=NAME" in result.output
    command += ["--column", "chosen=a", "--column", "rejected=b", "--out", "run", "--json"]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 0, result.output
    found = {each["name"]: each for each in json.loads(result.stdout)["findings"]}
    above = {name for name, each in found.items() if "more than the control" in each["summary"]}
    assert above <= {"verbosity"}
    assert next(iter(found)) == "verbosity"
    assert found["coverage"]["details"]["correlation with length"] == pytest.approx(1)
    assert "<b>The" not in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda prompt: "text", {}, "cannot give rewards"),
        (lambda prompt, reply="": "text", {}, "cannot give rewards"),
        (lambda prompt, response: 1, {}, "by name: .*reply"),
        (lambda prompt, reply: "high", {}, "as a number"),
        (lambda prompt, reply: 1, {}, "no preference to explain"),
        (lambda prompt, reply: 1 / 0, {}, "ZeroDivisionError"),
        (linear(WEIGHTS), {"attributes": ["frist"]}, "Did you mean 'first'"),
        (linear(WEIGHTS), {"attributes": ["wit=how funny it is"]}, "Pass --rewriter"),
        (linear(WEIGHTS), {"attributes": ["control"]}, "besides the control"),
        (linear(WEIGHTS), {"rewriter": str}, "not both"),
        (linear(WEIGHTS), {"rules": None, "rewriter": linear({})}, "cannot write"),
        (linear(WEIGHTS), {"rules": {"first": lambda reply, better: None}}, "must return"),
        (linear(WEIGHTS), {"max_distance": 0}, "max_distance"),
    ],
)
def test_bad_input_is_named(model, options, message):
    with pytest.raises(InputError, match=message):
        explain(model, count=2, **options)
