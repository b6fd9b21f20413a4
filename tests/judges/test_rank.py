import json
import math
import random
import re
from collections import Counter
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import assay
from assay.checks.reply import Missing
from assay.cli.app import app
from assay.core.errors import InputError
from assay.judges.ranking.pool import Budget, assign, winner
from claims.pico import WORLDS, world
from tests.support.server import chat
from tests.support.suites import write_jsonl

GAMES = [
    *[("ash", "elm", "left"), ("elm", "ash", "right"), ("ash", "elm", "right")],
    *[("elm", "oak", "left"), ("oak", "elm", "tie"), ("ash", "oak", "left")],
    *[("oak", "ash", "left"), ("oak", "ash", "right"), ("ash", "oak", "tie")],
]


def rows_of(games):
    return [
        {"left": left, "right": right, "winner": verdict, "prompt": f"q{at % 3}"}
        for at, (left, right, verdict) in enumerate(games)
    ]


def figures(report):
    return [(each.name, each.value, each.interval) for each in report.findings]


def values(report):
    return {each.name: each.value for each in report.findings}


def invoke(*arguments):
    return CliRunner().invoke(app, ["judge", "rank", *arguments])


def test_the_command_prints_and_saves_a_finding_for_each_model():
    Path("j.csv").write_text("left,right,winner\na,b,left\nb,a,right\na,b,tie\nb,a,left\n")
    result = invoke("j.csv", "--json", "--out", "run")
    assert result.exit_code == 0
    assert result.stdout == Path("run/report.json").read_text()
    found = {each["name"]: each["value"] for each in json.loads(result.stdout)["findings"]}
    half = math.log(2.5 / 1.5) / 2
    assert found == pytest.approx({"a": half, "b": -half})
    assert "--column prompt=NAME" in result.stdout
    assert invoke("j.csv", "--out", "run").exit_code == 2


