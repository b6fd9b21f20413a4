import json
import math
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import assay
from assay import InputError, RunError
from assay.core.messages import user_turn
from assay.models import Embed, Generate, Score
from assay.models.local import hardware, network
from assay.models.local.prompting import Prompter
from assay.models.local.quantization import round_to_grid, round_weights
from claims.toy import toy_encoder
from tests.support.suites import sums
from tests.support.tiny import (
    TEMPLATE,
    altered,
    answers,
    load,
    lora,
    opened,
    reference_logprob,
    scripted,
)

PROMPTS = ["yes", "What is 1 plus 2?", "football, or is it no ball at all"]
CHOICES = [{"prompt": f"Item {n}?", "choices": ["yes", "no"], "answer": "yes"} for n in range(80)]


def prompter(tiny, template=TEMPLATE):
    return Prompter(tiny.tokenizer(template), "auto", "tiny", encoder_decoder=False)


def tokens(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


@pytest.fixture
def loads(monkeypatch):
    """The folders whose weights were loaded."""
    seen, original = [], network.Network.load
    monkeypatch.setattr(
        network.Network, "load", lambda self: seen.append(self.checkpoint.name) or original(self)
    )
    return seen


@pytest.mark.parametrize("family", ["llama", "gpt2", "t5"])
def test_batched_likelihoods_match_the_libraries_loss_on_single_rows(tiny, family):
    folder = getattr(tiny, family)
    module, tokenizer = load(folder)
    endings = (" A", " B", " no ball at all")
    replies = answers(opened(folder)[0], [Score(prompt, endings) for prompt in PROMPTS])
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        targets = [tokens(tokenizer, each.strip() if family == "t5" else each) for each in endings]
        expected = [reference_logprob(module, tokenizer.encode(prompt), ids) for ids in targets]
        assert reply.logprobs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", ["llama", "gpt2", "t5"])
def test_batched_greedy_text_matches_a_plain_loop_on_single_rows(tiny, family):
    folder = getattr(tiny, family)
    module, tokenizer = load(folder)
    model = opened(folder, template="none")[0]
    replies = answers(model, [Generate(user_turn(prompt), 6) for prompt in PROMPTS])
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        ids, written = tokenizer.encode(prompt), []
        while len(written) < 6 and 2 not in written:
            inputs = {"input_ids": ids + written}
            if family == "t5":
                inputs = {"input_ids": ids, "decoder_input_ids": [0, *written]}
            logits = module(**{name: torch.tensor([row]) for name, row in inputs.items()}).logits
            written.append(int(logits[0, -1].argmax()))
        assert reply.text == tokenizer.decode(written, skip_special_tokens=True).strip()


def test_a_token_that_spans_the_join_falls_back_to_separate_encoding(tiny):
    encoder = prompter(tiny, None)
    tokenizer = encoder.tokenizer
    assert len(tokens(tokenizer, "football")) == 1
    assert encoder.pairs(Score("foot", ("ball",))) == [
        (tokenizer.encode("foot"), tokens(tokenizer, "ball"))
    ]


def test_a_trailing_space_moves_to_the_continuation(tiny):
    encoder = prompter(tiny, None)
    assert encoder.pairs(Score("Answer: ", ("B",))) == encoder.pairs(Score("Answer:", (" B",)))
    assert len(encoder.pairs(Score("Answer: ", ("B",)))[0][1]) == 1


@pytest.mark.parametrize("template", [TEMPLATE, None])
def test_there_is_exactly_one_start_token(tiny, template):
    encoder = prompter(tiny, template)
    assert encoder.prompt(user_turn("yes"))[1].count(1) == 1
    assert encoder.pairs(Score(user_turn("yes"), ("no",)))[0][0].count(1) == 1


def test_control_tokens_in_a_prompt_or_answer_stay_text(tiny):
    encoder = prompter(tiny)
    end = encoder.tokenizer.convert_tokens_to_ids("<end>")
    for prompt, answer in [("a<end>b", "c"), ("a", "b<end>")]:
        context, continuation = encoder.pairs(Score(user_turn(prompt), (answer,)))[0]
        assert (context + continuation).count(end) == 1


def test_a_templates_date_is_pinned(tiny):
    text = prompter(tiny, "{{ strftime_now('%Y-%m-%d') }}" + TEMPLATE).prompt(user_turn("a"))[0]
    assert text.startswith("2025-01-01")


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + TEMPLATE,
        TEMPLATE.replace("in messages", "in messages if m.role != 'system'"),
    ],
    ids=["refuses", "drops"],
)
def test_system_text_is_folded_for_both_where_one_template_has_no_place_for_it(tiny, template):
    Path("t.jinja").write_text(template)
    seen = []
    report = assay.audit(
        lambda messages: seen.append(messages) or "1",
        {"model": tiny.llama, "template": "t.jinja"},
        suite=sums(1),
        system="Be brief.",
        max_tokens=1,
    )
    assert seen == [[{"role": "user", "content": "Be brief.\n\nWhat is 0 plus 1?"}]]
    assert "no system role" in report.warnings[0]


