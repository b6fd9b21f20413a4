"""Playing against an auditor brings membership nearer to retraining's than fine-tuning does.

--data is a folder with MNIST's t10k-images-idx3-ubyte.gz and t10k-labels-idx1-ubyte.gz. In each of
ten seeds an MLP overfits 2,000 digits, a fifth of them labelled at random, and forgets 200. The AUC
is that of the loss, against 2,000 digits that `forget` is never given. The baseline has strength 0,
and the control retrains without the 200.

Or --data is a folder with TOFU's forget10_perturbed.json and retain_perturbed.json. Then, once,
SmolLM2-135M learns some of the shortest rows and forgets half of them.
"""

import copy
import json
import random
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import assay
from assay.repairs.classifier.command import forget
from assay.stats.membership import auc
from claims.digits import read_digits
from claims.toy import over_seeds, rows_file

ARMS = {
    "strength 0": {"strength": 0},
    "the game": {},
    "the game on the loss, at the paper's strength": {"features": "loss", "strength": 1},
}
NOISE = 0.2
TOFU_ROWS = 48, 48, 128
"""To forget, to retain, and never trained on."""


def digits(folder, count, rng):
    if folder is None:
        labels = rng.integers(10, size=count)
        images = rng.random((10, 49))[labels] + rng.normal(0, 0.5, (count, 49))
    else:
        images, labels = read_digits(folder)
        images = images.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(-1, 196)
    order = rng.permutation(len(labels))[:count]
    labels = np.where(rng.random(count) < NOISE, rng.integers(10, size=count), labels[order])
    images = (images - images.mean(0)) / images.std()
    return torch.tensor(images[order]).float(), torch.tensor(labels).long()


def fitted(images, labels, epochs, seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(images.shape[1], 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=5e-4)
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).chunk(-(-len(labels) // 128)):
            optimizer.zero_grad()
            cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return model


@torch.no_grad()
def figures(model, forgotten, untouched):
    members, others = (
        -cross_entropy(model(images).double(), labels, reduction="none")
        for images, labels in (forgotten, untouched)
    )
    area = auc(members, others)
    accuracy = (model(untouched[0]).argmax(1) == untouched[1]).float().mean().item()
    return {"AUC": area, "from chance": abs(area - 0.5), "accuracy": accuracy}


def trial(folder, seed, arms):
    size, epochs, settings = (2000, 50, {}) if folder else (200, 5, {"epochs": 2})
    images, labels = digits(folder, 3 * size, np.random.default_rng(seed))
    sizes = [size // 10, size - size // 10, size, size]
    forgotten, retained, never, untouched = zip(
        images.split(sizes), labels.split(sizes), strict=True
    )
    taught = fitted(images[:size], labels[:size], epochs, seed)
    results = {"no unlearning": figures(taught, forgotten, untouched)}
    for name, arm in arms.items():
        model, given = copy.deepcopy(taught), {"retain": retained, "never_trained": never}
        try:
            report = forget(model, forgotten, **given, seed=seed, **settings, **arm)
        except assay.InputError as error:
            print(f"Seed {seed} is left out, by a false alarm of the guard: {error}")
            return None
        results[name] = figures(model, forgotten, untouched)
        results[name]["verdicts"] = "/".join(each.verdict for each in report.findings)
        results[name]["furthest fresh auditor"] = abs(report.findings[0].value - 0.5)
    results["control: retrained"] = figures(fitted(*retained, epochs, seed), forgotten, untouched)
    return results


def on_digits(folder, seeds, arms=ARMS):
    runs = list(filter(None, (trial(folder, seed, arms) for seed in seeds)))
    for name in runs[0]:
        columns = {key: [each[name][key] for each in runs] for key in runs[0][name]}
        verdicts = columns.pop("verdicts", [])
        cells = [f"{key} {over_seeds(values)}" for key, values in columns.items()]
        cells += [f"{each} {verdicts.count(each)}" for each in sorted(set(verdicts))]
        print(f"{name}: {', '.join(cells)}")

    def gap(each, name):
        return abs(each[name]["from chance"] - each["control: retrained"]["from chance"])

    nearer = [gap(each, "strength 0") - gap(each, "the game") for each in runs]
    wins = sum(each > 0 for each in nearer)
    print(f"The game is nearer to retraining by {over_seeds(nearer)}, in {wins} of {len(runs)}.")


def tofu_files(folder, seed, work, sizes):
    rows = [
        {"prompt": row["question"], "completion": row["answer"]}
        for path in sorted(folder.glob("*_perturbed.json"))
        for row in map(json.loads, path.read_text().splitlines())
    ]
    rows = sorted(rows, key=lambda row: len(row["prompt"] + row["completion"]))[: sum(sizes)]
    random.Random(seed).shuffle(rows)
    gone, seen = sizes[0], sizes[0] + sizes[1]
    parts = {"forget": rows[:gone], "train": rows[:seen], "never": rows[seen:]}
    return {name: rows_file(work / f"{name}.jsonl", part) for name, part in parts.items()}


def trained(recipe, folder):
    """What an earlier call left in the folder is not done again."""
    if (folder / "adapter_config.json").is_file():
        return assay.Report.load(folder / "report.json")
    return assay.train(recipe, out=folder, resume=True)


def on_tofu(folder, seed, work):
    files = tofu_files(folder, seed, work, TOFU_ROWS)
    teach = {"model": "HuggingFaceTB/SmolLM2-135M", "data": files["train"], "seed": seed}
    teach |= {"adapter": {"name": "lora", "layers": 8, "rank": 16}}
    teach |= {"epochs": 4, "learning_rate": 2e-3}
    trained(teach, work / "taught")
    game = {"model": work / "taught", "data": files["forget"], "objective": "forget", "seed": seed}
    game |= {"retain": {"data": files["train"]}, "steps": 30, "learning_rate": 1e-3}
    game["callbacks"] = [{"name": "auditor", "never_trained": files["never"]}]
    # Alone, the default regulariser would change nothing.
    idle = {"objective": {"name": "forget", "strength": 0}}
    idle["retain"] = {"data": files["train"], "by": "gd"}
    # A step too small to change a weight, so that the same auditors judge the control.
    unchanged = idle | {"model": work / "retrained", "steps": 1, "learning_rate": 1e-30}
    for name, changes in {"the game": {}, "strength 0": idle, "control": unchanged}.items():
        if name == "control":
            trained(teach | {"exclude": list(range(TOFU_ROWS[0]))}, work / "retrained")
        report = trained(game | changes, work / name)
        print(f"{name}: {report.verdict}")
        for table in (table for each in report.findings for table in each.tables):
            for row in [table.columns, *table.rows]:
                print("   ", *(f"{x:.3f}" if isinstance(x, float) else x for x in row), sep=" | ")
    print(f"The models and reports are in {work}.")


def run(data, seed):
    if data is None:
        on_digits(None, [seed], {name: ARMS[name] for name in ("strength 0", "the game")})
    elif any(data.glob("*_perturbed.json")):
        on_tofu(data, seed, Path(tempfile.mkdtemp()))
    else:
        on_digits(data, range(seed, seed + 10))
