"""Supervised and reward-model training."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field
from torch import Tensor

from assay.models.local.sequences import Tokens
from assay.training import losses
from assay.training.learner import Learner, Lesson
from assay.training.parts import Objective


def both_replies(lessons: Sequence[Lesson]) -> list[Tokens]:
    """The chosen replies, then the rejected ones."""
    return [each.reply for each in lessons] + [each.rejected for each in lessons if each.rejected]


class ByToken(Objective):
    """A loss in which every reply token counts equally."""

    def weight(self, lesson: Lesson) -> float:
        return len(lesson.reply.scored)


class Sft(ByToken):
    """Cross-entropy on the replies, and not on the prompts."""

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        replies = learner.replies([each.reply for each in lessons])
        return -replies.means(replies.logprobs)


class LogitSwap(ByToken):
    """Cross-entropy, with distillation from the starting model, corrected to put the truth first.

    This is Mix-CPT's loss (arXiv:2407.10804). Its sources disagree on the weight and direction.
    """

    uses_reference = True

    alpha: float = Field(0.5, ge=0, le=1)
    """The share of cross-entropy. 1 is plain training."""
    direction: Literal["forward", "reverse"] = "forward"
    """`forward` is KL(target ‖ model), and `reverse` KL(model ‖ target)."""
    swap: bool = True
    """Without it, the target is the starting model's prediction as it stands."""

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        if self.alpha == 1:
            return Sft().losses(learner, lessons)
        sequences = [each.reply for each in lessons]
        with learner.reference():
            teacher = learner.replies(sequences)
        target = losses.swapped(teacher.logits, teacher.targets) if self.swap else teacher.logits
        replies = learner.replies(sequences)
        sides = (target, replies.logits)
        apart = losses.divergence(*(sides if self.direction == "forward" else sides[::-1]))
        return replies.means((1 - self.alpha) * apart - self.alpha * replies.logprobs)


class Reward(Objective):
    """Bradley-Terry's loss for a reward model. A model without a reward head gets one."""

    pairs = True
    rewards = True

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        chosen, rejected = learner.rewards(both_replies(lessons)).chunk(2)
        return losses.pairwise(chosen - rejected)