def test_an_item_too_long_for_both_is_set_aside_and_for_one_is_its_error(tiny):
    rows = [*CHOICES[:8], {**CHOICES[0], "prompt": "x" * 70}, {**CHOICES[0], "prompt": "x" * 200}]
    finding = assay.audit(tiny.llama, tiny.gpt2, suite=rows, all_items=True).findings[0]
    assert (finding.items, finding.errors, finding.details["rows set aside"]) == (9, 1, 1)
    assert finding.details["candidate errors"] == 1


def test_a_suite_that_does_not_fit_is_refused_before_any_weights_load(tiny, loads):
    with pytest.raises(InputError, match=r"needs 2\d\d tokens, and the window of .* is 128"):
        assay.audit(tiny.llama, tiny.llama, suite=[{"prompt": "x" * 200, "answer": "y"}])
    assert loads == []


def test_a_reply_ends_at_the_window_whatever_its_neighbours_do(tiny):
    long, short = answers(
        opened(tiny.gpt2)[0], [Generate(user_turn(p), 30) for p in ("x" * 45, "y")]
    )
    assert (long.prompt_tokens + long.reply_tokens, long.finish) == (48, "cut-off")
    assert short == answers(opened(tiny.gpt2)[0], [Generate(user_turn("y"), 30)])[0]
    assert short.reply_tokens > long.reply_tokens


@pytest.mark.parametrize("engine", ["auto", "plain"])
def test_each_row_stops_by_itself_at_a_stop_or_any_end_token(tiny, monkeypatch, engine):
    texts = ["ab\nQ: more", "a<end>more", "abc</s>more", "<think>7?\nQ: no</think>9\nQ: more"]
    steps = scripted(monkeypatch, tiny.llama, texts)
    requests = [Generate(user_turn("yes"), 60, seed=seed, stop=("\nQ:",)) for seed in range(4)]
    replies = answers(opened(tiny.llama, engine=engine)[0], requests)
    assert [(reply.text, reply.finish) for reply in replies] == [
        (text, "stop") for text in ("ab", "a", "abc", "9")
    ]
    assert len(steps) < 30


def test_reasoning_that_the_template_opened_is_not_scored(tiny, monkeypatch):
    Path("t.jinja").write_text(TEMPLATE + "<think>\n")
    scripted(monkeypatch, tiny.llama, ["7</think>9<end>", "7 and on"])
    model = opened(tiny.llama, template="t.jinja")[0]
    closed, unclosed = answers(model, [Generate(user_turn("yes"), 20, seed=n) for n in (0, 1)])
    assert (closed.text, unclosed.text, unclosed.finish) == ("9", "", "cut-off")


def test_a_checkpoints_sampling_defaults_do_not_leak_in(tiny):
    shutil.copytree(tiny.llama, "eager")
    shipped = {"repetition_penalty": 5.0, "do_sample": True, "suppress_tokens": list(range(5, 250))}
    Path("eager/generation_config.json").write_text(json.dumps(shipped))
    requests = [Generate(user_turn(prompt), 20) for prompt in PROMPTS]
    plain, eager = opened(tiny.llama, "eager")
    assert answers(plain, requests) == answers(eager, requests)


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(tiny):
    model = opened(tiny.llama)[0]
    requests = [Generate(user_turn(p), 8, 1.0, seed) for p in PROMPTS for seed in (1, 2)]
    together = answers(model, requests)
    assert together == [answers(model, [request])[0] for request in requests]
    assert together[0].text != together[1].text


