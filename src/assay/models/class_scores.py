"""From what a classifier returns to the chance of each label."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from assay.core.errors import InputError
from assay.core.text import shorten
from assay.models.requests import Reply

ALL_KEPT, _NEGLIGIBLE = 100, 1e-4
_ROUNDING = 1e-6


def labelled(chances: Mapping[str, float]) -> Reply:
    """Of many labels, those with next to no chance are left out, to keep a run small.

    The first and the last stay, since they show how many outputs there are.
    """
    if not all(map(math.isfinite, chances.values())):
        return Reply(error="the scores hold NaN or infinity")
    least = min(_NEGLIGIBLE, max(chances.values())) if len(chances) > ALL_KEPT else 0
    ends = next(iter(chances)), [*chances][-1]
    return Reply(labels={x: each for x, each in chances.items() if each >= least or x in ends})


class ScoreReader:
    """Tells logits from probabilities by all of a model's answers, as one alone may be either."""

    def __init__(self, name: str) -> None:
        self._name, self._logits, self._lone_chances = name, False, False

    def replies(self, batch: Sequence[Any]) -> list[Reply]:
        read = [self._read(each) for each in batch]
        scored = [each[1] for each in read if not isinstance(each, Reply)]
        self._logits |= any(((x < 0) | (x > 1 + _ROUNDING))[np.isfinite(x)].any() for x in scored)
        if self._logits and self._lone_chances:
            raise InputError(
                f"The first scores of {self._name} lay from 0 to 1 and were read as probabilities, "
                "but later ones do not. Have it give a probability, or a logit for each class."
            )
        return [each if isinstance(each, Reply) else self._reply(*each) for each in read]

    def _read(self, given: Any) -> Reply | tuple[list[str], NDArray[np.float64]]:
        given = given.tolist() if hasattr(given, "tolist") else given
        if isinstance(given, str | int):
            return Reply(text=str(given), labels={str(given): 1.0})
        if isinstance(given, Mapping) and given.keys() == {"label", "score"}:
            given = [given]
        if isinstance(given, list) and given and all(isinstance(x, Mapping) for x in given):
            given = {each.get("label"): each.get("score") for each in given}  # A pipeline's.
        named = isinstance(given, Mapping)
        try:
            scores = np.array([*given.values()] if named else given, float, ndmin=1)
        except (TypeError, ValueError):
            scores = np.zeros(0)
        if given is None or scores.ndim != 1 or not len(scores):
            raise InputError(
                f"{self._name} returned {shorten(repr(given))}. It must return a label, a score "
                "for each class, or a mapping from label to score."
            )
        return list(map(str, given if named else range(max(len(scores), 2)))), scores

    def _reply(self, names: list[str], scores: NDArray[np.float64]) -> Reply:
        logits = self._logits or not np.isfinite(scores).all()
        if len(names) > len(scores):
            self._lone_chances |= not logits
            second = expit(scores[0]) if logits else scores[0]
            scores = np.array([1 - second, second])
        elif logits:
            with np.errstate(invalid="ignore"):
                scores = softmax(scores)
        return labelled(dict(zip(names, scores.clip(0, 1).tolist(), strict=True)))