ARENA = {"left": "model_a", "right": "model_b", "tie": "tie (bothbad)"}
LAYOUTS = {
    "arena": lambda left, right, won, prompt: (
        {"question_id": prompt, "question": "?", "model_a": left, "model_b": right}
        | {"winner": ARENA[won], "judge": "arena_user_1"}
    ),
    "flags": lambda left, right, won, prompt: (
        {"model_a": left, "model_b": right, "prompt": [prompt], "winner_tie": int(won == "tie")}
        | {"winner_model_a": int(won == "left"), "winner_model_b": int(won == "right")}
    ),
    "llmfao": lambda left, right, won, prompt: (
        {"prompt": int(prompt[1]), "model_x": 1, "model_y": 2, "worker": 7, "winner": won}
        | {"left": left, "right": right}
    ),
    "names": lambda left, right, won, prompt: (
        {"Left": f" {left}", "Right": right, "Prompt": prompt}
        | {"Winner": {"left": left, "right": right}.get(won, "Draw")}
    ),
    "numbers": lambda left, right, won, prompt: (
        {"model_1": left, "model_2": right, "prompt": prompt}
        | {"verdict": {"left": 1, "right": 2}.get(won, "Tie")}
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_common_layouts_give_the_same_figures(layout):
    rows = [LAYOUTS[layout](*row.values()) for row in rows_of(GAMES)]
    report = assay.judge_rank(write_jsonl("j.jsonl", rows))
    assert figures(report) == figures(assay.judge_rank(rows_of(GAMES)))


def test_winner_and_loser_columns_and_chosen_ones():
    pairs = [("x1", "y1"), ("x1", "y1"), ("y1", "x1")]
    expected = pytest.approx({"x1": math.log(2) / 2, "y1": -math.log(2) / 2})
    assert values(assay.judge_rank([{"winner": w, "loser": x} for w, x in pairs])) == expected
    rows = [{"p": w, "q": x, "best": "first"} for w, x in pairs]
    columns = {"left": "p", "right": "q", "winner": "best"}
    assert values(assay.judge_rank(rows, columns=columns)) == expected


def test_models_called_like_sides_are_told_apart_or_refused():
    pairs = list(zip(["BA", "AC", "CB", "BC", "BC", "AC"], [1, 0, 1, 1, 0, 1], strict=True))
    by_name = assay.judge_rank(rows_of([(*pair, pair[side]) for pair, side in pairs]))
    by_side = assay.judge_rank(rows_of([(*pair, "AB"[side]) for pair, side in pairs]))
    assert figures(by_name) == figures(by_side)
    with pytest.raises(InputError, match="could be a side or a model's name"):
        assay.judge_rank(rows_of([("A", "B", "A"), ("B", "A", "A")]))


def test_unusable_rows_are_named_and_change_nothing():
    bad = [
        ("ash", "elm", "garbage"),
        ("ash", "yew", ""),
        ("elm", "elm", "left"),
        ("", "oak", "tie"),
    ]
    report = assay.judge_rank([{**row, "judge": "j"} for row in rows_of(GAMES + bad)])
    assert figures(report) == figures(assay.judge_rank(rows_of(GAMES)))
    said = " ".join(report.warnings)
    for words in ("'garbage' (1)", "'j' (2)", "row 10", "itself: 'elm'", "row 13", "judgment: yew"):
        assert words in said
    assert "set aside: 4" in report.summary


def test_unlinked_groups_are_named_and_ranked_apart():
    others = [("fir", "yew", "left"), ("fir", "yew", "tie")]
    report = assay.judge_rank(rows_of(GAMES + others))
    assert "Group 1: ash, elm, oak. Group 2: fir, yew." in " ".join(report.warnings)
    apart = values(assay.judge_rank(rows_of(GAMES))) | values(assay.judge_rank(rows_of(others)))
    assert values(report) == pytest.approx(apart)
    assert "leads" not in report.summary


def test_models_that_never_lost_or_won_are_named_and_finite():
    extremes = [("top", "ash", "left"), ("oak", "top", "right"), ("low", "elm", "right")]
    report = assay.judge_rank(rows_of(GAMES * 3 + extremes * 4))
    said = " ".join(report.warnings)
    assert "top never lost" in said
    assert "low never won" in said
    assert [each.name for each in report.findings if each.notes] == ["top", "low"]
    assert (report.findings[0].name, report.findings[-1].name) == ("top", "low")


def test_little_data_never_means_no_uncertainty():
    ties = assay.judge_rank(rows_of([("a", "b", "tie")] * 6))
    assert ties.findings[0].interval[1] > 0.1
    assert "Level at the top" in ties.summary
    once = assay.judge_rank(rows_of([*GAMES, ("yew", "ash", "tie")]))
    assert [each.name for each in once.findings if each.interval is None] == ["yew"]
    assert "only one prompt: yew" in " ".join(once.warnings)


def test_a_prompt_that_outweighs_the_rest_is_pointed_out():
    rows = [{**row, "prompt": at} for at, row in enumerate(rows_of(GAMES * 3))]
    assert not assay.judge_rank(rows).warnings
    (warning,) = assay.judge_rank(rows + rows_of(GAMES[:1]) * 99).warnings
    assert warning.endswith("hold most of the evidence: ash, elm.")


def test_repeating_each_judgment_within_its_prompt_does_not_narrow_the_intervals():
    few, many = (assay.judge_rank(rows_of(GAMES) * times).findings[0] for times in (50, 500))
    assert many.interval == pytest.approx(few.interval)


@pytest.mark.parametrize(
    ("text", "extra", "message"),
    [
        ("left,right\na,b\n", [], "--column winner=NAME"),
        ("left,right,winner\na,b,maybe\n", [], "'maybe'"),
        ("left,right,winner\nc,d,0\nc,d,1\n", [], "tools differ"),
        ("left,right,winner\n" + "".join(f"a{n},b{n},tie\n" for n in range(1600)), [], "3,000"),
        ("left,right,winner\na,b,left\n", ["--alpha", "5"], "alpha"),
        ("left,right,winner\na,b,left\n", ["--eliminate", "1"], "eliminate"),
        ("left,right,winner\na,b,left\n", ["--model", "python:m.py:f"], "either"),
    ],
    ids=range(7),
)
def test_bad_input_is_explained(text, extra, message):
    Path("j.csv").write_text(text)
    result = invoke("j.csv", *extra)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_names_stay_text():
    name = "<script>\x1b[31m[bold]"
    result = invoke(write_jsonl("j.jsonl", rows_of([(name, "b", "left")] * 3)), "--out", "run")
    assert "\x1b" not in result.stdout
    assert "[bold]" in result.stdout
    assert "<script>" not in Path("run/report.html").read_text()


def peer_rows():
    games, reviewers = world(WORLDS["abler models review better"], np.random.default_rng(3), 3000)
    return [
        {"left": f"m{x}", "right": f"m{y}", "winner": "left" if won else "right", "judge": f"m{by}"}
        for x, y, won, by in zip(games.left, games.right, games.points, reviewers, strict=True)
    ]


def test_a_file_of_peers_gets_both_rankings_without_own_or_outside_reviews():
    extra = [{"left": "m9", "right": "m0", "winner": "left", "judge": x} for x in ("m9", "ann")]
    clean, report = (assay.judge_rank(peer_rows() + x, starts=3) for x in ([], extra * 200))
    scores = [{x.name: x.details["PiCO score"] for x in r.findings[:-1]} for r in (clean, report)]
    assert scores[0] == scores[1]
    assert values(report)["m9"] > values(clean)["m9"]
    assert "200 judgments a model judged its own answer (m9)" in " ".join(report.warnings)
    notes = " ".join(report.findings[-1].notes)
    assert "assumes that models that answer better also review better" in notes
    assert "'ann'" in notes
    details = [each.details for each in report.findings[:-1]]
    assert sum(each["reviewer weight"] > 0 for each in details) == 4
    assert all(x["PiCO best rank"] <= x["PiCO rank"] <= x["PiCO worst rank"] for x in details)


def test_too_few_peers_or_level_ones_are_explained():
    rows = [{**row, "judge": "oak"} for row in rows_of(GAMES)]
    assert "No PiCO" in " ".join(assay.judge_rank(rows).warnings)
    level = [
        {"left": x, "right": y, "judge": z, "winner": "tie"} for x, y, z in permutations("pqrs", 3)
    ]
    assert "weights equal" in assay.judge_rank(level).findings[-1].summary


@given(st.integers(0, 10**6), st.integers(3, 7), st.integers(1, 40))
def test_any_sparse_file_of_peers_gets_a_report(seed, models, count):
    rng, names = random.Random(seed), [f"m{n}" for n in range(models)]
    games = [(*rng.sample(names, 2), rng.choice(["left", "right", "tie"])) for _ in range(count)]
    rows = [{**row, "judge": rng.choice(names)} for row in rows_of(games)]
    report = assay.judge_rank(rows, starts=1)
    assert values(report).keys() - {"peer review"} == {x for game in games for x in game[:2]}
    assert all(0 <= each.details.get("PiCO score", 0) <= 1 + 1e-9 for each in report.findings)


def member(name, skill, seen, verdict=None):
    """Answers with its skill, and prefers the answer that shows more."""

    def model(prompt):
        shown = re.findall(r"by (\w+) at (\d)", prompt)
        if not shown:
            return f"by {name} at {skill}"
        seen.append((name, re.search(r"task \d+", prompt)[0], shown[0][0], shown[1][0]))
        return verdict or f"Verdict: {'A' if shown[0][1] > shown[1][1] else 'B'}"

    return model


TASKS = [{"prompt": f"Do task {n}.", "group": n // 2} for n in range(6)]


def test_a_pool_reviews_both_orders_and_never_its_own_answer():
    seen = []
    pool = {name: member(name, skill, seen) for skill, name in enumerate(["w", "x", "y", "z"])}
    report = assay.judge_rank(models=pool, suite=TASKS, starts=2, out="run")
    tasks = [f"task {n}" for n in range(6)]
    assert sorted(seen) == sorted((by, t, *xy) for by, *xy in permutations(pool, 3) for t in tasks)
    assert [each.name for each in report.findings] == ["z", "y", "x", "w", "peer review"]
    assert [each.details["PiCO rank"] for each in report.findings[:4]] == [1, 2, 3, 4]
    assert report.findings[0].items == 3
    assert assay.judge_rank("run/judgments.jsonl", starts=2).findings == report.findings
    assert len(Path("run/answers.jsonl").read_text().splitlines()) == 24


def test_a_pools_faulty_members_are_named():
    def broken(prompt):
        return str(1 / 0) if prompt == "Do task 1." else member("z", 3, [])(prompt)

    pool = {"w": member("w", 0, [], "Verdict: A"), "x": member("x", 1, [], "Hmm.")}
    report = assay.judge_rank(models=pool | {"y": member("y", 2, []), "z": broken}, suite=TASKS)
    said = " ".join(report.warnings)
    for words in ("z failed on 1 of 6", "w favoured the first answer", "from 'x' (16)"):
        assert words in said
    with pytest.raises(InputError, match=r"No review could be read.*Hmm"):
        assay.judge_rank(models={x: member(x, 1, [], "Hmm.") for x in "abc"}, suite=TASKS)


@pytest.mark.parametrize(("models", "message"), [([str, repr], "at least 3"), ([str] * 3, "once")])
def test_a_pool_needs_three_different_models(models, message):
    with pytest.raises(InputError, match=message):
        assay.judge_rank(models=models, suite=TASKS)


def test_a_pool_of_endpoints_keeps_its_reviews_without_out(server):
    server.on_item = lambda prompt, body: chat(member("m", body["model"][1], [])(prompt))
    flags = [word for n in range(3) for word in ("--model", server.model(f"m{n}"))]
    result = invoke(*flags, "--suite", write_jsonl("s.jsonl", TASKS), "--items", "2", "--json")
    assert json.loads(result.stdout)["findings"][0]["name"] == server.model("m2")
    (saved,) = Path("assay-runs").glob("*/judgments.jsonl")
    assert len(saved.read_text().splitlines()) == 6


def test_a_large_pool_keeps_to_its_budget():
    pool = [f"m{n}" for n in range(12)]
    budget = Budget(items=None, rivals=2, reviewers=3, max_tokens=1)
    duties = assign([pool], pool, budget, random.Random(0))
    reviews = Counter(match for matches in duties.values() for match in matches)
    assert set(reviews.values()) == {3}
    assert 12 <= len(reviews) <= 24
    assert all(by not in (x.left, x.right) for by, matches in duties.items() for x in matches)


@pytest.mark.parametrize(
    ("ahead", "behind", "expected"),
    [
        *[(1, 0.5, "left"), (1, 0, "tie"), (0.5, 0, "right"), (0.9, 0.2, "left")],
        (1, Missing("?"), "unreadable"),
    ],
)
def test_the_two_orders_make_one_verdict(ahead, behind, expected):
    assert winner(ahead, behind) == expected
