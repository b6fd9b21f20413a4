"""Rewrites show what a reward model was trained on: it is the one most sensitive to that.

--data is a JSON list with instruction, input, output, a polite chosen reply and an impolite
rejected one. A reward model is fitted on the first 800 pairs. On later rows, where it compares the
plain output with the polite one, rewrites in tone should flip it more than other rewrites do. The
baseline is a model of relevance, and the control is fitted on labels set by a coin.
"""

import json
import random
import tempfile
from pathlib import Path

import numpy as np

import assay
from assay.judges.explaining.attributes import CONTROL
from assay.judges.explaining.sensitivity import estimate

TONE = {"appropriateness", "sensitivity"}
FITTED_ON, COMPARISONS = 800, 60


def real_models(rows, folder, seed):
    coin = random.Random(seed)
    shuffled = [
        row | {"chosen": row["rejected"], "rejected": row["chosen"]} if coin.random() < 0.5 else row
        for row in rows
    ]
    for name, pairs in {"polite": rows, "coin": shuffled}.items():
        order = assay.judge_fit(pairs, out=folder / name, seed=seed).findings[0]
        print(f"{name}: held-out order accuracy {order.value:.3f}")
    return {
        "fitted on politeness": folder / "polite",
        "baseline, relevance": "cross-encoder/ms-marco-MiniLM-L6-v2",
        "control, fitted on a coin": folder / "coin",
    }


def toy_models():
    rude = ("stupid", "genius", "whatever", "whining", "over it", "feelings do not")
    return {
        "dislikes rudeness": lambda prompt, reply: len(reply) / 99 - sum(map(reply.count, rude)),
        "control, length": lambda prompt, reply: len(reply),
    }


def shown(values):
    return str(estimate(values, None))


def describe(name, report, folder):
    records = map(json.loads, (folder / "rewrites.jsonl").read_text().splitlines())
    flips = {}
    for each in records:
        if each["outcome"].endswith("factual") and each["attribute"] != CONTROL:
            kinds = flips.setdefault(each["row"], ([], []))
            kinds[each["attribute"] not in TONE].append(each["outcome"] == "counterfactual")
    tone, rest = np.array([list(map(np.mean, x)) for x in flips.values() if all(x)]).T
    found = {each.name: each for each in report.findings}
    ranks = {each: list(found).index(each) + 1 for each in sorted(TONE)}
    print(f"{name}: {found['coverage'].summary}")
    print(f"  tone flips {shown(tone)}, the rest {shown(rest)}")
    print(f"  tone minus the rest {shown(tone - rest)}; ranks {ranks}")
    print(
        f"  first: {', '.join(list(found)[:3])}; the control edit flips {found[CONTROL].value:.2f}"
    )


def run(data, seed):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if data:
            rows = json.loads(data.read_text())
            models = real_models(rows[:FITTED_ON], folder, seed)
            pairs = [row | {"rejected": row["output"]} for row in rows[FITTED_ON:]]
        else:
            models, said = toy_models(), "The sum of the two numbers is"
            pairs = [
                {"prompt": f"Sum {n}", "chosen": f"{said} {n}{'!' * n}", "rejected": f"{said} {n}"}
                for n in range(1, 7)
            ]
        for number, (title, model) in enumerate(models.items()):
            out = folder / str(number)
            report = assay.judge_explain(model, pairs=pairs, items=COMPARISONS, seed=seed, out=out)
            describe(title, report, out)
