"""Training on pairs of a chosen and a rejected reply."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import lru_cache

import torch
from pydantic import Field
from torch import Tensor

from assay.core.errors import InputError
from assay.core.text import counted
from assay.data.training_rows import TrainingData, TrainingRow
from assay.training import losses
from assay.training.learner import Learner, Lesson
from assay.training.noting import CHOSEN, CLIPPED, RANKED, REJECTED
from assay.training.objectives import Sft, both_replies
from assay.training.parts import Objective


@lru_cache(maxsize=1024)
def differing(one: tuple[int, ...], other: tuple[int, ...]) -> tuple[list[bool], list[bool]]:
    """For each token of each reply, whether the other reply lacks it there."""
    marks = [True] * len(one), [True] * len(other)
    for *starts, size in SequenceMatcher(None, one, other, autojunk=False).get_matching_blocks():
        for own, start in zip(marks, starts, strict=True):
            own[start : start + size] = [False] * size
    return marks


def differing_tokens(lessons: Sequence[Lesson]) -> list[bool]:
    """In the order of `both_replies`."""
    replies = [tuple(each.ids[at] for at in each.scored) for each in both_replies(lessons)]
    pairs = list(map(differing, replies[: len(lessons)], replies[len(lessons) :]))
    return [mark for side in (0, 1) for pair in pairs for mark in pair[side]]


class Preference(Objective):
    """A loss on how far each reply's log-probability has moved from the reference's."""

    pairs = True
    uses_reference = True
    prefers = True

    beta: float = Field(0.1, gt=0)
    """How firmly the model is held to the reference."""
    emphasis: float = Field(0, ge=0, le=100)
    """Weigh each token in which the two replies differ by 1 + min(1 / its probability, this).
    BMC uses 1.5 to 3."""
    imitation: float = Field(0, ge=0)
    """The weight of the chosen reply's cross-entropy, which keeps that reply from falling."""
    extend: float = Field(0, ge=0, le=100)
    """Epochs of supervised training on both replies first, which eases squeezing. The result is
    then the reference."""
    whole_replies: bool = True
    """Turn it off where the replies are only beginnings, so that no end token is taught."""

    @abstractmethod
    def pair_losses(self, learner: Learner, chosen: Tensor, rejected: Tensor) -> Tensor:
        """From whole replies' `logp - logp0`."""

    def lessons(
        self, learner: Learner, data: TrainingData, rows: Sequence[TrainingRow], notes: list[str]
    ) -> list[Lesson]:
        kept: list[Lesson] = []
        same: list[Lesson] = []
        for each in learner.lessons(data, rows, notes, whole=self.whole_replies):
            (same if each.rejected and each.rejected.ids == each.reply.ids else kept).append(each)
        why = "replies are the same tokens, as far as max_length reaches"
        if not kept:
            raise InputError(f"In {data.source}, each pair's {why}. Raise it, or check the pairs.")
        if same:
            place = data.where(same[0].row.number)
            notes.append(f"Left out {counted(len(same), 'pair')} whose {why}, such as {place}.")
        return kept

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        sequences, logp0 = both_replies(lessons), None
        if not learner.is_reference:
            with learner.reference():
                logp0 = learner.shared_replies(sequences).logprobs
        replies = learner.shared_replies(sequences)
        logp = replies.logprobs
        moved = logp - (logp.detach() if logp0 is None else logp0)
        if self.emphasis:
            marks = torch.tensor(differing_tokens(lessons), device=logp.device)
            moved = moved * losses.confidence_weights(logp, marks, self.emphasis)
        chosen, rejected = replies.sums(moved).chunk(2)
        learner.note(CHOSEN, self.beta * chosen)
        learner.note(REJECTED, self.beta * rejected)
        learner.note(RANKED, chosen > rejected)
        found = self.pair_losses(learner, chosen, rejected)
        if self.imitation:
            return found - self.imitation * replies.means(logp)[: len(lessons)]
        return found

    def preparation(
        self, lessons: Sequence[Lesson]
    ) -> tuple[Objective, Sequence[Lesson], float] | None:
        if not self.extend:
            return None
        singles = [
            Lesson(replace(each.row, reply=text, rejected=None), tokens)
            for each in lessons
            for text, tokens in ((each.row.reply, each.reply), (each.row.rejected, each.rejected))
            if text and tokens
        ]
        return Sft(), singles, self.extend


class Dpo(Preference):
    """Direct preference optimisation, against the model as it was at the start."""

    label_smoothing: float = Field(0, ge=0, lt=0.5)
    """The share of pairs taken to be labelled the wrong way round."""

    def pair_losses(self, learner: Learner, chosen: Tensor, rejected: Tensor) -> Tensor:
        return losses.dpo(chosen, rejected, self.beta, self.label_smoothing)


class ChiPo(Preference):
    """DPO with a chi-squared link, which resists favouring replies that the reference seldom gives.

    From arXiv:2407.13399, with the link of its theory: z + log z, for a whole reply's ratio z.
    """

    bound: float = Field(10, gt=0, le=1000)
    """The largest reward. A pair whose margin is over twice this, either way, has no gradient."""

    def pair_losses(self, learner: Learner, chosen: Tensor, rejected: Tensor) -> Tensor:
        margin = losses.chi_margin(chosen, rejected, self.beta)
        learner.note(CLIPPED, margin.abs() > 2 * self.bound)
        return losses.pairwise(margin.clamp(-2 * self.bound, 2 * self.bound)).to(chosen)


class Ipo(Preference):
    """Draws the chosen reply's lead in log-ratio to 1 / (2 beta), and no further."""

    def pair_losses(self, learner: Learner, chosen: Tensor, rejected: Tensor) -> Tensor:
        return (chosen - rejected - 1 / (2 * self.beta)) ** 2
