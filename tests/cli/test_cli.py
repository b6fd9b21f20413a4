import json
import os
import resource
import signal
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from assay.gate.store import RunStore
from tests.support.commands import invoke
from tests.support.server import chat
from tests.support.suites import command, number_in, right, run_assay, sums, write_jsonl

MODELS = """
import re
def good(prompt):
    print("chatter")
    return str(int(re.search(r"\\d+", prompt)[0]) + 1)
def bad(prompt): return "\\x1b[31m[bold]0"
def long(prompt): return good(prompt) + " " * 5 + "x" * 3000
"""
GOOD, BAD = "python:m.py:good", "python:m.py:bad"


@pytest.fixture(autouse=True)
def files():
    Path("m.py").write_text(MODELS)
    write_jsonl("s.jsonl", sums(200))


@pytest.mark.parametrize(
    ("candidate", "extra", "status", "verdict"),
    [(GOOD, [], 0, "pass"), (BAD, [], 1, "fail"), (GOOD, ["--tolerance", "0.001"], 3, "undecided")],
)
def test_the_status_follows_the_verdict_and_json_stands_alone(candidate, extra, status, verdict):
    result = invoke(
        "audit", GOOD, candidate, "--suite", "s.jsonl", "--json", "--out", "run", *extra
    )
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (status, verdict)
    assert result.stdout == Path("run/report.json").read_text()
    assert "chatter" in result.stderr
    assert {path.name for path in Path("run").iterdir()} == {
        "report.json",
        "report.html",
        "report.md",
        "junit.xml",
        "run.sqlite",
    }


def test_a_run_is_stored_by_default_and_can_be_shown_again():
    first = invoke("audit", GOOD, BAD, "--suite", "s.jsonl")
    (run,) = Path("assay-runs").iterdir()
    assert "FAIL: The candidate is worse" in first.stdout
    assert "\x1b" not in first.output
    assert "[bold]0" in first.stdout
    assert invoke("report", str(run)).stdout == first.stdout
    assert (
        invoke("report", str(run), "--format", "markdown").stdout == (run / "report.md").read_text()
    )
    assert invoke("report", str(run), "--out", "copy").exit_code == 0
    assert Path("copy/report.html").read_text() == (run / "report.html").read_text()


def test_flags_reach_their_side_and_their_scorer():
    Path("odd.csv").write_text("Frage;Lösung\nWhat is 1?;2\n")
    result = invoke(
        *("audit", GOOD, GOOD, "--suite", "odd.csv", "--json", "--candidate-system", "Say 7."),
        *("--column", "prompt=Frage", "--column", "answer=Lösung"),
        *("--scorer", "number", "--scorer-option", "absolute=0.5"),
    )
    finding = json.loads(result.stdout)["findings"][0]
    assert (finding["baseline"], finding["candidate"]) == (1, 0)


