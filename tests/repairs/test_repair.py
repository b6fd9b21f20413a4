import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

import assay
from assay import InputError
from assay.cli.app import app
from assay.data.training_rows import read_training_data
from assay.gate.store import RunStore
from assay.training.parts import UNLEARNING
from claims.toy import toy_encoder
from tests.support.planting import PLANTED, TRAIN
from tests.support.suites import write_jsonl

pytestmark = pytest.mark.slow

ROWS = sorted(PLANTED)


def asked(folder):
    with closing(RunStore.open(Path(folder), write=False)) as store:
        items = store.suite("suite").items
        return {items[at].messages for at in store.scored_positions("suite")}


def test_retraining_passes_on_unseen_items_and_keeps_the_gain(story):
    run = story.audit()
    assay.explain_data(run, recipe=story.candidate)
    arguments = ["repair", "run", "--keep", story.keep, "--out", "fixed", "--json"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    check, keep, account = report["findings"]
    assert (check["verdict"], keep["verdict"], report["alpha"]) == ("pass", "pass", 0.025)
    assert keep["details"]["share of gain kept"] > 0.8
    assert (keep["tolerance"], account["rows"]) == (0.2, ROWS)
    assert "Taking the model that the confirmation trained" in result.stderr
    with closing(RunStore.open(Path("fixed/audit"), write=False)) as store:
        # The audit scored one round of 16, and the confirmation at least one.
        assert len(store.suite("suite").items) <= 200 - 32
    assert asked("fixed/audit").isdisjoint(asked(run))
    assert assay.Recipe.load("fixed").exclude == ROWS
    for taken in ("fixed", story.candidate):
        with pytest.raises(InputError, match="never overwrites"):
            assay.repair(run, out=taken)


def test_a_gate_suppresses_the_rows_and_leaves_the_weights_alone(story):
    words = {word for row in TRAIN for word in row["prompt"].split()}
    encoder = str(toy_encoder(Path("encoder"), sorted(words)))
    report = assay.repair(
        story.audit(), rows=[0, 1, *ROWS], method="o3", detector=encoder, steps=5, out="fixed"
    )
    assert report.models["repaired"]["kind"] == "gated"
    assert report.findings[-1].tables[0].rows[0][1:3] == [len(ROWS) + 2, 1]
    assert report.verdict == "fail"  # "I don't know" is no right answer either.
    with pytest.raises(InputError, match="--detector is for --method o3"):
        assay.repair("run", rows=ROWS, method="npo", detector=encoder, out="other")


def test_attempts_share_alpha_and_never_reuse_an_item(story):
    run, seen, alphas = story.audit(reserve=0.5), [], []
    for rows in ([0], [1], ROWS):
        report = assay.repair(run, rows=rows, out="fixed")
        assert report.verdict == ("pass" if rows == ROWS else "fail")
        seen.append(asked("fixed/audit"))
        alphas.append(report.alpha)
        shutil.rmtree("fixed")
    assert alphas == pytest.approx([0.05 / 2, 0.05 / 6, 0.05 / 12])
    assert len(asked(run).union(*seen)) == len(asked(run)) + sum(map(len, seen))


def test_items_that_are_trained_on_do_not_count_as_unseen(story):
    leaked = [
        {"system": "A", "prompt": f"Red {100 + at}\n", "completion": "yes"} for at in range(190)
    ]
    with pytest.raises(InputError, match=r"has \d+ unseen items, and attempt 1 needs at least \d+"):
        assay.repair(story.audit(), train=write_jsonl("t.jsonl", TRAIN + leaked), out="fixed")


def test_a_repair_that_loses_the_gain_fails(story):
    everything_new = [at for at, row in enumerate(TRAIN) if row["completion"] != "yes"]
    report = assay.repair(story.audit(), rows=everything_new, keep=story.keep, out="fixed")
    assert [each.verdict for each in report.findings] == ["pass", "fail", None]
    assert "Don't use fixed" in report.summary


@pytest.mark.parametrize("whole", [False, True], ids=["adapter", "full"])
def test_unlearning_needs_no_recipe_and_chooses_its_objective_and_its_stop(story, whole):
    candidate = "full" if whole else story.foreign()
    if whole:
        assay.train(story.recipe(adapter="full", learning_rate=2e-3), out="full")
        Path("full/recipe.yaml").unlink()
    run = story.audit(candidate)
    report = assay.repair(run, train=story.train, keep=story.keep, learning_rate=3e-3, out="fixed")
    check, _, account = report.findings
    assert check.candidate > 0.8
    assert account.details["steps"] == assay.Recipe.load("fixed").steps
    assert [row[0] for row in account.tables[0].rows] == list(UNLEARNING)
    assert Path("fixed/config.json").exists() == whole
    assert "not confirmed" in report.warnings[-1]
    page = Path("fixed/report.html").read_text()
    assert all(f"G-effect by {what}" in page for what in ("step", "layer", "example"))


@pytest.mark.parametrize(
    ("method", "regulariser"),
    list(zip(UNLEARNING, ["kl", "gd", "representation"] * 3, strict=False)),
)
def test_each_objective_makes_the_rows_less_likely(story, method, regulariser):
    settings = {"steps": 4, "learning_rate": 3e-3, "regulariser": regulariser}
    account = assay.repair(story.audit(), method=method, rows=ROWS, out="m", **settings).findings[
        -1
    ]
    risks = [risk for _, risk in account.curves[1].lines["forgotten rows"]]
    assert len(risks) == 4
    assert risks[-1] > risks[0]


@pytest.mark.parametrize("where", ["training", "suite", "keep"])
def test_an_interrupted_repair_goes_on_as_the_same_attempt(story, where):
    def interrupt(findings):
        if findings[0].name == where and findings[0].items >= 10:
            raise KeyboardInterrupt

    arguments = {"run": story.audit(), "rows": ROWS, "keep": story.keep, "out": "fixed"}
    with pytest.raises(KeyboardInterrupt, match="repeat the command"):
        assay.repair(**arguments, progress=interrupt)
    with pytest.raises(InputError, match="began with other rows"):
        assay.repair(**arguments | {"rows": [0]})
    report = assay.repair(**arguments)
    assert (report.verdict, report.settings["attempt"]) == ("pass", 1)


def test_a_hopeless_repair_is_refused_before_any_work(story):
    def refused(run, message, **arguments):
        with pytest.raises(InputError, match=message):
            assay.repair(run, out="fixed", **arguments)
        assert not Path("fixed").exists()

    refused(story.audit(out="all", all_items=True), "0 unseen items.*--reserve")
    run = story.audit(story.foreign())
    refused(run, "Did you mean 'npo'", train=story.train, method="nop")
    refused(run, "needs a recipe", train=story.train, method="retrain")
    refused(run, "no row 60", train=story.train, rows=[60])
    refused(run, "every training row", train=story.train, rows=range(60))
    refused(run, "10 items that were not trained on", train=story.train, keep=story.train)
    few = write_jsonl("k.jsonl", [{"prompt": f"ball {n}", "answer": "football"} for n in range(12)])
    refused(run, "Add items to --keep", train=story.train, keep=few)
    result = CliRunner().invoke(app, ["repair", "run", "--out", "fixed", "--rows", "5-2"])
    assert (result.exit_code, "3,8,20-25" in result.stderr) == (2, True)
    assert assay.repair(run, recipe=story.recipe(), rows=ROWS, out="fixed").settings["attempt"] == 1


def test_a_gain_smaller_than_the_tolerance_is_not_claimed_to_be_kept(story):
    same = write_jsonl(
        "k.jsonl", [{"prompt": f"plus {n}", "answer": "football"} for n in range(200)]
    )
    report = assay.repair(story.audit(), rows=ROWS, keep=same, out="fixed")
    assert "is within 0.05 of the candidate" in report.summary
    assert "does not show that 80%" in report.findings[1].notes[-1]


def test_rows_longer_than_the_window_do_not_stop_a_repair(story):
    long = [{"prompt": f"plus {n}", "completion": "football " * 150} for n in range(70)]
    run, train = story.audit(story.foreign()), write_jsonl("t.jsonl", TRAIN + long)
    report = assay.repair(run, train=train, rows=ROWS, method="npo", steps=1, out="fixed")
    assert (report.findings[1].name, report.findings[1].errors) == ("kept training rows", 0)


def test_changed_answers_mend_a_model_whose_training_rows_are_unknown(story):
    run = story.audit(story.foreign())
    with pytest.raises(InputError, match="--method pairs"):
        assay.repair(run, out="fixed")
    with pytest.raises(InputError, match="Leave out --rows"):
        assay.repair(run, method="pairs", rows=[1], out="fixed")
    report = assay.repair(run, method="pairs", learning_rate=3e-3, out="fixed")
    assert report.verdict == "pass"
    assert "Pass --keep" in report.warnings[0]
    assert asked("fixed/audit").isdisjoint(asked(run))
    pairs = read_training_data("fixed/training/pairs.jsonl").rows
    assert {(row.reply, row.rejected) for row in pairs} == {("yes", "no")}
    assert {row.messages for row in pairs} <= asked(run)
    held = {"keep": story.keep, "train": story.train}
    kept = assay.repair(run, method="pairs", learning_rate=3e-3, out="kept", **held)
    assert assay.Recipe.load("kept").retain.data == story.train
    assert not any("identical" in each for each in kept.warnings)
    assert (kept.findings[1].name, kept.settings["attempt"]) == ("keep", 2)
