"""Which rows each step takes, and at what rate."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

from assay.core.text import digest
from assay.training.learner import Lesson
from assay.training.parts import Objective
from assay.training.recipe import Recipe


@dataclass(frozen=True)
class Step:
    number: int
    """From 0, over all stages."""
    objective: Objective
    lessons: Sequence[Lesson]
    rate: float
    retained: Sequence[Lesson] = ()
    opens_stage: bool = False

    @property
    def shares(self) -> list[float]:
        """Each row's part in the step's loss."""
        weights = list(map(self.objective.weight, self.lessons))
        return [weight / sum(weights) for weight in weights]


def endless_batches(lessons: Sequence[Lesson], size: int, seed: int) -> Iterator[list[Lesson]]:
    """The order depends on the rows' content, so removing some leaves the others' order alone."""
    copies: Counter[str] = Counter()
    keys = []
    for key in (each.row.key for each in lessons):
        keys.append((key, copies[key]))
        copies[key] += 1
    for epoch in count():
        order = sorted(range(len(lessons)), key=lambda at: digest(seed, epoch, keys[at]))
        for start in range(0, len(order), size):
            yield [lessons[at] for at in order[start : start + size]]


def rate_share(recipe: Recipe, step: int, total: int) -> float:
    rising = math.ceil(recipe.warmup * total)
    if step < rising:
        return (step + 1) / (rising + 1)
    done = (step - rising) / max(total - rising, 1)
    falls = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1.0}
    return falls[recipe.schedule]


class Schedule:
    def __init__(
        self,
        recipe: Recipe,
        objective: Objective,
        lessons: Sequence[Lesson],
        retained: Sequence[Lesson],
    ) -> None:
        def steps(rows: Sequence[Lesson], epochs: float) -> int:
            return math.ceil(round(epochs * math.ceil(len(rows) / recipe.batch_size), 9))

        self._recipe, self._retained = recipe, retained
        length = recipe.steps or steps(lessons, recipe.epochs) * objective.repeats()
        self._stages = [(objective, lessons, length)]
        if first := objective.preparation(lessons):
            self._stages.insert(0, (first[0], first[1], steps(first[1], first[2])))
        self.total = sum(length for *_, length in self._stages)
        self.main_start = self.total - self._stages[-1][2]
        """The first step that has the recipe's own objective."""

    def __iter__(self) -> Iterator[Step]:
        recipe, numbers = self._recipe, count()
        assert recipe.learning_rate is not None
        retained = endless_batches(self._retained, recipe.batch_size, recipe.seed)
        for objective, lessons, length in self._stages:
            batches = endless_batches(lessons, recipe.batch_size, recipe.seed)
            repeated = (batch for batch in batches for _ in range(objective.repeats()))
            for at, batch in enumerate(islice(repeated, length)):
                rate = recipe.learning_rate * rate_share(recipe, at, length)
                held = next(retained) if self._retained else []
                yield Step(next(numbers), objective, batch, rate, held, opens_stage=at == 0)
