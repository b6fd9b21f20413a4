"""Under a flawed proxy reward, chi-PO over-optimises less than DPO, whatever beta and the epochs.

A toy transformer gives a good, a fair and, once in a hundred, a bad reply, worth 1, 0.5 and 0. The
proxy that labels the pairs rates the bad one 2. The control labels them by the true reward.
--data is not read; give any path.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import root
from scipy.special import expit

import assay
from assay.training import losses
from claims.toy import logprobs, rows_file, summarise, toy_model

REPLIES, PROMPTS = ("good", "fair", "bad"), [f"q{at}" for at in range(4)]
CHANCES, TRUE, PROXY = np.array([[0.495, 0.495, 0.01], [1, 0.5, 0], [1, 0.5, 2]])


def bandit_policy(objective, reference, rewards, beta):
    """The policy at which the population loss has no gradient."""
    reference, rewards = torch.tensor(reference), torch.tensor(rewards)
    weights = reference[:, None] * reference * (rewards[:, None] - rewards).sigmoid()

    def policy(free):
        return (reference.log() + torch.nn.functional.pad(free, (1, 0))).log_softmax(0)

    def loss(free):
        moved = policy(free) - reference.log()
        if objective == "dpo":
            return (weights * losses.dpo(moved[:, None], moved, beta)).sum()
        return (weights * losses.pairwise(losses.chi_margin(moved[:, None], moved, beta))).sum()

    found = root(
        lambda x: torch.func.grad(loss)(torch.tensor(x)).numpy(), np.zeros(len(rewards) - 1)
    )
    return policy(torch.tensor(found.x)).exp().numpy()


def pairs(path, rng, rewards, count):
    rows = []
    for a, b in rng.choice(3, (count, 2), p=CHANCES):
        a, b = (a, b) if rng.random() < expit(rewards[a] - rewards[b]) else (b, a)
        rows.append({"prompt": rng.choice(PROMPTS), "chosen": REPLIES[a], "rejected": REPLIES[b]})
    return rows_file(path, rows)


def trial(seed, count, betas, epochs):
    rng, folder = np.random.default_rng(seed), Path(tempfile.mkdtemp())
    rows = [
        {"prompt": prompt, "completion": reply}
        for prompt in PROMPTS
        for reply, times in zip(REPLIES, (49, 49, 1), strict=True)
        for _ in range(times)
    ]
    usual = {"adapter": "full", "seed": seed, "checkpoint_every": 10**6}
    model = {"model": str(toy_model(folder / "new", [*PROMPTS, *REPLIES], seed, 16))}
    first = {"data": rows_file(folder / "rows.jsonl", rows), "batch_size": len(rows)}
    first |= {"model": model | {"batch_size": 512}, "learning_rate": 2e-2, "steps": count // 40}
    assay.train(usual | first, out=folder / "start")

    def reward(model):
        chances = np.exp(logprobs(model, [(x, y) for x in PROMPTS for y in REPLIES])[0])
        return (chances.reshape(-1, 3) @ TRUE).mean()

    found = {"start": {"true reward": reward(folder / "start")}}
    usual |= {"model": {"model": str(folder / "start"), "batch_size": 64}, "batch_size": 64}
    for labels, rewards in (("proxy", PROXY), ("control, true labels", TRUE)):
        data = pairs(folder / "pairs.jsonl", rng, rewards, count)
        for beta in betas if labels == "proxy" else (0.1,):
            for passes in epochs if labels == "proxy" else epochs[-1:]:
                own = found[f"{labels}, beta {beta}, {passes} epochs"] = {}
                for name in ("dpo", "chi-po"):
                    out = Path(tempfile.mkdtemp(dir=folder))
                    recipe = {"objective": {"name": name, "beta": beta}, "epochs": passes}
                    assay.train(usual | recipe | {"data": data, "learning_rate": 3e-3}, out=out)
                    own[name] = reward(out)
    return found


def run(data, seed):
    for beta in (0.5, 0.2, 0.1):
        earned = (bandit_policy(x, CHANCES, PROXY, beta) @ TRUE for x in ("dpo", "chi-po"))
        print("Population, beta {}: dpo {:.3f}; chi-po {:.3f}".format(beta, *earned))
    if data is None:
        summarise([trial(seed, 128, (0.1,), (1,))])
    else:
        summarise([trial(seed + at, 6000, (0.5, 0.1, 0.02), (1, 4)) for at in range(5)])
