"""Value embeddings predict what leaving one row out of one step does to the final test loss.

--data is a folder with MNIST's t10k-images-idx3-ubyte.gz and t10k-labels-idx1-ubyte.gz. Each
prediction is set against an exact replay of training in which that row's gradient is zeroed.
The baseline ignores later steps (M = 0). The control shuffles the predictions.
"""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import nn

from assay.models.local.hooks import linear_layers
from assay.training.gradients import Tap, random_views
from assay.training.trajectory import RecordedStep, value_embeddings
from claims.digits import read_digits
from claims.toy import mean_and_range

BATCH, EPOCHS, RATE, FLIPPED = 20, 3, 0.05, 20


def digits(folder, seed):
    if folder is None:
        rng = np.random.default_rng(seed)
        labels = rng.integers(10, size=400)
        images = rng.random((10, 49))[labels] + rng.normal(0, 0.5, (400, 49))
    else:
        images, labels = read_digits(folder)
        images = images.reshape(-1, 7, 4, 7, 4).mean((2, 4)).reshape(-1, 49) / 255
    order = np.random.default_rng(seed).permutation(len(labels))[:2000]
    images = (images - images.mean(0)) / images.std()
    return torch.tensor(images[order]), torch.tensor(labels[order]).long()


def network(hidden, seed):
    torch.manual_seed(seed)
    sizes = [49, *hidden, 10]
    layers = [nn.Linear(a, b, bias=False) for a, b in pairwise(sizes)]
    return nn.Sequential(*[part for each in layers for part in (nn.Tanh(), each)][1:]).double()


def trial(images, labels, hidden, seed, replays):
    count = len(labels) // 2
    labels = torch.cat([(labels[:FLIPPED] + 1) % 10, labels[FLIPPED:]])
    order = np.random.default_rng(seed).permutation(count).reshape(-1, BATCH).tolist() * EPOCHS
    tested = list(range(count, 2 * count))

    def losses(model, rows):
        return nn.functional.cross_entropy(model(images[rows]), labels[rows], reduction="none")

    def per_row(model, rows):
        tap = Tap(
            random_views(linear_layers(model), None),
            SimpleNamespace(rows_in_pass=rows),
        )
        return tap.gradients(rows, lambda: losses(model, rows)), tap.sizes

    def train(left_out=None, record=None):
        model = network(hidden, seed)
        for number, rows in enumerate(order):
            if record is not None:
                rates = torch.full((BATCH,), RATE / BATCH, dtype=torch.float64)
                record.append(RecordedStep(number, rows, per_row(model, rows)[0], rates))
            kept = [row for row in rows if (number, row) != left_out]
            gradients = torch.autograd.grad(
                losses(model, kept).sum() / BATCH, [*model.parameters()]
            )
            for weight, gradient in zip(model.parameters(), gradients, strict=True):
                weight.data -= RATE * gradient
        return model, losses(model, tested).mean().item()

    steps = []
    model, final = train(record=steps)
    target, sizes = per_row(model, tested)
    predicted, plain, by_row = {}, {}, np.zeros(count)
    for step, embeddings in value_embeddings(reversed(steps), sizes):
        values = (embeddings @ target.mean(0)).tolist()
        naive = (step.rates * (step.gradients @ target.mean(0))).tolist()
        for row, value, other in zip(step.rows, values, naive, strict=True):
            predicted[step.number, row], plain[step.number, row] = value, other
            by_row[row] += value
    rng = np.random.default_rng(seed)
    pairs = [list(predicted)[at] for at in rng.choice(len(predicted), replays, replace=False)]
    truth = np.array([train(pair)[1] - final for pair in pairs])
    ours, theirs = (np.array([each[pair] for pair in pairs]) for each in (predicted, plain))
    early = np.array([number < len(order) / EPOCHS for number, _ in pairs])
    return {
        "Spearman": spearmanr(ours, truth).statistic,
        "Spearman, M = 0": spearmanr(theirs, truth).statistic,
        "Spearman, control": spearmanr(rng.permutation(ours), truth).statistic,
        "first-epoch error over that of M = 0": np.abs(ours - truth)[early].sum()
        / np.abs(theirs - truth)[early].sum(),
        "flipped labels' AUROC as harmful": np.mean(by_row[:FLIPPED, None] < by_row[FLIPPED:]),
    }


def run(data, seed):
    seeds, replays = (range(seed, seed + 3), 100) if data else ([seed], 12)
    for name, hidden in (("softmax regression", []), ("MLP", [16])):
        results = [trial(*digits(data, each), hidden, each, replays) for each in seeds]
        for figure in results[0]:
            print(f"{name}, {figure}: {mean_and_range([each[figure] for each in results])}")
