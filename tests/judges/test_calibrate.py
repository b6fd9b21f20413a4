import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import assay
from assay.checks.calibrated import Calibrated, Calibration
from assay.core.errors import InputError
from assay.stats.calibration import fitting
from tests.support.commands import invoke
from tests.support.suites import write_jsonl

WORDS = ["red", "green", "blue", "black", "white", "brown", "pink", "grey"]
ANSWER = " ".join(WORDS)
SUITE = [{"prompt": f"Colours {number}?", "answer": ANSWER} for number in range(60)]


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    """The full effort is tested with the maths."""
    effort = {"_STEPS": 2, "_QUICK_STEPS": 0, "_DEPTHS": (2,), "_COUNTS": (12,)}
    for name, value in effort.items():
        monkeypatch.setattr(fitting, name, value)


def rated(count=60):
    rng = np.random.default_rng(0)
    return [
        {"prompt": f"q{at // 2}", "rating": round(2 * fit - error, 2), "fit": fit, "error": error}
        for at, (fit, error) in enumerate(rng.random((count, 2)).round(3).tolist())
    ]


def written(count=60):
    """People like replies that hold more of the answer, and dislike shouting."""
    rng, rows = np.random.default_rng(0), []
    for at, (right, shouts) in enumerate(rng.integers(1, 9, (count, 2)).tolist()):
        reply = " ".join(WORDS[:right]) + " " + "!" * shouts
        rows.append({**SUITE[at // 2], "reply": reply, "rating": right - shouts})
    return rows


def shouts(reply):
    return reply.count("!")


def calibrate(rows, **options):
    return assay.judge_calibrate(rows, **{"prune": False, **options})


def values(report):
    return [(each.value, each.interval) for each in report.findings]


def score_of(reply, **options):
    report = assay.profile(
        lambda prompt: reply, suite=SUITE[:2], scorer="calibrated", scorer_options=options
    )
    return report.findings[0]


@pytest.mark.parametrize("method", ["bayesian", "boosting"])
def test_a_calibration_of_scorers_moves_with_its_project_and_gates_an_audit(method):
    Path("old").mkdir()
    Path("old/m.py").write_text("def shouts(reply):\n    return reply.count('!')\n")
    result = invoke(
        *("judge", "calibrate", write_jsonl("rated.jsonl", written()), "--out", "old/fit"),
        *("--scorer", "chrf", "--scorer", "python:old/m.py:shouts", "--method", method),
        *("--range", "shouts=0,10", "--no-prune", "--json"),
    )
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["findings"][2]["value"] > 0.1
    shutil.move("old", "new")
    stored = Calibration.load(Path("new/fit/calibration.json"))
    assert [(x.range, x.lower_is_better) for x in stored.metrics] == [
        ((0, 1), False),
        ((0, 10), True),
    ]
    report = assay.audit(
        lambda prompt: ANSWER,
        lambda prompt: ANSWER + " !!!!!!!!",
        suite=SUITE,
        scorer="calibrated",
        scorer_options={"file": "new/fit"},
    )
    assert report.verdict == "fail"


@pytest.mark.parametrize("method", ["bayesian", "boosting"])
def test_the_saved_score_follows_the_ratings_whatever_its_batch(method):
    rows = rated()
    calibrate(rows, method=method, out="fit")
    stored = Calibration.load(Path("fit/calibration.json"))
    table = np.array([[row[each.name] for each in stored.metrics] for row in rows])
    together = stored.scores(np.vstack([table, [1e9, -1e9]]))[:-1]
    assert together.tolist() == [stored.scores(row[None])[0] for row in table]
    assert np.corrcoef(together, [row["rating"] for row in rows])[0, 1] > 0.9


def test_the_order_of_rows_and_the_form_of_the_file_change_nothing():
    rows = rated()
    with Path("excel.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(["Prompt", "Human rating", "fit", "error"])
        writer.writerows([str(x).replace(".", ",") for x in row.values()] for row in rows[::-1])
    assert values(calibrate("excel.csv")) == values(calibrate(rows))


def test_ratings_may_count_errors():
    rows = [{**row, "rating": -row["rating"]} for row in rated()]
    calibrate(rows, lower_is_better="rating", out="fit")
    stored = Calibration.load(Path("fit/calibration.json"))
    assert {x.name: x.lower_is_better for x in stored.metrics} == {"fit": False, "error": True}


def test_faulty_metrics_and_rows_are_named():
    rows = [
        {**row, "flat": 3, "rare": row["fit"] if at < 5 else None, "id": at, "human_2": at}
        for at, row in enumerate(rated())
    ]
    rows[3]["fit"], rows[7]["rating"] = None, ""
    report = calibrate(rows, higher_is_better="error", ranges={"fit": (0, 0.9)})
    said = " ".join(report.warnings)
    for part in (
        "as constant: 'flat'",
        "mostly missing: 'rare' (54 of 59)",
        "median: 'fit' (1 of 59)",
        "clipped: 'fit'",
        "declared direction of 'error'",
        "1 row has no judgment",
        "Not taken: 'id', 'human_2'",
    ):
        assert part in said


def test_a_copy_of_the_ratings_and_a_useless_fit_are_pointed_out():
    rows = [{**row, "overall": row["rating"]} for row in rated()]
    assert "almost perfect for 'overall'" in calibrate(rows).warnings[-1]
    for row, other in zip(rows, np.random.default_rng(1).permutation(60), strict=True):
        row["rating"] = other
    report = calibrate(rows, ignore="overall")
    low, high = report.findings[0].interval
    assert low < 0 < high
    assert "not shown to beat chance" in report.warnings[-1]


def test_every_layout_of_preferences_gives_the_same():
    sides = np.random.default_rng(0).random((40, 2, 2))
    wins = (sides[:, 0] - sides[:, 1]) @ [2, 1] > 0

    def table(form, names, human):
        return [
            {"prompt": at, **human(win)}
            | {
                form.format(metric=f"rouge{metric + 1}", side=name): pair[side, metric]
                for side, name in enumerate(names if human(win) or win else names[::-1])
                for metric in (0, 1)
            }
            for at, (pair, win) in enumerate(zip(sides, wins, strict=True))
        ]

    found = [
        calibrate(table(*layout)).findings[1].value
        for layout in [
            ("{metric}_{side}", ["left", "right"], lambda x: {"winner": "left" if x else "right"}),
            ("{side}_{metric}", "AB", lambda x: {"rating": "model_a" if x else "model_b"}),
            ("{metric} {side}", "12", lambda x: {"preference": 1 if x else 2}),
            ("{side}_{metric}", ["chosen", "rejected"], lambda x: {}),
        ]
    ]
    assert found == pytest.approx([np.mean((sides[:, 0, 0] > sides[:, 1, 0]) == wins)] * 4)


def test_votes_are_pooled_and_hidden_from_scorers():
    def calm(reply, row):
        assert not any("vote" in name or "response" in name for name in row)
        return -shouts(reply)

    rows = [
        {"prompt": at, "response1": "!" * (at % 3), "response2": "!", "vote1": 0}
        | dict.fromkeys(["vote2", "vote3"], (1, 0, 2)[at % 3])
        for at in range(45)
    ]
    rows[0]["vote1"] = 2
    found = calibrate(rows, human="vote*", codes=["1", "2", "0"], scorers=calm).findings[0]
    assert (found.value, found.details["tied pairs"]) == (pytest.approx(1), 15)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"metrics": "fits"}, "Did you mean 'fit'"),
        ({}, {"metrics": "rating"}, "holds the judgments"),
        ({}, {"method": "trees"}, "'bayesian' or 'boosting'"),
        ({}, {"ranges": {"fit": (1, 0)}}, "lowest first"),
        ({}, {"lower_is_better": "*", "higher_is_better": "fit"}, "cannot both"),
        ({}, {"scorers": "chrf"}, "--column reply=NAME"),
        ({}, {"scorers": ["chrf", "chrf"]}, "Two metrics are named"),
        ({}, {"scorers": ["chrf", "bleu"], "scorer_options": {"x": 1}}, "as METRIC.x"),
        ({}, {"columns": {"replies": "fit"}}, "Did you mean 'reply'"),
        ({"reply": "x", "answer": "y"}, {"scorers": "likelihood"}, "not score a written reply"),
        ({"reply": "x"}, {"scorers": lambda reply: 1e300}, "Scale it down"),
        ({"prompt": "one"}, {}, "1 prompt or group"),
        ({"rating": 3}, {}, "tells no reply from another"),
        ({"fit": 1, "error": 2}, {}, "No metric is left.*'fit', 'error'"),
        ({"winner": 0}, {"human": "winner"}, "could be a tie"),
        ({"winner": -1}, {"human": "winner"}, "names no winner"),
        ({"winner": "left"}, {"human": "winner"}, "bleu_left and bleu_right"),
    ],
)
def test_bad_input_is_explained(change, options, message):
    with pytest.raises(InputError, match=message):
        calibrate([row | change for row in rated()], **options)


