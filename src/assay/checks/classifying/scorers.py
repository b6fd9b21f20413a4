"""Accuracy, calibration, and accuracy under perturbation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
from pydantic import Field, field_validator

from assay.checks.base import Check, Decoding, Outcome, Panel, Scale, Scorer, Trial, require
from assay.checks.classifying import perturbing
from assay.checks.classifying.labels import Matching, names_all, renumbered, require_alike
from assay.core.errors import InputError, require_extra
from assay.core.messages import images_in, last_text
from assay.core.report import Curve, Finding
from assay.core.text import digest
from assay.data.suite import Suite
from assay.data.table import CLASS_NAME, Table, class_column, plain_name
from assay.models.classifying import plain
from assay.models.requests import Classify, Reply

_OTHER_NAMES = {
    "label": ("class", "labels", "category", "class_name", "y"),
    "image": ("file_name", "filename", "file", "path", "filepath"),
    "text": ("sentence", "review", "content"),
}
_USUAL_LABELS = {"label", "answer", "target"}
_USUAL_INPUTS = {"image", "image_path", "img", "text", "prompt", "input"}
_BINS = 10


class Accuracy(Scorer):
    """Whether a classifier's likeliest label is right. A class that is shown to have got worse
    fails it too."""

    needs_prompt = False
    known_columns = tuple(name for names in _OTHER_NAMES.values() for name in names)

    labels: list[str] = Field(default_factory=list)
    """The name of each output, in order. Default: the model's own, or else the sorted classes."""

    @classmethod
    def arranged(cls, table: Table) -> Table:
        names = {plain_name(each): each for each in table.columns}
        for role, others in _OTHER_NAMES.items():
            found = [names[each] for each in others if each in names]
            usual = _USUAL_LABELS if role == "label" else _USUAL_INPUTS
            if len(found) == 1 and names.keys().isdisjoint(usual):
                table.columns = {**table.columns, role: table.columns[found[0]]}
        if classes := class_column(table.class_names, table.columns):
            table.columns[CLASS_NAME] = classes
        return table

    def check(self, suite: Suite, decoding: Decoding) -> Check:
        return AccuracyCheck(suite, self.labels)


class Classification(Accuracy):
    """All of `accuracy`, `calibration` and `perturbed`. The default for classifiers."""


class Calibration(Accuracy):
    """Half of a classifier's Brier score, which rises if it is too sure or too unsure."""

    def check(self, suite: Suite, decoding: Decoding) -> Check:
        return CalibrationCheck(suite, self.labels)