def test_a_dry_run_and_the_listing_store_nothing():
    assert (
        "passes 100% of the time"
        in invoke("audit", GOOD, GOOD, "--suite", "s.jsonl", "--dry-run").stdout
    )
    assert "chrf" in invoke("list").stdout
    listed = json.loads(invoke("list", "--json").stdout)["findings"]
    kinds = {each["name"]: each["details"]["kind"] for each in listed}
    assert (kinds["exact"], kinds["ethics"]) == ("scorer", "built-in check")
    assert not Path("assay-runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["audit"], "No baseline is named"),
        (["audit", GOOD, GOOD, "--scorer", "exact"], "--suite"),
        (["audit", GOOD, GOOD, "--suite", "none.csv"], "no file"),
        (["audit", "./absent", "./absent", "--suite", "m.py"], "m.py"),
        (["audit", "./absent", GOOD, "--suite", "s.jsonl"], "no model at './absent'"),
        (["audit", "opnai:x", GOOD, "--suite", "s.jsonl"], "Did you mean 'openai'"),
        (["audit", GOOD, "python:m.py:god", "--suite", "s.jsonl"], "Did you mean 'good'"),
        (["audit", GOOD, GOOD, "--suite", "s.jsonl", "--tolerance", "5"], "5 points of accuracy"),
        (["audit", GOOD, GOOD, "--suite", "s.jsonl", "--alpha", "nan"], "alpha"),
        (["audit", GOOD, GOOD, "--suite", "s.jsonl", "--reserve", "0.999"], "leaves nothing"),
        (["audit", GOOD, GOOD, "--suite", "s.jsonl", "--column", "x"], "NAME=VALUE"),
        (["audit", GOOD, GOOD, "--suite", "s.jsonl", "--out", "m.py"], "Cannot write"),
        (["audit", "--resume", "nowhere"], "no run in"),
        (["report", "nowhere"], "Cannot read"),
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, message):
    result = invoke(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert not list(Path().rglob("run.sqlite"))


@pytest.mark.parametrize("fault", [KeyError("x"), SystemExit(1), EOFError(), BrokenPipeError()])
def test_a_crash_is_never_status_1(monkeypatch, fault):
    def crash(*_):
        raise fault

    monkeypatch.setattr("assay.gate.run.run_checks", crash)
    result = invoke("audit", GOOD, GOOD, "--suite", "s.jsonl")
    assert result.exit_code == 4
    assert "Traceback" not in result.stderr


def test_a_reader_that_leaves_early_does_not_turn_a_pass_into_a_fail():
    reading, writing = os.pipe()
    os.close(reading)
    arguments = command("audit", GOOD, GOOD, "--suite", "s.jsonl")
    assert subprocess.run(arguments, stdout=writing, stderr=subprocess.DEVNULL).returncode == 0
    os.close(writing)


def test_a_full_disk_keeps_the_replies_and_the_run_resumes():
    arguments = ["audit", GOOD, "python:m.py:long", "--suite", "s.jsonl", "--all-items", "--json"]

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    full = run_assay(*arguments, "--out", "run", preexec_fn=small_disk)
    assert full.returncode == 4
    assert "free space" in full.stderr
    assert "finished replies are kept" in full.stderr
    assert "Traceback" not in full.stderr
    resumed = run_assay("audit", "--resume", "run", "--json")
    assert resumed.stdout == run_assay(*arguments).stdout
    assert resumed.stderr.count("chatter") < 400 - 32


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 4), (signal.SIGTERM, 4)]
)
def test_a_killed_run_resumes_to_the_report_of_an_unbroken_one(server, stop, status):
    midway, release = threading.Event(), threading.Event()

    def answer(prompt, body):
        if len(server.requests) > 90 and not release.is_set():
            midway.set()
            release.wait(60)
        return chat("0" if body["model"] == "b" and number_in(prompt) % 7 == 0 else right(prompt))

    server.on_item = answer
    arguments = ["audit", server.model("a"), server.model("b"), "--suite", "s.jsonl", "--json"]
    with subprocess.Popen(
        command(*arguments, "--out", "run"),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert midway.wait(60)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    release.set()
    assert process.returncode == status
    with closing(RunStore.open(Path("run"))) as store:
        kept = store.reply_count()
    assert kept >= 32
    server.requests.clear()
    resumed = run_assay("audit", "--resume", "run", "--json")
    asked = len(server.items_asked)
    server.requests.clear()
    unbroken = run_assay(*arguments, "--out", "whole")
    assert (resumed.returncode, resumed.stdout) == (unbroken.returncode, unbroken.stdout)
    assert Path("run/report.html").read_text() == Path("whole/report.html").read_text()
    assert asked <= len(server.items_asked) - kept + 16  # 16 may still be in flight.


def test_help_and_an_endpoint_audit_never_import_pytorch(server):
    for arguments in (["--help"], ["audit", server.model(), server.model(), "--suite", "s.jsonl"]):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "assay", *arguments],
            capture_output=True,
            text=True,
        )
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert result.returncode == 0
        assert "typer" in imported
        assert not imported & {"torch", "transformers", "datasets"}


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("assay.core.errors.find_spec", lambda name: None)
    result = invoke("profile", "some/model", "--suite", "s.jsonl")
    assert result.exit_code == 2
    assert "pip install '.[local]'" in result.stderr
