"""Clipping each similarity's gradient comes near to non-private training, and beats clipping the
whole batch's.

--data is a folder with MNIST's t10k-images-idx3-ubyte.gz and t10k-labels-idx1-ubyte.gz. A pair is
two shifted and noisy views of one of 8,000 digits, and the encoder is linear. It is measured on
2,000 other digits, by the loss and by a nearest neighbour's label. The baselines clip the batch at
the same epsilon, or add no noise. The control trains on views of different digits.
"""

from random import Random

import numpy as np
import torch

from assay import train_contrastive
from assay.judges.explaining.sensitivity import estimate
from assay.training.contrastive.quality import quality
from claims.duci import digits

SEEDS, WIDTH, SIDE = 5, 16, 14
RUN = {"rate": 0.1, "steps": 100, "delta": 1e-5}
METHODS = {
    "similarity, epsilon 5": ({"epsilon": 5, "clip": 0.01}, 0.01),
    "batch, epsilon 5": ({"epsilon": 5, "clip": 0.01, "clipping": "batch"}, 0.003),
    "similarity, epsilon 1": ({"epsilon": 1, "clip": 0.01}, 0.01),
    "batch, epsilon 1": ({"epsilon": 1, "clip": 0.01, "clipping": "batch"}, 0.003),
    "control": ({"epsilon": 5, "clip": 0.01}, 0.01),
    "not private": (None, 0.01),
    "untrained": (None, 0),
}
"""Each one's settings, and its learning rate, which was tuned on development seeds."""


def view(pixels, rng):
    moves = rng.integers(-1, 2, (len(pixels), 2))
    squares = zip(pixels.reshape(-1, SIDE, SIDE), moves, strict=True)
    moved = np.array([np.roll(square, move, (0, 1)).ravel() for square, move in squares])
    return torch.tensor(moved + rng.normal(0, 0.1, moved.shape)).float()


def train_plainly(encoder, first, second, optimizer, run, rng):
    for _ in range(run["steps"]):
        drawn = rng.random(len(first)) < run["rate"]
        left, right = (torch.nn.functional.normalize(encoder(x[drawn])) for x in (first, second))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(left @ right.T, torch.arange(len(left))).backward()
        optimizer.step()


def trial(pixels, labels, run, seed, methods=METHODS):
    rng = np.random.default_rng(seed)
    held, private = np.split(rng.permutation(len(pixels)), [len(pixels) // 5])
    first, second = view(pixels, rng), view(pixels, rng)
    found = {}
    for name, (privacy, learning_rate) in methods.items():
        torch.manual_seed(seed)
        encoder = torch.nn.Linear(SIDE**2, WIDTH, bias=False)
        optimizer = torch.optim.Adam(encoder.parameters(), learning_rate)
        pairs = first[private], second[np.roll(private, name == "control")]
        if privacy:
            options = {**run, **privacy, "optimizer": optimizer, "generator": Random(seed)}
            train_contrastive(encoder, *pairs, **options)
        elif learning_rate:
            train_plainly(encoder, *pairs, optimizer, run, rng)
        with torch.no_grad():
            loss = quality(encoder(first[held]), encoder(second[held]), 1).loss
            clean = torch.nn.functional.normalize(encoder(torch.tensor(pixels[held]).float()))
        nearest = (clean @ clean.T).fill_diagonal_(-1).argmax(1).numpy()
        found[name] = (loss, (labels[held][nearest] == labels[held]).mean())
    return found


def run(data, seed):
    rng = np.random.default_rng(seed)
    pixels, labels = digits(data) if data else (rng.random((50, SIDE**2)), np.arange(50) % 2)
    settings = RUN if data else RUN | {"rate": 1, "steps": 2}
    trials = [trial(pixels, labels, settings, seed + n) for n in range(SEEDS if data else 2)]
    figures = {name: np.array([each[name] for each in trials]).T for name in METHODS}
    for epsilon in (5, 1):
        ours, theirs = (figures[f"{kind}, epsilon {epsilon}"] for kind in ("similarity", "batch"))
        figures[f"similarity minus batch, epsilon {epsilon}"] = ours - theirs
    for name, (loss, right) in figures.items():
        print(f"{name}: loss {estimate(loss, None)}; neighbours right {estimate(right, None)}")
