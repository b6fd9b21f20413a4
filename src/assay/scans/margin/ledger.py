"""Putting many searches' queries to a model together, and counting every one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from assay.core.errors import InputError
from assay.models.local.pixels import Pixels
from assay.scans.margin.search import Asking, Goal

_TINY = 1e-38


class Scorer:
    def __init__(self, model: Pixels, size: int) -> None:
        self._model, self._size = model, size
        self.probabilities: bool | None = None
        """Whether the model gives them, as its first batch shows."""
        self.notes: list[str] = []

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> Tensor:
        """Logits or log-probabilities. A row that is no number ties all classes."""
        given = torch.cat([self._model(each).cpu() for each in inputs.split(self._size)])
        scores, name = given.double().reshape(len(inputs), -1), self._model.name
        if scores.shape[1] == 1 and not given.is_floating_point():
            raise InputError(f"{name} gives labels. Have it give logits or probabilities.")
        if self.probabilities is None:
            if scores.isnan().any():
                raise InputError(f"{name} gives NaN for an unchanged input. Mend it.")
            self.probabilities = bool(((scores >= 0) & (scores <= 1)).all())
            if self.probabilities and scores.shape[1] == 1:
                self.notes.append(
                    "The model's one score was read as a probability, with the boundary at 0.5. "
                    "If it is a logit, the distances are wrong: have the model give its sigmoid."
                )
        if scores.shape[1] == 1:
            if self.probabilities and ((scores < 0) | (scores > 1)).any():
                raise InputError(
                    f"The first scores of {name} lay from 0 to 1 and were read as probabilities, "
                    "but later ones do not. Have it give a probability, or a logit for each class."
                )
            scores = torch.cat([1 - scores if self.probabilities else 0 * scores, scores], 1)
        if self.probabilities:
            # Logits that only happened to lie there keep their order below 0.
            scores = scores.clamp_min(_TINY).log() + scores.clamp_max(0)
        return scores.nan_to_num(0, 1e30, -1e30) * ~scores.isnan().any(1, True)


@dataclass
class Case:
    """One input. Its first query is the input itself."""

    name: str
    start: Tensor
    scores: Tensor
    goal: Goal
    queries: int = 1
    best: tuple[Tensor, Tensor] | None = None
    """The nearest point that met the goal, and its scores."""
    history: list[tuple[int, float]] = field(default_factory=list)
    """The query and the distance, whenever that fell."""

    def __post_init__(self) -> None:
        if self.goal.margin(self.scores[None]) > 0:
            self.best, self.history = (self.start, self.scores), [(1, 0.0)]

    def distance(self, after: float = float("inf")) -> float:
        return min((each for at, each in self.history if at <= after), default=float("inf"))

    def note(self, points: Tensor, scores: Tensor) -> None:
        distances = (points - self.start).flatten(1).double().norm(dim=1).tolist()
        for at in self.goal.met(scores).nonzero()[:, 0].tolist():
            if not self.history or distances[at] < self.history[-1][1]:
                self.best = points[at].clone(), scores[at]
                self.history.append((self.queries + at + 1, distances[at]))
        self.queries += len(points)


def pursue(
    cases: Sequence[Case],
    search: Callable[[Case], Asking[None]],
    score: Scorer,
    budget: int,
    tell: Callable[[int], None],
) -> None:
    """Until each has had exactly `budget` queries, or needed none."""
    running = [(x, search(x)) for x in cases if x.best is None and x.queries < budget]
    asked = [next(each) for _, each in running]
    while running:
        asked = [x[: budget - case.queries] for (case, _), x in zip(running, asked, strict=True)]
        answers = score(torch.cat(asked)).split(list(map(len, asked)))
        for (case, _), points, scores in zip(running, asked, answers, strict=True):
            case.note(points, scores)
        going = [(x, y) for x, y in zip(running, answers, strict=True) if x[0].queries < budget]
        running, asked = [x for x, _ in going], [x[1].send(y) for x, y in going]
        tell(min((case.queries for case, _ in running), default=budget))
