import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from assay import InputError
from assay.data.training_rows import read_training_data


def turn(role, content):
    return {"role": role, "content": content}


ASK, GOOD, BAD = turn("user", "Add.\n\n1, 2"), turn("assistant", "3"), turn("assistant", "4")


def only(row, **settings):
    (found,) = read_training_data([row], **settings).rows
    return [(each.role, each.content) for each in found.messages], found.reply, found.rejected


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASK, GOOD]},
        {"messages": json.dumps([ASK, GOOD, turn("user", "Thanks.")])},
        {"messages": [ASK, GOOD], "prompt": "ignored", "prompt_id": "7"},
        {
            "conversations": [
                {"from": "human", "value": ASK["content"]},
                {"from": "gpt", "value": "3"},
            ]
        },
        {"instruction": "Add.", "input": "1, 2", "output": "3", "text": "Below is an instruction"},
        {"instruction": "Add.", "context": "1, 2", "response": 3.0},
        {"input": ASK["content"], "output": "3"},
        {"Prompt": ASK["content"], "Completion": "3"},
        {"prompt": [ASK], "completion": [GOOD]},
        {"messages": [ASK], "answer": "3"},
        {"messages": [ASK, GOOD, ASK, {**BAD, "weight": 0}]},
        {"prompt": "\n\nHuman: Add.\n\n1, 2\n\nAssistant:", "completion": "3"},
        {"prompt": ASK["content"], "chosen": "3", "rejected": "4"},
    ],
)
def test_every_layout_gives_the_same_row(row):
    assert only(row, pairs=False) == ([("user", ASK["content"])], "3", None)


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": ASK["content"], "chosen": "3", "rejected": "4"},
        {"prompt": [ASK], "chosen": [GOOD], "rejected": [BAD]},
        {"chosen": [ASK, GOOD], "rejected": [ASK, BAD]},
        {"prompt": "Add.", "chosen": [ASK, GOOD], "rejected": [ASK, BAD], "messages": [ASK, GOOD]},
        {"conversations": [ASK], "chosen": GOOD, "rejected": BAD},
        {"instruction": "Add.", "input": "1, 2", "output": "x", "chosen": "3", "rejected": "4"},
        {
            "chosen": "\n\nHuman: Add.\n\n1, 2\n\nAssistant: 3",
            "rejected": "\n\nHuman: Add.\n\n1, 2\n\nAssistant: 4",
        },
    ],
)
def test_every_preference_layout_gives_the_same_pair(row):
    assert only(row) == ([("user", ASK["content"])], "3", "4")


def test_one_choice_of_columns_serves_both_losses():
    row = {"prompt": "p", "output": "x", "chosen": "a", "rejected": "b"}
    assert only(row, pairs=False, columns={"completion": "chosen"})[1:] == ("a", None)
    assert only(row, pairs=True, columns={"completion": "chosen"})[1:] == ("a", "b")


def test_system_text_history_and_plain_text():
    row = {"system": "Be brief.", "history": [["Hi", "Hello"]], "instruction": "Go", "output": "Ok"}
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Go")]
    assert only(row) == (turns, "Ok", None)
    assert only({"text": "Just prose."}) == ([], "Just prose.", None)


def test_a_begun_reply_is_completed_and_json_replies_stay_text():
    begun = [ASK, turn("assistant", "It is ")]
    assert only({"prompt": begun, "completion": "3"})[1] == "It is 3"
    assert only({"prompt": begun, "chosen": "3", "rejected": "4"})[1:] == ("It is 3", "It is 4")
    for reply in ([{"value": 3}], {"from": "Paris"}):
        for cell in (reply, json.dumps(reply)):
            assert only({"prompt": "p", "completion": cell})[1] == json.dumps(reply)


def test_rows_that_teach_nothing_are_counted_and_keep_their_numbers():
    pairs = [("a", "a"), ("", "b"), ("a", "b")]
    data = read_training_data([{"prompt": "p", "chosen": c, "rejected": r} for c, r in pairs])
    assert [row.number for row in data.rows] == [2]
    assert "same reply" in data.notes[0]
    assert "empty reply (such as row 2)" in data.notes[1]


@pytest.mark.parametrize(
    ("row", "settings", "message"),
    [
        ({"a": "1", "b": "2"}, {}, "no layout.*'a', 'b'.*--column"),
        ({"prompt": "p"}, {}, "no layout"),
        ({"prompt": "p", "completion": "c"}, {"pairs": True}, "needs preference pairs"),
        ({"prompt": "", "completion": "c"}, {}, "row 1 has a reply but no prompt"),
        ({"prompt": "p", "output": "a", "response": "b"}, {}, "could be 'output' or 'response'"),
        ({"chosen": [ASK, GOOD], "rejected": [turn("user", "x"), BAD]}, {}, "differ before"),
        ({"messages": [ASK, GOOD], "response": "5"}, {}, "a column holds another"),
        ({"messages": [ASK, {**GOOD, "tool_calls": [{}]}]}, {}, "tool call"),
        ({"prompt": "p", "completion": "c", "label": False}, {}, "1 row with the label false"),
        ({"messages": [ASK]}, {}, "only 1 row with an empty reply"),
    ],
)
def test_unusable_data_is_refused_with_the_fix(row, settings, message):
    with pytest.raises(InputError, match=message):
        read_training_data([row], **settings)


words = st.text('ab ,;"\né', min_size=1, max_size=12).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(words, words), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_a_spreadsheet_gives_the_rows_of_its_json(pairs, separator):
    with Path("t.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=separator).writerows([("Instruction", "Output"), *pairs])
    listed = read_training_data([{"prompt": p, "completion": c} for p, c in pairs])
    assert read_training_data("t.csv").digest == listed.digest
