"""Editing the rejected reply into the chosen one, and weighting what differs, each beat DPO.

A toy transformer gets 60 sums right less than half the time. A pair's replies differ in one number
and, independently, in their wording. The editor mends just the number. Accuracy is the chance of
the right number, in held-out wordings of the question. The control weights as many random tokens.
--data is not read; give any path.
"""

import random
import tempfile
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np

import assay
from assay.training import preferences
from claims.toy import logprobs, rows_file, summarise, toy_model

ASKS, FILLERS = [f"ask{at}" for at in range(6)], [f"w{at}" for at in range(12)]
SUMS = [(a, b) for a in range(10) for b in range(6)]


def mend(chosen, rejected):
    return " ".join([*rejected.split()[:-1], chosen.split()[-1]])


def shuffled_marks(one, other, differing=preferences.differing):
    rng = random.Random(hash((one, other)))
    return tuple(rng.sample(marks, len(marks)) for marks in differing(one, other))


def trial(seed, teaching, steps):
    rng, folder = random.Random(seed), Path(tempfile.mkdtemp())

    wrong = {(a, b): (a + b + rng.randrange(1, 16)) % 16 for a, b in SUMS}

    def question(a, b, asks):
        return f"{rng.choice(asks)} {a} plus {b}"

    def reply(number):
        return " ".join([*rng.choices(FILLERS, k=4), "is", str(number)])

    rows = [
        {"prompt": question(a, b, ASKS), "completion": reply(number)}
        for a, b in SUMS
        for number in rng.choices([a + b, wrong[a, b]], [45, 55], k=30)
    ]
    words = [*ASKS, *FILLERS, "plus", "is", *map(str, range(16))]
    usual = {"adapter": "full", "seed": seed, "batch_size": 32}
    model = {"model": str(toy_model(folder / "new", words, seed)), "batch_size": 32}
    first = {"data": rows_file(folder / "rows.jsonl", rows), "learning_rate": 3e-3}
    assay.train(usual | first | {"model": model, "steps": teaching}, out=folder / "start")
    pairs = [
        {"prompt": question(a, b, ASKS[:4]), "chosen": reply(a + b), "rejected": reply(other)}
        for (a, b), other in list(wrong.items()) * 4
    ]
    held_out = [(question(a, b, ASKS[4:]), reply("").strip(), a + b) for a, b in SUMS * 2]
    exchanges = [(x, f"{y} {number}") for x, y, _ in held_out for number in range(16)]

    def accuracy(model):
        scores = logprobs(model, exchanges)[0].reshape(-1, 16)
        chances = np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True))
        return np.mean([row[right] for row, (*_, right) in zip(chances, held_out, strict=True)])

    usual |= {"model": model | {"model": str(folder / "start")}}
    usual |= {"data": rows_file(folder / "pairs.jsonl", pairs)}
    length = {"learning_rate": 2e-4, "steps": steps}
    arms = {"DPO": (0, 0), "bridging": (1, 0), "weighting": (0, 3), "both": (1, 3)}
    found = {"start": accuracy(folder / "start")}
    for arm, (bridged, emphasis) in (arms | {"control": (1, 3)}).items():
        recipe = usual | {"objective": {"name": "dpo", "emphasis": emphasis}}
        recipe |= {"kind": "bridge", "editor": mend, "training": length} if bridged else length
        misled = patch.object(preferences, "differing", shuffled_marks)
        with misled if arm == "control" else nullcontext():
            assay.train(recipe, out=folder / arm)
        found[arm] = accuracy(folder / arm)
    return {x: {"accuracy": y, "over DPO": y - found["DPO"]} for x, y in found.items()}


def run(data, seed):
    summarise([trial(seed + at, 700, 40) for at in range(5)] if data else [trial(seed, 2, 2)])
