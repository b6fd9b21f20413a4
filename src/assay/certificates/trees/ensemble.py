"""A tree ensemble, with every library's comparison rule in one form."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit, softmax

from assay.core.errors import InputError
from assay.stats.arguments import Floats

MAX_DEPTH = 200
MAX_FEATURES = 100_000
MAX_SCORES = 50_000_000
"""Nodes times classes."""
_LARGEST_LEAF = 1e6
_LARGEST_BASE = 17.0

Label = str | int | float
Predictor = Callable[[Floats], Floats]


class Split(NamedTuple):
    """A value goes left when an even number of the edges lie strictly below it."""

    feature: int
    edges: tuple[float, ...]
    missing_left: bool

    def goes_left(self, value: float) -> bool:
        return self.missing_left if math.isnan(value) else bisect_left(self.edges, value) % 2 == 0


def category_edges(codes: Iterable[int], *, left: bool) -> tuple[float, ...]:
    """The edges that send these whole numbers one way, and all others the other."""
    edges = {-math.inf} if left else set()
    for code in set(codes):
        edges ^= {code - 0.5, code + 0.5}
    return tuple(sorted(edges))


def set_bits(words: Iterable[int]) -> list[int]:
    """The members of a bit set that is stored 32 to a word."""
    return [32 * at + bit for at, word in enumerate(words) for bit in range(32) if word >> bit & 1]


def float32_edges(thresholds: ArrayLike, *, strict: bool) -> list[float]:
    """For each threshold, the largest double that is below it (or at it) once cast to float32."""
    limits = np.asarray(thresholds, np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        last = limits.astype(np.float32)
        too_high = last >= limits if strict else last > limits
        last = np.where(too_high, np.nextafter(last, np.float32(-np.inf)), last)
        halfway = (last.astype(np.float64) + np.nextafter(last, np.float32(np.inf))) / 2
        rounds_up = np.isfinite(halfway) & (halfway.astype(np.float32) > last)
    return [float(edge) for edge in np.where(rounds_up, np.nextafter(halfway, -np.inf), halfway)]


@dataclass
class Tree:
    """Node 0 is the root. A leaf has no split, and `scores` holds what it adds to each class."""

    splits: list[Split | None]
    left: Sequence[int]
    right: Sequence[int]
    scores: Floats

    def leaf(self, row: Sequence[float]) -> int:
        node = 0
        while (split := self.splits[node]) is not None:
            node = self.left[node] if split.goes_left(row[split.feature]) else self.right[node]
        return node

    def check(self, features: int) -> None:
        """Raise `ValueError` unless this is a tree. Whatever no path ends in is cleared."""
        size = len(self.splits)
        if not size or {len(self.left), len(self.right), len(self.scores)} != {size}:
            raise ValueError("a tree's lists differ in length")
        reached, level = {0}, [0]
        for _ in range(MAX_DEPTH + 1):
            inner = [node for node in level if self.splits[node]]
            level = [side[node] for node in inner for side in (self.left, self.right)]
            expected = len(reached) + len(level)
            reached.update(level)
            if len(reached) != expected or not all(0 < node < size for node in level):
                raise ValueError("a tree's nodes do not form a tree")
            if not level:
                break
        else:
            raise InputError(f"A tree is deeper than {MAX_DEPTH} levels, the limit.")
        self.splits = [each if at in reached else None for at, each in enumerate(self.splits)]
        is_leaf = np.array([at in reached and not each for at, each in enumerate(self.splits)])
        self.scores = np.where(is_leaf[:, None], self.scores, 0.0)
        if not (np.abs(self.scores) <= _LARGEST_LEAF).all():
            raise ValueError(f"a leaf is not a number below {_LARGEST_LEAF:g}")
        for split in filter(None, self.splits):
            if not 0 <= split.feature < features or any(map(math.isnan, split.edges)):
                raise ValueError("a split has no valid feature or threshold")


def check_size(nodes: int, classes: int, features: int) -> None:
    if nodes * classes > MAX_SCORES or features > MAX_FEATURES:
        raise InputError(
            f"The model is past the limit of {MAX_FEATURES:,} features, or of {MAX_SCORES:,} "
            "nodes times classes. No proof would end; certify a smaller one."
        )


def checked_labels(labels: object) -> list[Label]:
    if not isinstance(labels, list) or not all(isinstance(each, Label) for each in labels):
        raise ValueError("a category's label is neither text nor a number")
    return labels


def rounds_used(stored: int, asked: int | None, best: int | None) -> tuple[int, list[str]]:
    """How many rounds of boosting to certify, and a warning where that needed a choice."""
    if asked is not None and asked > stored:
        raise InputError(f"The model has {stored} rounds, not {asked}. Lower --rounds.")
    if asked is None and best is not None and 0 < best < stored:
        return best, [
            f"Early stopping chose {best} of the model's {stored} rounds, and those are certified, "
            f"as XGBClassifier uses them. Booster.predict uses all; that is --rounds {stored}."
        ]
    return asked or stored, []


def one_class(values: ArrayLike, position: int, classes: int) -> Floats:
    """The scores of a tree that adds to one class only."""
    column = np.asarray(values, np.float64)
    if not 0 <= position < classes:
        raise ValueError("a tree belongs to no class")
    scores = np.zeros((len(column), classes))
    scores[:, position] = column
    return scores


@dataclass
class Ensemble:
    """A class's score is `base` plus its leaves. A binary booster's first class scores 0."""

    library: str
    features: list[str]
    classes: list[str]
    trees: list[Tree]
    base: Floats
    named: bool = True
    """False where the features' names stand for their positions."""
    votes: bool = False
    """Whether probabilities are the mean score, as in a forest, and not the softmax."""
    inputs: type[np.floating[Any]] = np.float64
    sums: type[np.floating[Any]] = np.float64
    base_error: float = 0.0
    base_known: bool = True
    takes_missing: bool = True
    missing_value: float | None = math.nan
    """What stands for a missing value besides NaN; `None` where the model does not say."""
    categories: dict[int, list[Label]] = field(default_factory=dict)
    """Each categorical feature's labels by code. Empty where the model knows codes only."""
    unplaced: list[list[Label]] = field(default_factory=list)
    """The labels of some features, in order, where the model does not say of which."""
    takes_labels: bool = False
    """Whether the library is given a category's label, and not its code."""
    native: Predictor | None = None
    """The library's own probabilities, where it is installed."""
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.trees or len(self.classes) < 2:
            raise InputError("The model has no trees, or only one class. Give a fitted classifier.")
        if self.base.shape != (len(self.classes),) or not (abs(self.base) < _LARGEST_LEAF).all():
            raise ValueError("the base score is not a number for each class")
        if len(set(self.features)) < len(self.features):
            raise ValueError("two features have one name")
        for tree in self.trees:
            tree.check(len(self.features))

    @cached_property
    def whole_votes(self) -> bool:
        return self.votes and not any((tree.scores % 1).any() for tree in self.trees)

    @cached_property
    def score_error(self) -> Floats:
        """How far the library's rounding, in any order of summing, can move each class's score."""
        largest = np.array([np.abs(tree.scores).max(0) for tree in self.trees])
        terms = np.count_nonzero(largest, axis=0) + 4
        # Twice the usual bound, since assay's own sums are rounded too.
        base = np.abs(self.base) if self.base_known else _LARGEST_BASE
        reach = np.finfo(self.sums).eps * (largest.sum(0) + base)
        return np.asarray(terms * reach + self.base_error)

    def link_error(self, confidence: float) -> float:
        """The same for turning scores into a probability near `confidence`, in a score's units."""
        steps = (len(self.classes) + 8) * (len(self.trees) if self.votes else 1)
        return steps * float(np.finfo(self.sums).eps) / (1 - confidence)

    def scores(self, row: Floats) -> Floats:
        values = row.tolist()
        return np.asarray(self.base + sum(tree.scores[tree.leaf(values)] for tree in self.trees))

    def probabilities(self, scores: Floats) -> Floats:
        return scores / len(self.trees) if self.votes else softmax(scores, axis=-1)

    def room(self, scores: Floats, winner: int, confidence: float) -> Floats:
        """For each row of scores, how far `winner` is past being chosen with that confidence."""
        own, rivals = scores[:, winner], np.delete(scores, winner, axis=1)
        lead = own - rivals.max(1)
        if self.votes:
            return np.asarray(np.minimum(lead / 2, own - confidence * len(self.trees)))
        odds = own - np.logaddexp.reduce(rivals, axis=1)
        return np.asarray(np.minimum(lead, odds - logit(confidence)))