class Perturbed(Accuracy):
    """A classifier's accuracy after one random everyday change to each item."""

    changes: list[perturbing.Kind] = Field(default_factory=list)
    """Of `noise`, `blur`, `jpeg`, `dim` and `shift`, or `typos` and `case`. Default: all."""
    strength: float = Field(1, gt=0, le=10)
    """How large a change is."""

    @field_validator("changes", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    def check(self, suite: Suite, decoding: Decoding) -> Check:
        return PerturbedCheck(suite, self)


def classes_of(suite: Suite) -> dict[str, str]:
    """From each spelling of a label to its first. Every item has one, and at most one image."""
    first: dict[str, str] = {}
    pictured = bool(images_in(suite.items[0].messages))
    for item in suite.items:
        if not item.answers:
            raise InputError(
                f"{item.place} has no label. Fill it in, put each class in a folder of its own, or "
                "name the column: --column answer=NAME"
            )
        if len(images_in(item.messages)) != pictured:
            raise InputError(f"{item.place}: give every row one image, or none of them any.")
    return {x: first.setdefault(plain(x), x) for item in suite.items for x in item.answers}


class _Labelling(Check):
    method = "the likeliest label"

    def __init__(self, suite: Suite, labels: Sequence[str]) -> None:
        self.items, self._labels, self.classes = suite.items, labels, classes_of(suite)
        self._matchings: dict[str, Matching] = {}

    def prepare(self, panel: Panel) -> None:
        models, classes = panel.models, set(self.classes.values())
        require(list(models.values()), "classify", "classify")
        for model in (each for each in models.values() if len(each.labels()) == 1):
            raise InputError(f"{model.name} has one output, as a reward model has. Pick a scorer.")
        own = {role: renumbered(model.labels(), self.items) for role, model in models.items()}
        named = {role: names_all(classes, each) for role, each in own.items()}
        for role, model in models.items():
            # Names that were given for the model that lacks them must not reorder the other's.
            given = [] if named[role] and not all(named.values()) else self._labels
            self._matchings[role] = Matching(
                classes, model.labels(), given or own[role], model.name
            )
        if not self._labels:
            unsettled = {x: y for x, y in own.items() if y == models[x].labels()}
            require_alike(classes, {f"the {role}": each for role, each in unsettled.items()})

    def opening_request(self, trial: Trial) -> Classify:
        images = images_in(trial.item.messages)
        return Classify(last_text(trial.item.messages), image=images[0] if images else None)

    def request(self, trial: Trial) -> Classify:
        return self.opening_request(trial)

    def score(self, trials: Sequence[Trial], panel: Panel) -> dict[str, list[Outcome]]:
        return {
            role: [self._outcome(role, *each) for each in zip(trials, replies, strict=True)]
            for role, replies in panel.ask(list(map(self.request, trials))).items()
        }

    def _outcome(self, role: str, trial: Trial, reply: Reply) -> Outcome:
        if not reply.labels:
            return Outcome.of(reply, None)
        chances = self._matchings[role].chances(reply.labels)
        right, best = (
            {self.classes[x] for x in trial.item.answers},
            max(chances, key=chances.__getitem__),
        )
        score, figures = self.measured(trial, chances, best, right)
        text = f"{best} ({chances[best]:.2f})"
        return Outcome(score, text, output=digest(chances), figures=figures)

    def measured(
        self, trial: Trial, chances: Mapping[str, float], best: str, right: set[str]
    ) -> tuple[float, dict[str, float]]:
        return float(best in right), {}

    def describe(
        self, finding: Finding, outcomes: Mapping[str, Sequence[Outcome]], panel: Panel | None
    ) -> list[str]:
        finding.notes.extend(dict.fromkeys(x.note for x in self._matchings.values() if x.note))
        return []


class AccuracyCheck(_Labelling):
    uses_all_items = True


class CalibrationCheck(_Labelling):
    scale = Scale(lower_is_better=True, tolerance=0.02)
    method = "half of the Brier score"
    uses_all_items = True
    usual_flips = 0.05

    def measured(
        self, trial: Trial, chances: Mapping[str, float], best: str, right: set[str]
    ) -> tuple[float, dict[str, float]]:
        missed = 1 - min(sum(chances.get(each, 0) for each in right), 1)
        brier = missed**2 + sum(chance**2 for x, chance in chances.items() if x not in right)
        return min(brier / 2, 1), {"confidence": chances[best], "accuracy": float(best in right)}

    def describe(
        self, finding: Finding, outcomes: Mapping[str, Sequence[Outcome]], panel: Panel | None
    ) -> list[str]:
        lines = {}
        for role, own in outcomes.items():
            pairs = [(x.figures["confidence"], x.figures["accuracy"]) for x in own if x.figures]
            if pairs:
                lines[role], error = reliability(*np.array(pairs).T)
                finding.details[f"{role} calibration error"] = error
            if pairs and all(sure == 1 for sure, _ in pairs):
                finding.notes.append(f"The {role} is always certain, so this is its error rate.")
        finding.curves.append(
            Curve(
                title="Accuracy by confidence",
                across="confidence",
                lines=lines | {"calibrated": [(0.0, 0.0), (1.0, 1.0)]},
                caption="In ten bins of equal size. Below the diagonal, a model is too sure.",
            )
        )
        return []


def reliability(confidence: Any, right: Any) -> tuple[list[tuple[float, float]], float]:
    """Each bin's confidence and accuracy, and the expected calibration error."""
    edges = np.quantile(confidence, np.linspace(0, 1, _BINS + 1)[1:-1])
    places = np.searchsorted(edges, confidence)
    bins = [places == each for each in np.unique(places)]
    points = [(float(confidence[x].mean()), float(right[x].mean())) for x in bins]
    return points, float(sum(x.mean() * abs(a - b) for x, (a, b) in zip(bins, points, strict=True)))


class PerturbedCheck(_Labelling):
    def __init__(self, suite: Suite, options: Perturbed) -> None:
        super().__init__(suite, options.labels)
        pictured = images_in(suite.items[0].messages)
        require_extra("vision", "Changing an image", *["PIL"] * bool(pictured))
        suited = perturbing.FOR_IMAGES if pictured else perturbing.FOR_TEXTS
        self._kinds, self._strength = options.changes or suited, options.strength
        for kind in (each for each in self._kinds if each not in suited):
            raise InputError(f"These items cannot take {kind}. Pick among {', '.join(suited)}.")
        self.method = f"the likeliest label, after {' or '.join(self._kinds)}"

    def request(self, trial: Trial) -> Classify:
        usual, rng = self.opening_request(trial), Random(trial.seed)
        how = rng.choice(self._kinds), self._strength, rng
        if usual.image:
            return replace(usual, image=perturbing.changed_image(usual.image, *how))
        return replace(usual, text=perturbing.changed_text(usual.text, *how))

    def measured(
        self, trial: Trial, chances: Mapping[str, float], best: str, right: set[str]
    ) -> tuple[float, dict[str, float]]:
        score = float(best in right)
        return score, {f"after {Random(trial.seed).choice(self._kinds)}": score}
