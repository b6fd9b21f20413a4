"""What earlier releases stored. Never change a fixture: add a folder for the next version."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import assay
from assay import InputError
from tests.support.suites import write_jsonl

FIRST = Path(__file__).parent / "fixtures/stored/1"


@pytest.fixture(autouse=True)
def copied():
    shutil.copytree(FIRST, ".", dirs_exist_ok=True)


def watched(count=20):
    rows = [{"id": n, "baseline": 1, "candidate": int(n % 3 > 0)} for n in range(count)]
    return assay.watch(rows, state="watch").findings[0]


def calibrated():
    scorer = {"scorer": "calibrated", "scorer_options": {"file": "calibration"}}
    suite = [{"prompt": "q", "answer": "a b c d e f"}]
    return assay.profile(lambda prompt: "a b c", suite=suite, **scorer).findings[0].value


def test_a_report_opens_and_its_run_goes_on():
    report = assay.report("run", slices=["kind"])
    assert (report.verdict, report.findings[0].items) == ("undecided", 6)
    assert {x.label: x.scores["candidate"] for x in report.findings[0].slices} == {
        "even": 0,
        "odd": 1,
    }
    assert "undecided" in assay.render.render(report, "html").lower()
    assert assay.audit(resume="run", budget_items=60).verdict == "fail"


def test_a_configuration_runs():
    report = assay.audit(config="assay.yaml")
    assert (report.verdict, report.alpha, report.findings[0].tolerance) == ("fail", 0.1, 0.1)


def test_a_watch_keeps_its_pairs():
    assert watched(3).items == 12
    assert watched(20).items == 20


def test_a_saved_scorer_gives_the_same_score():
    assert calibrated() == pytest.approx(0.3448853666)


def test_a_recipe_trains(tiny):
    shutil.copytree(tiny.llama, "recipe/base")
    write_jsonl("recipe/train.jsonl", [{"prompt": "A", "chosen": "yes", "rejected": "no"}])
    assay.train("recipe", out="again")
    again = assay.Recipe.load("again").stored()
    assert (again["objective"]["beta"], again["adapter"]["rank"], again["steps"]) == (0.2, 4, 2)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("run/report.json", lambda: assay.report("run")),
        ("run/run.sqlite", lambda: assay.audit(resume="run")),
        ("assay.yaml", lambda: assay.audit(config="assay.yaml")),
        ("watch/watch.sqlite", watched),
        ("calibration/calibration.json", calibrated),
        ("recipe/recipe.yaml", lambda: assay.train("recipe", out="again")),
    ],
)
def test_a_newer_format_is_refused_and_left_alone(name, use):
    path = Path(name)
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 999")
    else:
        path.write_text(re.sub(r'(format"?: ?)1', r"\g<1>999", path.read_text()))
    before = path.read_bytes()
    with pytest.raises(InputError, match=r"format 999.*Upgrade assay"):
        use()
    assert path.read_bytes() == before
