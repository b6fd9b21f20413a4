"""The scorer that `assay judge calibrate` saves, and its stored format."""

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import expit

from assay.checks.base import Check, Decoding, Outcome, Panel
from assay.checks.reply import Grade, Missing, ReplyCheck, ReplyScorer
from assay.checks.spec import CheckSpec
from assay.core.errors import InputError, require_format, suggest
from assay.core.files import user_path
from assay.core.options import Options
from assay.core.text import digest
from assay.data.decoding import read_bytes
from assay.data.item import Item
from assay.data.suite import Suite
from assay.models.requests import Reply
from assay.stats.arguments import Floats
from assay.stats.calibration.combiners import Combiner, Scaling, Trees, WeightedSum

CALIBRATION_FILE = "calibration.json"
CALIBRATION_FORMAT = 1

_OUTSIDE = ": outside its frozen range"
_MUCH_OUTSIDE = 0.1

Number = Annotated[float, Field(ge=-1e200, le=1e200)]
Measurement = tuple[float, str | None]
"""A value: NaN, with the reason, if the scorer failed; minus infinity if it read no answer."""


class Source(Options):
    """How a metric is computed. Wherever one is taken, its `scorer` alone will do."""

    scorer: str | Callable[..., Any]
    """A scorer's name or `python:FILE.py:FUNCTION`; in Python, also a function."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The scorer's options."""
    times: Number = 1
    """Multiplies the score, such as 100 where the calibration saw percentages."""

    @model_validator(mode="before")
    @classmethod
    def _from_scorer_alone(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else {"scorer": value}

    @property
    def is_function(self) -> bool:
        return callable(self.scorer) or self.scorer.partition(":")[0] == "python"

    def spec(self, name: str = "") -> CheckSpec:
        return CheckSpec(suite=[], name=name, scorer=self.scorer, scorer_options=self.options)

    def anchored(self, folder: Path) -> Self:
        spec = self.spec().anchored(folder)
        return self.model_copy(update={"scorer": spec.scorer, "options": spec.scorer_options})


class Metric(Options):
    name: str
    range: tuple[Number, Number]
    lower_is_better: bool
    source: Source | None = None
    """Absent for a metric that was a column. Paths start from the calibration's folder."""


class Tree(Options):
    metrics: list[int] = Field(min_length=1, max_length=12)
    thresholds: list[Number]
    leaves: list[Number]


class Calibration(Options):
    """`calibration.json`. The score is the sigmoid of `offset` plus the weights' or trees' sum."""

    format: int = CALIBRATION_FORMAT
    judgments: Literal["ratings", "preferences"]
    metrics: list[Metric] = Field(min_length=1)
    offset: Number
    weights: list[Number] | None = None
    trees: list[Tree] | None = None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        count = len(self.metrics)
        if len({each.name for each in self.metrics}) < count:
            raise ValueError("two metrics have one name.")
        if any(each.range[0] >= each.range[1] for each in self.metrics):
            raise ValueError("a metric's range is empty.")
        if bool(self.weights) == bool(self.trees) or (self.weights and len(self.weights) != count):
            raise ValueError("it needs either trees, or one weight for each metric.")
        for tree in self.trees or ():
            depth = len((self.trees or [tree])[0].metrics)
            sizes = len(tree.metrics), len(tree.thresholds), len(tree.leaves)
            if sizes != (depth, depth, 2**depth) or not all(0 <= x < count for x in tree.metrics):
                raise ValueError("a tree has the wrong size, or asks for a metric that is absent.")
        return self

    @classmethod
    def load(cls, path: Path) -> Self:
        advice = f"Give the {CALIBRATION_FILE} that `assay judge calibrate --out DIR` wrote."
        content = read_bytes(path)
        try:
            stored = json.loads(content)
        except (ValueError, RecursionError):
            stored = None
        stored = stored if isinstance(stored, dict) else {}
        # A newer format need not have this one's keys.
        if stored.keys() & {"format", "metrics"}:
            require_format(stored.get("format"), CALIBRATION_FORMAT, str(path))
        if "metrics" not in stored:
            raise InputError(f"{path} is damaged, or is not a calibration. {advice}")
        try:
            return cls.parse(stored, f"{path} is damaged")
        except InputError as error:
            raise InputError(f"{error} {advice}") from None

    def scores(self, values: Floats) -> Floats:
        """From 0 to 1, for values whose last axis runs over the metrics."""
        low, high = np.array([each.range for each in self.metrics]).T
        signs = np.array([-1.0 if each.lower_is_better else 1.0 for each in self.metrics])
        scores: Floats = expit(self._combiner()(Scaling(low, high, signs)(values)))
        return scores

    def _combiner(self) -> Combiner:
        if not self.trees:
            return WeightedSum(np.array(self.weights), self.offset)
        return Trees(
            np.array([each.metrics for each in self.trees]),
            np.array([each.thresholds for each in self.trees]),
            np.array([each.leaves for each in self.trees]),
            self.offset,
        )


class Meter:
    """One scorer as a metric, which reads alike when calibrating and when auditing."""

    def __init__(self, name: str, source: Source) -> None:
        self.name, self._times = name, source.times
        if source.scorer == "calibrated":
            raise InputError(f"The metric {name!r} is a calibration itself. Give its own metrics.")
        # A function may give any number: its range is frozen later, from what it gave.
        options = {"clip": True} if source.is_function else {}
        own = source.model_copy(update={"options": source.options | options})
        scorer = own.spec(f"the metric {name!r}").built_scorer("")
        if not isinstance(scorer, ReplyScorer):
            raise InputError(
                f"The scorer {source.scorer} does not score a written reply alone, so it cannot "
                f"be the metric {name!r}. Pick one such as chrf, similarity, judge or reward."
            )
        self.scorer, scale = scorer, scorer.scale()
        ends = sorted([scale.low * source.times, scale.high * source.times])
        told = source.options.keys() if source.is_function else {"range", "lower_is_better"}
        self.range = (ends[0], ends[1]) if "range" in told else None
        flipped = scale.lower_is_better != (source.times < 0)
        self.lower_is_better = flipped if "lower_is_better" in told else None
        self._items: dict[int, tuple[Item, Item]] = {}

    def accept(self, suite: Suite) -> None:
        """Validate the items, and keep each beside the form in which this scorer takes it."""
        pairs = zip(suite.items, self.scorer.usable_items(suite), strict=True)
        self._items |= {id(item): (item, own) for item, own in pairs}

    def read(self, replies: Sequence[tuple[Item, Reply]], panel: Panel) -> list[Measurement]:
        if new := [item for item, _ in replies if id(item) not in self._items]:
            self.accept(Suite("the file", new, []))
        own = [(self._items[id(item)][1], reply) for item, reply in replies]
        return [(self._value(each), each.note) for each in self.scorer.outcomes(own, panel)]

    def _value(self, outcome: Outcome) -> float:
        if outcome.score is None:
            return np.nan
        if "unparsed" in outcome.flags:
            return -np.inf
        return self._times * (outcome.score if outcome.raw is None else outcome.raw)


class Calibrated(ReplyScorer):
    """Several metrics, combined as `assay judge calibrate` fitted them to human judgments.

    From 0 to 1: the expected rating, or the chance of being preferred to a middling reply.
    """

    needs_answer = False

    file: Path
    """The `calibration.json`, or its folder."""
    metrics: dict[str, Source] = Field(default_factory=dict)
    """How to compute the metrics that were columns, as in `{"bleu": "bleu", "words":
    "python:FILE.py:FUNCTION"}`. In full, each is `{"scorer": …, "options": {…}, "times": 100}`."""

    @cached_property
    def _path(self) -> Path:
        path = user_path(self.file)
        return path / CALIBRATION_FILE if path.is_dir() else path

    @cached_property
    def _calibration(self) -> Calibration:
        return Calibration.load(self._path)

    @cached_property
    def _meters(self) -> list[Meter]:
        path, metrics = self._path, self._calibration.metrics
        names = [each.name for each in metrics]
        for name in self.metrics.keys() - set(names):
            raise InputError(f"{path} uses no metric named {name!r}. {suggest(name, names)}")
        stored = {x.name: x.source.anchored(path.resolve().parent) for x in metrics if x.source}
        sources = stored | self.metrics
        if unmapped := [name for name in names if name not in sources]:
            example = json.dumps(dict.fromkeys(unmapped, "SCORER"), ensure_ascii=False)
            raise InputError(
                f"{path} does not say how to compute {', '.join(map(repr, unmapped))} for a new "
                "reply. Give each a scorer's name or python:FILE.py:FUNCTION: "
                f"--scorer-option {shlex.quote(f'metrics={example}')}"
            )
        meters = [Meter(name, sources[name]) for name in names]
        for metric, meter in zip(metrics, meters, strict=True):
            _require_same_units(metric, meter)
        return meters

    def check(self, suite: Suite, decoding: Decoding) -> Check:
        for meter in self._meters:
            meter.accept(suite)
        return _CalibratedCheck(self, suite.items, decoding, self._calibration)

    def prepare(self, panel: Panel) -> None:
        for meter in self._meters:
            meter.scorer.prepare(panel)

    def grade_all(self, replies: Sequence[tuple[Item, str]], panel: Panel) -> list[Grade]:
        outcomes = self.outcomes([(item, Reply(text)) for item, text in replies], panel)
        return [Missing(str(each.note)) if each.score is None else each.score for each in outcomes]

    def outcomes(self, replies: Sequence[tuple[Item, Reply]], panel: Panel) -> list[Outcome]:
        rows = list(zip(*(meter.read(replies, panel) for meter in self._meters), strict=True))
        values = np.array([[value for value, _ in row] for row in rows])
        scores = self._calibration.scores(values.reshape(-1, len(self._meters)))
        return list(map(self._combined, (reply for _, reply in replies), rows, scores))

    def _combined(self, reply: Reply, row: Sequence[Measurement], score: float) -> Outcome:
        figures: dict[str, float] = {}
        for metric, (value, note) in zip(self._calibration.metrics, row, strict=True):
            if np.isnan(value):
                return Outcome.of(reply, None, note=f"{metric.name}: {note}")
            if np.isfinite(value):
                outside = not metric.range[0] <= value <= metric.range[1]
                figures |= {metric.name: value, metric.name + _OUTSIDE: float(outside)}
        unparsed = any(np.isinf(value) for value, _ in row)
        return replace(Outcome.of(reply, float(score), unparsed=unparsed), figures=figures)


def _require_same_units(metric: Metric, meter: Meter) -> None:
    """Scores in other units would all be clipped alike, and any candidate would pass."""
    (low, high), own = metric.range, meter.range
    if own and min(high, own[1]) - max(low, own[0]) < (high - low) / 2:
        raise InputError(
            f"The metric {metric.name!r} ran from {low:g} to {high:g} when it was calibrated, and "
            f"its scorer gives {own[0]:g} to {own[1]:g}. Convert the units, as in "
            f'{{"scorer": "chrf", "times": 100}}, or calibrate again with --scorer.'
        )


class _CalibratedCheck(ReplyCheck):
    def __init__(
        self, scorer: Calibrated, items: Sequence[Item], decoding: Decoding, fitted: Calibration
    ) -> None:
        super().__init__(scorer, items, decoding)
        self._calibration = fitted
        # A run compares this on resuming, and so notices that the file has changed.
        self.method += f", calibration {digest(fitted.model_dump())[:8]}"

    def remarks(self, means: Mapping[str, float]) -> list[str]:
        return [
            f"is outside the frozen range of {metric.name!r} ({metric.range[0]:g} to "
            f"{metric.range[1]:g}) in {share:.0%} of its replies, where a change goes unseen. "
            "Check the units, or calibrate on replies like these."
            for metric in self._calibration.metrics
            if (share := means.get(metric.name + _OUTSIDE, 0)) >= _MUCH_OUTSIDE
        ]
