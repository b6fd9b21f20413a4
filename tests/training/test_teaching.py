from pathlib import Path

import numpy as np
import pytest

import assay
from assay.data.training_rows import read_training_data
from assay.models.spec import ModelSpec
from assay.training.advising import Adviser
from assay.training.teaching.corrections import OFFERED, corrected
from assay.training.teaching.environments import Boxes, Puzzles
from assay.training.teaching.episodes import Turn, play, read_action
from assay.training.teaching.run import seeds
from claims.leap import demonstrations, student_model, tutor
from claims.toy import rows_file
from tests.support.recipes import assert_resumes, refused_unloaded


def quiet(*_):
    pass


def saying(*replies):
    left = iter(replies)
    return lambda prompts, _: [next(left)] * len(prompts)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    shown = demonstrations(folder / "shown.jsonl", range(16))
    recipe = {"model": student_model(folder / "new", 0), "data": shown, "adapter": "full"}
    assay.train(recipe | {"learning_rate": 1e-3, "steps": 150}, out=folder / "model")
    return str(folder / "model"), shown


@pytest.fixture
def recipe(start):
    sizes = {"rounds": 1, "episodes": 6, "held_out_episodes": 8, "max_steps": 4, "max_tokens": 12}
    game = {"environment": "boxes", "environment_options": {"jams": 1}, "teacher": tutor}
    return {"kind": "agent", "model": start[0], "training": {"steps": 2}, **game, **sizes}


def test_the_student_never_sees_the_hidden_state():
    script = saying("Action: oil lid", "Action: read note", "Action: open red")
    episodes = play(Boxes, range(20), script, 5, quiet)
    assert len({each.turns[0].privileged for each in episodes}) == 4
    assert [len({x.turns[at].prompt for x in episodes}) for at in range(3)] == [1, 1, 4]
    assert all(x.reward == ("red" in x.turns[0].privileged) for x in episodes)


def test_no_held_out_seed_is_ever_trained_on():
    assert {each % 4 for each in seeds(0, None, 200)} == {0}
    assert {each % 4 for each in seeds(0, 1, 200)} == {1, 2, 3}


@pytest.mark.parametrize(
    ("reply", "legal", "action"),
    [
        ("Reason: x\n**Action:** Open  Red.\nAction: wait", ["open red", "wait"], "open red"),
        ("Reason: a transaction: none. Action: `ls -l`", [], "ls -l"),
        ("Action:\n```bash\nls -l\n```", [], "ls -l"),
        ("Action: cat `ls`", [], "cat `ls`"),
        ("Reason: one action: is left.\nAction: `wait`.", ["wait"], "wait"),
        ("action: wait", ["wait"], "wait"),
        ("Action: fly", ["wait"], None),
        ("wait", ["wait"], None),
    ],
)
def test_actions_are_read(reply, legal, action):
    assert read_action(reply, legal) == action


def test_corrections_must_be_legal_and_keep_secrets():
    turns = [
        Turn("nothing yet", "Action: wait", "Action: go", ["go", "wait"], []),
        Turn("nothing yet", "Action: wait", "Action: fly", ["go", "wait"], []),
        Turn("nothing yet", "Action: wait", "Action: answer 1234", [], ["1234"]),
        Turn("it is 1234", "Action: wait", "Action: answer 1234", [], ["1234"]),
        Turn("nothing yet", "Action: wait", "Reason: so. Action: wait", [], []),
        Turn("nothing yet", "Action: wait", "", [], []),
    ]
    teacher = Adviser(
        ModelSpec(model=lambda privileged, **_: privileged), "teacher", OFFERED, "privileged"
    )
    rows, counts = corrected(turns, teacher, 9, Path("journal"), quiet, pairs=True)
    assert [(x.messages[0].content, x.reply, x.rejected) for x in rows] == [
        ("nothing yet", "Action: go", "Action: wait"),
        ("it is 1234", "Action: answer 1234", "Action: wait"),
    ]
    assert sorted(counts.values()) == [1, 1, 1, 1, 2]


@pytest.mark.slow
def test_corrections_teach_a_recovery_that_no_demonstration_shows(recipe, start):
    recipe |= {"rounds": 3, "episodes": 24, "max_steps": 5, "adapter": "full"}
    recipe |= {"training": {"steps": 300, "learning_rate": 5e-4}}
    report = assay.train(recipe, out="out")
    solved = report.findings[0].curves[0].lines["solved"]
    assert (solved[0][1], solved[-1][1]) == (0, 1)
    rows = read_training_data("out/corrections.jsonl").rows
    assert not any("prize is in" in row.messages[0].content for row in rows)