def test_a_stray_text_does_not_hide_its_column():
    rows = rated()
    rows[4]["fit"] = "see notes"
    with pytest.raises(InputError, match="row 5: 'see notes' in fit"):
        calibrate(rows)


@pytest.fixture
def percent():
    """A calibration of two columns, of which the first is chrF from 0 to 100."""
    metrics = [
        {"name": "chrF", "range": [10, 90], "lower_is_better": False},
        {"name": "noise", "range": [0, 4], "lower_is_better": True},
    ]
    stored = {"format": 1, "judgments": "ratings", "metrics": metrics, "offset": -1}
    Path("c.json").write_text(json.dumps(stored := stored | {"weights": [2, 1]}))
    return stored


MAPPED = {"chrF": {"scorer": "chrf", "times": 100}, "noise": shouts}


def test_columns_must_be_mapped_in_their_own_units(percent):
    with pytest.raises(InputError, match="how to compute 'chrF', 'noise'"):
        score_of(ANSWER, file="c.json")
    with pytest.raises(InputError, match=r"ran from 10 to 90.*gives 0 to 1"):
        score_of(ANSWER, file="c.json", metrics=MAPPED | {"chrF": "chrf"})
    with pytest.raises(InputError, match="Did you mean 'chrF'"):
        score_of(ANSWER, file="c.json", metrics={"chrf": "chrf"})
    found = score_of(ANSWER + "!", file="c.json", metrics=MAPPED)
    assert found.value == pytest.approx(1 / (1 + np.exp(-(2 + 0.75 - 1))))
    assert "outside the frozen range of 'chrF'" in " ".join(found.notes)