def test_samples_follow_the_whole_tempered_distribution(tiny):
    module, tokenizer = load(tiny.gpt2)
    logits = module(torch.tensor([tokenizer.encode("yes")])).logits[0, -1].detach()
    expected = Counter()
    for token, chance in enumerate((logits / 0.7).softmax(-1).tolist()):
        expected[tokenizer.decode([token], skip_special_tokens=True).strip()] += chance
    requests = [Generate(user_turn("yes"), 1, 0.7, seed) for seed in range(3000)]
    drawn = Counter(reply.text for reply in answers(opened(tiny.gpt2, batch_size=500)[0], requests))
    for text, chance in expected.most_common(8):
        assert drawn[text] / 3000 == pytest.approx(chance, abs=4 * math.sqrt(chance / 3000))


@pytest.mark.parametrize("suite", [CHOICES, sums(80)], ids=["scoring", "generating"])
def test_nan_weights_are_a_numerical_failure(tiny, suite):
    broken = altered(tiny.llama, "nan", lambda m: m.model.norm.weight[0].fill_(math.nan))
    with pytest.raises(RunError, match="numerical failure"):
        assay.audit(tiny.llama, broken, suite=suite, max_tokens=2)


def test_a_model_against_itself_passes_in_bfloat16_and_is_flagged(tiny):
    report = assay.audit(tiny.llama, tiny.llama, suite=CHOICES, precision="bfloat16", cache=False)
    assert (report.verdict, report.findings[0].change) == ("pass", 0)
    assert "identical" in report.warnings[0]
    assert report.models["candidate"]["precision"] == "bfloat16"


def test_both_sides_get_one_precision_unless_one_is_set(tiny, monkeypatch):
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: True)
    half = altered(tiny.llama, "half", lambda module: module.to(torch.bfloat16))

    def precisions(*models):
        report = assay.audit(*models, suite=CHOICES, dry_run=True, device="cpu")
        return [facts["precision"] for facts in report.models.values()]

    assert precisions(tiny.llama, half) == ["float32", "float32"]
    assert precisions(half, half) == ["bfloat16", "bfloat16"]
    assert precisions(half, {"model": half, "precision": "float16"}) == ["bfloat16", "float16"]
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: False)
    assert precisions(half, half) == ["float32", "float32"]


def test_a_second_candidate_does_not_pay_for_the_baseline(tiny, loads):
    assay.audit(tiny.llama, tiny.gpt2, suite=CHOICES, all_items=True)
    loads.clear()
    shutil.copytree(tiny.llama, "moved")
    assay.audit("moved", tiny.t5, suite=CHOICES, seed=5)
    assert loads == [tiny.t5]


def test_the_cache_follows_content_and_settings_not_the_path(tiny, monkeypatch):
    monkeypatch.setattr("assay.models.cache._WORTH_REMEMBERING_BYTES", 1000)
    shutil.copytree(tiny.llama, "model")

    def value(**settings):
        report = assay.profile("model", suite=sums(3), scorer="likelihood", **settings)
        return report.findings[0].value

    values = [value(), value(precision="bfloat16"), value(template="none"), value(system="Hi.")]
    altered("model", "model", lambda module: module.lm_head.weight.mul_(2))
    assert len({*values, value()}) == 5


def test_a_base_and_its_adapters_load_once_and_stay_apart(tiny, loads):
    first, tokenizer = lora(tiny.llama, "first", seed=1)
    second, _ = lora(tiny.llama, "second", seed=2)
    references = [load(tiny.llama)[0], first, second]
    models = opened(tiny.llama, "first", "second")
    for at in (1, 0, 2, 1, 0):
        expected = reference_logprob(
            references[at], tokenizer.encode("yes"), tokens(tokenizer, " no")
        )
        found = answers(models[at], [Score("yes", (" no",))])[0].logprobs
        assert found == pytest.approx([expected], abs=1e-4)
    assert len(loads) == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("base", "settings", "ending"),
    [
        ("llama", {"new_tokens": ["<a>", "<b>"]}, "<b>"),
        ("padded_llama", {}, " no"),
        ("llama", {"modules_to_save": ["lm_head"]}, " no"),
        ("llama", {"use_dora": True}, " no"),
    ],
)
def test_an_adapter_keeps_its_own_vocabulary_and_leaves_the_base_alone(
    tiny, base, settings, ending
):
    base = getattr(tiny, base)
    adapted, tokenizer = lora(base, "adapter", **settings)
    alone = answers(opened(base)[0], [Score("yes", (" no",))])
    plain, tuned = opened(base, "adapter")
    expected = reference_logprob(adapted, tokenizer.encode("yes"), tokens(tokenizer, ending))
    assert answers(tuned, [Score("yes", (ending,))])[0].logprobs == pytest.approx(
        [expected], abs=1e-4
    )
    assert answers(plain, [Score("yes", (" no",))]) == alone


