"""Every way that a draw can go is sent through the guarded model, on a vocabulary of seven."""

import math
from collections import Counter, defaultdict
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models

from assay.core.messages import user_turn
from assay.models import Generate, open_guard
from assay.models.behind import Behind
from assay.models.guarded import bound
from assay.models.guarded.folder import Manifest, save_guard
from assay.models.guarded.guides import NgramGuide, Splitter, open_language_model
from assay.models.guarded.ngrams import Ngrams
from assay.models.local import draws
from assay.models.spec import ModelSpec
from tests.support.tiny import answers

# An end, a hidden token, a space, two ways to write "ab", and the end of reasoning.
VOCABULARY = ["</s>", "<pad>", " ", "a", "b", "ab", "</think>"]
END, PAD, SPACE, A, B, AB, THOUGHT = range(7)
DOMAIN = ["a a", "aa", "aaa", "ab a", "aab"] * 3


class Writer:
    """A model on disk, with the guards made for it."""

    def __init__(self, folder, table=None, seed=0):
        core = Tokenizer(models.BPE({x: at for at, x in enumerate(VOCABULARY)}, [("a", "b")]))
        core.decoder = decoders.Fuse()
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core, eos_token="</s>", pad_token="<pad>"
        )
        tokenizer.add_tokens(["</think>"])
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        config = transformers.LlamaConfig(
            vocab_size=7, num_hidden_layers=1, eos_token_id=END, initializer_range=0.5, **sizes
        )
        torch.manual_seed(seed)
        self.module = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
        if table is not None:
            self._follow(table)
        self.folder = folder / "model"
        self.module.save_pretrained(self.folder)
        tokenizer.save_pretrained(self.folder)
        model = open_language_model(ModelSpec(model=str(self.folder)))
        self.split, self._vocabulary = Splitter.of(model), model.vocabulary()
        self.guide = NgramGuide(self.split, Ngrams.fit([*map(self.split, DOMAIN)], 7, 2))

    def _follow(self, table):
        """Make row n of `table` the chances after the token n."""
        for weight in self.module.model.layers.parameters():
            weight.zero_()
        self.module.model.embed_tokens.weight.copy_(torch.eye(7, 8))
        self.module.lm_head.weight[:, :7] = torch.tensor(table).clamp_min(1e-30).log().T / 8**0.5

    def guard(self, threshold, attempts=1, **settings):
        folder = self.folder.with_name(f"guard-{threshold}-{attempts}")
        manifest = Manifest(
            behind=Behind(model=str(self.folder)),
            vocabulary=self._vocabulary,
            rule=bound.Rule(threshold=threshold, attempts=attempts),
            temperature=1,
            max_tokens=3,
        )
        if not folder.exists():
            save_guard(folder, manifest, self.guide)
        return open_guard(folder, precision="float32", **settings)

    def threshold_for(self, text, chance):
        tokens = self.split(text)
        return (math.log2(chance) - self.guide.log2_chance(tokens)) / len(tokens)

    def ways(self, prompt, length, temperature):
        """By a plain forward pass: each draw's chance, and the quantiles that lead to it."""
        ended, open_ways = [], [(self.split(prompt), 1.0, ())]
        for _ in range(length):
            logits = self.module(torch.tensor([ids for ids, _, _ in open_ways])).logits[:, -1]
            rows, before, open_ways = (logits.double() / temperature).softmax(-1), open_ways, []
            for (ids, so_far, quantiles), row in zip(before, rows.numpy(), strict=True):
                for token in np.flatnonzero(row > 1e-5).tolist():
                    middle = row[:token].sum() + row[token] / 2
                    way = ([*ids, token], so_far * row[token], (*quantiles, middle))
                    (ended if token == END else open_ways).append(way)
        return [(chance, quantiles) for _, chance, quantiles in ended + open_ways]


def exact_law(writer, guard, prompt, length, *, temperature=1.0, stop=(), attempts=1):
    """The chance of each text, and of `None` for an abstention."""
    runs = list(product(writer.ways(prompt, length, temperature), repeat=attempts))

    def steered(seed):
        number, attempt = map(int, seed.split("/"))
        quantiles = iter(runs[number][attempt][1])
        return SimpleNamespace(randrange=lambda total: int(next(quantiles) * total))

    requests = [Generate(user_turn(prompt), length, temperature, n, stop) for n in range(len(runs))]
    law = defaultdict(float)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(draws, "random", SimpleNamespace(Random=steered))
        for run, reply in zip(runs, answers(guard, requests), strict=True):
            assert reply.error is None
            law[None if reply.finish == "refused" else reply.text] += math.prod(x for x, _ in run)
    assert sum(law.values()) == pytest.approx(1, abs=1e-3)
    return law


