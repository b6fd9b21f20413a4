import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import assay
from assay import InputError
from assay.data import growing
from tests.support.server import chat
from tests.support.suites import command, number_in, right, run_assay, sums, write_jsonl

HEADER = "baseline,candidate\n"


def lines(count, candidate=0.3, seed=0):
    draws = np.random.default_rng(seed).random((count, 2)) < [0.3, candidate]
    return [f"{int(before)},{int(after)}\n" for before, after in draws]


def write(rows, header=HEADER, name="pairs.csv"):
    Path(name).write_text(header + "".join(rows))
    return name


def test_an_alarm_is_status_1_and_silence_is_no_pass():
    shifted = run_assay("watch", "-", "--json", input=HEADER + "0.5,0\n0.5,1\n" * 50)
    calm = run_assay("watch", write(lines(500)), "--json")
    assert (shifted.returncode, json.loads(shifted.stdout)["verdict"]) == (1, "fail")
    assert (calm.returncode, json.loads(calm.stdout).get("verdict")) == (0, None)


@pytest.mark.parametrize("bettor", ["histogram", "network"])
def test_restarts_on_a_growing_file_equal_one_run(bettor):
    rows = lines(330, 0.4)
    whole = assay.watch(write(rows), bettor=bettor, alpha=1e-6).findings[0]
    for count in (7, 130, 130, 330):
        pieces = assay.watch(
            write(rows[:count]), bettor=bettor, alpha=1e-6, state="state"
        ).findings[0]
    assert (pieces.items, pieces.details) == (330, pytest.approx(whole.details))
    assert assay.report("state").findings[0].trace == pieces.trace
    assert "Evidence over time" in Path("state/report.html").read_text()


def test_a_pair_is_never_used_twice():
    rows = [f"{number % 10},0,1\n" for number in range(500)]
    for header in ("id,baseline,candidate\n", "group,baseline,candidate\n"):
        finding = assay.watch(write(rows, header)).findings[0]
        assert (finding.verdict, finding.items) == (None, 10)


def test_a_file_without_ids_that_was_trimmed_is_not_replayed():
    rows = lines(110)
    assay.watch(write(rows[:100]), state="state")
    for window in (rows[5:105], rows[:50]):
        with pytest.raises(InputError, match="no longer begins"):
            assay.watch(write(window), state="state")
    assert assay.watch(write([*rows, "0.95,0."]), state="state").findings[0].items == 110
    assert assay.watch(write([*rows, "0.95,0.95\n"]), state="state").findings[0].items == 111


def test_what_keeps_a_watch_from_seeing_is_pointed_out():
    header = "id,baseline,candidate\n"
    assay.watch(write([f"{n},1,1\n" for n in range(50)], header), state="state")
    assert assay.watch("pairs.csv", state="state").warnings == []
    assert (
        "50 rows with new scores"
        in assay.watch(write([f"{n},1,0\n" for n in range(50)], header), state="state").warnings[0]
    )
    assert "can never be found" in assay.watch(write(["1,1\n1,\n"] * 50)).warnings[0]


