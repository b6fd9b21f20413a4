"""Which of a model's outputs is which of a suite's classes."""

import re
from collections.abc import Collection, Mapping, Sequence

from assay.core.errors import InputError, suggest
from assay.core.text import shorten
from assay.models.classifying import plain

_IN_ORDER = "Name the outputs in order: --scorer-option 'labels=[NAME, ...]'"


def has_names(labels: Sequence[str]) -> bool:
    return not all(re.fullmatch(rf"(LABEL_)?{at}", each) for at, each in enumerate(labels))


def by_name(classes: Collection[str], labels: Sequence[str]) -> dict[str, int]:
    """The position of each class that is a label, or one of its names, as in "tabby, tabby cat"."""
    parts = {plain(x): at for at, each in reversed([*enumerate(labels)]) for x in each.split(",")}
    known = parts | {plain(each): at for at, each in enumerate(labels)}
    return {each: known[plain(each)] for each in classes if plain(each) in known}


def positions(classes: Collection[str], labels: Sequence[str], model: str) -> dict[str, int]:
    """Each class's output. Without `labels`, the model's are unknown."""
    found = by_name(classes, labels) if has_names(labels) else {}
    if len(found) == len(classes):
        return found
    if all(re.fullmatch("[0-9]{1,9}", each) for each in classes):
        if labels and (highest := max(map(int, classes))) >= len(labels):
            raise InputError(
                f"A label is {highest}, and {model} has outputs 0 to {len(labels) - 1}. Number the "
                "labels from 0, or name them as it does."
            )
        return {each: int(each) for each in classes}
    if has_names(labels):
        missing = min(set(classes) - found.keys())
        raise InputError(f"{model} has no label {shorten(missing)!r}. {suggest(missing, labels)}")
    require_count(len(labels) or len(classes), classes, model)
    return {each: at for at, each in enumerate(sorted(classes))}


def require_count(outputs: int, classes: Collection[str], model: str) -> None:
    if outputs != len(classes):
        raise InputError(
            f"{model} has {outputs:,} outputs without names, and the items have {len(classes):,} "
            f"classes. {_IN_ORDER}"
        )


def require_alike(classes: Collection[str], labels: Mapping[str, Sequence[str]]) -> None:
    """Where outputs are matched by position, the models must mean the same by it."""
    named = {model: own for model, own in labels.items() if has_names(own)}
    if all(len(by_name(classes, own)) == len(classes) for own in named.values()):
        if len(named) in (0, len(labels)) or all(x.isdecimal() for x in classes):
            return
        named["the classes' sorted order"] = sorted(classes)
    if len({tuple(map(plain, own)) for own in named.values()}) > 1:
        listed = "; ".join(f"{x}: {shorten(', '.join(own))}" for x, own in named.items())
        raise InputError(
            f"The labels differ, so an output's number is ambiguous ({listed}). Give both models "
            "the items' labels, by name."
        )


class Matching:
    """For one model: from its replies' labels to the suite's classes."""

    def __init__(
        self, classes: Collection[str], own: Sequence[str], given: Sequence[str], model: str
    ) -> None:
        if given and own and len(given) != len(own):
            raise InputError(f"{model} has {len(own)} outputs, not {len(given)}. Name each.")
        self._classes, self._model = classes, model
        self._labels = given or own
        self._own = {label: at for at, label in enumerate(own)}
        self._named = {plain(each): each for each in classes}
        self._at = {at: x for x, at in positions(classes, self._labels, model).items()}
        self.sorted = False
        """Whether any output was taken for a class by the classes' sorted order."""

    def chances(self, labels: Mapping[str, float]) -> dict[str, float]:
        numbered = not self._own and all(re.fullmatch("[0-9]{1,9}", each) for each in labels)
        if not (self._own or numbered):
            found = {self._named.get(plain(x), x): chance for x, chance in labels.items()}
            if len(found) > 1 and found.keys().isdisjoint(self._classes):
                raise InputError(
                    f"{self._model} gives labels such as {shorten(min(found))!r}, and the items "
                    f"have {shorten(min(self._classes))!r}. Name them alike."
                )
            return found
        if not has_names(self._labels) and not all(x.isdecimal() for x in self._classes):
            self.sorted = True
            if "0" in labels and len(labels) > 1 and len(self._classes) <= 100:
                require_count(len(labels), self._classes, self._model)
        places = {x: self._own[x] if self._own else int(x) for x in labels}
        return {self._at.get(places[x], f"({x})"): chance for x, chance in labels.items()}
