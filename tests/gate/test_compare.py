import gzip
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

import assay
from assay import InputError
from assay.cli.app import app
from assay.testing import assert_not_worse
from benchmarks import compare_statistics as simulation
from tests.support.suites import right, sums, wrong_every

LOGS = Path(__file__).parents[1] / "fixtures/logs"


def rows(scores, **columns):
    extra = [
        dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)
    ]
    return [
        {"id": n, "score": score, **(extra[n] if extra else {})} for n, score in enumerate(scores)
    ]


def one(*sources, **options):
    (finding,) = assay.compare(*sources, **options).findings
    return finding


def means(report):
    return {
        each.name: (round(each.baseline, 4), round(each.candidate, 4)) for each in report.findings
    }


def edited(name, change):
    """A copy of a JSON log, after `change(document)`."""
    document = json.loads(gzip.decompress((LOGS / name).read_bytes()))
    change(document)
    Path("edited.json").write_text(json.dumps(document))
    return "edited.json"


def test_each_lm_eval_task_metric_and_filter_is_its_own_finding():
    report = assay.compare(LOGS / "lm-eval/baseline", LOGS / "lm-eval/candidate")
    assert means(report) == {
        "toy_mc/acc,none": (0.825, 0.7),
        "toy_mc/acc_norm,none": (0.775, 0.65),
        "toy_sums/exact_match,flexible-extract": (0.85, 0.75),
        "toy_sums/exact_match,strict-match": (0.775, 0.575),
    }
    flips = [(each.details["rows worse"], each.details["rows better"]) for each in report.findings]
    assert flips == [(7, 2), (6, 1), (6, 2), (11, 3)]
    assert {(each.items, each.level) for each in report.findings} == {(40, 0.9375)}
    assert means(assay.compare(LOGS / "lm-eval")) == means(report)


@pytest.mark.parametrize(
    ("metric", "count"),
    [("acc", 1), ("acc,none", 1), ("exact_match", 2), ("strict-match", 1), ("toy_mc", 2)],
)
def test_a_metric_is_picked_by_any_part_of_its_name(metric, count):
    assert len(assay.compare(LOGS / "lm-eval", metric=metric).findings) == count


def test_a_field_of_the_items_can_group_them():
    assert one(LOGS / "lm-eval", metric="acc", columns={"group": "topic"}).items == 4


@pytest.fixture
def lm_eval():
    shutil.copytree(LOGS / "lm-eval", "logs")
    return Path("logs")


def test_lm_eval_runs_with_other_targets_are_refused_with_examples(lm_eval):
    (file,) = lm_eval.glob("candidate/samples_toy_sums*")
    file.write_bytes(
        gzip.decompress(file.read_bytes()).replace(b'"target": "23"', b'"target": "24"')
    )
    with pytest.raises(InputError, match="id 0 has the answer '23' against '24'"):
        assay.compare(lm_eval)


def test_a_task_that_one_side_lacks_is_not_passed_over(lm_eval):
    next(lm_eval.glob("candidate/samples_toy_sums*")).unlink()
    with pytest.raises(InputError, match="Only one side has toy_sums"):
        assay.compare(lm_eval)
    assert len(assay.compare(lm_eval, common=True).findings) == 2


def test_two_runs_in_one_folder_are_not_mixed(lm_eval):
    for file in list(lm_eval.glob("candidate/*")):
        shutil.copy(file, str(file).replace("2026-", "2027-"))
    with pytest.raises(InputError, match="two runs of toy_mc"):
        assay.compare(lm_eval / "baseline", lm_eval / "candidate")
    assert (
        len(assay.compare(lm_eval / "baseline", next(lm_eval.glob("candidate/results*"))).findings)
        == 4
    )


def test_lm_evals_direction_is_kept_and_figures_that_are_no_means_are_left_out(lm_eval):
    for file in lm_eval.glob("*/results*"):
        summary = json.loads(file.read_text())
        summary["higher_is_better"]["toy_mc"]["acc"] = False
        summary["configs"]["toy_mc"]["metric_list"][1]["aggregation"] = "median"
        file.write_text(json.dumps(summary))
    report = assay.compare(lm_eval, metric="toy_mc")
    assert [(each.name, each.lower_is_better) for each in report.findings] == [
        ("toy_mc/acc,none", True)
    ]
    assert "toy_mc/acc_norm" in report.warnings[0]


def test_inspect_json_logs():
    report = assay.compare(LOGS / "inspect/baseline.json.gz", LOGS / "inspect/candidate.json.gz")
    assert means(report) == {"toy_sums/match": (0.85, 0.75)}
    assert report.findings[0].examples[0].answers["candidate"].text


