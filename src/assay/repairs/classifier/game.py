"""The game of `training/auditor.py`, on a classifier.

As in the paper, an epoch is one pass over the retained rows and then one step against the auditor.
Members and non-members are both scored in evaluation mode: in training mode, batch norm would
standardise each side by its own batch, and would keep the forgotten rows' statistics.
"""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from assay.core.errors import RunError
from assay.training.auditor import FEWEST_ROWS, Game
from assay.training.classifiers.examples import Batch, Examples, log_odds, logits_of
from assay.training.fresh_audit import Judging


class Settings(Game, Judging):
    """The arguments of `forget`, validated."""

    strength: float = Field(20, ge=0)
    moves: Literal["forgotten", "both"] = "both"
    features: Literal["confidence", "loss", "logits"] = "confidence"
    epochs: int = Field(30, ge=1, le=10_000)
    learning_rate: float = Field(0.01, gt=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(5e-4, ge=0)
    batch_size: int = Field(128, ge=FEWEST_ROWS)
    accuracy_tolerance: float = Field(0.05, ge=0, lt=1)
    seed: int = Field(0, ge=0, lt=2**63)


def auditor_utility(
    model: nn.Module, members: Batch, others: Batch, settings: Settings, rng: np.random.Generator
) -> Tensor:
    def shown(batch: Batch) -> Tensor:
        logits = logits_of(model, batch)
        if settings.features == "confidence":
            odds = log_odds(logits, batch.labels)
            return torch.stack([odds, odds.sigmoid()], 1)
        loss = cross_entropy(logits, batch.labels.to(logits.device), reduction="none")[:, None]
        return loss if settings.features == "loss" else torch.cat([logits, loss], 1)

    model.eval()
    with torch.set_grad_enabled(torch.is_grad_enabled() and settings.moves == "both"):
        unseen = shown(others)
    return settings.utility(shown(members), unseen, rng, torch.cat([members.labels, others.labels]))


def play(
    model: nn.Module,
    forgotten: Examples,
    retained: Examples,
    played: Examples,
    classes: np.ndarray,
    settings: Settings,
) -> Iterator[tuple[float, float | None]]:
    """Gives the retained rows' loss and the auditor's utility after each epoch.

    `classes` holds the labels of `played`.
    """
    weights = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.SGD(
        weights, settings.learning_rate, settings.momentum, weight_decay=settings.weight_decay
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.epochs)
    # Apart, so that the retained rows come in one order at any strength.
    order, rng = np.random.default_rng(settings.seed).spawn(2)
    size = settings.batch_size
    for epoch in range(settings.epochs):
        model.train()
        loss, utility = 0.0, None
        for batch in retained.only(order.permutation(len(retained))).batches(size):
            optimizer.zero_grad()
            logits = logits_of(model, batch)
            value = cross_entropy(logits, batch.labels.to(logits.device))
            value.backward()
            optimizer.step()
            loss += value.item() * len(logits) / len(retained)
        if settings.strength:
            optimizer.zero_grad()
            utility = 0.0
            for members in forgotten.only(rng.permutation(len(forgotten))).batches(size):
                others = played.only(_alike(members.labels.numpy(), classes, rng)).whole()
                value = auditor_utility(model, members, others, settings, rng)
                # So a row is pushed equally hard however many others there are.
                (settings.strength * len(members.labels) / size * value).backward()
                utility += value.item() * len(members.labels) / len(forgotten)
            optimizer.step()
        schedule.step()
        if not (math.isfinite(loss + (utility or 0)) and all(x.isfinite().all() for x in weights)):
            raise RunError(
                f"The loss turned NaN or infinite in epoch {epoch + 1}, so the model was put back "
                "as it was. Lower learning_rate or strength."
            )
        yield loss, utility


def _alike(labels: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many non-members as members, class by class, or all that a class has."""
    chosen = [
        rng.permutation(np.flatnonzero(classes == label))[:count]
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True)
    ]
    found = np.concatenate(chosen)
    return found if len(found) >= 2 else rng.permutation(len(classes))[: len(labels)]