@pytest.mark.parametrize("text", ["", "Traceback: the producer died\n", "1,0\n" * 5])
def test_standard_input_without_pairs_is_refused(monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    with pytest.raises(InputError, match="baseline"):
        assay.watch("-")


def test_following_notices_a_file_rewritten_in_place(monkeypatch):
    steps = iter([lambda: write(["1,0\n"] * 210)])
    monkeypatch.setattr(growing.time, "sleep", lambda _: next(steps)())
    assert assay.watch(write(["1,1\n"] * 200), follow=True).verdict == "fail"


def test_an_alarm_stays_raised_and_settings_stay_fixed():
    assert assay.watch(write(["0,1\n"] * 300), state="state").verdict == "fail"
    assert assay.watch(write(lines(100, seed=2)), state="state").verdict == "fail"
    with pytest.raises(InputError, match="another tolerance"):
        assay.watch("pairs.csv", state="state", tolerance=0.5)


def test_following_takes_whole_lines_through_a_rotation_until_the_alarm(monkeypatch):
    def append(text):
        with Path("pairs.csv").open("a") as file:
            file.write(text)

    steps = iter(
        [
            lambda: append("0.25,0."),
            lambda: append("25\n"),
            lambda: Path(write(["0.5,0\n0.5,1\n"] * 200, name="new.csv")).replace("pairs.csv"),
        ]
    )
    monkeypatch.setattr(growing.time, "sleep", lambda _: next(steps)())
    seen = []
    report = assay.watch(
        write(["1,1\n"], "Our log\n\n" + HEADER), follow=True, progress=seen.extend
    )
    assert [(each.items, each.candidate) for each in seen[:2]] == [(1, 1), (2, 0.625)]
    assert report.verdict == "fail"


@pytest.mark.parametrize(
    "content",
    [
        'Title\r\nid;note;baseline;candidate\r\n1;"a;\r\n""b";0,5;1\r\n'
        '\r\n2;é;PASS;\r\n3;5" x;0;25%'.encode(),
        b'{"baseline": 0.5, "candidate": 1}\n{"baseline": true}\n'
        b'{"baseline": 0, "candidate": 0.25}',
        "baseline\tcandidate\n0.5\t1\n1\t\n0\t0.25\n".encode("utf-16"),
    ],
    ids=["csv", "jsonl", "utf-16"],
)
@given(size=st.integers(1, 40))
def test_a_stream_reads_the_same_however_it_arrives(content, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        patch.setattr(growing, "_CHUNK", size)
        finding = assay.watch("-").findings[0]
    assert (finding.items, finding.errors, finding.baseline, finding.candidate) == (
        3,
        1,
        0.25,
        0.625,
    )


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 0)])
def test_a_stopped_watch_keeps_its_state(stop, status):
    arguments = command("watch", write(lines(60)), "--follow", "--state", "state")
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        assert "60 pairs" in process.stderr.readline()
        process.send_signal(stop)
        process.communicate()
    assert process.returncode == status
    assert assay.watch(write([*lines(60), "0.5,0.5\n"]), state="state").findings[0].items == 61


def test_a_calibrated_tolerance_lets_the_acceptable_change_through_and_no_more():
    calibrate = [write(lines(1000, 0.4), name="fine.csv")]
    assert assay.watch(write(lines(5000, 0.4, seed=1))).verdict == "fail"
    assert assay.watch("pairs.csv", calibrate=calibrate).verdict is None
    assert assay.watch(write(lines(5000, 0.7, seed=1)), calibrate=calibrate).verdict == "fail"


def test_polling_asks_each_prompt_once_across_restarts_and_notices_a_swap(server):
    def poll(count):
        suite = write_jsonl("prompts.jsonl", sums(count))
        return assay.watch(
            right, server.model(), suite=suite, scorer="chrf", state="state"
        ).findings[0]

    assert [(each.items, each.verdict) for each in (poll(50), poll(80))] == [(50, None), (80, None)]
    server.on_item = lambda prompt, _: chat("x")
    finding = poll(400)
    asked = [number_in(body["messages"][0]["content"]) for body in server.items_asked]
    assert finding.verdict == "fail"
    assert len(asked) == len(set(asked)) < 200


def test_a_poll_is_calibrated_on_two_profiles():
    assay.profile(right, suite=sums(200), out="one")
    assay.profile(lambda p: right(p) if number_in(p) % 5 else "0", suite=sums(200), out="other")
    finding = assay.watch(right, right, suite=sums(5), calibrate=["one", "other"]).findings[0]
    assert 0.2 < finding.tolerance < 0.27
    with pytest.raises(InputError, match="Score it by chrf"):
        assay.watch(right, right, suite=sums(5), scorer="chrf", calibrate=["one", "other"])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,score\n1,1\n", {}, "one column of scores for each model"),
        ("id,model,score\n1,baseline,1\n1,candidate,0\n", {}, "one pair in each row"),
        (HEADER + "1,1\n1,7\n", {}, "line 3: the score 7 is outside"),
        (HEADER + "1,1\n", {"tolerance": 2}, "below 1"),
        (HEADER + "1,1\n", {"scorer": "exact"}, "applies when polling"),
        (HEADER + "1,1\n", {"tolerance": 0.1, "calibrate": ["x"]}, "Leave out one"),
    ],
)
def test_bad_input_is_refused_with_its_cause(text, options, message):
    with pytest.raises(InputError, match=message):
        assay.watch(write([], text), **options)


def test_compare_and_watch_never_import_pytorch():
    program = (
        f"import assay, sys; assay.compare({write(lines(50))!r}); assay.watch('pairs.csv'); "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_budget_is_refused():
    with pytest.raises(InputError, match="a watch has no end"):
        assay.watch(right, right, suite=sums(5), budget_items=3)