def test_inspect_archives_average_epochs_within_an_item():
    finding = one(LOGS / "inspect/baseline-epochs2.eval", LOGS / "inspect/candidate-epochs2.eval")
    assert (finding.items, finding.errors) == (3, 1)
    assert (finding.baseline, finding.candidate) == pytest.approx((2 / 3, 2 / 3))
    assert "it would be -0.167 to 0.000" in finding.notes[0]


def test_samples_that_an_unfinished_inspect_run_never_reached_are_missing():
    def unfinished(log):
        log.update(status="cancelled", samples=log["samples"][:10])

    assert (
        one(
            LOGS / "inspect/baseline.json.gz", edited("inspect/candidate.json.gz", unfinished)
        ).errors
        == 30
    )


def test_promptfoo_errors_are_missing_and_failed_assertions_are_not():
    report = assay.compare(
        LOGS / "promptfoo/baseline.json.gz", LOGS / "promptfoo/candidate.json.gz"
    )
    assert means(report) == {
        "correct": (0.85, 0.7436),
        "format": (0.925, 0.7692),
        "score": (0.8875, round(29.5 / 39, 4)),
        "success": (0.775, round(22 / 39, 4)),
    }
    assert {each.errors for each in report.findings} == {1}


def test_promptfoo_providers_and_repeats_are_not_pooled():
    both = LOGS / "promptfoo/both-repeat2.json.gz"
    finding = one(both, metric="correct")
    assert (finding.items, finding.baseline, finding.candidate) == pytest.approx((10, 0.9, 16 / 18))
    assert list(means(assay.compare(both, both, metric="success"))) == [
        "baseline/success",
        "candidate/success",
    ]


def test_promptfoo_rows_without_descriptions_pair_by_their_variables():
    def anonymous(output):
        random.Random(0).shuffle(output["results"]["results"])
        for row in output["results"]["results"]:
            del row["testCase"]["description"]

    finding = one(edited("promptfoo/both-repeat2.json.gz", anonymous), metric="correct")
    assert (finding.items, finding.baseline) == pytest.approx((10, 0.9))


@pytest.mark.parametrize(
    "name",
    ["inspect/baseline-epochs2.eval", "inspect/baseline.json.gz", "promptfoo/baseline.json.gz"],
)
@settings(max_examples=25)
@given(place=st.floats(0, 0.999), cut=st.booleans())
def test_a_damaged_log_gives_a_message_or_a_result(name, place, cut):
    content = (LOGS / name).read_bytes()
    content = gzip.decompress(content) if name.endswith(".gz") else content
    at = int(place * len(content))
    damaged = Path(Path(name).name.removesuffix(".gz"))
    damaged.write_bytes(content[:at] + (b"" if cut else b"7" + content[at + 1 :]))
    try:
        assert assay.compare(LOGS / name, damaged).findings
    except InputError as error:
        assert str(error)  # noqa: PT017


def test_assay_runs_compare_as_the_audit_would():
    assay.profile(right, suite=sums(99), out="old")
    assay.profile(wrong_every(3), suite=sums(99), out="new")
    assay.audit(right, wrong_every(3), suite=sums(99), all_items=True, out="both")
    apart, together = one("old", "new"), one("both")
    assert (apart.verdict, apart.change) == ("fail", pytest.approx(-1 / 3))
    assert apart.interval == together.interval == one("old", "both").interval
    assay.profile(right, suite=sums(99), scorer="contains", out="other")
    with pytest.raises(InputError, match="scored suite differently"):
        assay.compare("old", "other")


def test_an_audit_that_stopped_early_is_not_taken_for_a_fixed_sample():
    assay.audit(right, wrong_every(2), suite=sums(200), out="run")
    report = assay.compare("run")
    assert (report.verdict, report.findings[0].items) == ("undecided", 200)
    assert "stopped early" in report.warnings[0]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,baseline,candidate\na,1,0\nb,0.5,0.5\n", {}),
        ("Baseline Score;Candidate Score\nPASS;fail\n0,5;50 %\n", {}),
        (
            "id,old,new\na,TRUE,False\nb,50%,.5\nAverage,0.75,0.25\n",
            {"baseline_name": "Old", "candidate_name": "new"},
        ),
        (
            "model,id,score\nx,a,1\ny,b,.5\nz,a,0\ny,a,0\nx,b,.5\n",
            {"baseline_name": "x", "candidate_name": "y"},
        ),
        (
            '{"baseline": {"score": 1}, "candidate": {"score": 0}}\n' * 1
            + '{"baseline": {"score": 0.5}, "candidate": {"score": 0.5}}',
            {},
        ),
    ],
)
def test_one_table_can_hold_both_models(text, options):
    Path("results.txt").write_text(text)
    finding = one("results.txt", **options)
    assert (finding.items, finding.baseline, finding.candidate) == (2, 0.75, 0.25)