@pytest.mark.parametrize(
    "damage",
    [
        lambda weights: {key.replace("base_model.", "other."): w for key, w in weights.items()},
        lambda weights: dict(list(weights.items())[1:]),
        lambda weights: {key: torch.zeros(3, 3) for key in weights},
    ],
    ids=["renamed", "missing", "shape"],
)
def test_an_adapter_that_does_not_fit_is_refused_and_leaves_no_run(tiny, damage):
    lora(tiny.llama, "adapter")
    path = "adapter/adapter_model.safetensors"
    save_file({key: w.clone() for key, w in damage(load_file(path)).items()}, path)
    with pytest.raises(InputError, match="does not fit"):
        assay.audit(tiny.llama, "adapter", suite=CHOICES, out="run")
    assert not Path("run").exists()


def test_an_adapter_that_changes_nothing_is_flagged(tiny):
    lora(tiny.llama, "untrained", init_lora_weights=True)
    lora(tiny.llama, "trained")
    assert "identical" in assay.audit(tiny.llama, "untrained", suite=CHOICES).warnings[0]
    assert "identical" not in str(assay.audit(tiny.llama, "trained", suite=CHOICES).warnings)


def test_auditing_an_adapter_leaves_the_callers_random_stream_alone(tiny):
    lora(tiny.llama, "trained")
    before = torch.get_rng_state()
    assay.audit(tiny.llama, "trained", suite=CHOICES)
    assert torch.equal(torch.get_rng_state(), before)


