import gzip
import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import assay
from assay import InputError, ModelSpec
from assay.data.prompts import Reading
from assay.explanations.relations import counting
from assay.explanations.relations.facts import Fact, read_relations
from assay.explanations.relations.maps import Linear, jacobians, linearised
from assay.training.inside import Inside
from claims.relation_frequency import taught
from tests.support.commands import findings
from tests.support.suites import write_jsonl
from tests.support.tiny import load

PHRASE = st.lists(st.sampled_from("abc"), min_size=1, max_size=2).map(" ".join)


def test_an_affine_map_is_recovered_and_its_edits_are_exact():
    torch.manual_seed(0)
    layer, subject = torch.nn.Linear(6, 6), torch.randn(1, 1, 6, requires_grad=True)
    output = layer(subject)[0, 0]
    found = Linear.of(jacobians(output, [subject])[0][None], subject[0], output[None])
    assert torch.allclose(found.weight, layer.weight)
    assert torch.allclose(found(torch.zeros(6), beta=3), layer.bias, atol=1e-6)
    change = torch.randn(6)
    assert torch.allclose(layer(subject + found.edits(change, 6)), output + change, atol=1e-3)


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen", "gemma"])
def test_jacobians_match_finite_differences(tiny, family):
    inside, ids = Inside(ModelSpec(model=getattr(tiny, family)), "A test"), [1, 40, 9, 77, 12]
    inside.module.set_attn_implementation("eager")
    ((slope, *_),) = linearised(inside, ids, 2, [0])
    module = load(getattr(tiny, family))[0].double()
    blocks = module.transformer.h if family == "gpt2" else module.model.layers
    way, ends = torch.randn(inside.width, generator=torch.manual_seed(0)), []
    blocks[-1].register_forward_hook(lambda *x: ends.append(x[2][0, -1]))
    for step in (1e-2, -1e-2):
        push = torch.eye(5)[2, :, None] * step * way
        with blocks[0].register_forward_hook(lambda *x, push=push: x[2] + push):
            module(torch.tensor([ids]))
    wanted = (ends[0] - ends[1]).float() / 2e-2
    assert (slope @ way - wanted).norm() < 0.01 * wanted.norm()


@given(st.lists(st.text("abc", max_size=7), max_size=5), st.sets(st.tuples(PHRASE, PHRASE)))
def test_counts_match_a_search_of_each_sequence(texts, pairs):
    def holds(text, subject, target):
        starts = (at for at in range(len(text)) if text.startswith(subject, at))
        return any(target in text[:at] or target in text[at + len(subject) :] for at in starts)

    found = counting.cooccurrences([Fact(*each) for each in pairs], map(tuple, texts))
    for subject, target in pairs:
        wanted = sum(holds(each, subject[::2], target[::2]) for each in texts)
        assert found[Fact(subject, target)] == wanted


def test_a_corpus_counts_alike_however_it_was_saved():
    text = "Zürich lies in SWITZERLAND."
    Path("a.txt").write_text(text, "utf-16")
    Path("b.jsonl.gz").write_bytes(gzip.compress(json.dumps({"text": text}).encode()))
    Path("c.csv").write_text(f"text\n{text}\n", "utf-8-sig")
    for name in ("a.txt", "b.jsonl.gz", "c.csv"):
        read = counting.sequences([name], 3, Reading(), lambda *_: None)
        assert list(read) == [("zürich", "lies", "in"), ("switzerland",)]


def test_vowel_marks_do_not_split_words():
    assert counting.words("भारत, 東京") == ("भारत", "東", "京")


def test_both_layouts_of_facts_read_alike():
    samples = [{"subject": "Peru", "object": "Lima"}]
    stored = {"name": "capital", "prompt_templates": ["{} has"], "samples": samples}
    Path("one.json").write_text(json.dumps(stored))
    Path("two.csv").write_text(
        "Relation;Subject;Object;Template\ncapital;Peru;Lima;{subject} has\n"
    )
    assert read_relations(["one.json"], Reading()) == read_relations(["two.csv"], Reading())


def test_taught_relations_are_linear_counted_and_estimated(tmp_path):
    model, facts, corpus = taught(tmp_path, 0, [2, 3, 4, 5, 6], 80)
    flags = ["--facts", write_jsonl("f.jsonl", facts), "--shots=0", "--span=4", "--items=12"]
    found = findings("explain", "relations", model, *flags, "--corpus", corpus, "--out", "run")
    assert [row[1] for row in found["frequency"]["tables"][1]["rows"]] == [2, 3, 4, 5, 6]
    rows = found["causality"]["tables"][0]["rows"]
    assert sum(row[5] for row in rows) > sum(row[6] for row in rows) + 0.5
    again = findings("explain", "relations", model, *flags, "--reference", "run")
    assert all(2 <= row[1] <= 6 for row in again["estimated counts"]["tables"][0]["rows"])


@pytest.mark.parametrize(
    ("change", "message"),
    [({}, "the model knows"), ({"template": "is"}, "give a template"), ({"count": -1}, "no count")],
)
def test_facts_that_cannot_be_used_give_no_figure(tiny, change, message):
    facts = [{"subject": f"s{n}", "object": f"{n}", "template": "{} is"} for n in range(20)]
    with pytest.raises(InputError, match=message):
        assay.explain_relations(tiny.llama, facts=[each | change for each in facts])


def test_a_corpus_folder_is_read_beyond_its_readme_and_what_is_left_out_is_named():
    Path("c4/.git").mkdir(parents=True)
    Path("c4/.git/notes.txt").write_text("hidden")
    Path("c4/README.md").write_text("readme")
    Path("c4/a.json.gz").write_bytes(gzip.compress(b'{"text": "one"}\n{"text": "two"}\n'))
    Path("c4/b.csv").write_text("text\nthree\n")
    reading = Reading()
    read = counting.sequences(["c4"], 3, reading, lambda *_: None)
    assert sorted(read) == [("one",), ("readme",), ("two",)]
    assert "b.csv" in reading.notes[0]


@pytest.mark.parametrize(("count", "message"), [(5, "has 5 facts.*need 17"), (20, "window")])
def test_a_model_is_not_blamed_for_facts_that_it_was_never_asked(tiny, count, message):
    facts = [{"subject": f"s{n}" * 9, "object": "a", "template": "{} is"} for n in range(count)]
    with pytest.raises(InputError, match=message):
        assay.explain_relations(tiny.gpt2, facts=facts)
