"""Losses as pure functions of tensors. `logp` is a log-probability, `logp0` the reference's."""

from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

_STEEPEST = 20.0


def pairwise(margin: Tensor, smoothing: float = 0.0) -> Tensor:
    """Bradley-Terry's loss for the amount by which the chosen reply leads."""
    return -(1 - smoothing) * logsigmoid(margin) - smoothing * logsigmoid(-margin)


def dpo(chosen: Tensor, rejected: Tensor, beta: float, smoothing: float = 0.0) -> Tensor:
    """`chosen` and `rejected` are whole replies' `logp - logp0`."""
    return pairwise(beta * (chosen - rejected), smoothing)


def npo(logp: Tensor, logp0: Tensor, beta: float) -> Tensor:
    """For whole replies: (2/β) log(1 + (P/P₀)^β)."""
    return -2 / beta * logsigmoid(-beta * (logp - logp0))


def weighted_ascent(logp: Tensor, logp0: Tensor | None, alpha: float, beta: float) -> Tensor:
    """For tokens: log p, weighted without a gradient by p^α and by 2p^β / (p^β + p₀^β)."""
    weight = torch.exp(alpha * logp.detach())
    if logp0 is not None:
        weight = weight * 2 * torch.sigmoid(beta * (logp.detach() - logp0))
    return weight * logp


def divergence(logits0: Tensor, logits: Tensor) -> Tensor:
    """For tokens: KL(reference ‖ current)."""
    logp0 = logits0.log_softmax(-1)
    return (logp0.exp() * (logp0 - logits.log_softmax(-1))).sum(-1)


def swapped(logits: Tensor, targets: Tensor) -> Tensor:
    """For tokens: the logits, with the true token's and the likeliest's exchanged."""
    places = torch.stack([logits.argmax(-1), targets], -1)
    return logits.scatter(-1, places, logits.gather(-1, places.flip(-1)))


def chi_margin(chosen: Tensor, rejected: Tensor, beta: float) -> Tensor:
    """β(φ(z) − φ(z′)) with φ(z) = z + log z, from whole replies' `logp - logp0`.

    Past e^20 the exponential goes on along its tangent: it stays finite, and keeps the order.
    """

    def link(moved: Tensor) -> Tensor:
        level = moved.clamp_max(_STEEPEST)
        return level.exp() * (1 + (moved - level)) + moved

    return beta * (link(chosen) - link(rejected))


def confidence_weights(logp: Tensor, marks: Tensor, most: float) -> Tensor:
    """For tokens: 1 + min(1/p, `most`) where marked, and 1 elsewhere. It has no gradient."""
    return 1 + marks * torch.exp(-logp.detach()).clamp_max(most)


def all_pairs(scores: Tensor, chances: Tensor, weights: Tensor) -> Tensor:
    """For one prompt's replies: Bradley-Terry's loss on each ordered pair, weighted and summed.

    `chances[a, b]` is the probability that a is preferred to b.
    """
    gaps = scores[:, None] - scores
    return -(weights * (chances * logsigmoid(gaps) + (1 - chances) * logsigmoid(-gaps))).sum()


def guided_weights(values: Tensor, spread: float = torch.inf) -> Tensor:
    """1/σ′ of each pair's gap, which counts as no more than `spread`. It has no gradient."""
    gaps = (values[:, None] - values).detach().abs().clamp_max(min(spread, _STEEPEST))
    return 2 + 2 * gaps.cosh()


def leave_one_out(rewards: Tensor) -> Tensor:
    """Each of a prompt's rewards, less the mean of the others."""
    return (rewards - rewards.mean()) * len(rewards) / (len(rewards) - 1)


def proximal(moved: Tensor, advantage: Tensor, clip: float) -> tuple[Tensor, Tensor]:
    """PPO's loss, and where it is clipped. `moved` is `logp` less the sampling policy's."""
    ratio = moved.clamp_max(_STEEPEST).exp()
    plain, held = ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage
    return -torch.minimum(plain, held), held < plain


def advantages(rewards: Tensor, values: Tensor, decay: float) -> Tensor:
    """Generalised advantage estimates for one reply's tokens, without discounting."""
    surprises = (rewards + torch.cat([values[1:], values.new_zeros(1)]) - values).tolist()
    return rewards.new_tensor(list(accumulate(surprises[::-1], lambda a, x: x + decay * a))[::-1])
