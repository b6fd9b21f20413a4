"""The search for one input. It yields batches of queries, and is sent their scores.

Scores are logits or log-probabilities, where the paper's probabilities would saturate. On the
boundary, the paper weighs probes by a rule of thumb. Here the same probes give each class's slope,
and the semicircle heads for the nearest point that those allow, so it does not stick where classes
tie. Steps and probes adapt to the model, where the paper fixes them for ImageNet.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from assay.models.local.pixels import cosines

Result = TypeVar("Result")
Asking = Generator[Tensor, Tensor, Result]

_PROBES, _MOST_PROBES, _SPREAD, _WIDEST = 30, 256, 2e-4, 0.1
_HALVINGS, _STALLS, _ALL_FREQUENCIES, _RIVALS = 9, 4, 32, 16
# So that a result survives the rounding of another batch size.
_CLEAR = 1e-4


@dataclass(frozen=True)
class Goal:
    """All of `classes` leave the top `k`; or if `targeted`, they are the top."""

    classes: tuple[int, ...]
    k: int
    targeted: bool = False

    def _sides(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Those that must come above, and those that must come below."""
        named = torch.zeros(scores.shape[1], dtype=torch.bool)
        named[list(self.classes)] = True
        own, rest = scores[:, named], scores[:, ~named]
        return (own, rest) if self.targeted else (rest.topk(self.k)[0], own)

    def margin(self, scores: Tensor, softness: float = 0) -> Tensor:
        above, below = self._sides(scores)
        if not softness:
            return above.amin(1) - below.amax(1)
        return -softness * ((-above / softness).logsumexp(1) + (below / softness).logsumexp(1))

    def gaps(self, scores: Tensor) -> Tensor:
        """Those that must stay positive, between the classes that nearly decide the first row."""
        order = scores[0].argsort(descending=True).tolist()
        own, rest = list(self.classes), [each for each in order if each not in self.classes]
        above, below = (own, rest[:_RIVALS]) if self.targeted else (rest[: self.k], own)
        return (scores[:, above, None] - scores[:, None, below]).flatten(1)

    def met(self, scores: Tensor) -> Tensor:
        return self.margin(scores) > _CLEAR


def _nearest(steps: Tensor, gaps: Tensor, change: Tensor) -> Tensor:
    """The least change that would keep every gap positive, if they were linear.

    `gaps` are at the present change, and then after each step from it. The answer lies in the span
    of the steps, where their slopes are known exactly.
    """
    from scipy.optimize import nnls

    gram = (steps @ steps.T).double()
    ridge = 1e-5 * gram.diagonal().mean() * torch.eye(len(gram))
    slopes = torch.linalg.solve(gram + ridge, gaps[1:] - gaps[0])
    needed = (steps @ change).double() @ slopes - gaps[0]
    sizes, axes = torch.linalg.eigh(slopes.T @ gram @ slopes)
    # Lawson and Hanson's least distance programme.
    system = torch.cat([(axes * sizes.clamp_min(0).sqrt()).T, needed[None] / change.norm()])
    shares = nnls(system.nan_to_num(0, 0, 0).numpy(), torch.eye(len(system))[-1].numpy())[0]
    return torch.matmul((slopes @ torch.tensor(shares)).to(steps), steps)


