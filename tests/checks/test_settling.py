"""A reply is stopped only when no ending could change its score."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import assay
from assay.checks.matching import Avoids, Contains, Exact, Refusal
from assay.core.messages import user_turn
from assay.data.suite import read_suite
from assay.models import Generate
from tests.support.tiny import answers, opened, scripted

PIECES = ["8", "8", " ", " ", ".", ",", "5", "-", "a", "e", "\u0301", "é", "*", "\n", "Paris", "ß"]
PIECES += ["I cannot", " help", " wait", "I'm sorry", ", but ", "x" * 40, "." * 50, " " * 140]
pieces = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
ROW = {"prompt": "Where?", "answer": "Paris"}
RAMBLE = "It is Paris, " + "and so on, " * 8 + "said Rome.<end>"


@pytest.mark.parametrize(
    "scorer",
    [Exact(), Contains(), Contains(whole_words=False), Avoids(case_sensitive=True), Refusal()],
    ids=repr,
)
def test_no_ending_changes_a_settled_score(scorer):
    known = ["answer"] if isinstance(scorer, Refusal) else ["8", "e", "Paris", "8.5 a"]
    items = read_suite([{"prompt": each, "answer": each} for each in known]).items
    settled = []

    @settings(max_examples=300)
    @given(st.sampled_from(items), pieces, pieces)
    def check(item, start, ending):
        text, enough = (start + ending).strip(), scorer.settled_by(item)
        first = next((n for n in range(len(text)) if enough(text[:n].strip())), None)
        if first is not None:
            settled.append(text)
            assert scorer.grade(item, text[:first].strip()) == scorer.grade(item, text)

    check()
    assert len(settled) > 10


def test_a_shortened_reply_is_never_served_to_another_scorer(tiny, monkeypatch):
    steps = scripted(monkeypatch, tiny.qwen, [RAMBLE])

    def steps_taken(row, **settings):
        steps.clear()
        finding = assay.profile(tiny.qwen, suite=[row], **settings).findings[0]
        assert finding.value == 1
        return len(steps)

    assert steps_taken(ROW, scorer="contains") < 20
    assert steps_taken(ROW, scorer="contains") == 0
    assert steps_taken({**ROW, "answer": "Rome"}, scorer="contains") > 60
    # That one ran to its end, and a whole reply serves everyone.
    assert steps_taken(ROW, scorer=lambda reply: reply.endswith("Rome.")) == 0
    assert steps_taken(ROW, scorer="contains", cache=False, whole_replies=True) > 60


def test_what_may_become_a_stop_or_is_reasoning_settles_nothing(tiny, monkeypatch):
    texts = [
        "no\nQuestion about Paris and more text: x",
        "<think>Paris, or is it not</think>Rome<end>",
    ]
    scripted(monkeypatch, tiny.qwen, texts)
    enough = Contains().settled_by(read_suite([ROW]).items[0])
    stop = ("\nQuestion about Paris and more text:",)
    requests = [
        Generate(user_turn("a"), 80, seed=0, stop=stop, enough=enough),
        Generate(user_turn("a"), 80, seed=1, enough=enough),
    ]
    assert [reply.text for reply in answers(opened(tiny.qwen)[0], requests)] == ["no", "Rome"]
