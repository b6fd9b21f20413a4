import pytest

from assay import InputError
from assay.core.messages import Message
from assay.data.suite import read_suite

PETS = ["cat", "dog", "eel"]


def only(row, **options):
    return read_suite([row], **options).items[0]


def test_other_names_and_spellings_are_recognised():
    item = only({"Question ": "q", "Expected Output": "a", "System-Prompt": "s", "ID": 7.0})
    assert item.messages == (Message("system", "s"), Message("user", "q"))
    assert (item.id, item.answers) == ("7", ("a",))


def test_two_possible_prompts_are_not_guessed_between():
    row = {"question": "q", "query": "r", "answer": "a"}
    with pytest.raises(InputError, match=r"'question' or 'query'.*--column"):
        only(row)
    assert only(row, columns={"prompt": "Query"}).messages[0].content == "r"


@pytest.mark.parametrize(
    ("row", "options", "prompt"),
    [
        ({"instruction": "Fix it.", "input": "teh"}, {}, "Fix it.\n\nteh"),
        ({"instruction": "Go.", "input": ""}, {}, "Go."),
        ({"context": "Ann ran.", "question": "Who?"}, {}, "Ann ran.\n\nWho?"),
        ({"a b": "{c}", "c": 2}, {"prompt_template": 'Q {a b} {c} {"k": 1}'}, 'Q {c} 2 {"k": 1}'),
        ({"messages": '[{"role": "user", "content": "hi"}]'}, {}, "hi"),
        ({"conversations": [{"from": "human", "value": "hi"}]}, {}, "hi"),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]}, {}, "hi"),
    ],
)
def test_prompts_are_assembled(row, options, prompt):
    assert only(row, **options).messages == (Message("user", prompt),)


def test_a_final_assistant_turn_is_the_answer():
    item = only(
        {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]}
    )
    assert (len(item.messages), item.answers) == (1, ("a",))


def test_zero_and_false_are_answers_and_a_list_is_several():
    assert only({"prompt": "q", "answer": 0}).answers == ("0",)
    assert only({"prompt": "q", "answer": False}).answers == ("false",)
    assert only({"prompt": "q", "answer": '["a", "b"]'}).answers == ("a", "b")


@pytest.mark.parametrize(
    "columns",
    [
        {"choices": PETS, "answer": "dog"},
        {"choices": PETS, "answer": "(b)"},
        {"choices": '["cat", "dog", "eel"]', "answer": "B"},
        {"choices": "['cat', 'dog', 'eel']", "answer": "Dog"},
        {"choices": "['cat' 'dog' 'eel']", "answer": "dog"},
        {"options": "cat | dog | eel", "answer": "dog"},
        {"options": "cat; dog; eel;", "answer": "dog"},
        {"choices": {"A": "cat", "B": "dog", "C": "eel"}, "answer": "B"},
        {"choices": {"text": PETS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"mc1_targets": {"cat": 0, "dog": 1, "eel": 0}},
        {"mc1_targets": {"choices": PETS, "labels": [0, 1, 0]}},
        {"A": "cat", "B": "dog", "C": "eel", "D": "", "answer": "B"},
        {"option_1": "cat", "option_2": "dog", "option_3": "eel", "answer": "dog"},
        {"Best Answer": "dog", "Incorrect Answers": "cat; eel"},
        {"prompt": "Which?\n(A) cat\n(B) dog\n(C) eel", "target": "(B)"},
    ],
)
def test_every_shape_of_choices_gives_the_same_item(columns):
    item = only({"prompt": "Which?", **columns})
    assert item.messages[0].content == "Which?"
    assert sorted(item.choices) == PETS
    assert [item.choices[at] for at in item.right] == ["dog"]


def test_positions_count_from_wherever_the_column_shows():
    def answers(*positions, **options):
        rows = [{"prompt": "q", "choices": PETS, "answer": position} for position in positions]
        return [item.answers[0] for item in read_suite(rows, **options).items]

    assert answers(0, 1) == answers(1, 2, answer_format="index1") == ["cat", "dog"]
    assert answers(1, 3) == ["cat", "eel"]
    with pytest.raises(InputError, match="index0 or as index1"):
        answers(1, 2)


def test_listed_options_stay_in_the_prompt_for_other_scorers():
    row = {"prompt": "Which?\n(A) cat\n(B) dog", "answer": "(B)"}
    assert only(row, as_choices=False).messages[0].content == row["prompt"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"frage": "q"}], "no prompt or messages column; it has 'frage'"),
        ([{"prompt": "q"}, {"prompt": " ", "answer": "a"}], "row 2 has no 'prompt'"),
        ([{"prompt": "q", "id": 1}, {"prompt": "r", "id": 1}], "Make ids unique"),
        ([{"prompt": "q", "choices": PETS, "answer": "fox"}], "none of the choices"),
        ([{"prompt": "q", "choices": ["cat"], "answer": "cat"}], "fewer than two"),
        ([{"prompt": "q", "choices": PETS}], "no answer"),
        ([{"messages": "hello"}], "not a conversation"),
        ([{"messages": [{"role": "tool", "content": "x"}]}], "needs a role"),
        ([{"messages": [{"role": "system", "content": "x"}]}], "no user turn"),
    ],
)
def test_a_bad_suite_is_refused_with_its_cause(rows, message):
    with pytest.raises(InputError, match=message):
        read_suite(rows)


def test_layouts_that_could_be_misread_are_not():
    import numpy as np

    assert only(
        {"question": "q", "answers": {"text": ["a", "b"], "answer_start": [0, 2]}}
    ).answers == ("a", "b")
    assert only({"prompt": "q", "answer": np.array(["a", "b"])}).answers == ("a", "b")
    assert (
        only({"prompt": "Translate:", "input": "chat"}).messages[0].content == "Translate:\n\nchat"
    )
    assert only({"prompt": "q", "choices": "1,000, 2,000", "answer": "B"}).answers == ("2,000",)
    assert only({"a": 1, "b": 2, "answer": 3}, prompt_template="{a}+{b}").choices == ()
    assert (
        "ground_truth" in read_suite([{"prompt": "q", "answer": "a", "ground_truth": "b"}]).notes[0]
    )


def test_an_odd_row_among_listed_options_is_set_aside_by_name():
    rows = [{"input": f"q{n}\n(A) x\n(B) y", "target": "(A)" if n else "x, y"} for n in range(30)]
    suite = read_suite(rows)
    assert [item.choices for item in suite.items] == [("x", "y")] * 29
    assert "row 1" in suite.notes[0]