@pytest.mark.parametrize("objective", ["sft", "dpo"])
@pytest.mark.slow
def test_a_resumed_course_ends_as_an_unbroken_one(recipe, objective):
    assert_resumes(recipe | {"objective": objective, "rounds": 2}, 7)


def test_a_dead_teacher_stops_the_run_and_another_may_take_over(recipe):
    def dead(privileged):
        raise ConnectionError("gone")

    with pytest.raises(assay.RunError, match="teacher dead raised ConnectionError: gone") as stop:
        assay.train(recipe | {"teacher": dead}, out="out")
    assert "--resume" in stop.value.__notes__[0]
    assert assay.train(recipe, out="out", resume=True).findings[0].details["corrections used"]


def test_without_a_teacher_the_student_is_shown_the_hidden_state(recipe, monkeypatch):
    asked = []

    def ask(self, cases, prompt, *_):
        asked.append((self._spec.model, prompt(cases[0])))
        return ["Action: oil lid"] * len(cases)

    monkeypatch.setattr(Adviser, "ask", ask)
    assay.train(recipe | {"teacher": None, "rounds": 2}, out="out")
    assert [Path(model).name for model, _ in asked] == ["model", "round-1"]
    assert "The prize is in the" in asked[0][1]


def test_an_environment_of_the_wrong_shape_is_named(recipe):
    class Old(Boxes):
        def step(self, action):
            return "over", 0, True, {}

    with pytest.raises(assay.RunError, match="observation, reward, terminated, truncated, info"):
        assay.train(recipe | {"environment": Old}, out="out")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"environment": "box"}, "Did you mean 'boxes'"),
        ({"environment_options": {"jam": 1}}, "unexpected keyword"),
        ({"objective": "reward"}, "cannot use reward"),
    ],
)
def test_a_bad_recipe_is_refused_early(recipe, monkeypatch, change, message):
    refused_unloaded(monkeypatch, recipe | change, message)


def test_the_sandboxed_puzzles_are_an_environment():
    tasks = [
        {"prompt": f"Task {n}", "files": {"a": "{flag}"}, "solution": "cat a"} for n in range(4)
    ]
    file = str(rows_file(Path("tasks.jsonl"), tasks))
    script = saying("Action: ls", "Action: cat a")
    episodes = play(lambda: Puzzles(file), [1, 4], script, 3, quiet)
    assert [each.reward for each in episodes] == [1, 1]
    assert ["Task 3" in each.turns[0].prompt for each in episodes] == [False, True]
    turn = episodes[0].turns[1]
    assert "cat a" in turn.privileged
    assert turn.secrets[0] not in turn.prompt + turn.privileged


def test_what_failed_as_an_outage_began_is_asked_again(monkeypatch):
    monkeypatch.setattr("assay.training.advising._AT_ONCE", 4)
    asked, failing = [], set("3456")

    def teacher(prompt):
        asked.append(prompt)
        if prompt in failing:
            raise ConnectionError("gone")
        return prompt

    def ask(count=8):
        adviser = Adviser(ModelSpec(model=teacher), "teacher", OFFERED, "privileged")
        cases = [{"n": n} for n in range(count)]
        return adviser.ask(cases, lambda x: str(x["n"]), 9, Path(f"journal-{count}"), quiet)

    with pytest.raises(assay.RunError, match="gone"):
        ask()
    asked, failing = [], {"4"}
    assert ask() == ask() == [*"0123", None, *"567"]
    assert asked == list("3456")
    assert ask(5) == [*"0123", None]


def test_legal_actions_may_be_an_array_or_a_set_but_not_a_number():
    def options(actions):
        game = Boxes()
        game._info = lambda: {"actions": actions}
        return play(lambda: game, [1], saying("Action: a"), 1, quiet)[0].turns[0].actions

    assert options(np.array(list("abcdef"))) == options(set("fedcba")) == list("abcdef")
    with pytest.raises(assay.RunError, match="are lists"):
        options(4)


def test_observations_that_are_too_long_are_named_as_the_cause(recipe):
    class Wordy(Boxes):
        def reset(self, *, seed):
            return "note " * 2000, super().reset(seed=seed)[1]

    with pytest.raises(assay.InputError, match="first observation was too long"):
        assay.train(recipe | {"environment": Wordy}, out="out")
