"""The fast path gives what a plain forward pass gives, for less work."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import assay
from assay.core.messages import Message, user_turn
from assay.models import Generate, Score
from assay.models.local.fast import attention, path
from assay.models.local.memory import Limits
from tests.support.suites import sums
from tests.support.tiny import altered, answers, load, lora, opened, reference_logprob, scripted

# Longer than the tiny models' sliding windows.
SHOTS = "q=1,a=2;q=3,a=4;q=5,"
PROMPTS = [SHOTS + "yes", SHOTS + "What is 1 plus 2?", SHOTS, "other", SHOTS[:17] + "z"]
ENDINGS = (" A", " no ball", " no ball at all", " no")
SCORES = [Score(prompt, ENDINGS) for prompt in PROMPTS]
WRITINGS = [Generate(user_turn(prompt), 3 + 2 * n) for n, prompt in enumerate(PROMPTS)]
FAST = ["llama", "gpt2", "qwen", "gemma", "capped_gemma", "mistral"]


@pytest.fixture
def work(monkeypatch):
    """For each call of attention on the fast path: the block, and how many tokens it computed."""
    calls, original = [], attention._attention

    def counting(module, query, *arguments, **named):
        calls.append((module.layer_idx, query.shape[2]))
        return original(module, query, *arguments, **named)

    monkeypatch.setattr(attention, "_attention", counting)
    return calls


def tokens_through(block, work):
    return sum(count for number, count in work if number == block)


def warmed(models, work):
    for model in models:
        answers(model, [Score("#", ("#",))])
    work.clear()
    return models


def logprobs(model, requests=SCORES):
    return [value for reply in answers(model, requests) for value in reply.logprobs]


def expected_logprobs(module, tokenizer, requests=SCORES):
    def ending(text):
        text = text.strip() if module.config.is_encoder_decoder else text
        return tokenizer.encode(text, add_special_tokens=False)

    return [
        reference_logprob(module, tokenizer.encode(request.context), ending(each))
        for request in requests
        for each in request.continuations
    ]


@pytest.mark.parametrize("family", [*FAST, "mamba", "t5"])
def test_both_paths_agree_with_the_libraries_loss_and_write_the_same(tiny, family):
    folder = getattr(tiny, family)
    fast, plain = (opened(folder, template="none", engine=each)[0] for each in ("auto", "plain"))
    module, tokenizer = load(folder)
    module.set_attn_implementation("eager")
    expected = expected_logprobs(module, tokenizer)
    assert logprobs(fast) == pytest.approx(expected, abs=1e-3)
    assert logprobs(plain) == pytest.approx(expected, abs=1e-3)
    assert answers(fast, WRITINGS) == answers(plain, WRITINGS)
    assert bool(fast.warnings()) == (family not in FAST)


def test_the_tiny_window_is_short_enough_to_matter(tiny):
    module, tokenizer = load(tiny.gemma)
    narrow = expected_logprobs(module, tokenizer)
    module.config.sliding_window = 100
    assert expected_logprobs(module, tokenizer) != pytest.approx(narrow, abs=0.01)


def test_an_architecture_that_cannot_share_prefixes_says_so_in_the_report(tiny):
    report = assay.profile(tiny.mamba, suite=sums(2), scorer="likelihood")
    assert "ran on the slower plain path" in report.warnings[0]


def test_a_fast_path_that_is_wrong_is_found_out_on_loading(tiny, monkeypatch):
    monkeypatch.setattr(attention.Form, "capped", lambda self, scores: scores)
    model = opened(tiny.capped_gemma)[0]
    assert logprobs(model) == logprobs(opened(tiny.capped_gemma, engine="plain")[0])
    assert "did not reproduce a plain forward pass" in model.warnings()[0]


def test_each_distinct_prefix_is_computed_once(tiny, work):
    (model,) = warmed(opened(tiny.llama), work)
    tokenizer = tiny.tokenizer()
    texts = [tokenizer.encode(prompt + ending) for prompt in PROMPTS for ending in ENDINGS]
    prefixes = {tuple(ids[:end]) for ids in texts for end in range(2, len(ids))}
    answers(model, SCORES)
    assert len(prefixes) <= tokens_through(0, work) <= len(prefixes) + 1
    work.clear()
    answers(model, [Score(SHOTS + "x", (" A",))])
    assert tokens_through(0, work) == 1


def test_a_conversations_next_turn_reuses_the_earlier_ones(tiny, work):
    (model,) = warmed(opened(tiny.llama), work)
    first = user_turn(SHOTS * 2)
    answers(model, [Generate(first, 4)])
    second = Generate((*first, Message("assistant", "no"), Message("user", "yes")), 4)
    work.clear()
    (reply,) = answers(model, [second])
    assert tokens_through(0, work) < 20 < 40 < reply.prompt_tokens
    assert [reply] == answers(opened(tiny.llama, engine="plain")[0], [second])


def test_a_finished_reply_makes_way_for_the_next_at_once(tiny, work, monkeypatch):
    (model,) = warmed(opened(tiny.gpt2, batch_size=2), work)
    scripted(monkeypatch, tiny.gpt2, ["x"])
    limits = [30, 5, 5, 5, 30, 5, 5, 5]
    replies = answers(model, [Generate(user_turn(f"{n}"), most) for n, most in enumerate(limits)])
    assert [reply.reply_tokens for reply in replies] == limits
    # Fixed batches of two would take 70 steps.
    assert sum(block == 0 for block, _ in work) < 56


def upper_block_changed(module):
    module.model.layers[1].mlp.up_proj.weight.mul_(1.5)


@pytest.mark.parametrize("kind", ["adapter", "checkpoint"])
@pytest.mark.parametrize("requests", [SCORES, WRITINGS], ids=["scoring", "writing"])
def test_blocks_below_the_first_change_are_computed_once_for_both(tiny, work, kind, requests):
    if kind == "adapter":
        lora(tiny.llama, "changed", layers_to_transform=[1])
    else:
        altered(tiny.llama, "changed", upper_block_changed)
    pair = warmed(opened(tiny.llama, "changed"), work)
    found = [answers(model, requests) for model in pair]
    assert tokens_through(0, work) < 0.75 * tokens_through(1, work)
    assert found[0] != found[1]
    for name, replies in zip((tiny.llama, "changed"), found, strict=True):
        expected = answers(opened(name, engine="plain")[0], requests)
        for reply, plain in zip(replies, expected, strict=True):
            assert reply.text == plain.text
            assert reply.logprobs == pytest.approx(plain.logprobs, abs=1e-3)


def test_models_whose_embeddings_differ_share_nothing(tiny, work):
    altered(tiny.llama, "changed", lambda module: module.model.embed_tokens.weight[-1].add_(1))
    for model in warmed(opened(tiny.llama, "changed"), work):
        answers(model, SCORES)
    assert tokens_through(0, work) == tokens_through(1, work)


@pytest.fixture(scope="module")
def sliding_pair(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair") / "adapter"
    lora(tiny.gemma, folder, layers_to_transform=[1])
    return (tiny.gemma, folder), opened(tiny.gemma, folder, engine="plain", template="none")


texts = st.builds(
    str.__add__, st.sampled_from(["", "q", SHOTS]), st.text("xyz", min_size=1, max_size=4)
)
requests = st.one_of(
    st.builds(Score, texts, st.lists(texts, min_size=1, max_size=3).map(tuple)),
    st.builds(Generate, texts.map(user_turn), st.integers(1, 6), st.just(1.0), st.integers(0, 3)),
)
calls = st.lists(
    st.tuples(st.sets(st.integers(0, 1), min_size=1), st.lists(requests, min_size=1, max_size=5)),
    min_size=2,
    max_size=4,
)


@settings(max_examples=15)
@given(calls, st.builds(Limits, *(st.integers(1, most) for most in (40, 4, 4, 150, 60))))
def test_no_order_of_calls_or_shortage_of_room_changes_an_answer(sliding_pair, calls, limits):
    names, plain = sliding_pair
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(path, "limits_for", lambda *_: limits)
        fast = opened(*names, template="none")
        for sides, asked in calls:
            for side in sides:
                pairs = zip(answers(fast[side], asked), answers(plain[side], asked), strict=True)
                for found, expected in pairs:
                    assert found.text == expected.text
                    assert found.logprobs == pytest.approx(expected.logprobs, abs=1e-3)
    assert not fast[0].warnings() + fast[1].warnings()


def test_packed_weights_give_the_same_products(tiny, monkeypatch):
    monkeypatch.setattr("assay.models.local.fast.packing._FEWEST_WEIGHTS", 1)
    for folder in (tiny.llama, tiny.gpt2):
        expected = expected_logprobs(*load(folder))
        assert logprobs(opened(folder)[0]) == pytest.approx(expected, abs=1e-3)


def test_one_prompts_overflow_does_not_spoil_its_neighbours(tiny):
    poison = tiny.tokenizer().encode("~")[-1]
    altered(tiny.llama, "odd", lambda m: m.model.embed_tokens.weight[poison].fill_(torch.inf))
    *sound, broken = answers(opened("odd")[0], [*SCORES, Score(SHOTS + "~", (" A",))])
    assert "numerical" in broken.error
    found = [value for reply in sound for value in reply.logprobs]
    assert found == pytest.approx(expected_logprobs(*load(tiny.llama)), abs=1e-3)
