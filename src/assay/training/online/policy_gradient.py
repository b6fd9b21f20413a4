"""RLOO and PPO, each corrected for stale replies by a clipped ratio."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from assay.training import losses
from assay.training.learner import Learner, Lesson
from assay.training.noting import CLIPPED
from assay.training.online.objective import Group, Online, flat, groups_of


def token_rewards(group: Group, beta: float) -> list[Tensor]:
    """For each reply: the penalty for leaving the reference, and at the last token the reward."""
    found = []
    for drawn, reference, reward in zip(group.drawn, group.reference, group.rewards, strict=True):
        found.append(beta * (torch.tensor(reference) - torch.tensor(drawn)))
        found[-1][-1] += reward
    return found


class _Proximal(Online):
    beta: float = Field(0.05, ge=0)
    """The reward lost for each nat of KL from the model as it started."""
    clip: float = Field(0.2, gt=0, lt=1)
    """How far the ratio to the writing policy may move before it has no gradient."""


class Rloo(_Proximal):
    """Policy gradient on whole replies, each measured against its prompt's others."""

    def prepare(self, learner: Learner, lessons: Sequence[Lesson], memory: list[float]) -> None:
        for group in groups_of(lessons):
            totals = torch.stack([each.sum() for each in token_rewards(group, self.beta)])
            group.advantages = losses.leave_one_out(totals)[:, None].tolist()

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        groups = groups_of(lessons)
        replies, logp = self.passed(learner, groups)
        moved = replies.sums(logp - flat(logp, groups, "drawn"))
        found, clipped = losses.proximal(moved, flat(logp, groups, "advantages"), self.clip)
        learner.note(CLIPPED, clipped)
        return torch.stack([x.mean() for x in found.split([len(x.replies) for x in groups])])


class Ppo(_Proximal):
    """Policy gradient on tokens, measured against a critic that is linear in the last state."""

    needs_contrast = False

    samples: int = Field(2, ge=1, le=256)
    """Replies to each prompt."""
    decay: float = Field(0.95, ge=0, le=1)
    """Lambda, in the generalised advantage estimate."""

    def weight(self, lesson: Lesson) -> float:
        return sum(len(reply) for each in groups_of([lesson]) for reply in each.replies)

    @torch.no_grad()
    def prepare(self, learner: Learner, lessons: Sequence[Lesson], memory: list[float]) -> None:
        """`memory` is the critic. It is refitted after use, so it never sees what it predicts."""
        batches = list(map(groups_of, learner.batches(lessons)))
        groups = [each for batch in batches for each in batch]
        states = torch.cat([self.passed(learner, x)[0].states.cpu().double() for x in batches])
        features = torch.nn.functional.pad(torch.nn.functional.normalize(states), (0, 1), value=1)
        critic = features.new_tensor(memory or [0.0] * features.shape[1])
        rewards = [each.double() for group in groups for each in token_rewards(group, self.beta)]
        lengths = list(map(len, rewards))
        values = (features @ critic).split(lengths)
        gains = torch.cat(
            [losses.advantages(*each, self.decay) for each in zip(rewards, values, strict=True)]
        )
        # A ridge step towards the returns. A reply's tokens share one outcome, and count as one.
        inertia = len(gains) / len(rewards) * torch.eye(len(critic), dtype=critic.dtype)
        critic += torch.linalg.solve(features.T @ features + inertia, features.T @ gains)
        memory[:] = critic.tolist()
        whitened = iter(((gains - gains.mean()) / (gains.std(correction=0) + 1e-8)).split(lengths))
        for group in groups:
            group.advantages = [next(whitened).tolist() for _ in group.replies]

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        groups = groups_of(lessons)
        logp = self.passed(learner, groups)[1]
        moved = logp - flat(logp, groups, "drawn")
        found, clipped = losses.proximal(moved, flat(logp, groups, "advantages"), self.clip)
        learner.note(CLIPPED, clipped)
        return torch.stack([x.mean() for x in found.split([int(self.weight(x)) for x in lessons])])