class Search:
    def __init__(
        self, start: Tensor, goal: Goal, ends: tuple[float, float], others: Tensor, seed: int
    ) -> None:
        """`others` are inputs to set out from, where the scores show no slope."""
        self._start, self._goal, self._ends, self._others = start, goal, ends, others
        self._generator = torch.Generator().manual_seed(seed)
        self._width = ends[1] - ends[0]
        self._spread, self._gap = _SPREAD * self._width, 1.0

    def run(self, scores: Tensor) -> Asking[None]:
        """From the input's own scores. It goes on for as long as it is answered."""
        self._gap = max(-float(self._goal.margin(scores[None])), _CLEAR)
        point = yield from self._approach(-self._gap)
        point, angle = (yield from self._towards_start(point)), 0.1
        for turn in range(1, 10**9):
            slope = yield from self.slope(
                point, min(round(_PROBES * turn**0.5), _MOST_PROBES), on_edge=True
            )
            point, angle = yield from self._along_arc(point, slope, angle)
            if self._goal.k > 1 or not turn % 4:
                point = yield from self._towards_start(point, 0.9)

    def _margin(self, point: Tensor) -> Asking[float]:
        scores = yield point.clamp(*self._ends)[None]
        return float(self._goal.margin(scores)) - _CLEAR

    def _noise(self, count: int) -> Tensor:
        """For a large image, only in the lowest quarter of each axis's frequencies."""
        shape = self._start.shape
        if len(shape) < 3 or max(shape[-2:]) <= _ALL_FREQUENCIES:
            return torch.randn(count, *shape, generator=self._generator)
        down, across = (cosines(x)[: max(x // 4, _ALL_FREQUENCIES)] for x in shape[-2:])
        drawn = torch.randn(count, *shape[:-2], len(down), len(across), generator=self._generator)
        noise = down.T @ drawn @ across
        return noise / noise.std()

    def slope(self, point: Tensor, count: int, *, on_edge: bool = False) -> Asking[Tensor]:
        """Of unit length, or zero where every probe scores alike."""
        steps, change = self._spread * self._noise(count), point - self._start
        if on_edge:
            inwards = change * -min(float(steps[0].norm() / change.norm()), 0.5)
            steps = torch.cat([0 * point[None], inwards[None], steps])
        probes = (point + steps).clamp(*self._ends)
        scores, steps = (yield probes), (probes - point).flatten(1)
        weights = self._goal.margin(scores, 0.01 * self._gap)
        if coarse := len(weights.unique()) < count / 2:
            self._spread = min(4 * self._spread, _WIDEST * self._width)
        if on_edge and not coarse:
            found = _nearest(steps[1:], self._goal.gaps(scores), change.flatten()).view_as(point)
        else:
            found = ((weights - weights.mean()).to(point) @ steps).view_as(point)
        low, high = self._ends
        found = found.nan_to_num(0, 0, 0)
        found *= ~(((point <= low) & (found < 0)) | ((point >= high) & (found > 0)))
        return torch.div(found, found.norm().clamp_min(1e-30))

    def _approach(self, margin: float) -> Asking[Tensor]:
        point, stalls = self._start, 0
        step = 0.002 * self._width * math.sqrt(point.numel())
        while margin <= 0:
            slope, before = (yield from self.slope(point, _PROBES)), margin
            for growing in (True, True, False):
                tried = (point + step * slope).clamp(*self._ends)
                if (found := (yield from self._margin(tried))) <= margin:
                    step /= 2 if margin == before else 1
                    break
                point, margin, step = tried, found, step * (1.5 if growing else 1)
                if margin > 0:
                    break
            stalls = 0 if margin > before else stalls + 1
            if stalls and not stalls % _STALLS:
                step = 0.002 * self._width * math.sqrt(point.numel()) * stalls
                if (leap := (yield from self._leap(stalls == _STALLS))) is not None:
                    return leap
        return point

    def _leap(self, first: bool) -> Asking[Tensor | None]:
        """The nearest of some other inputs, or of some noise, that meets the goal."""
        drawn = torch.rand(8, *self._start.shape, generator=self._generator)
        tried = self._others if first and len(self._others) else self._ends[0] + self._width * drawn
        met = tried[self._goal.met((yield tried))]
        return met[(met - self._start).flatten(1).norm(dim=1).argmin()] if len(met) else None

    def _towards_start(self, point: Tensor, low: float = 0) -> Asking[Tensor]:
        high, change = 1.0, point - self._start
        for _ in range(_HALVINGS if low else 14):
            middle = (low + high) / 2
            held = (yield from self._margin(self._start + middle * change)) > 0
            low, high = (low, middle) if held else (middle, high)
        return (self._start + high * change).clamp(*self._ends)

    def _along_arc(
        self, point: Tensor, slope: Tensor, angle: float
    ) -> Asking[tuple[Tensor, float]]:
        """The last point that meets the goal, on the semicircle from `point` back to the start."""
        change: Tensor = point - self._start
        radius = change.norm()
        aside = slope - (slope * change).sum() * change / radius**2
        if not aside.norm() > 1e-6:
            return point, angle
        aside *= radius / aside.norm()

        def on_arc(turn: float) -> Tensor:
            away: Tensor = math.cos(turn) * change + math.sin(turn) * aside
            return (self._start + math.cos(turn) * away).clamp(*self._ends)

        low, high = 0.0, min(2 * angle, 1.5)
        while high < 1.5 and (yield from self._margin(on_arc(high))) > 0:
            low, high = high, min(2 * high, 1.5)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            held = (yield from self._margin(on_arc(middle))) > 0
            low, high = (middle, high) if held else (low, middle)
        return (on_arc(low) if low else point), max(low, angle / 4, 1e-3)