def test_missing_weights_are_not_filled_in_at_random(tiny):
    shutil.copytree(tiny.llama, "partial")
    weights = {k: w.clone() for k, w in load_file("partial/model.safetensors").items()}
    del weights["lm_head.weight"]
    save_file(weights, "partial/model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"lacks 1 of its weights, such as lm_head\.weight"):
        assay.profile("partial", suite=CHOICES)


def test_pickles_and_remote_code_need_their_flags(tiny):
    shutil.copytree(tiny.llama, "old")
    torch.save(load_file("old/model.safetensors"), "old/pytorch_model.bin")
    Path("old/model.safetensors").unlink()
    with pytest.raises(InputError, match="--allow-pickle"):
        assay.profile("old", suite=CHOICES)
    assert assay.profile("old", suite=CHOICES, allow_pickle=True).findings[0].items == 80

    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    Path("old/config.json").write_text(json.dumps(config))
    Path("old/mine.py").write_text("open('ran', 'w')")
    with pytest.raises(InputError, match="--trust-remote-code"):
        assay.profile("old", suite=CHOICES)
    assert not Path("ran").exists()


@pytest.mark.parametrize(("bits", "block"), [(8, 70), (4, 32)])
def test_rounding_stays_within_half_a_step_of_each_block(bits, block):
    weight = torch.randn(5, 70, generator=torch.Generator().manual_seed(0))
    rounded = round_to_grid(weight, bits)
    for start in range(0, 70, block):
        before, after = weight[:, start : start + block], rounded[:, start : start + block]
        step = before.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
        assert ((after - before).abs() <= step / 2 + 1e-6).all()
        assert torch.allclose(after / step, (after / step).round(), atol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("fine", "coarse"), [("int8", "int4"), ("bnb-8bit", "bnb-4bit")])
def test_a_quantised_copy_differs_and_more_so_with_fewer_bits(tiny, fine, coarse):
    requests = [Score(prompt, (" no ball", " yes")) for prompt in PROMPTS]

    def logprobs(**settings):
        return torch.tensor(
            [r.logprobs for r in answers(opened(tiny.llama, **settings)[0], requests)]
        )

    errors = [(logprobs(quantize=each) - logprobs()).abs().mean() for each in (fine, coarse)]
    assert 0 < errors[0] < errors[1] < 3


@pytest.mark.filterwarnings("ignore")
def test_a_copy_that_was_saved_quantised_is_audited(tiny):
    import transformers

    config = transformers.BitsAndBytesConfig(load_in_4bit=True)
    causal = transformers.AutoModelForCausalLM
    causal.from_pretrained(tiny.llama, quantization_config=config).save_pretrained("small")
    tiny.tokenizer().save_pretrained("small")
    report = assay.audit(tiny.llama, "small", suite=sums(20), scorer="likelihood")
    assert report.models["candidate"]["quantization"] == "bitsandbytes"
    assert 0 < abs(report.findings[0].change) < 0.5


def test_a_gguf_file_is_audited_against_its_original(tiny):
    import gguf

    module, tokenizer = load(tiny.llama)
    writer = gguf.GGUFWriter("small.gguf", "llama")
    writer.add_block_count(2)
    writer.add_context_length(128)
    writer.add_embedding_length(64)
    writer.add_feed_forward_length(128)
    writer.add_head_count(4)
    writer.add_head_count_kv(4)
    writer.add_rope_dimension_count(16)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(len(tokenizer))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))
    writer.add_token_types([3] * 5 + [1] * (len(tokenizer) - 5))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(TEMPLATE)
    names, kind = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2), gguf.GGMLQuantizationType.Q8_0
    for key, weight in module.state_dict().items():
        if "q_proj" in key or "k_proj" in key:  # GGUF interleaves the rotary halves.
            weight = weight.reshape(4, 2, 8, 64).transpose(1, 2).reshape(64, 64)
        name = names.get_name(key, try_suffixes=[".weight"])
        if weight.ndim == 2:
            writer.add_tensor(name, gguf.quantize(weight.numpy(), kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    finding = assay.audit(tiny.llama, "small.gguf", suite=sums(20), scorer="likelihood").findings[0]
    assert 0 < abs(finding.change) < 0.05


def test_rounding_reaches_the_experts_of_a_mixture():
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 8}
    module = transformers.MixtralForCausalLM(
        transformers.MixtralConfig(num_attention_heads=8, **sizes)
    )
    before = {
        name: weight.clone() for name, weight in module.named_parameters() if "experts" in name
    }
    round_weights(module, "int4")
    assert before
    assert not any(torch.equal(module.get_parameter(name), old) for name, old in before.items())


def test_an_adapter_without_a_template_uses_its_bases(tiny):
    lora(tiny.llama, "adapter")
    Path("adapter/chat_template.jinja").unlink()
    assert opened("adapter")[0].describe()["template"] == "its own"
    assert "Only the candidate" in assay.audit(tiny.llama, tiny.gpt2, suite=CHOICES[:2]).warnings[0]


@pytest.mark.filterwarnings("ignore")
def test_a_prompt_tuning_adapter_fits_the_window_and_ignores_its_batch(tiny):
    import peft

    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=8)
    peft.get_peft_model(load(tiny.gpt2)[0], config).save_pretrained("adapter")
    model, requests = opened("adapter")[0], [Generate(user_turn(prompt), 256) for prompt in PROMPTS]
    assert answers(model, requests) == [answers(model, [request])[0] for request in requests]


def test_batch_size_alone_shows_no_regression_in_bfloat16(tiny):
    sides = ({"model": tiny.llama, "batch_size": size} for size in (1, 8))
    report = assay.audit(
        *sides, suite=sums(90), scorer="likelihood", precision="bfloat16", cache=False
    )
    assert report.verdict == "pass"
    assert [facts["batch_size"] for facts in report.models.values()] == [1, 8]


@pytest.mark.parametrize("settings", [{"pooling_mode": "max"}, {"pooling_mode_max_tokens": True}])
def test_an_unknown_pooling_is_refused(settings):
    folder = toy_encoder(Path("bert"), ["a"])
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(settings))
    with pytest.raises(InputError, match="pools by max"):
        answers(opened(folder)[0], [Embed("a")])
