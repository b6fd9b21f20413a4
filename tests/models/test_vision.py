import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from typer.testing import CliRunner

import assay
from assay import InputError, ModelSpec
from assay.cli.app import app
from assay.core.messages import Message, user_turn
from assay.models.loading import open_models
from assay.models.local.hooks import blocks, recording
from assay.models.local.vision.eyes import Eyes
from assay.models.local.vision.features import Features
from assay.models.requests import Generate, Score
from assay.training.learner import Learner
from tests.support.pictures import colour_rows, plain
from tests.support.tiny import answers, opened
from tests.support.tiny_vision import Library, tiny_vision_model

RED, BLUE = plain("red"), plain("blue", 20, 6)
ASKED = user_turn("What colour is it?", (RED,))
CONVERSATIONS = [
    ASKED,
    user_turn("What colour is it?", (plain("green"),)),
    (*ASKED, Message("assistant", "A"), Message("user", "And these?", (BLUE, RED))),
    user_turn("No picture."),
]
REPLIES = ("A", "the shape")
SCORES = [Score(each, REPLIES) for each in CONVERSATIONS]
WRITINGS = [Generate(each, 4) for each in CONVERSATIONS]

pytestmark = pytest.mark.xdist_group("vision")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return cache(lambda kind="idefics3": tiny_vision_model(tmp_path_factory.mktemp(kind), kind))


def logprobs(model):
    return np.array([reply.logprobs for reply in answers(model, SCORES)])


def expected(library):
    return pytest.approx(
        np.array([[library.logprob(each, reply) for reply in REPLIES] for each in CONVERSATIONS]),
        abs=2e-4,
    )


@pytest.mark.parametrize(
    ("kind", "engine"),
    [("idefics3", "auto"), ("idefics3", "plain"), ("llava", "auto"), ("gemma3", "auto")],
)
def test_scores_and_replies_are_the_librarys(made, kind, engine):
    (model,), library = opened(made(kind), engine=engine), Library(made(kind))
    found = logprobs(model)
    assert found == expected(library)
    assert abs(found[0] - found[1]).max() > 0.01
    written = [reply.text for reply in answers(model, WRITINGS)]
    assert written == [library.written(each, 4) for each in CONVERSATIONS]
    assert not model.warnings()


def test_an_image_is_encoded_once_and_turns_share_their_prefix(made, monkeypatch):
    monkeypatch.setattr("assay.models.local.vision.eyes.FEATURES", Features())
    encoded, encode, read = [], Eyes._encode, []
    monkeypatch.setattr(Eyes, "_encode", lambda *given: encoded.append(1) or encode(*given))
    (model,) = opened(made())
    answers(model, SCORES[:1])
    turns = [(*ASKED, Message("assistant", "A"), Message("user", each)) for each in "xyz"]
    requests = [Score(each, ("A",)) for each in turns]
    first = next(iter(blocks(model.parts()[0]._module).values()))
    first.register_forward_hook(lambda _, given, __: read.append(given[0].shape[1]))
    answers(model, requests)
    assert len(encoded) == 1
    assert sum(read) < sum(map(model.count_tokens, requests)) / 2


def test_whole_images_are_not_split_and_images_count_towards_the_window(made):
    specs = [ModelSpec(model=made(), whole_images=each) for each in (False, True)]
    split, whole = open_models(specs)
    library = Library(made())
    assert logprobs(split) == expected(library)
    library.processor.image_processor.do_image_splitting = False
    assert logprobs(whole) == expected(library)
    assert split.fingerprint() != whole.fingerprint()
    many = Generate(user_turn("?", (RED,) * 20))
    assert (bool(split.overflow(many)), whole.overflow(many)) == (True, None)


def test_text_that_spells_the_image_mark_stays_text(made):
    (model,) = opened(made())
    (reply,) = answers(model, [Score(user_turn("An <image> tag.", (RED,)), ("A",))])
    assert (
        reply.prompt_tokens > model.count_tokens(Score(user_turn("An  tag.", (RED,)), ("A",))) + 3
    )


def test_models_that_differ_only_in_their_eyes_share_nothing(made):
    library = Library(made())
    with torch.no_grad():
        library.module.model.vision_model.encoder.layers[1].mlp.fc2.weight.neg_()
    library.module.save_pretrained(shutil.copytree(made(), "other"))
    one, other = opened(made(), "other")
    assert logprobs(one) == expected(Library(made()))
    assert logprobs(other) == expected(library)


def test_a_text_model_is_refused(tiny, made):
    with pytest.raises(InputError, match=r"row 1: .* cannot see images"):
        assay.audit(made(), tiny.llama, suite=colour_rows(2))
    with pytest.raises(InputError, match="no chat template with a place for images"):
        assay.profile(made(), suite=colour_rows(2), template="none")
    with pytest.raises(InputError, match="Leave out image_attention"):
        opened(tiny.llama, image_attention=0.9)
    with pytest.raises(InputError, match="has the layers 1-4"):
        opened(made(), image_attention=0.9, image_attention_layers="3-5")
    with pytest.raises(InputError, match="no strength"):
        opened(made(), image_attention_control=True)


