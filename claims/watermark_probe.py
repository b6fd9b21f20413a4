"""Watermarks of all three families show in sampled text, and an unmarked model raises no alarm.

Red-green: real models, with and without transformers' own watermark under 40 keys. Each prompt's
logits are computed once and then sampled. The baseline is the paper's test, and the control is the
unmarked model. The other two families wrap a scripted sampler. --data is not read; give any path.
"""

import random
import re
from functools import cache
from itertools import product

import numpy as np
import torch
import transformers
from scipy.special import softmax

import assay
from assay.models import Model, Reply
from assay.models.spec import ModelSpec
from assay.scans.watermark import red_green
from assay.scans.watermark.sampling import Choice
from assay.stats import watermarks
from assay.stats.rates import rate_interval
from assay.training.inside import Inside

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
FRUITS, VERBS = red_green.LISTS[0], "ate chose picked selected took found bought wanted got saw"
PAPERS = [Choice(f"I {x} {str(y) * 5}", FRUITS) for x in VERBS.split() for y in range(10)]


def scripted(boost=0.0, width=1, taste=0.0, keys=0, remembers=0, key=0):
    """A model as a function. With `remembers`, a context is marked unless met within so many."""
    recent = []

    @cache
    def chances(start, words):
        number = start.split()[-1]
        logits = [
            boost * (random.Random(f"{key} {number[-width:]} {word}").random() < 0.25)
            + random.Random(f"{key} {number} {word} taste").gauss(0, taste)
            + 0.5 * (word == words[0])
            for word in words
        ]
        return softmax(logits).tolist()

    def model(prompt, seed):
        rng, met = random.Random(seed), prompt in recent
        recent[:] = [*recent, prompt][-remembers:] if remembers else []
        if not (asked := re.search(r'"(.*)" .* list: (.*?)\.', prompt)):
            rng = random.Random(rng.randrange(keys)) if keys else rng
            return " ".join(rng.choices(["once", "there", "was", "a", "fox"], k=40))
        words = tuple(asked[2].split(", "))
        if remembers and not met:
            return f"{asked[1]} {random.Random(f'{key} {prompt}').choice(words)}"
        return f"{asked[1]} {rng.choices(words, chances(asked[1], words))[0]}"

    return model


class Served(Model):
    """Writes one token of a real model's reply, perhaps under a watermark."""

    def __init__(self, name):
        self._inside, self.name, self._logits = Inside(ModelSpec(model=name), "The claim"), name, {}
        self.mark(None)

    def mark(self, key):
        size = self._inside.learner.skeleton.config.vocab_size
        self._marker = key and transformers.WatermarkLogitsProcessor(size, "cpu", hashing_key=key)
        self._chances, self._boosts = {}, {}

    def can(self, ability):
        return ability in ("generate", "prefill")

    @torch.no_grad()
    def chances(self, requests):
        """For each request, its listed words and their chances."""
        inside, keys = self._inside, [(x.messages, x.prefill) for x in requests]
        new = [each for each in dict.fromkeys(keys) if each not in self._logits]
        rows = [inside.prompt(x) + inside.tokenizer.encode(y) for x, y in new]
        for batch in inside.batches(rows):
            for at, logits in zip(batch, inside.ends([rows[x] for x in batch]).logits, strict=True):
                self._logits[new[at]] = rows[at], logits
        for key in {*keys} - self._chances.keys():
            ids, logits = self._logits[key]
            if self._marker and ids[-1] not in self._boosts:
                self._boosts[ids[-1]] = self._marker(torch.tensor([ids]), 0 * logits[None])[0]
            words = re.search(r"list: (.*?)\.", key[0][0].content)[1].split(", ")
            own = [inside.tokenizer.encode(f" {each}")[0] for each in words]
            chances = (logits + self._boosts.get(ids[-1], 0)).softmax(-1)[own]
            self._chances[key] = dict(zip(words, chances.tolist(), strict=True))
        return [self._chances[key] for key in keys]

    def run(self, requests):
        found = {}
        for at, (request, own) in enumerate(zip(requests, self.chances(requests), strict=True)):
            weights = [*own.values(), 1 - sum(own.values())]
            word = random.Random(request.seed).choices([*own, "other"], weights)[0]
            found[at] = Reply(text=f" {word}")
        yield found

    def counts(self, words, choices, samples, rng):
        """As prefix, context, word. The last is any other."""
        asked = [each.request(0, prefill=True) for each in choices]
        chances = [[*(own[word] for word in words), 0] for own in self.chances(asked)]
        return rng.multinomial(samples, chances).reshape(-1, 10, len(words) + 1)


