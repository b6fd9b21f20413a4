"""Scores alone lead to nearly the smallest change that alters a classifier's top K.

On softmax regression the smallest change is a quadratic programme. On a small network, the baseline
is the Adversarial Robustness Toolbox's Square attack, if that is installed, at equal queries. The
control ignores the scores' slope. --data is a folder with MNIST's test files.
"""

from importlib.util import find_spec
from itertools import combinations
from unittest.mock import patch

import numpy as np
import torch
from scipy.optimize import nnls
from torch import nn

import assay
from assay.scans.margin.search import Search
from claims.digits import accuracy, digits, fitted, small_network
from claims.toy import summarise

RADII = (2, 3)


def exact_distance(layer, point, own=(), k=1, target=()):
    """To where `own` all leave the top k, or `target` is the top, with no limit on the range."""
    weight, scores = layer.weight.detach().double().numpy(), layer(point).detach().double().numpy()

    def distance(above, below):
        one, other = np.array([(a, b) for a in above for b in below]).T
        # Lawson and Hanson's least distance programme.
        system = np.vstack([(weight[one] - weight[other]).T, scores[other] - scores[one]])
        last = np.eye(len(system))[-1]
        left = system @ nnls(system, last)[0] - last
        return np.linalg.norm(left[:-1] / left[-1])

    rest = [each for each in range(len(scores)) if each not in (*own, *target)]
    return (
        distance(target, rest) if target else min(distance(x, own) for x in combinations(rest, k))
    )


def distances(model, images, labels, **settings):
    """By input. Where no change was found, infinity."""
    report = assay.scan_margin(model, suite=(images, labels), items=len(labels), **settings)
    tables = report.findings[0].tables
    found = {int(row[0]): row[3] for table in tables for row in table.rows}
    return np.array([found.get(at) or np.inf for at in range(len(labels))])


def blind(search, point, count, on_edge=False):
    yield point.expand(count, *point.shape)
    noise = search._noise(1)[0]
    return noise / noise.norm()


def square(model, images, labels, budget, radius):
    """The share that it changes. It tries one new input in each round."""
    from art.attacks.evasion import SquareAttack
    from art.estimators.classification import PyTorchClassifier

    wrapped = PyTorchClassifier(model, nn.CrossEntropyLoss(), (1, 28, 28), 10, clip_values=(0, 1))
    attack = SquareAttack(wrapped, 2, max_iter=budget - 2, eps=radius, verbose=False)
    moved = torch.tensor(attack.generate(images.numpy(), labels.numpy()))
    return 1 - accuracy(model, moved, labels)


def trial(images, labels, seed, count, budget):
    torch.manual_seed(seed)
    np.random.seed(seed)
    cut, found = len(labels) * 9 // 10, {}
    models = nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), small_network()
    for model in models:
        fitted(model, images[:cut], labels[:cut], 2 if count > 2 else 5)
    right = [
        at
        for at in range(cut, len(labels))
        if all(x(images[at : at + 1]).argmax() == labels[at] for x in models)
    ]
    right = [at for at in right if labels[at] > 2][count * (seed % 5) :][:count]
    images, labels, usual = images[right], labels[right], {"budget": budget, "seed": seed}
    goals = {
        "top 1": {},
        "top 3": {"top": 3},
        "target 0": {"target": (0,)},
        "targets 0, 1": {"target": (0, 1)},
    }
    for name, goal in goals.items() if count > 2 else [("top 1", {})]:
        exact = [
            exact_distance(
                models[0][1],
                x.flatten(),
                () if "target" in goal else (y,),
                goal.get("top", 1),
                goal.get("target", ()),
            )
            for x, y in zip(images, labels.tolist(), strict=True)
        ]
        ratios = distances(models[0], images, labels, range=(-4, 5), **usual | goal) / exact
        found[f"linear, {name}"] = {"median ratio": np.median(ratios), "least": ratios.min()}
    own = {"network": distances(models[1], images, labels, **usual)}
    with patch.object(Search, "slope", blind):
        own["control"] = distances(models[1], images, labels, **usual)
    for name, sizes in own.items():
        found[name] = {"median": np.median(sizes.clip(0, 28))}  # No images are further apart.
        found[name] |= {f"within {x}": (sizes <= x).mean() for x in RADII}
    if count > 2 and find_spec("art"):
        found["Square"] = {
            f"within {x}": square(models[1], images, labels, budget, x) for x in RADII
        }
    return found


def run(data, seed):
    rows = digits(data)
    summarise(
        [trial(*rows, seed + at, 16, 3000) for at in range(3)]
        if data
        else [trial(*rows, seed, 2, 800)]
    )
