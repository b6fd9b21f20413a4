import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import assay
from assay import CheckSpec, InputError, RunError
from assay.gate.store import RunStore
from assay.gate.units import link
from tests.support.suites import number_in, right, sums, write_jsonl, wrong_every


def recording(model):
    def recorded(prompt):
        recorded.prompts.append(prompt)
        return model(prompt)

    recorded.prompts = []
    return recorded


def test_the_report_has_the_agreed_fields():
    report = json.loads(
        assay.audit(right, wrong_every(3), suite=sums(300), all_items=True).to_json()
    )
    finding = report["findings"][0]
    assert (report["format"], report["verdict"], report["alpha"]) == (1, "fail", 0.05)
    expected = {
        "verdict": "fail",
        "items": 300,
        "errors": 0,
        "baseline": 1,
        "level": 0.9,
        "tolerance": 0.05,
    }
    assert {name: finding[name] for name in expected} == expected
    assert (finding["candidate"], finding["change"]) == pytest.approx((2 / 3, -1 / 3))
    assert finding["interval"][0] < -1 / 3 < finding["interval"][1] < -0.05
    assert finding["guarantee"]["kind"] == "finite-sample"


def test_a_decided_check_stops_spending_while_others_go_on():
    candidate = recording(lambda prompt: "-1" if "plus" in prompt else right(prompt))
    others = [{"prompt": f"After {n}?", "answer": n + 1} for n in range(500)]
    report = assay.audit(
        right, candidate, suite=[CheckSpec(suite=sums(500)), CheckSpec(suite=others)]
    )
    assert [finding.verdict for finding in report.findings] == ["fail", "pass"]
    assert report.verdict == "fail"
    assert sum("plus" in prompt for prompt in candidate.prompts) <= 16
    assert len(candidate.prompts) < 200
    assert report.findings[0].level == 0.925


def test_scoring_everything_keeps_the_verdict_and_narrows_the_interval():
    early, whole = (
        assay.audit(right, wrong_every(3), suite=sums(400), all_items=flag).findings[0]
        for flag in (False, True)
    )
    assert whole.details["decided at item"] == early.items < whole.items == 400
    assert early.interval[0] < whole.interval[0] < whole.interval[1] < early.interval[1]


def test_a_pass_with_a_real_drop_says_so():
    report = assay.audit(right, wrong_every(20), suite=sums(1500), tolerance=0.2, all_items=True)
    assert report.verdict == "pass"
    assert "really worse" in report.findings[0].summary


def test_too_few_items_are_undecided_with_an_estimate():
    finding = assay.audit(right, right, suite=sums(40), tolerance=0.02).findings[0]
    assert finding.verdict == "undecided"
    assert 100 <= finding.details["more items needed"] <= 200


def test_a_pass_against_a_baseline_that_scores_nothing_is_called_empty():
    report = assay.audit(lambda _: "x", lambda _: "y", suite=sums(100))
    assert "a pass says little" in report.findings[0].notes[0]
    assert "It replied 'x', where the answer is" in report.warnings[0]


def test_groups_duplicates_and_samples_add_no_evidence():
    assert assay.audit(right, right, suite=sums(5) * 100).findings[0].items == 5
    grouped = [{**row, "group": number % 4} for number, row in enumerate(sums(400))]
    finding = assay.audit(right, right, suite=grouped, samples=3, temperature=1).findings[0]
    assert (finding.verdict, finding.items, finding.details["rows scored"]) == (
        "undecided",
        4,
        1200,
    )


def test_groups_count_equally_and_a_different_row_mean_is_pointed_out():
    rows = [{**row, "group": "big" if n >= 9 else None} for n, row in enumerate(sums(100))]
    finding = assay.audit(
        right, lambda p: right(p) if number_in(p) < 9 else "0", suite=rows
    ).findings[0]
    assert finding.change == pytest.approx(-0.1)
    assert "Counting rows equally, the change is -0.910" in finding.notes[0]


def test_unequal_groups_keep_the_error_rate_through_the_whole_gate():
    verdicts = []
    for run in range(200):
        rng = random.Random(run)
        # One group in five breaks, and it is small; the tolerance is exactly that.
        groups = [rng.random() < 0.2 for _ in range(30)]
        rows = [
            {"prompt": f"{group} {row} {'broken' * broken}", "answer": "ok", "group": group}
            for group, broken in enumerate(groups)
            for row in range(1 if broken else 4)
        ]
        candidate = lambda prompt: "no" if "broken" in prompt else "ok"  # noqa: E731
        verdicts.append(assay.audit(lambda _: "ok", candidate, suite=rows, tolerance=0.2).verdict)
    assert verdicts.count("pass") <= 16
    assert verdicts.count("fail") <= 16


labels = st.lists(st.tuples(*[st.one_of(st.none(), st.integers(0, 6))] * 2), min_size=1)