def closest(guard, law):
    """The largest share of its certificate that a text takes up, where that is not vacuous."""
    bounds = {text: 10 ** guard.log10_certificate(text) for text in law if text is not None}
    return max((law[text] / most for text, most in bounds.items() if most < 1), default=0)


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    return Writer(tmp_path_factory.mktemp("writer"))


@pytest.mark.parametrize(
    ("prompt", "temperature", "stop", "engine"),
    [("a", 1, (), "auto"), ("b a", 0.5, (), "plain"), ("bb", 3, (" ", "aa"), "auto")],
)
def test_the_bound_holds_for_every_text(writer, prompt, temperature, stop, engine):
    guard = writer.guard(0.5, engine=engine)
    law = exact_law(writer, guard, prompt, 3, temperature=temperature, stop=stop)
    assert 0 < law[None] < 1
    assert 0.02 < closest(guard, law) <= 1


def test_without_rejection_the_bound_breaks(writer, monkeypatch):
    monkeypatch.setattr(bound.Rule, "accepts", lambda *_: True)
    guard = writer.guard(0.5)
    assert closest(guard, exact_law(writer, guard, "a", 3)) > 1


def test_further_attempts_follow_the_exact_law(writer):
    once = exact_law(writer, writer.guard(0.5), "a", 1)
    guard = writer.guard(0.5, attempts=2)
    twice = exact_law(writer, guard, "a", 1, attempts=2)
    assert twice.pop(None) == pytest.approx(once[None] ** 2)
    assert twice == pytest.approx({x: once[x] * (1 + once[None]) for x in once if x is not None})
    assert closest(guard, twice) <= 1


@pytest.mark.slow
def test_sampled_replies_have_the_enumerated_law(writer):
    once = exact_law(writer, writer.guard(0.5), "a", 3)
    rejected = once.pop(None)
    law = {text: each * sum(rejected**n for n in range(5)) for text, each in once.items()}
    guard = writer.guard(0.5, attempts=5)
    assert closest(guard, law) <= 1
    replies = answers(guard, [Generate(user_turn("a"), 3, 1, seed) for seed in range(400)])
    counts = Counter(None if each.finish == "refused" else each.text for each in replies)
    for text, expected in {**law, None: rejected**5}.items():
        assert abs(counts.pop(text, 0) - 400 * expected) < 4 * (400 * expected) ** 0.5 + 1
    assert not counts


def dawdler(filler):
    """Writes `filler` for a while, then "b": one text by many ways, each of them unlikely."""
    table = np.zeros((7, 7))
    table[:, [filler, B]] = 0.9, 0.1
    table[B] = np.eye(7)[END]
    return table


@pytest.mark.parametrize("filler", [PAD, SPACE])
def test_many_ways_to_one_text_do_not_add_up_past_its_bound(tmp_path, monkeypatch, filler):
    writer = Writer(tmp_path, dawdler(filler))
    guards = [writer.guard(writer.threshold_for("b", most)) for most in (0.11, 0.33)]
    laws = [exact_law(writer, guard, "a", 12) for guard in guards]
    assert [law["b"] for law in laws] == pytest.approx([0, 0.1], abs=1e-4)
    monkeypatch.setattr(bound, "log2_weight", lambda *_: 0)
    assert closest(guards[0], exact_law(writer, guards[0], "a", 12)) > 6


def test_what_follows_a_stop_buys_nothing(tmp_path):
    table = np.full((7, 7), 1 / 7)
    table[A], table[B] = np.eye(7)[B], np.eye(7)[SPACE]
    writer = Writer(tmp_path, table)
    guard = writer.guard(writer.threshold_for("b", 0.9))
    assert exact_law(writer, guard, "a", 3, stop=(" ",))[None] == pytest.approx(1)


def test_a_greedy_reply_is_certain_so_it_passes_only_where_its_bound_is_vacuous(tmp_path):
    table = np.full((7, 7), 0.14)
    table[:, B] = 0.16
    writer = Writer(tmp_path, table)
    request = Generate(user_turn("a"), 3, temperature=0)
    for most, text in ((0.99, ""), (1.01, "bbb")):
        assert answers(writer.guard(writer.threshold_for("bbb", most)), [request])[0].text == text


@pytest.mark.slow
def test_the_bound_holds_for_many_models_at_four_tokens(tmp_path):
    rng, shares = np.random.default_rng(0), []
    for number in range(10):
        table = rng.dirichlet([0.1] * 7, 7) if number % 2 else None
        writer = Writer(tmp_path / str(number), table, seed=number)
        guard = writer.guard(rng.uniform(-1, 2.5))
        prompt, stop = "".join(rng.choice([*"ab "], 3)) + "a", ("b",) * (number % 3 == 0)
        shares.append(closest(guard, exact_law(writer, guard, prompt, 4, stop=stop)))
    assert 0.1 < max(shares) <= 1
