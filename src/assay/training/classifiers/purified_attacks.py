"""Attacks through a purifier, with its noise unknown and with it known.

From "Towards Understanding the Robustness of Diffusion-Based Purification".
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, interpolate

from assay.core.errors import InputError, RunError
from assay.models.local.pixels import HubPixels, Pixels
from assay.models.local.randomness import own_randomness
from assay.training.classifiers.purifier import Purifier
from assay.training.classifiers.robust import ascent, slope_of
from assay.training.classifiers.settings import Attack
from assay.training.seeding import seed_of

CLEAN, WHITE_BOX, KNOWN_NOISE = "clean", "white-box", "deterministic white-box"
BARE, BARE_ATTACKED, BLIND = (
    "no purifier",
    "no purifier, attacked",
    "attack on the classifier alone",
)


def classified(classifier: Pixels, images: Tensor) -> Tensor:
    """A Hugging Face model gets its own size and channels, whatever the purifier's."""
    if isinstance(classifier, HubPixels):
        channels, *size = classifier.preparation.shape
        images = images.mean(1, True) if channels == 1 else images.expand(-1, channels, -1, -1)
        if list(images.shape[2:]) != size:
            images = interpolate(images, size, mode="bilinear")
    logits: Tensor = classifier(images).to(images.device)
    if logits.ndim < 2 or logits.shape[1] < 2:
        raise InputError(f"{classifier.name} gives one score. Have it give a logit for each class.")
    if not logits.isfinite().all():
        raise RunError("The purifier or the classifier gives NaN or infinity. Check its weights.")
    if torch.is_grad_enabled() and images.requires_grad and not logits.requires_grad:
        raise InputError(f"No gradient passes through {classifier.name}. Give a PyTorch module.")
    return logits


@dataclass(frozen=True)
class Defended:
    purifier: Purifier
    classifier: Pixels

    def logits(self, images: Tensor, noise: Tensor | None) -> Tensor:
        """Without `noise`, there is no purifier."""
        return classified(
            self.classifier, images if noise is None else self.purifier(images, noise)
        )

    def loss(self, labels: Tensor, noise: Tensor | None, images: Tensor) -> Tensor:
        logits = self.logits(images, noise)
        if (highest := int(labels.max())) >= logits.shape[1]:
            raise InputError(f"A label is {highest}, beyond the classifier's. Number them from 0.")
        return cross_entropy(logits, labels, reduction="none")

    def locked(self, images: Tensor, seed: int) -> Tensor:
        """Each image's noise comes from its content, so that batching cannot change it."""
        found = []
        for each in images:
            own = seed_of(seed, (255 * each).round().byte().cpu().numpy().tobytes().hex())
            with own_randomness(seed=own):
                found.append(self.purifier.noise_for(each[None]))
        return torch.cat(found)

    @torch.no_grad()
    def trial(
        self, images: Tensor, labels: Tensor, attack: Attack, draws: int, seed: int
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Whether each image is right in each setting, and the first one's path in two attacks."""
        locked, fresh = self.locked(images, seed), partial(self.purifier.noise_for, images)

        def path(noise: Callable[[], Tensor | None], count: int) -> list[Tensor]:
            def slope(moved: Tensor) -> Tensor:
                losses = (partial(self.loss, labels, noise()) for _ in range(count))
                return torch.stack([slope_of(each, moved) for each in losses]).sum(0)

            return [*ascent(slope, images, attack.radius, attack.attack_steps, (0, 1))]

        paths = {WHITE_BOX: path(fresh, draws), KNOWN_NOISE: path(lambda: locked, 1)}
        blind = path(lambda: None, 1)[-1]
        judged = {
            BARE: (images, None),
            BARE_ATTACKED: (blind, None),
            CLEAN: (images, locked),
            # The attacks that never saw this noise are judged by it too, which pairs them.
            BLIND: (blind, locked),
            **{name: (own[-1], locked) for name, own in paths.items()},
        }
        right = {name: (self.logits(*x).argmax(1) == labels).cpu() for name, x in judged.items()}
        return right, {name: torch.stack([x[0] for x in own]) for name, own in paths.items()}
