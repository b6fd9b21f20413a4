"""A purifier owes much of its robustness to randomness, and ADDT adds some that it does not owe.

A small MLP denoises digits of 14 by 14 pixels in five steps, and is attacked at a radius of 0.1.
The baseline is as long an ordinary fine-tune, and the control mixes in random noise. --data is a
folder with MNIST's test files.
"""

from copy import deepcopy

import torch
from torch import nn

import assay
from claims.digits import digits, fitted, small_network
from claims.toy import summarise


class Denoiser(nn.Module):
    """It estimates the image, and gives the noise that this implies."""

    def __init__(self, pixels=196, width=256):
        super().__init__()
        layers = nn.Linear(pixels + 1, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        self.layers = nn.Sequential(*layers, nn.Linear(width, 2 * pixels))
        self.register_buffer("signal", (1 - torch.linspace(1e-4, 0.02, 1000)).cumprod(0))

    def forward(self, noisy, times):
        signal, flat = self.signal[times, None], noisy.flatten(1)
        image, trust = self.layers(torch.cat([flat, (1 - signal).sqrt()], 1)).chunk(2, 1)
        noise = (flat - signal.sqrt() * image) / (1 - signal + 0.01).sqrt()
        return (trust.sigmoid() * noise).view_as(noisy)


def trial(images, labels, seed, epochs, items):
    torch.manual_seed(seed)
    images = nn.functional.avg_pool2d(images, 2)
    rows, tested = (images[items:], labels[items:]), (images[:items], labels[:items])
    classifier, start = fitted(small_network(14), *rows, 3), Denoiser()
    usual = {"seed": seed, "measured": 0, "learning_rate": 2e-3}
    assay.train_purifier(start, rows, method="plain", epochs=6 * epochs, **usual)
    usual |= {
        "classifier": classifier,
        "epochs": epochs,
        "learning_rate": 1e-3,
        "strength": 0.1,
    }
    attack = {"radius": 0.1, "items": items, "batch_size": items, "seed": seed}
    attack |= {"attack_steps": 20, "draws": 10} if epochs > 1 else {"attack_steps": 1, "draws": 1}
    found = {}
    for arm, method in (("ordinary", "plain"), ("ADDT", "addt"), ("control", "random")):
        assay.train_purifier(own := deepcopy(start), rows, method=method, **usual)
        found[arm] = (
            assay.scan_purifier(classifier, purifier=own, suite=tested, **attack)
            .findings[0]
            .details
        )
    for arm in ("ordinary", "control"):
        found[f"ADDT less {arm}"] = {x: y - found[arm][x] for x, y in found["ADDT"].items()}
    return found


def run(data, seed):
    rows = digits(data)
    summarise(
        [trial(*rows, seed + at, 8, 500) for at in range(3)] if data else [trial(*rows, seed, 1, 4)]
    )