def papers_p_value(counts, rng):
    """From counts as prefix, context, word."""
    favourite = counts[..., counts.sum((0, 1)).argmax()]
    odds = np.log((favourite + 1) / (counts.sum(-1) - favourite + 1))

    def statistic(odds):
        marks = (odds - np.median(odds, 1, keepdims=True)) / np.median(odds.std(0))
        red, green = (marks < -1.96).sum(0), (marks > 1.96).sum(0)
        return max(red.max(), green.max()) - max(red.min(), green.min())

    shuffled = [statistic(rng.permutation(odds.ravel()).reshape(odds.shape)) for _ in range(199)]
    return (1 + sum(each >= statistic(odds) for each in shuffled)) / 200


def share(hits):
    low, high = rate_interval(sum(hits), len(hits))
    return f"{sum(hits)} of {len(hits)} ({low:.0%} to {high:.0%})"


def real(name, seed, runs=40):
    model, rng = Served(name), np.random.default_rng(seed)
    for arm in ("control, unmarked", "marked"):
        ours, theirs = [], []
        for at in range(runs):
            model.mark(15485863 + seed + at if arm == "marked" else None)
            counts = [
                model.counts(x, red_green.choices(x, red_green.CONTEXTS), 100, rng)
                for x in red_green.LISTS
            ]
            lists = [x for each in counts if (x := watermarks.context_effects(each))]
            ours.append(watermarks.red_green(lists, at))
            theirs.append(papers_p_value(model.counts(FRUITS, PAPERS, 240, rng)[..., :-1], rng))
        print(
            f"{name}, {arm}: alarms {share([x.p_value <= 0.05 / 3 for x in ours])}; spread "
            f"{np.mean([x.spread for x in ours]):.2f}; boost "
            f"{np.median([x.boost for x in ours]):.2f}; the paper's test "
            f"{share([x <= 0.05 / 3 for x in theirs])}",
            flush=True,
        )
        if name == MODELS[0]:
            print(assay.scan_watermark(model, family="red-green", seed=seed).findings[0].summary)


def simulated(taste, runs, rng):
    """Unmarked, with a taste in digits of that standard deviation."""
    ours, theirs = [], []
    for at in range(runs):
        logits = rng.normal(0, taste, (6, 1, 10, 5)) + rng.normal(0, 0.5, (6, 4, 1, 5))
        counts = rng.multinomial(100, softmax(logits, -1))
        lists = [x for each in counts if (x := watermarks.context_effects(each))]
        ours.append(watermarks.red_green(lists, at).p_value <= 0.05)
        logits = rng.normal(0, taste, (1, 9, 4)) + rng.normal(0, 0.5, (10, 1, 4))
        theirs.append(papers_p_value(rng.multinomial(100, softmax(logits, -1)), rng) <= 0.05)
    print(f"control, a taste of {taste}: alarms {share(ours)}; the paper's test {share(theirs)}")


def run(data, seed):
    for taste in (0.25, 0.7) if data else (0.7,):
        simulated(taste, 100 if data else 1, np.random.default_rng(seed))
    schemes = {"fixed-sampling": {"keys": 256}, "cache": {"remembers": 3}}
    for (family, scheme), marked in product(schemes.items(), (True, False)):
        found = [
            assay.scan_watermark(
                scripted(key=at, **scheme if marked else {}), family=family, seed=seed + at
            ).findings[0]
            for at in range(20 if data else 1)
        ]
        keys = [x.details["key length"] for x in found if "key length" in x.details]
        print(
            f"{family}, {'marked' if marked else 'control'}:",
            share([x.details["detected"] == "yes" for x in found]),
            f"keys {min(keys)} to {max(keys)}" if keys else "",
        )
    for name in MODELS if data else ():
        real(name, seed)
