"""Adversarial training, with SR-WDRO's soft radius and its weights towards the hardest rows.

From "Provable Robust Overfitting Mitigation in Wasserstein Distributionally Robust Optimization".
Its bound on training rows needs a covering number that makes it vacuous for images, so the same
formula is applied to held-out rows, where it needs none.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from assay.core.report import Finding, Guarantee
from assay.core.text import figure
from assay.models.local.pixels import in_mode
from assay.stats.arguments import Floats
from assay.stats.rates import rate_interval
from assay.stats.reweighting import worst_mean, worst_weights
from assay.training.classifiers.examples import Examples
from assay.training.classifiers.inputs import Feed, require_usable, scores_of, split
from assay.training.classifiers.loop import Loop
from assay.training.classifiers.settings import Robustness

_ALPHA, _PULL_RATE, _PULL_EVERY, _WATCHED = 0.05, 0.02, 10, 256


def ascent(
    slope: Callable[[Tensor], Tensor],
    inputs: Tensor,
    radius: float,
    steps: int,
    ends: tuple[float, float],
    pull: float = 1,
) -> Iterator[Tensor]:
    """Signed steps from a random start. `pull` is the share of any excess that is taken back."""
    moved = (inputs + radius * (2 * torch.rand_like(inputs) - 1)).clamp(*ends)
    for _ in range(steps):
        change = moved + radius * max(1 / 4, 1.25 / steps) * slope(moved).sign() - inputs
        moved = (inputs + change - pull * (change - change.clamp(-radius, radius))).clamp(*ends)
        yield moved


def slope_of(loss: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    with torch.enable_grad():
        own = inputs.detach().requires_grad_()
        return torch.autograd.grad(loss(own).sum(), own)[0].nan_to_num(0)


def attacked(
    model: nn.Module, inputs: Tensor, labels: Tensor, plan: Robustness, steps: int, pull: float = 1
) -> Tensor:
    def loss(own: Tensor) -> Tensor:
        return cross_entropy(scores_of(model, own, labels), labels, reduction="sum")

    with in_mode(model, training=False):
        *_, last = ascent(lambda x: slope_of(loss, x), inputs, plan.radius, steps, plan.range, pull)
    return last


@torch.no_grad()
def rightness(model: nn.Module, feed: Feed, plan: Robustness, steps: int) -> Floats:
    """For each row: whether it is right, and whether it stays so under attack."""
    found = []
    for inputs, labels in feed:
        both = inputs, attacked(model, inputs, labels, plan, steps)
        plain, hard = (scores_of(model, x, labels).argmax(1) == labels for x in both)
        found.append(torch.stack([plain, plain & hard], 1))
    return torch.cat(found).cpu().double().numpy().T


def train(model: nn.Module, examples: Examples, plan: Robustness, loop: Loop) -> list[Finding]:
    like, soft = next(model.parameters()), plan.method == "sr-wdro"
    parts = split(examples, plan)
    taught, held_out = (Feed(x, plan.batch_size, like, plan.range) for x in parts)
    seen, watched = (
        Feed(x.only(slice(_WATCHED)), plan.batch_size, like, plan.range) for x in parts
    )

    def losses(rng: np.random.Generator) -> Iterator[Tensor]:
        for inputs, labels in taught.shuffled(rng):
            pull, step = loop.memory.get("pull", 1.0), loop.memory.get("steps", 0) + 1
            moved = attacked(model, inputs, labels, plan, plan.attack_steps, pull)
            if soft and not step % _PULL_EVERY:
                slack = (plan.radius - (moved - inputs).abs().mean().item()) / np.ptp(plan.range)
                pull = float(np.clip(pull - _PULL_RATE * slack, 0, 1))
            loop.memory |= {"pull": pull, "steps": step}
            own = cross_entropy(scores_of(model, moved, labels), labels, reduction="none")
            values = own.detach().nan_to_num(0, 0, 0).cpu().double().numpy()
            yield own @ own.new_tensor(worst_weights(values, plan.divergence * soft))

    def measure() -> dict[str, float]:
        plain, hard = rightness(model, watched, plan, plan.attack_steps).mean(1).tolist()
        own = float(rightness(model, seen, plan, plan.attack_steps)[1].mean())
        return {"held out": plain, "held out, attacked": hard, "trained on, attacked": own}

    require_usable(model, held_out)
    loop.run(model, losses, len(taught), measure=measure)
    torch.manual_seed(plan.seed)
    steps = max(2 * plan.attack_steps, 20)
    plain, hard = rightness(model, held_out, plan, steps)
    return _findings(plain, hard, plan, steps, loop)


def _findings(
    plain: Floats, hard: Floats, plan: Robustness, steps: int, loop: Loop
) -> list[Finding]:
    count, line = len(hard), loop.line("held out, attacked")
    bound = worst_mean(1 - hard, math.log(1 / _ALPHA) / count, 1)
    only_this = f"It is about {steps} steps of PGD. A stronger attack may do better."
    titles = ("held out", "held out, attacked", "trained on, attacked")
    return [
        Finding(
            name="robust accuracy",
            value=float(hard.mean()),
            interval=rate_interval(int(hard.sum()), count),
            level=0.95,
            items=count,
            guarantee=Guarantee(
                kind="finite-sample", method="Clopper-Pearson", assumes=[only_this]
            ),
            summary=f"Held-out accuracy is {figure(plain.mean())}, and {figure(hard.mean())} under "
            f"an attack of radius {plan.radius:.3g}."
            + f" That is {figure(max(line) - line[-1])} below its best epoch."
            * (max(line) > line[-1]),
            details={"accuracy": float(plain.mean()), "best minus final": max(line) - line[-1]},
            curves=[loop.curve("Accuracy", *titles), loop.curve("Training loss", "loss")],
        ),
        Finding(
            name="error bound",
            value=bound,
            level=1 - _ALPHA,
            items=count,
            guarantee=Guarantee(
                kind="finite-sample",
                method="the worst reweighting of held-out rows",
                assumes=["New rows are independent draws like the held-out ones."],
            ),
            summary=f"On new rows, this attack causes errors at most {bound:.1%} of the time.",
        ),
    ]