def test_metrics_and_tasks_in_a_long_table_stay_apart():
    table = [
        {"task": task, "metric": metric, "id": n, "value": float(task == "a" and metric == "em")}
        for task in "ab"
        for metric in ("em", "f1")
        for n in range(3)
    ]
    assert means(assay.compare(table, table)) == {
        "a/em": (1, 1),
        "a/f1": (0, 0),
        "b/em": (0, 0),
        "b/f1": (0, 0),
    }


def test_forty_unchanged_answers_are_undecided_at_the_exact_bound():
    finding = one(rows([1] * 40), rows([1] * 40), tolerance=0.02)
    assert (finding.verdict, finding.guarantee.kind) == ("undecided", "large-sample")
    assert finding.interval[0] == pytest.approx(0.05 ** (1 / 40) - 1)


@pytest.mark.parametrize("size", [20, 50])
@pytest.mark.parametrize("draw", simulation.NULLS)
def test_wrong_verdicts_at_the_tolerance_stay_within_alpha(draw, size):
    counts = simulation.verdict_counts(draw, size, 300)
    assert max(counts["pass"], counts["fail"]) <= 22  # Alpha, plus two standard errors.


triples = st.lists(
    st.tuples(st.integers(0, 9), *[st.one_of(st.none(), st.floats(0, 1))] * 2), min_size=1
)


@settings(max_examples=30)
@given(triples, st.randoms())
def test_row_order_changes_nothing(table, rng):
    sides = [[{"id": row[0], "score": row[at]} for row in table] for at in (1, 2)]
    assert assay.compare(*sides) == assay.compare(*(rng.sample(side, len(side)) for side in sides))


def test_missing_and_errored_items_count_against_the_verdict_unless_left_out():
    baseline = rows([1] * 200)
    candidate = rows([1] * 190, error=["timeout"] * 10 + [""] * 90 + ["false"] * 90)
    finding = one(baseline, candidate)
    assert (finding.verdict, finding.items, finding.errors) == ("undecided", 200, 20)
    assert finding.interval[0] == one(baseline, rows([0] * 20 + [1] * 180)).interval[0]
    assert finding.interval[1] == one(baseline, baseline).interval[1]
    assert finding.summary.startswith("Errors prevent")
    report = assay.compare(baseline, candidate, common=True)
    assert (report.verdict, report.findings[0].items) == ("pass", 180)
    assert "Only items that have a score on both sides" in str(report.warnings)


def test_repeats_groups_and_identical_prompts_add_no_evidence():
    assert one(rows([1] * 5) * 40, rows([1] * 5)).items == 5
    assert one(rows([1] * 60, group=[n % 3 for n in range(60)]), rows([1] * 60)).items == 3
    assert one(rows([1] * 60), rows([1] * 60, prompt=["a", "b"] * 30)).items == 2


def test_lower_is_better_mirrors_the_result():
    rng = np.random.default_rng(0)
    before, after = rng.beta(5, 2, 80), rng.beta(2, 2, 80)
    plain = one(rows(before), rows(after))
    mirrored = one(
        rows(10 - 10 * before), rows(10 - 10 * after), range=(0, 10), lower_is_better=True
    )
    assert plain.verdict == mirrored.verdict == "fail"
    assert mirrored.interval == pytest.approx([-10 * end for end in plain.interval[::-1]])


def test_unbounded_scores_need_a_range_or_a_tolerance():
    rng = np.random.default_rng(0)
    before, after = rng.normal(50, 9, 30), rng.normal(35, 9, 30)
    with pytest.raises(InputError, match="--range LO HI"):
        assay.compare(rows(before), rows(after))
    finding = one(rows(before), rows(after), tolerance=2)
    assert finding.interval == pytest.approx(
        tuple(stats.ttest_rel(after, before).confidence_interval(0.9))
    )
    assert (finding.verdict, finding.guarantee.kind) == ("fail", "large-sample")
    assert one(rows(before), rows(before), tolerance=2).verdict == "undecided"
    assert one(rows(before), rows([None, *after[1:]]), tolerance=2).summary.startswith(
        "Errors prevent"
    )