def test_it_scores_replies_outside_an_audit(percent):
    item, bare = assay.CheckSpec(suite=[SUITE[0], {"prompt": "q"}]).read().items
    scorer = Calibrated(file="c.json", metrics=MAPPED)
    assert scorer.grade_all([(item, ANSWER), (item, "")], None) == pytest.approx([0.881, 0.5], 1e-3)
    with pytest.raises(InputError, match="has no answer"):
        scorer.grade_all([(bare, ANSWER)], None)


def test_an_unreadable_reply_is_the_worst_and_a_failed_scorer_an_error(percent):
    unread = score_of(ANSWER, file="c.json", metrics=MAPPED | {"noise": lambda reply: None})
    assert unread.value == pytest.approx(1 / (1 + np.exp(-1)))
    judge = {"model": lambda prompt: "Hard to say.", "rubric": "Calm."}
    mute = {"noise": {"scorer": "judge", "options": judge, "times": 4}}
    assert score_of(ANSWER, file="c.json", metrics=MAPPED | mute).errors == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade assay"),
        ({"weights": [1]}, "one weight for each"),
        ({"weights": [1, float("nan")]}, "damaged"),
        ({"metrics": "x"}, "damaged"),
        (
            {"weights": None, "trees": [{"metrics": [2], "thresholds": [0], "leaves": [0, 1]}]},
            "metric that is absent",
        ),
    ],
)
def test_a_damaged_file_is_refused(percent, change, message):
    Path("c.json").write_text(json.dumps(percent | change))
    with pytest.raises(InputError, match=message):
        Calibration.load(Path("c.json"))


def test_the_command_prunes_reports_and_keeps_an_earlier_result():
    arguments = ["judge", "calibrate", write_jsonl("r.jsonl", rated()), "--out", "fit"]
    assert "error" in (result := invoke(*arguments)).stdout, result.output
    assert "Pruning" in Path("fit/report.html").read_text()
    assert invoke(*arguments).exit_code == 2
    assert "NAME=LO,HI" in invoke(*arguments, "--range", "fit").output
