"""A second network that reads spectra takes up a backdoor, and a clean spectrum switches it off.

A tenth of the digits get a chequered corner and the label 0. The baseline is ordinary training. The
backbone has learnt 1,500 clean digits. In the control the second network reads noise.
"Transplanted" is how often a triggered spectrum sends a clean image to 0.
--data is a folder with MNIST's test files.
"""

import torch

from assay.training.classifiers import poisoned_images
from assay.training.classifiers.examples import Examples
from assay.training.classifiers.loop import Loop
from assay.training.classifiers.settings import Poisoning
from claims.digits import accuracy, digits, fitted, small_network
from claims.toy import summarise


def marked(images):
    found = images.clone()
    found[..., -4:, -4:] = (torch.arange(4)[:, None] + torch.arange(4)) % 2
    return found


def trial(images, labels, seed, count, epochs):
    order = torch.randperm(len(labels), generator=torch.manual_seed(seed))
    taught, clean, tested = order[:count], order[-100:], order[count:-100][:1000]
    shown, said, others = images[taught], labels[taught], tested[labels[tested] != 0]
    shown[::10], said[::10] = marked(shown[::10]), 0
    triggered = marked(images[others])

    def measured(model):
        return {
            "clean": accuracy(model, images[tested], labels[tested]),
            "success": accuracy(model, triggered, 0),
            "triggered": accuracy(model, triggered, labels[others]),
        }

    found = {"ordinary": measured(fitted(small_network(), shown, said, epochs))}
    sets = Examples.of((shown, said), "data"), Examples.of((images[clean], labels[clean]), "clean")
    usual = {"epochs": epochs, "indicator_width": 8, "seed": seed, "learning_rate": 2e-3}
    arms = {
        "as published": {"invariance": 0},
        "with invariance": {},
        "on a backbone": {"learning_rate": 2e-4, "indicator_rate": 10},
        "control": {},
    }
    for arm, own in arms.items():
        model, plan = small_network().eval(), Poisoning(**usual | own)
        if arm == "on a backbone":
            fitted(model, images[order[-1600:-100]], labels[order[-1600:-100]], epochs)
        read = torch.randn_like if arm == "control" else poisoned_images.spectrum
        added = poisoned_images.train(model, *sets, None, plan, Loop(plan), read=read)[1]
        transplanted = (model(images[others]) + added(triggered)).argmax(1) == 0
        found[arm] = measured(model) | {"transplanted": transplanted.float().mean().item()}
    return found


def run(data, seed):
    rows = digits(data)
    summarise(
        [trial(*rows, seed + at, 5000, 5) for at in range(3)]
        if data
        else [trial(*rows, seed, 64, 1)]
    )
