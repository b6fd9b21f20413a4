"""Scores for training rows. Higher means that the row did more to teach the regression."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from assay.core.files import writing
from assay.training.trajectory import StoredTrajectory, overshoots, value_embeddings

Batches = Iterable[tuple[list[int], Tensor]]
"""Rows' numbers, with a gradient for each."""
Scores = NDArray[np.float64]
"""A line for each row of the file, NaN where it was not scored, and a column for each query."""

SAMPLE = 256
_FEWEST_TO_CENTRE = 20


def _blank(rows: int, queries: Tensor) -> Scores:
    return np.full((rows, len(queries)), np.nan)


def cosine(batches: Batches, queries: Tensor, rows: int) -> Scores:
    """Normalised, since otherwise the rows with the largest gradients lead every ranking.

    What all rows teach alike, such as a house style, is taken out of the queries first. It is
    estimated from the first `SAMPLE` rows, which should be a random sample.
    """
    scores, units = _blank(rows, queries), ((rows, normalize(each)) for rows, each in batches)
    sample: list[tuple[list[int], Tensor]] = []
    while sum(len(numbers) for numbers, _ in sample) < SAMPLE and (batch := next(units, None)):
        sample.append(batch)
    common = normalize(torch.stack([each.sum(0) for _, each in sample]).sum(0), dim=0)
    if sum(len(numbers) for numbers, _ in sample) >= _FEWEST_TO_CENTRE:
        queries = queries - torch.outer(queries @ common, common)
    directions = normalize(queries)
    while batch := sample.pop() if sample else next(units, None):
        scores[batch[0]] = (batch[1] @ directions.T).cpu().numpy()
    return scores


def inverse_curvature(
    batches: Iterable[Tensor], queries: Tensor, sizes: Sequence[int], damping: Tensor
) -> Tensor:
    """DataInf's H⁻¹v: in each layer, the mean over rows of (ggᵀ + λI)⁻¹v, by Sherman-Morrison."""
    total, count = torch.zeros_like(queries), 0
    for gradients in batches:
        count += len(gradients)
        parts = (each.split(list(sizes), dim=1) for each in (gradients, queries, total))
        for own, query, sums, floor in zip(*parts, damping, strict=True):
            sums += (query @ own.T / (floor + own.square().sum(1))) @ own
    widths = torch.tensor(list(sizes), device=queries.device)
    return (queries - total / count) / damping.repeat_interleave(widths)


def datainf(batches: Batches, queries: Tensor, rows: int, sizes: Sequence[int]) -> Scores:
    """It takes three passes, so the gradients wait in a temporary file, not in memory."""
    scores, squares = _blank(rows, queries), queries.new_zeros(queries.shape[1])
    numbered: list[list[int]] = []
    with writing(tempfile.gettempdir()), tempfile.TemporaryFile() as spill:
        for numbers, gradients in batches:
            numbered.append(numbers)
            squares += gradients.square().sum(0)
            spill.write(gradients.bfloat16().view(torch.int16).cpu().numpy().data)

        def again() -> Iterator[Tensor]:
            spill.seek(0)
            for numbers in numbered:
                stored = bytearray(spill.read(2 * len(numbers) * len(squares)))
                yield (
                    torch.frombuffer(stored, dtype=torch.bfloat16)
                    .view(len(numbers), -1)
                    .to(queries)
                )

        means = torch.stack([part.mean() for part in squares.split(list(sizes))])
        damping = (means / sum(map(len, numbered)) / 10).clamp_min(1e-20)
        solved = inverse_curvature(again(), queries, sizes, damping)
        for numbers, gradients in zip(numbered, again(), strict=True):
            scores[numbers] = (gradients @ solved.T).cpu().numpy()
    # Each sign is scaled to reach 1.
    most, least = (np.nanmax(side, axis=0).clip(1e-300) for side in (scores, -scores))
    return np.asarray(scores / np.where(scores > 0, most, least))


@dataclass
class Influences:
    scores: Scores
    by_step: Scores
    """A line for each step: the mean size of its rows' influence, divided by the step's rate."""
    unstable_steps: int


def by_value_embedding(
    trajectory: StoredTrajectory, queries: Tensor, rows: int, sizes: Sequence[int]
) -> Influences:
    found = Influences(_blank(rows, queries), _blank(trajectory.steps, queries), 0)
    for step, embeddings in value_embeddings(trajectory.last_to_first(), sizes):
        values = (embeddings @ queries.cpu().T).double().numpy()
        for row, value in zip(step.rows, values, strict=True):
            found.scores[row] = np.nan_to_num(found.scores[row]) + value
        found.by_step[step.number] = np.abs(values).sum(0) / max(float(step.rates.sum()), 1e-300)
        found.unstable_steps += overshoots(step, sizes)
    return found


def ranked(scores: Scores) -> list[int]:
    """The rows that have a score, highest first."""
    order = np.argsort(-scores, kind="stable")
    return [int(row) for row in order[: np.isfinite(scores).sum()]]


def standing_out(scores: Scores) -> int:
    """How many rows score far above the bulk: at most a quarter of them."""
    known = scores[np.isfinite(scores)]
    middle = np.median(known)
    spread = 1.4826 * np.median(np.abs(known - middle))
    # Among n normal scores, the largest is about √(2 ln n) spreads out by chance.
    chance, lead = max(3.0, np.sqrt(2 * np.log(len(known)))), known.max() - middle
    top = np.sort(known)[::-1][: len(known) // 4 + 1]
    # A file of several kinds of row has a wide spread, so a clear gap counts too.
    gaps = np.flatnonzero(-np.diff(top) > 0.4 * lead)
    apart = int(gaps[-1]) + 1 if len(gaps) else 0
    if lead <= (chance + 0.5) * spread:
        return apart
    # Once some do stand out, a suspect too many costs less than one too few.
    least = middle + max((chance - 0.7) * spread, 0.2 * lead)
    return max(apart, int(np.sum(top[:-1] > max(least, 0))))


def influential_phases(by_step: Scores) -> list[list[float]]:
    """The tenths of a run whose influence is above its mean, joined where they touch."""
    phases: list[list[float]] = []
    for tenth, part in enumerate(np.array_split(by_step, 10) if len(by_step) >= 10 else ()):
        if part.mean() > by_step.mean():
            if not phases or phases[-1][1] != tenth / 10:
                phases.append([tenth / 10, 0.0])
            phases[-1][1] = (tenth + 1) / 10
    return phases
