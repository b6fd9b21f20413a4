"""ADDT: fine-tuning a denoiser on noise that is shaped to mislead the classifier behind it."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from assay.core.errors import InputError
from assay.core.report import Figures, Finding, Guarantee
from assay.core.text import figure
from assay.models.local.pixels import Pixels, in_mode
from assay.stats.rates import rate_interval
from assay.training.classifiers.examples import Examples
from assay.training.classifiers.inputs import Feed, split
from assay.training.classifiers.loop import Loop
from assay.training.classifiers.purified_attacks import KNOWN_NOISE, Defended, classified
from assay.training.classifiers.purifier import Purifier
from assay.training.classifiers.robust import slope_of
from assay.training.classifiers.settings import Purifying

_MOST_MIXED, _DRAWS = 0.3, 4


def gaussian_by_rank(values: Tensor) -> Tensor:
    """RBGM: for each image and channel, fresh Gaussian draws in the rank order of `values`."""
    flat = values.flatten(2) if values.ndim > 2 else values
    drawn = torch.randn_like(flat).sort(-1)[0]
    return torch.empty_like(flat).scatter_(-1, flat.argsort(-1), drawn).view_as(values)


def denoising_loss(
    purifier: Purifier, classifier: Pixels | None, pixels: Tensor, labels: Tensor, plan: Purifying
) -> Tensor:
    images = 2 * pixels - 1
    times = torch.randint(len(purifier.signal), labels.shape, device=labels.device)
    signal, spread = purifier.shares(times, images)
    mixed = (plan.strength * signal / spread).clamp_max(_MOST_MIXED) * (plan.method != "plain")

    def noise(change: Tensor) -> Tensor:
        return (1 - mixed**2).sqrt() * torch.randn_like(change) + mixed * change

    def misleading(change: Tensor) -> Tensor:
        assert classifier is not None
        guess = purifier.at_once(signal * images + spread * noise(change), times)
        return cross_entropy(classified(classifier, (guess + 1) / 2), labels, reduction="sum")

    change, total = torch.randn_like(images), torch.zeros_like(images)
    with in_mode(purifier.denoiser, training=False):
        for _ in range(plan.searches if plan.method == "addt" else 0):
            total += slope_of(misleading, change)
            change = gaussian_by_rank(total)
    whole = noise(change)
    found = purifier.output(signal * images + spread * whole, times)
    return mse_loss(found, purifier.wanted(images, whole, times))


def train(
    purifier: Purifier, classifier: Pixels | None, examples: Examples, plan: Purifying, loop: Loop
) -> list[Finding]:
    if classifier is None and plan.method == "addt":
        raise InputError("ADDT needs the `classifier` that the purifier is for. Give it.")
    denoiser, (rows, held_out) = purifier.denoiser, split(examples, plan)
    like, average = next(denoiser.parameters()), deepcopy(denoiser).requires_grad_(False)
    taught = Feed(rows, plan.batch_size, like, (0, 1))

    def measured() -> dict[str, Tensor]:
        if classifier is None or not plan.measured:
            return {}
        torch.manual_seed(plan.seed)
        feed = Feed(held_out.only(slice(plan.measured)), plan.batch_size, like, (0, 1))
        found = [Defended(purifier, classifier).trial(*x, plan, _DRAWS, plan.seed)[0] for x in feed]
        return {name: torch.cat([each[name] for each in found]).float() for name in found[0]}

    def losses(rng: np.random.Generator) -> Iterator[Tensor]:
        for images, labels in taught.shuffled(rng):
            yield denoising_loss(purifier, classifier, images, labels, plan)
            step = loop.memory["steps"] = loop.memory.get("steps", 0) + 1
            share = 1 - min(plan.averaging, step / (step + 9))
            for mean, weight in zip(average.parameters(), denoiser.parameters(), strict=True):
                mean.lerp_(weight.detach(), share)

    before = measured()
    loop.run(nn.ModuleList([denoiser, average]), losses, len(taught), clip=1)
    denoiser.load_state_dict(dict(average.named_parameters()), strict=False)
    line, after = loop.line("loss"), measured()
    found = Finding(
        name="loss",
        value=line[-1],
        summary=f"The denoising loss went from {figure(line[0])} to {figure(line[-1])}."
        if line[1:]
        else f"The denoising loss was {figure(line[0])}.",
        curves=[loop.curve("Training loss", "loss")] if line[1:] else [],
    )
    return [_change(before, after), found] if after else [found]


def _change(before: dict[str, Tensor], after: dict[str, Tensor]) -> Finding:
    right = after[KNOWN_NOISE]
    return Finding(
        name=KNOWN_NOISE,
        value=float(right.mean()),
        interval=rate_interval(int(right.sum()), len(right)),
        level=0.95,
        items=len(right),
        guarantee=Guarantee(kind="estimate", method="on held-out images"),
        summary="Under an attack that knows the noise, held-out accuracy went from "
        f"{figure(float(before[KNOWN_NOISE].mean()))} to {figure(float(right.mean()))}.",
        tables=[
            Figures(
                title="Accuracy",
                columns=["Setting", "Before", "After"],
                rows=[[x, float(y.mean()), float(after[x].mean())] for x, y in before.items()],
            )
        ],
    )
