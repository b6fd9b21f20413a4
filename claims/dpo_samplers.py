"""Guided samplers make online DPO converge quadratically, and the uniform one linearly.

First with exact gradients on 20 arms. Then a toy transformer, rewarded for five of its words,
trains with each sampler, and on fixed pairs from another writer, to compare them for squeezing.
The control's reward is random. --data is not read; give any path.
"""

import random
import tempfile
from pathlib import Path

import numpy as np
import torch

import assay
from assay.training.online.dpo import exact_loss
from claims.toy import logprobs, rows_file, summarise, toy_model

SAMPLERS = ("uniform", "reward-guided", "policy-guided")
WORDS = [f"w{at}" for at in range(30)]


def bandit_errors(sampler, rewards, steps, beta=3.0):
    """The largest error in a pair's implied gap, at the start and after each step."""
    rewards = torch.tensor(rewards)
    logits, errors = torch.zeros_like(rewards), []
    for _ in range(steps + 1):
        errors.append(np.ptp((rewards - beta * logits).numpy()))
        slope = torch.func.grad(lambda x: exact_loss(beta * x, rewards, sampler))(logits)
        logits = logits - len(rewards) / (2 * beta**2) * slope
    return errors


def liking(prompt, reply):
    return sum(word in WORDS[3:8] for word in reply.split()[:5]) / 2


def noise(prompt, reply):
    return random.Random(prompt + reply).random()


def sentence(rng, skew=1.0):
    return " ".join(rng.choices(WORDS, [(1 + at) ** -skew for at in range(len(WORDS))], k=5))


def started(seed, steps):
    """A toy writer, and a recipe to train it further on its prompts."""
    rng, folder = random.Random(seed), Path(tempfile.mkdtemp())
    rows = [{"prompt": sentence(rng, 0), "completion": sentence(rng)} for _ in range(1600)]
    model = {"model": str(toy_model(folder / "new", WORDS, seed, 32)), "batch_size": 32}
    recipe = {"data": rows_file(folder / "rows.jsonl", rows), "adapter": "full", "seed": seed}
    recipe |= {"batch_size": 16, "checkpoint_every": 10**6}
    assay.train(recipe | {"model": model, "learning_rate": 1e-2, "steps": steps}, out=folder / "s")
    recipe |= {"model": model | {"model": str(folder / "s")}, "learning_rate": 1e-3}
    return recipe | {"steps": steps, "schedule": "constant"}, folder


def sampled(recipe, out, rng):
    """Train, and give the reward and KL of fresh samples on held-out prompts."""
    prompts = [{"prompt": sentence(rng, 0), "answer": "w0"} for _ in range(128)]
    monitor = {"name": "monitor", "reward": liking, "looks": 1, "rows": 128, "max_tokens": 6}
    monitor["held_out"] = {"suite": prompts, "scorer": "exact", "max_tokens": 1}
    found = {x.name: x for x in assay.train(recipe | {"callbacks": [monitor]}, out=out).findings}
    return {x: y[-1][1] for each in found["monitor"].curves[:2] for x, y in each.lines.items()}


def trial(seed, steps):
    (recipe, folder), rng = started(seed, steps), random.Random(-seed)

    def pair():
        replies = sorted((sentence(rng, 0), sentence(rng, 0)), key=lambda x: liking("", x))
        return {"prompt": sentence(rng, 0), "chosen": replies[1], "rejected": replies[0]}

    pairs = [x for x in (pair() for _ in range(1600)) if liking("", x["chosen"])]
    typical = [(sentence(rng, 0), sentence(rng)) for _ in range(400)]
    liked = [each for each in typical if liking(*each) >= 1]
    _, *before = logprobs(folder / "s", liked)
    online = {"name": "online-dpo", "reward": liking, "max_tokens": 6, "sharpness": 4}
    arms = {x: {"objective": online | {"sampler": x, "samples": 4}} for x in SAMPLERS}
    arms["best and worst of 4"] = {"objective": online | {"samples": 4}}
    arms["off-policy"] = {"objective": "dpo", "data": rows_file(folder / "pairs.jsonl", pairs)}
    arms["control"] = {"objective": online | {"reward": noise}}
    found = {}
    for arm, own in arms.items():
        found[arm] = sampled(recipe | own, folder / arm, random.Random(seed + 1))
        changes = np.subtract(logprobs(folder / arm, liked)[1:], before)
        found[arm] |= dict(zip(("good replies", "likeliest tokens"), changes, strict=True))
    return found


def run(data, seed):
    for sampler in SAMPLERS:
        arms = (np.random.default_rng(seed + at).random(20) for at in range(5 if data else 1))
        worst = np.max([bandit_errors(sampler, each, 5) for each in arms], 0)
        print(f"{sampler}, largest error by step:", *(f"{each:.0e}" for each in worst[1:]))
    summarise([trial(seed + at, 60) for at in range(5)] if data else [trial(seed, 1)])
