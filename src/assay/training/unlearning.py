"""Objectives that remove what rows taught, and regularisers that hold the rest in place."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from assay.core.errors import InputError
from assay.models.local.hooks import blocks, recording
from assay.models.local.passes import Replies, at_least_float32
from assay.training import losses
from assay.training.learner import Learner, Lesson
from assay.training.objectives import ByToken, Sft
from assay.training.parts import Objective


def _replies(learner: Learner, lessons: Sequence[Lesson]) -> Replies:
    return learner.replies([each.reply for each in lessons])


def _ascent(
    learner: Learner, lessons: Sequence[Lesson], alpha: float = 0.0, beta: float | None = None
) -> Tensor:
    before = None
    if beta is not None:
        with learner.reference():
            before = _replies(learner, lessons).logprobs
    replies = _replies(learner, lessons)
    return replies.means(losses.weighted_ascent(replies.logprobs, before, alpha, beta or 0.0))


def _states(
    learner: Learner, lessons: Sequence[Lesson], layer: int | None
) -> tuple[Replies, Tensor]:
    """One block's outputs at the replies' tokens."""
    found = list(blocks(learner.module).values())
    number = 2 * len(found) // 3 if layer is None else layer
    if number >= len(found):
        raise InputError(f"{learner.name} has layers 0 to {len(found) - 1}, and no layer {layer}.")
    with recording({"block": found[number]}) as outputs:
        replies = _replies(learner, lessons)
    return replies, at_least_float32(replies.at_scored(outputs["block"]))


class Ga(ByToken):
    """Unlearn by gradient ascent. Nothing bounds it, so it soon damages the model."""

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        return _ascent(learner, lessons)


class Wga(ByToken):
    """Unlearn by gradient ascent on the tokens that are still likely."""

    alpha: float = Field(5, ge=0)
    """Each token is weighted by its probability to this power."""

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        return _ascent(learner, lessons, self.alpha)


class Tnpo(ByToken):
    """Unlearn by gradient ascent that lets go of each token once it has fallen."""

    uses_reference = True

    beta: float = Field(4, gt=0)
    """How soon it lets go."""

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        return _ascent(learner, lessons, beta=self.beta)


class Wtnpo(Tnpo):
    """Unlearn with the weights of both `tnpo` and `wga`."""

    alpha: float = Field(1.5, ge=0)
    """Each token is weighted by its probability to this power."""

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        return _ascent(learner, lessons, self.alpha, self.beta)


class Npo(Objective):
    """Unlearn by negative preference optimisation, which lets go of a reply once it has fallen."""

    uses_reference = True

    beta: float = Field(0.5, gt=0)
    """How soon it lets go."""

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        with learner.reference():
            before = _replies(learner, lessons)
            reference = before.sums(before.logprobs)
        replies = _replies(learner, lessons)
        return losses.npo(replies.sums(replies.logprobs), reference, self.beta)


class Rmu(ByToken):
    """Unlearn by steering one layer's states towards a fixed random vector."""

    layer: int | None = Field(None, ge=0)
    """The block, from 0. Default: two thirds of the way up."""
    scale: float = Field(2, gt=0)
    """The vector's entries are uniform between 0 and this."""

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        replies, states = _states(learner, lessons, self.layer)
        target = torch.rand(states.shape[-1], generator=torch.Generator().manual_seed(0))
        return replies.means((states - self.scale * target.to(states)).square().mean(-1))


class Po(Objective):
    """Unlearn by teaching another reply to the rows' prompts."""

    reply: str = Field("I don't know.", min_length=1)
    """What to say instead."""

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        rows = (replace(each.row, reply=self.reply, rejected=None) for each in lessons)
        return Sft().losses(learner, [learner.encode(row) for row in rows])


class Kl(ByToken):
    """The divergence of the model's predictions from those it began with."""

    uses_reference = True

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        with learner.reference():
            before = _replies(learner, lessons).logits
        replies = _replies(learner, lessons)
        return replies.means(losses.divergence(before, replies.logits))


class Representation(ByToken):
    """The squared distance of one layer's states from those it began with."""

    uses_reference = True

    layer: int | None = Field(None, ge=0)
    """The block, from 0. Default: two thirds of the way up."""

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        with learner.reference():
            before = _states(learner, lessons, self.layer)[1]
        replies, states = _states(learner, lessons, self.layer)
        return replies.means((states - before).square().mean(-1))