def raised_by_hand(folder, monkeypatch):
    """The library's eager attention, with the change added to its mask in the last two layers."""
    library, llama = Library(folder, attn_implementation="eager"), transformers.models.llama
    eager, shown = llama.modeling_llama.eager_attention_forward, []

    def attention(layer, query, key, value, mask, scaling, **others):
        logits = query @ key.repeat_interleave(2, 1).mT * scaling
        extra = 0.9 * logits.abs() * shown[-1] * (layer.layer_idx >= 2)
        return eager(layer, query, key, value, mask + extra, scaling, **others)

    library.module.register_forward_pre_hook(
        lambda _, __, given: shown.append(given["input_ids"] == 3), with_kwargs=True
    )
    monkeypatch.setattr(llama.modeling_llama, "eager_attention_forward", attention)
    return library


@pytest.mark.parametrize("engine", ["auto", "plain"])
def test_amplification_follows_its_rule_beside_a_baseline_that_shares_layers(
    made, engine, monkeypatch
):
    specs = [ModelSpec(model=made(), engine=engine, image_attention=x) for x in (None, 0.9)]
    before, after = map(logprobs, open_models(specs))
    assert before == expected(Library(made()))
    assert after == expected(raised_by_hand(made(), monkeypatch))
    assert abs(after - before)[:3].min() > 1e-3


@pytest.mark.parametrize("kind", ["idefics3", "gemma3"])
def test_no_amplification_changes_nothing(made, kind):
    (usual,), (zero,) = opened(made(kind)), opened(made(kind), image_attention=0)
    assert logprobs(zero) == pytest.approx(logprobs(usual), abs=2e-4)
    assert answers(zero, WRITINGS) == answers(usual, WRITINGS)


def test_the_control_is_the_same_on_both_paths_and_in_any_batch(made):
    settings = {"image_attention": 3, "image_attention_control": True}
    (fast,), (slow,) = (opened(made(), engine=x, **settings) for x in ("auto", "plain"))
    assert logprobs(fast) == pytest.approx(logprobs(slow), abs=2e-4)
    assert abs(logprobs(fast) - logprobs(opened(made(), image_attention=3)[0])).min() > 1e-3
    assert answers(fast, WRITINGS) == [answers(slow, [each])[0] for each in WRITINGS]


def test_lower_layers_are_unchanged_and_the_first_raised_one_attends_more(made):
    def passing(**settings):
        learner, shares = Learner(ModelSpec(model=made(), **settings)), {}
        learner.load()
        with recording(blocks(learner.module)) as states:
            learner.replies([learner.encoder.encode(ASKED, "A")], shares)
        return list(states.values()), [shares[layer][0, -10:] for layer in range(4)]

    (before, usual), (after, raised) = passing(), passing(image_attention=0.9)
    assert list(map(torch.equal, before, after)) == [True, True, False, False]
    assert (raised[2] > usual[2]).all()


def test_the_flags_reach_one_side(made):
    Path("s.json").write_text(json.dumps(colour_rows(2)))
    flags = "--candidate-image-attention 0.9 --candidate-image-attention-layers 2-3"
    flags += " --candidate-image-attention-control --whole-images --suite s.json --json"
    result = CliRunner().invoke(app, ["audit", made(), made(), *flags.split()])
    baseline, candidate = json.loads(result.stdout)["models"].values()
    assert candidate.pop("image_attention") == "random text tokens raised by 0.9 in layers 2-3"
    assert (baseline, baseline["images"]) == (candidate, "whole")


def trained(model, **recipe):
    rows = [
        {"prompt": "Colour?", "image": plain(x).data_url, "chosen": x, "rejected": y}
        for x, y in (("red", "blue"), ("blue", "red"))
    ]
    Path("rows.json").write_text(json.dumps(rows))
    settings = {"model": model, "data": "rows.json", "out": "out", "checkpoint_every": 99}
    report = assay.train({**settings, "learning_rate": 1e-2, "steps": 15, **recipe})
    suite = [{**row, "answer": row["chosen"], "choices": ["red", "blue"]} for row in rows]
    return report, assay.audit(model, "out", suite=suite).findings[0]


@pytest.mark.parametrize("objective", ["sft", "dpo"])
def test_training_teaches_what_only_the_image_tells_and_leaves_the_eyes_alone(made, objective):
    _, finding = trained(made(), objective=objective)
    assert (finding.baseline, finding.candidate) == (0.5, 1)
    assert all(".text_model." in name for name in load_file("out/adapter_model.safetensors"))
    library = Library(made())
    library.module = peft.PeftModel.from_pretrained(library.module, "out")
    assert logprobs(opened("out")[0]) == expected(library)


@pytest.mark.parametrize("kind", ["idefics3", "gemma3"])
def test_a_whole_fine_tune_is_saved_with_its_processor(made, kind):
    trained(made(kind), adapter="full", steps=2, gradient_checkpointing=True)
    before, after = (load_file(f"{each}/model.safetensors") for each in (made(kind), "out"))
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert changed
    assert not any(
        part in name for name in changed for part in ("vision", "connector", "projector")
    )
    assert logprobs(opened("out")[0]) == expected(Library("out"))


def test_a_row_that_is_cut_within_a_later_image_still_teaches_its_first_reply(made):
    found = []
    for engine in ("auto", "plain"):
        learner = Learner(ModelSpec(model=made(), engine=engine))
        ids = learner.encoder.encode(CONVERSATIONS[2], "B").ids
        learner.encoder.limit = max(at for at, token in enumerate(ids) if token < 0)
        learner.load()
        tokens = learner.encoder.encode(CONVERSATIONS[2], "B", every_turn=True)
        found.append(learner.replies([tokens]).logprobs.tolist())
    assert len(found[0]) == 2
    assert found[0] == pytest.approx(found[1], abs=2e-4)
