"""The paper's four measures of an autoencoder, each beside a plain baseline."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from assay.explanations.features.firing import Firing
from assay.models.local.hooks import editing_output
from assay.models.local.prompting import Ids
from assay.training.inside import Inside

# Which of a token and the two before it a pattern fixes, by how far back they lie.
_PATTERNS = ((0,), (1,), (0, 1), (0, 2), (0, 1, 2))
_FOLLOWING = 16
TOKEN_LABELS: Mapping[str, Callable[[str], bool]] = {
    "a capital letter": lambda text: text.strip()[:1].isupper(),
    "a digit": lambda text: text.strip()[:1].isdigit(),
    "punctuation": lambda text: bool(text.strip()) and not text.strip()[0].isalnum(),
    "the inside of a word": lambda text: text[:1].islower(),
}


@torch.no_grad()
def spliced(
    inside: Inside, rows: Sequence[Ids], layer: int, stand_in: Callable[[Tensor], Tensor]
) -> tuple[float, float]:
    """The KL, and the rise in cross-entropy, with `stand_in(states)` in the block's place."""

    def splice(states: Tensor) -> Tensor:
        return torch.cat([states[:, :1], stand_in(states[0, 1:].float())[None].to(states)], 1)

    kl, rise = [], []
    for ids in rows:
        before = inside.run([ids], 0)[0, 1:].log_softmax(-1)
        with editing_output(inside.blocks[layer], splice):
            change = before - inside.run([ids], 0)[0, 1:].log_softmax(-1)
        kl.append((before.exp() * change).nan_to_num(0).sum(-1))
        rise.append(change[range(len(ids) - 2), ids[2:]])
    return float(torch.cat(kl).mean()), float(torch.cat(rise).nanmean().nan_to_num(0))


def best_probe(columns: Tensor, labels: Tensor) -> tuple[int, float]:
    """The best logistic probe on one column, from the first half, and its loss on the second."""
    half, wanted = len(labels) // 2, labels[:, None].to(columns)
    x = (columns - columns[:half].mean(0)) / columns[:half].std(0).clamp_min(1e-8)
    taught, y = x[:half], wanted[:half]
    slope, level = torch.zeros(2, x.shape[1]).to(x)
    level += y.mean().logit(1e-6)
    for _ in range(12):  # Newton's method, with a slight penalty and steps of limited length.
        chances = (taught * slope + level).sigmoid()
        error, weight = chances - y, chances * (1 - chances)
        a, b, c = (weight * taught**2).sum(0) + 0.1, (weight * taught).sum(0), weight.sum(0) + 1e-6
        u, v = (error * taught).sum(0) + 0.1 * slope, error.sum(0)
        step = torch.stack([c * u - b * v, a * v - b * u]) / (a * c - b**2)
        step /= step.abs().amax(0).clamp_min(1.5) / 1.5
        slope, level = slope - step[0], level - step[1]
    losses = binary_cross_entropy_with_logits(
        x * slope + level, wanted.expand_as(x), reduction="none"
    )
    best = int(losses[:half].mean(0).argmin())
    return best, float(losses[half:, best].mean())


@torch.no_grad()
def probe_row(firing: Firing, states: Tensor, labels: Tensor) -> list[int | float] | None:
    """The latent and its loss, the best coordinate's, and a constant's. None if a side is rare."""
    half = len(labels) // 2
    if min(int(x.sum()) for own in (labels[:half], labels[half:]) for x in (own, ~own)) < 4:
        return None
    # Only the latents that are most in line with the label are fitted.
    autoencoder, y = firing.autoencoder, labels[:half].to(states)
    centred = autoencoder.centred(states[:half]) - autoencoder.centred(states[:half]).mean(0)
    spread = torch.linalg.vecdot(autoencoder.encoder @ (centred.T @ centred), autoencoder.encoder)
    likeness = (autoencoder.encoder @ (y @ centred)).abs() / spread.clamp_min(1e-12).sqrt()
    hopeful = likeness.topk(min(256, len(likeness)))[1]
    at, loss = best_probe(autoencoder.before_choice(states, hopeful), labels)
    constant = best_probe(states[:, :1] * 0, labels)[1]
    return [int(hopeful[at]), loss, best_probe(states, labels)[1], constant]


def pattern_ids(firing: Firing) -> list[NDArray[np.intp]]:
    """For each kind of pattern, a number that tokens share where they match."""
    rows = [[-1, -1, *ids] for ids in firing.rows]
    back = np.array([rows[row][at : at + 3][::-1] for row, at in firing.places])
    return [np.unique(back[:, own], axis=0, return_inverse=True)[1].ravel() for own in _PATTERNS]


def explained(
    patterns: Sequence[NDArray[np.intp]], fires: NDArray[np.bool_]
) -> tuple[float, float]:
    """Precision and recall on the second half, of the patterns that mostly fire in the first."""
    half = len(fires) // 2
    guessed = np.zeros(len(fires) - half, bool)
    for ids in patterns:
        hits, seen = (np.bincount(ids[:half], x, ids.max() + 1) for x in (fires[:half], None))
        guessed |= (hits > seen / 2)[ids[half:]]
    right = (guessed & fires[half:]).sum()
    return float(right / max(guessed.sum(), 1)), float(right / max(fires[half:].sum(), 1))


@torch.no_grad()
def removal(inside: Inside, firing: Firing, token: int, vector: Tensor) -> Tensor:
    """What `vector`, at one token, adds to the logits there and just after, less their median."""
    row, at = firing.places[token]
    ids = firing.rows[row][: at + _FOLLOWING]

    def remove(states: Tensor) -> Tensor:
        edited = states.clone()
        edited[1, at] -= vector.to(states)
        return edited

    with editing_output(inside.blocks[firing.autoencoder.shape.layer], remove):
        logits = inside.run([ids, ids], len(ids) - at)
    change = logits[0] - logits[1]
    return change - change.median(-1, keepdim=True)[0]


def spread_of(change: Tensor) -> float:
    """The share of logits that a change effectively touches. Gaussian noise gives 2/π."""
    return float(change.abs().sum() ** 2 / change.square().sum().clamp_min(1e-30) / change.numel())
