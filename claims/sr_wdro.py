"""SR-WDRO overfits less than PGD training: its robust accuracy ends nearer to its best.

A small network trains on 300 halved digits at a radius of 0.1, and is measured on 300 others. The
baseline is PGD training, and the control is SR-WDRO with a divergence of 0. --data is a folder with
MNIST's test files.
"""

import torch

import assay
from claims.digits import digits, small_network
from claims.toy import summarise

ARMS = {"PGD": {"method": "pgd"}, "SR-WDRO": {}, "control": {"divergence": 0}}


def trial(images, labels, seed, count, epochs):
    drawn, found = torch.randperm(len(labels), generator=torch.manual_seed(seed))[:count], {}
    usual = {"radius": 0.1, "held_out": 0.5, "epochs": epochs, "batch_size": 50, "seed": seed}
    usual |= {"learning_rate": 3e-3, "attack_steps": 7}
    for arm, own in ARMS.items():
        torch.manual_seed(seed)
        rows = torch.nn.functional.avg_pool2d(images[drawn], 2), labels[drawn]
        robust, bound = assay.train_robust(small_network(14), rows, **usual | own).findings
        found[arm] = robust.details | {"robust": robust.value, "error bound": bound.value}
    found["SR-WDRO less PGD"] = {x: y - found["PGD"][x] for x, y in found["SR-WDRO"].items()}
    return found


def run(data, seed):
    rows = digits(data)
    summarise(
        [trial(*rows, seed + at, 600, 60) for at in range(4)]
        if data
        else [trial(*rows, seed, 40, 1)]
    )
