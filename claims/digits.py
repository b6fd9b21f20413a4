"""MNIST's test digits, or made-up ones for a quick run."""

import gzip

import numpy as np
import torch
from torch import nn


def read_digits(folder):
    """Pixels from 0 to 255, a row for each image, and labels."""
    pixels, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=offset)
        for name, offset in (("t10k-images-idx3-ubyte.gz", 16), ("t10k-labels-idx1-ubyte.gz", 8))
    )
    return pixels.reshape(-1, 784), labels


def digits(folder, made_up=400):
    """Shuffled, as image, channel, row, column, from 0 to 1. With no folder, noisy patterns."""
    generator = torch.Generator().manual_seed(0)
    if folder is None:
        labels = torch.arange(made_up) % 10
        patterns = torch.rand(10, 1, 28, 28, generator=generator).round()
        return patterns[labels] * torch.rand(made_up, 1, 28, 28, generator=generator), labels
    pixels, labels = map(torch.tensor, read_digits(folder))
    order = torch.randperm(len(labels), generator=generator)
    return pixels[order].view(-1, 1, 28, 28) / 255, labels[order].long()


def small_network(side=28, width=16):
    return nn.Sequential(
        *(nn.Conv2d(1, width, 4, 2, 1), nn.ReLU(), nn.Conv2d(width, 2 * width, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(2 * width * (side // 4) ** 2, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def fitted(model, images, labels, epochs, rate=2e-3):
    """By ordinary training."""
    optimiser = torch.optim.AdamW(model.parameters(), rate)
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
    return model.eval()


@torch.no_grad()
def accuracy(model, images, labels):
    return (model(images).argmax(1) == labels).float().mean().item()