@pytest.mark.parametrize(
    ("baseline", "candidate", "message"),
    [
        (rows([1, 1]), [{"id": "x", "score": 1}], r"ran different items.*'0', '1'.*'x'"),
        (rows([1], prompt=["a"]), rows([1], prompt=["b"]), "prompt 'a' against 'b'"),
        (rows([1], target=["a"]), rows([1], target=["b"]), "answer 'a' against 'b'"),
        (rows([1], prompt=["a"]) + rows([1], prompt=["b"]), rows([1]), "Make ids unique"),
        (rows(["good"]), rows([1]), "row 1: 'good' in score is not a score"),
        (rows(["inf"]), rows([1]), "infinite"),
        ([{"score": 1}], [{"score": 1}], "no id or prompt column"),
        ([{"id": 1, "points": 1}], rows([1]), "no score column"),
        (rows([1]), None, "one model's results"),
        (rows([1, 1], model=["a", "b"]), None, "Say which is which"),
    ],
)
def test_bad_results_are_refused_with_their_cause(baseline, candidate, message):
    with pytest.raises(InputError, match=message):
        assay.compare(baseline, candidate)


def test_the_user_chooses_whether_undecided_blocks():
    logs = ["compare", str(LOGS / "lm-eval/baseline"), str(LOGS / "lm-eval/candidate")]
    assert CliRunner().invoke(app, [*logs, "--out", "out"]).exit_code == 3
    assert CliRunner().invoke(app, [*logs, "--allow-undecided"]).exit_code == 0
    assert CliRunner().invoke(app, [*logs, "--out", "out"]).exit_code == 2
    undecided, failed = assay.report("out"), assay.compare(rows([1] * 30), rows([0] * 30))
    assert_not_worse(undecided, allow_undecided=True)
    with pytest.raises(AssertionError, match="toy_mc"):
        assert_not_worse(undecided)
    with pytest.raises(AssertionError, match="FAIL"):
        assert_not_worse(failed, allow_undecided=True)


def test_a_nested_metric_that_starts_late_is_compared():
    def side(value):
        return [
            {"id": n, "scores": {"em": 1, **({"safe": value} if n >= 150 else {})}}
            for n in range(400)
        ]

    assert assay.compare(side(1), side(0)).verdict == "fail"


@pytest.mark.parametrize(
    ("baseline", "candidate", "options", "warning"),
    [
        (rows([1], safety=[1]), rows([1], safety=[0]), {}, "Not compared: safety"),
        (
            rows([1], language=["en"]) + rows([0], language=["de"]),
            rows([1]),
            {},
            "their language differs",
        ),
        (rows([1, 0, -1]), rows([1, 1, 1]), {"tolerance": 0.1}, "id 2 has the score -1"),
        (rows([1], answer=["a"]), rows([0], answer=["b"]), {}, "'answer' differs on 1 item"),
        (rows([1]), rows([0], error=["wrong format"]), {}, "both a score and an error"),
    ],
)
def test_what_may_have_been_misread_is_pointed_out(baseline, candidate, options, warning):
    assert warning in str(assay.compare(baseline, candidate, **options).warnings).replace(
        "\\'", "'"
    )


def test_percentages_on_one_side_only_need_their_range():
    sides = rows(["83.5%", "80%"]), rows([63.5, 61])
    with pytest.raises(InputError, match="Only one side has % signs"):
        assay.compare(*sides, tolerance=2)
    assert one(*sides, range=(0, 100)).change == -19.5


def test_rounding_noise_is_not_taken_for_spread():
    assert one(rows([5.1, 7.3, 9.9]), rows([5.2, 7.4, 10.0]), tolerance=0.5).verdict == "undecided"


def test_json_by_columns_is_paired_by_its_keys():
    Path("a.json").write_text('{"loss": {"0": 0.1, "1": 0.9}}')
    Path("b.json").write_text('{"loss": {"1": 0.9, "0": 0.1}}')
    assert one("a.json", "b.json", metric="loss").details["rows worse"] == 0


def test_logs_of_two_tools_are_compared_by_naming_both_metrics():
    sources = LOGS / "inspect/baseline.json.gz", LOGS / "promptfoo/candidate.json.gz"
    finding = one(*sources, metric=["match", "correct"])
    assert (finding.items, finding.baseline, finding.candidate) == pytest.approx(
        (40, 0.85, 29 / 39)
    )


def test_a_runs_items_can_be_grouped_afterwards():
    suite = [{**row, "topic": number % 3} for number, row in enumerate(sums(30))]
    assay.audit(right, right, suite=suite, all_items=True, out="run")
    assert one("run", columns={"group": "topic"}).items == 3
