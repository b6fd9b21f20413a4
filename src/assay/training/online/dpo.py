"""Online DPO, with the samplers of "The Crucial Role of Samplers in Online DPO"."""

from collections.abc import Sequence
from itertools import combinations
from random import Random
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from assay.core.errors import InputError
from assay.core.text import shorten
from assay.data.choices import structured
from assay.data.table import cell_text, plain_name
from assay.data.training_rows import TrainingData, TrainingRow
from assay.training import losses
from assay.training.learner import Learner, Lesson
from assay.training.noting import CHOSEN, RANKED, REJECTED
from assay.training.online.objective import Online, flat, groups_of
from assay.training.online.prompts import Prompts

Sampler = Literal["extremes", "uniform", "reward-guided", "policy-guided"]

_BOLD, _TIMID = 1.5, 0.5
_MOST_LISTED = 256


def exact_loss(scores: Tensor, rewards: Tensor, sampler: Sampler) -> Tensor:
    """The expected loss over all pairs of a finite set of replies, as the sampler weighs them.

    `scores` are beta times the log-ratios. With one weight for each reply, a step of
    replies / (2 beta²) makes the guided samplers converge quadratically.
    """
    weights = torch.full_like(scores, 4.0).expand(len(scores), -1)
    if sampler == "reward-guided":
        weights = losses.guided_weights(rewards)
    elif sampler == "policy-guided":
        weights = losses.guided_weights(scores, float(rewards.max() - rewards.min()))
    return losses.all_pairs(
        scores, (rewards[:, None] - rewards).sigmoid(), weights / len(scores) ** 2
    )


class OnlineDpo(Online):
    """DPO on pairs of the model's own replies, which a reward orders."""

    sampler: Sampler = "extremes"
    """Which two of a prompt's replies are trained on: the best and the worst (`extremes`), any
    (`uniform`), more often those far apart (`reward-guided`), or one drawn further from the
    reference than the model is and one nearer (`policy-guided`)."""
    guided_share: float = Field(0.7, gt=0, le=1)
    """For `policy-guided`: the share of prompts so sampled. The others are sampled plainly."""
    sharpness: float | None = Field(None, gt=0)
    """The better reply wins with probability sigmoid(this times the gap in reward). Default:
    always; with `exact`, 1."""
    exact: bool = False
    """Write nothing. A column `replies` lists each prompt's, and every pair of them counts, with
    the sampler's weight."""

    @model_validator(mode="after")
    def _suits_exact(self) -> Self:
        if self.exact and (self.lag or self.processes or self.refresh > 1):
            raise ValueError("`exact` writes no replies, so it has no lag or generators.")
        if self.exact and self.sampler == "extremes":
            raise ValueError("`exact` needs a sampler: uniform, reward-guided or policy-guided.")
        return self

    def lessons(
        self, learner: Learner, data: TrainingData, rows: Sequence[TrainingRow], notes: list[str]
    ) -> list[Lesson]:
        for row in rows:
            self.listed(data, row.number)
        return super().lessons(learner, data, rows, notes)

    def listed(self, data: TrainingData, row: int) -> Sequence[str]:
        if not (self.exact and isinstance(data, Prompts)):
            return ()
        item = data.items[row]
        cell = next((y for x, y in item.row.items() if plain_name(x) == "replies"), "")
        found = structured(cell or "[]", item.place)
        texts = list(dict.fromkeys(map(cell_text, found))) if isinstance(found, list) else []
        if not (2 <= len(texts) <= _MOST_LISTED and all(map(str.strip, texts))):
            raise InputError(
                f"{item.place}: `exact` needs a column `replies` that lists 2 to {_MOST_LISTED} "
                f'texts, as in ["Yes.", "No."]; it has {shorten(cell)!r}.'
            )
        return texts

    def mixes(self, rng: Random) -> list[float]:
        if self.sampler == "policy-guided" and rng.random() < self.guided_share:
            return [(_BOLD, _TIMID)[at % 2] for at in range(self.samples)]
        return super().mixes(rng)

    def pick(self, rewards: Sequence[float], mixes: Sequence[float], rng: Random) -> list[int]:
        every = range(len(rewards))
        if self.exact:
            return list(every)
        if self.sampler == "extremes":
            return [max(every, key=rewards.__getitem__), min(every, key=rewards.__getitem__)]
        pairs = list(combinations(every, 2))
        pairs = [(a, b) for a, b in pairs if mixes[a] != mixes[b]] or pairs
        weights = None
        if self.sampler == "reward-guided":
            table = losses.guided_weights(torch.tensor(rewards) * (self.sharpness or 1)).tolist()
            weights = [table[a][b] for a, b in pairs]
        return sorted(rng.choices(pairs, weights)[0], key=lambda at: -rewards[at])

    def losses(self, learner: Learner, lessons: Sequence[Lesson]) -> Tensor:
        groups = groups_of(lessons)
        replies, logp = self.passed(learner, groups)
        scores = self.beta * replies.sums(logp - flat(logp, groups, "reference"))
        found = []
        for group, own in zip(groups, scores.split([len(x.replies) for x in groups]), strict=True):
            rewards = own.new_tensor(group.rewards) * (self.sharpness or 1)
            best, worst = own[rewards.argmax()], own[rewards.argmin()]
            for name, value in ((CHOSEN, best), (REJECTED, worst), (RANKED, best > worst)):
                learner.note(name, value)
            if self.exact:
                found.append(exact_loss(own, rewards, self.sampler))
            else:
                doubt = float((rewards.min() - rewards.max()).sigmoid()) if self.sharpness else 0.0
                found.append(losses.pairwise(best - worst, doubt))
        return torch.stack(found)