@given(labels)
def test_units_are_the_connected_components_of_shared_labels(rows):
    joined = [
        [any(a == b and a is not None for a, b in zip(one, other, strict=True)) for other in rows]
        for one in rows
    ]
    expected = sparse.csgraph.connected_components(sparse.csr_array(joined))[1]
    found = link(len(rows), *zip(*rows, strict=True))
    assert ((found[:, None] == found) == (expected[:, None] == expected)).all()


def test_the_seed_orders_the_items_and_the_files_order_does_not():
    rows = [{**row, "id": number} for number, row in enumerate(sums(300))]

    def run(rows, seed):
        return assay.audit(right, wrong_every(4), suite=rows, seed=seed).findings[0]

    assert run(rows, 1) == run(rows[::-1], 1) != run(rows, 2)


def test_reserved_groups_are_whole_recorded_and_never_asked_under_any_seed():
    rows = [{**row, "group": number // 4} for number, row in enumerate(sums(200))]
    model = recording(right)
    for seed in (0, 1):
        report = assay.audit(
            model, model, suite=rows, reserve=0.3, all_items=True, seed=seed, out=f"r{seed}"
        )
    unseen = set(range(200)) - set(map(number_in, model.prompts))
    assert (len(unseen), len({number // 4 for number in unseen})) == (60, 15)
    assert report.findings[0].details["items reserved"] == 15
    with closing(sqlite3.connect("r0/run.sqlite")) as database:
        stored = database.execute("SELECT position FROM items WHERE use = 'reserved'").fetchall()
    assert {position for (position,) in stored} == unseen


def test_samples_differ_from_each_other_and_are_paired_across_models():
    def coin(prompt, seed):
        return right(prompt) if random.Random(seed).random() < 0.5 else "0"

    finding = assay.audit(coin, coin, suite=sums(1), samples=200, temperature=1).findings[0]
    assert finding.baseline == finding.candidate == pytest.approx(0.5, abs=0.12)


def test_a_profile_gives_the_exact_binomial_interval():
    report = assay.profile(wrong_every(4), suite=sums(80))
    finding = report.findings[0]
    assert (report.verdict, finding.value, finding.guarantee.kind) == (None, 0.75, "finite-sample")
    assert finding.interval == pytest.approx(tuple(stats.binomtest(60, 80).proportion_ci()))


def test_slices_and_changed_answers_point_at_the_harm():
    rows = [{**row, "parity": ["even", "odd"][n % 2], "size": n} for n, row in enumerate(sums(100))]
    finding = assay.audit(right, wrong_every(2), suite=rows, all_items=True, out="run").findings[0]
    assert [(s.label, s.rows, s.scores["candidate"]) for s in finding.slices] == [
        ("even", 50, 0),
        ("odd", 50, 1),
    ]
    example = finding.examples[0]
    assert [each.text for each in example.answers.values()] == [right(example.prompt), "-1"]
    by_size = assay.report("run", slices=["Size"]).findings[0].slices
    assert [each.rows for each in by_size] == [25] * 4
    with pytest.raises(InputError, match="Did you mean 'size'"):
        assay.report("run", slices=["sise"])


def test_progress_carries_each_checks_interval():
    seen = []
    final = assay.audit(right, wrong_every(5), suite=sums(300), progress=seen.append).findings[0]
    assert len(seen) > 3
    assert seen[-1][0].interval == final.interval == final.trace[-1].interval


def interrupted_after(calls, model):
    remaining = iter(range(calls))

    def recorded(prompt):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        return model(prompt)

    return recorded


@pytest.mark.parametrize("calls", [0, 1, 16, 37])
def test_a_resumed_run_equals_an_unbroken_one_and_repeats_no_request(calls):
    unbroken_model, resumed_model = recording(wrong_every(5)), recording(wrong_every(5))
    unbroken = assay.audit(right, unbroken_model, suite=sums(300))
    with pytest.raises(KeyboardInterrupt):
        assay.audit(right, interrupted_after(calls, wrong_every(5)), suite=sums(300), out="run")
    with pytest.raises(InputError, match="Python objects"):
        assay.audit(resume="run")
    with pytest.raises(InputError, match="not finished"):
        assay.report("run")
    assert assay.audit(right, resumed_model, suite=sums(300), resume="run") == unbroken
    assert resumed_model.prompts == unbroken_model.prompts[calls:]
    assert assay.report("run") == unbroken


@pytest.fixture
def stored_run():
    Path("m.py").write_text("def reply(prompt):\n    return '1'\n")
    suite = write_jsonl("s.jsonl", sums(20))
    return assay.audit("python:m.py:reply", "python:m.py:reply", suite=suite, out="run")


def test_a_run_resumes_from_elsewhere_without_its_suite_file(stored_run, monkeypatch):
    Path("s.jsonl").unlink()
    monkeypatch.chdir("run")
    assert assay.audit(resume=".") == stored_run


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"tolerance": 0.5}, {"scorer": "exact"}, {"system": "Hi"}]
)
def test_a_run_cannot_change_its_rules_midway(stored_run, change):
    with pytest.raises(InputError, match=f"setting for {next(iter(change))}"):
        assay.audit(resume="run", **change)


def test_a_run_is_never_overwritten_or_written_by_two(stored_run):
    before = Path("run/run.sqlite").read_bytes()
    with pytest.raises(InputError, match="another --out"):
        assay.audit(right, right, suite=sums(5), out="run")
    Path("run/report.json").unlink()
    with pytest.raises(InputError, match="Pass --resume"):
        assay.audit(right, right, suite=sums(5), out="run")
    with closing(RunStore.open(Path("run"))), pytest.raises(InputError, match="Another process"):
        assay.audit(resume="run")
    assert Path("run/run.sqlite").read_bytes() == before


def test_newer_and_damaged_formats_are_refused(stored_run):
    with closing(sqlite3.connect("run/run.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    Path("run/report.json").write_text('{"format": 2}')
    for action in (lambda: assay.audit(resume="run"), lambda: assay.report("run")):
        with pytest.raises(InputError, match="Upgrade assay"):
            action()
    for name in ("run.sqlite", "report.json"):
        Path("run", name).write_text("rubbish " * 50)
    for action in (lambda: assay.audit(resume="run"), lambda: assay.report("run")):
        with pytest.raises(InputError, match="damaged"):
            action()


def test_a_model_that_changed_since_the_run_began_is_refused(tiny):
    from tests.support.tiny import altered

    model = altered(tiny.gpt2, "model", lambda module: None)
    assay.profile(model, suite=sums(2), max_tokens=1, out="run")
    altered(model, model, lambda module: module.lm_head.weight.mul_(2))
    with pytest.raises(InputError, match="not what it was"):
        assay.profile(resume="run")


def test_a_model_that_only_raises_stops_the_run_and_is_asked_again_once_mended():
    with pytest.raises(RunError, match="16 errors in a row, such as: ZeroDivisionError"):
        assay.audit(right, lambda prompt: 1 / 0, suite=sums(100), out="run")
    report = assay.audit(right, lambda prompt: right(prompt), suite=sums(100), resume="run")
    assert (report.verdict, report.findings[0].errors) == ("pass", 0)


def test_a_broken_cache_costs_only_a_warning():
    Path("cache").mkdir()
    Path("cache/cache-1.sqlite").write_text("rubbish " * 50)
    report = assay.profile({"model": right, "revision": "1"}, suite=sums(5))
    assert report.findings[0].value == 1
    assert "went on without it" in report.warnings[0]


def test_a_model_that_breaks_midway_stops_the_run_and_loses_no_item():
    def failing(prompt):
        calls.append(prompt)
        return right(prompt) if mended or len(calls) < 20 else 1 / 0

    calls, mended = [], False
    with pytest.raises(RunError, match="errors in a row"):
        assay.audit(right, failing, suite=sums(400), out="run")
    assert len(calls) < 50
    mended = True
    assert assay.audit(right, failing, suite=sums(400), resume="run").findings[0].errors == 0


def test_crashing_on_hard_items_does_not_show_as_a_gain():
    def crashing(prompt):
        return right(prompt) if number_in(prompt) % 5 else 1 / 0

    report = assay.audit(wrong_every(5), crashing, suite=sums(100), all_items=True)
    assert (report.findings[0].change, report.findings[0].errors, report.warnings) == (0, 20, [])


def test_checks_that_word_one_suite_differently_reserve_the_same_rows():
    model = recording(right)
    checks = [CheckSpec(suite=sums(100)), CheckSpec(suite=sums(100), prompt_template="Q: {prompt}")]
    assay.audit(model, model, suite=checks, reserve=0.25, all_items=True)
    assert len(set(map(number_in, model.prompts))) == 75


def test_functions_that_the_cache_could_confuse_are_refused():
    models = ({"model": wrong_every(period), "revision": "v1"} for period in (2, 3))
    with pytest.raises(InputError, match="its own revision"):
        assay.audit(*models, suite=sums(5))


def test_a_function_that_cannot_take_a_prompt_is_refused():
    with pytest.raises(InputError, match="cannot be called"):
        assay.profile(lambda prompt, key: "", suite=sums(5))


def test_an_edited_function_is_not_resumed(stored_run):
    assert assay.audit(candidate={"concurrency": 2}, resume="run") == stored_run
    Path("m.py").write_text("def reply(prompt):\n    return 'other'\n")
    with pytest.raises(InputError, match="not what it was"):
        assay.audit(resume="run")


def test_a_run_stopped_by_a_score_out_of_range_resumes_with_the_true_range():
    Path("m.py").write_text("reply = lambda prompt: 'abc'\nlength = lambda reply: len(reply)\n")
    with pytest.raises(InputError, match="outside the range"):
        assay.profile("python:m.py:reply", suite=sums(5), scorer="python:m.py:length", out="run")
    assert assay.profile(resume="run", scorer_options={"range": [0, 9]}).findings[0].value == 3
