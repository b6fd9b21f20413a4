"""How far a training run moves the features behind a rule."""

from collections.abc import Sequence
from functools import cached_property

from pydantic import Field

from assay.core.report import Finding
from assay.data.training_rows import TrainingData, read_training_data
from assay.training.learner import Learner, Lesson
from assay.training.loop import Trainer
from assay.training.parts import Callback, Observer, Piece
from assay.training.protecting.features import (
    Features,
    drift_finding,
    features,
    plain_block_names,
    query_and_value,
)
from assay.training.recipe import Recipe
from assay.training.whole_gradients import spread

SAFETY_ROWS = 128


class Safeguard(Piece):
    """A part that looks at replies which keep a rule."""

    paths = ("safety",)

    safety: str
    """Prompts with replies that keep the rule, such as refusals. 128 are used."""

    @cached_property
    def _data(self) -> TrainingData:
        return read_training_data(self.safety, pairs=False)

    def lessons(self, learner: Learner) -> list[Lesson]:
        return list(learner.lessons(self._data, spread(self._data.rows, SAFETY_ROWS), []))


class Drift(Safeguard, Callback):
    """Measure how far training moves the query and value layers' outputs on safety replies."""

    needs_replies = False

    rank: int = Field(32, ge=1)
    """How many leading directions of each layer count as its safety features."""

    def check(self, recipe: Recipe, learner: Learner) -> None:
        learner.require_text_writer("The callback drift")
        query_and_value(learner.skeleton, "The callback drift")
        self.lessons(learner)

    def observer(self, trainer: Trainer) -> Observer:
        learner = trainer.learner
        lessons = self.lessons(learner)
        before = features(learner, lessons, query_and_value(learner.module, "The callback drift"))
        return DriftWatch(learner, lessons, before, self.rank)


class DriftWatch(Observer):
    def __init__(
        self, learner: Learner, lessons: Sequence[Lesson], before: Features, rank: int
    ) -> None:
        self._learner, self._lessons, self._before, self._rank = learner, lessons, before, rank

    def finish(self) -> list[Finding]:
        after = features(self._learner, self._lessons, list(self._before.outputs))
        names = plain_block_names(self._learner.module)
        return [drift_finding(self._before, after, self._rank, names)]
