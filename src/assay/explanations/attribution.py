"""Score every training row against each failed check, in one pass over the rows."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from assay.checks.base import Contrast
from assay.core.errors import InputError, RunError
from assay.core.options import Options
from assay.core.progress import Progress
from assay.core.report import Finding
from assay.data.training_rows import TrainingData, TrainingRow
from assay.explanations import ranking
from assay.explanations.query import Query
from assay.explanations.viewpoint import Viewpoint
from assay.models.local.hooks import linear_layers
from assay.models.spec import ModelSpec
from assay.training.gradients import Tap, View, random_views
from assay.training.learner import Learner, Lesson
from assay.training.parts import Objective
from assay.training.trajectory import StoredTrajectory

_MOST_SCORED = 160


class Search(Options):
    """How rows are scored, and how many are suspected."""

    method: Literal["cosine", "datainf", "value-embedding"] = "cosine"
    at: Literal["start", "end"] = "start"
    layers: int | None = Field(None, ge=1)
    projection: int = Field(32, ge=1, le=4096)
    top: int | None = Field(None, ge=1)


@dataclass
class Attribution:
    """Scores of rows, with the means to look again at a few."""

    learner: Learner
    objective: Objective
    data: TrainingData
    tap: Tap
    answers: list[Tensor]
    """For each check, a gradient for each of its changed answers."""
    scores: ranking.Scores = field(init=False)
    by_step: ranking.Scores | None = None
    notes: list[str] = field(default_factory=list)
    details: dict[str, int | float | str] = field(default_factory=dict)

    def gradients(
        self, rows: Sequence[TrainingRow], notes: list[str], progress: Progress | None = None
    ) -> Iterator[tuple[list[int], Tensor]]:
        """In random chunks, each sorted by length so that little is padding."""
        shuffled = sorted(rows, key=lambda row: row.key)
        lessons, done = self.learner.lessons(self.data, shuffled, notes), 0
        while chunk := list(islice(lessons, ranking.SAMPLE)):
            for batch in chain.from_iterable(map(self._lighter, self.learner.batches(chunk))):
                found = self.tap.of_rows(self.learner, self.objective, batch)
                _require_finite(found, self.data.where(batch[0].row.number))
                yield [each.row.number for each in batch], found
                done += len(batch)
                if progress is not None:
                    progress([Finding(name="rows", items=done, details={"total": len(rows)})])

    def _lighter(self, batch: list[Lesson]) -> list[list[Lesson]]:
        """Split long replies up: their logits set the peak, and a large file has many."""
        replies = [each for lesson in batch for each in (lesson.reply, lesson.rejected) if each]
        scored = sum(len(each.scored) for each in replies)
        if self.learner.device.type != "cpu" or len(batch) == 1 or scored <= _MOST_SCORED:
            return [batch]
        return self._lighter(batch[::2]) + self._lighter(batch[1::2])


def _require_finite(gradients: Tensor, where: str) -> None:
    if not gradients.sum().isfinite():
        raise RunError(
            f"A gradient is NaN or infinite near {where}. Check the candidate's weights, or audit "
            "it with --precision float32."
        )


def attribute(
    learner: Learner,
    origins: list[ModelSpec],
    objective: Objective,
    data: TrainingData,
    rows: Sequence[TrainingRow],
    checks: Sequence[Sequence[Contrast]],
    search: Search,
    progress: Progress | None = None,
) -> Attribution:
    """`checks` holds each failed check's changed answers, and gives the scores' columns."""
    embedding = search.method == "value-embedding"
    trajectory = StoredTrajectory(Path(learner.name)) if embedding else None
    queries = [Query(learner, contrasts) for contrasts in checks]
    viewpoint = Viewpoint(learner, origins)
    if objective.uses_reference and not viewpoint.knows_origin:
        raise InputError(
            "This loss needs the model that the candidate was trained from, and the baseline is "
            "not a local model of its shape. Pass --recipe with that model as `model:`."
        )
    rewound = search.at == "start" and viewpoint.knows_origin and not embedding
    if viewpoint.knows_origin and not learner.gives_rewards:
        tuned = [query.logprobs() for query in queries]
        with learner.reference():
            for query, logprobs in zip(queries, tuned, strict=True):
                query.focus(logprobs, query.logprobs())
    if rewound:
        viewpoint.rewind()
    tap = Tap(
        _recorded_views(learner, trajectory)
        if trajectory
        else viewpoint.views(search.projection, search.layers),
        learner,
    )
    balanced = search.method == "cosine"
    answers = [query.gradients(tap, balanced=balanced) for query in queries]
    targets = torch.stack([each.mean(0) for each in answers])
    _require_finite(targets, "the changed answers")
    found = Attribution(learner, objective, data, tap, answers)
    began, size = time.perf_counter(), len(data.places)
    if trajectory is not None:
        influences = ranking.by_value_embedding(trajectory, targets, size, tap.sizes)
        found.scores, found.by_step = influences.scores, influences.by_step
        if influences.unstable_steps:
            found.notes.append(
                f"In {influences.unstable_steps:,} of {trajectory.steps:,} steps, the rate was too "
                "high for this estimate to be stable. Distrust it for the steps before them."
            )
    elif search.method == "cosine":
        found.scores = ranking.cosine(found.gradients(rows, found.notes, progress), targets, size)
    else:
        batches = found.gradients(rows, found.notes, progress)
        found.scores = ranking.datainf(batches, targets, size, tap.sizes)
    if not viewpoint.knows_origin and not embedding:
        found.notes.append(
            "The model that the candidate was trained from is unknown, so gradients were taken at "
            "the end of training, where rows that were learned well can hide. Name it in --recipe."
        )
    found.details = {
        "method": search.method,
        "gradients taken at": "every step" if embedding else "the start" if rewound else "the end",
        "numbers per row": sum(tap.sizes),
        "rows per second": round(len(rows) / (time.perf_counter() - began), 1),
    }
    return found


def _recorded_views(learner: Learner, trajectory: StoredTrajectory) -> list[View]:
    layers = linear_layers(learner.module)
    if not layers.keys() >= set(trajectory.layers):
        raise InputError(
            f"The trajectory in {learner.name} is of weights that the model does not have, as "
            "after `merge: true`. Train without merging, or use --method cosine."
        )
    return random_views({name: layers[name] for name in trajectory.layers}, trajectory.projection)
