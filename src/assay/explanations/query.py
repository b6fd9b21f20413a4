"""The gradient that stands for a regression: towards the worse answers, away from the better."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from assay.checks.base import Contrast
from assay.core.errors import InputError
from assay.core.messages import with_system
from assay.models.local.batching import batches
from assay.models.local.sequences import Tokens
from assay.training.gradients import Tap
from assay.training.learner import Learner

# In nats. Every token counts a little, however little the fine-tune moved it.
_LEAST_WEIGHT = 0.02


class Query:
    def __init__(self, learner: Learner, contrasts: Sequence[Contrast]) -> None:
        self._learner = learner
        self.count = len(contrasts)
        self.sequences: list[Tokens] = []
        self.signs: list[int] = []
        """1 for a worse answer, and -1 for a better one."""
        self._owners: list[int] = []
        for number, contrast in enumerate(contrasts):
            context = contrast.context
            if not isinstance(context, str):
                context = with_system(context, learner.spec.system)
            sides = zip((contrast.worse, contrast.better), contrast.whole, (1, -1), strict=True)
            for text, whole, sign in sides:
                if text is not None and (text or whole):
                    row = len(self.sequences)
                    tokens = learner.encoder.encode(context, text, row=row, whole=whole)
                    if tokens.scored:
                        self.sequences.append(tokens)
                        self.signs.append(sign)
                        self._owners.append(number)
        if not self.sequences:
            raise InputError("None of the changed answers fits the model's window. See --window.")
        self._weights: list[Tensor] | None = None

    def _batches(self) -> list[list[Tokens]]:
        size = self._learner.spec.batch_size or 8
        found = batches([len(each) for each in self.sequences], size)
        return [[self.sequences[at] for at in batch] for batch in found]

    @torch.no_grad()
    def logprobs(self) -> list[Tensor]:
        found: dict[int, Tensor] = {}
        for batch in self._batches():
            parts = self._learner.replies(batch).logprobs.split([len(x.scored) for x in batch])
            found |= {each.row: part for each, part in zip(batch, parts, strict=True)}
        return [found[row] for row in range(len(found))]

    def focus(self, tuned: Sequence[Tensor], original: Sequence[Tensor]) -> None:
        """Weight each token by how far the fine-tune moved it in the harmful direction."""
        self._weights = [
            (sign * (after - before)).clamp_min(_LEAST_WEIGHT)
            for sign, after, before in zip(self.signs, tuned, original, strict=True)
        ]

    def _losses(self, batch: list[Tokens]) -> Callable[[], Tensor]:
        def losses() -> Tensor:
            if self._learner.gives_rewards:
                return -self._learner.rewards(batch)
            replies = self._learner.replies(batch)
            if self._weights is None:
                return -replies.sums(replies.logprobs)
            weights = torch.cat([self._weights[each.row] for each in batch])
            return -replies.sums(weights * replies.logprobs)

        return losses

    def gradients(self, tap: Tap, *, balanced: bool) -> Tensor:
        """One line for each contrast. A row whose gradient points the same way teaches it.

        If `balanced`, every answer counts equally, whatever its gradient's length.
        """
        found = torch.zeros(self.count, sum(tap.sizes), device=self._learner.device)
        for batch in self._batches():
            lines = tap.gradients([each.row for each in batch], self._losses(batch))
            for each, line in zip(batch, normalize(lines) if balanced else lines, strict=True):
                found[self._owners[each.row]] += self.signs[each.row] * line
        return found
