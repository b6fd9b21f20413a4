"""Off-policy DPO squeezes probability onto what was already likeliest, and "extend" eases that.

--data is a file of preference pairs, on which SmolLM2-135M-Instruct is trained as well as the toy
model. The control is supervised training, in which the alarm must stay silent.
"""

import random
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import softmax

import assay
from claims.toy import mean_and_range, rows_file, toy_model

WORDS = [f"w{at}" for at in range(50)]


def squeezing_guarantees(rng, trials):
    """How often a negative gradient lowers its label, and raises the likeliest other one."""
    held = 0
    for _ in range(trials):
        features, label = rng.normal(size=8), rng.integers(50)
        weights = rng.normal(0, rng.uniform(0.1, 1), (50, 8))
        before = softmax(weights @ features)
        after = softmax(
            (weights + 0.01 * np.outer(before - np.eye(50)[label], features)) @ features
        )
        top = np.argmax(np.where(np.arange(50) == label, -1, before))
        held += after[label] < before[label] and after[top] > before[top]
    return held


def compare(start, pairs, folder, steps, **settings):
    """Each arm has `steps` supervised steps; two then go on with DPO."""
    common = {"data": pairs, "steps": steps, "schedule": "constant", **settings}
    probes = {"name": "probes", "kinds": [], "rows": 16, "looks": 4}

    def outcome(name, **recipe):
        report = assay.train({**common, "callbacks": [probes], **recipe}, out=folder / name)
        found = {each.name: each for each in report.findings}
        chosen = [value for _, value in found["probes"].curves[0].lines["chosen"]]
        began = 1 if "steps of preparation" in found["loss"].details else 0
        alarm = "squeezing" in found and found["squeezing"].details["alarm"] == "raised"
        return alarm, chosen[-1] - chosen[began]

    batches = 2 * len(settings["only"]) / settings["batch_size"]
    return {
        "control (SFT)": outcome("sft", model=start),
        "DPO after SFT": outcome("dpo", model=folder / "sft", objective="dpo"),
        "DPO after extend": outcome(
            "extend", model=start, objective={"name": "dpo", "extend": steps / batches}
        ),
    }


def toy_run(seed, steps):
    rng, folder = random.Random(seed), Path(tempfile.mkdtemp())

    def sentence(words):
        return " ".join(rng.choices(words, [1 / (1 + at) for at in range(len(words))], k=5))

    common, rare = WORDS[:25], WORDS[25:]
    text = [{"prompt": sentence(WORDS), "completion": sentence(common)} for _ in range(600)]
    recipe = {
        "model": toy_model(folder / "random", WORDS, seed, 32),
        "adapter": "full",
        "seed": seed,
    }
    taught = {"data": rows_file(folder / "text.jsonl", text), "learning_rate": 1e-2, "steps": 60}
    assay.train(recipe | taught, out=folder / "start")
    pairs = [
        {
            "prompt": sentence(WORDS),
            "chosen": sentence(common),
            "rejected": sentence([*common[5:], *rare[:5]]),
        }
        for _ in range(64)
    ]
    settings = {"adapter": "full", "learning_rate": 1e-3, "batch_size": 8, "seed": seed}
    file = rows_file(folder / "pairs.jsonl", pairs)
    return compare(folder / "start", file, folder, steps, only=list(range(64)), **settings)


def show(title, runs):
    for arm in runs[0]:
        alarms, changes = zip(*(each[arm] for each in runs), strict=True)
        print(
            f"{title}, {arm}: {sum(alarms)} alarms in {len(runs)}; chosen {mean_and_range(changes)}"
        )


def run(data, seed):
    trials = 1000 if data else 100
    held = squeezing_guarantees(np.random.default_rng(seed), trials)
    print(f"Both guarantees held in {held} of {trials} trials.")
    show("Toy", [toy_run(seed + at, 32 if data else 8) for at in range(5 if data else 1)])
    if data:
        settings = {"adapter": {"name": "lora", "layers": 15}, "learning_rate": 1e-3, "seed": seed}
        settings |= {"batch_size": 4, "only": random.Random(seed).sample(range(1100), 32)}
        settings |= {"columns": {"completion": "chosen"}}
        model, folder = "HuggingFaceTB/SmolLM2-135M-Instruct", Path(tempfile.mkdtemp())
        show("135M", [compare(model, data, folder, 16, **settings)])
