"""Which of a model's outputs is which of a suite's classes."""

import re
from collections.abc import Collection, Mapping, Sequence

from assay.core.errors import InputError, suggest
from assay.core.text import shorten
from assay.data.item import Item
from assay.data.table import CLASS_NAME
from assay.models.class_scores import ALL_KEPT
from assay.models.classifying import plain

_IN_ORDER = (
    "Label the items with their outputs' numbers, from 0, or in an audit name the outputs in "
    "order: --scorer-option 'labels=[NAME, ...]'"
)


def as_numbers(names: Collection[str]) -> dict[str, int] | None:
    """If every one is a whole number. A table's column with gaps is often saved as 1.0, 2.0."""
    found = {each: re.fullmatch(r"([0-9]{1,9})(\.0+)?", each) for each in names}
    numbers = {each: int(match[1]) for each, match in found.items() if match}
    return numbers if len(numbers) == len(found) else None


def in_order(classes: Collection[str]) -> list[str]:
    """Numbers are in their own order, and names are sorted."""
    numbers = as_numbers(classes)
    return sorted(sorted(classes), key=numbers.__getitem__) if numbers else sorted(classes)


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
    if numbers := as_numbers(classes):
        if labels:
            _require_output(max(numbers.values()), len(labels), model)
        return numbers
    if has_names(labels):
        missing = min(set(classes) - found.keys())
        raise InputError(f"{model} has no label {shorten(missing)!r}. {suggest(missing, labels)}")
    require_count(len(labels) or len(classes), classes, model)
    return {each: at for at, each in enumerate(sorted(classes))}


def _require_output(highest: int, outputs: int, model: str) -> None:
    if highest >= outputs:
        raise InputError(
            f"A label is {highest}, and {model} has outputs 0 to {outputs - 1}. {_IN_ORDER}"
        )


def assumed(classes: Collection[str], labels: Sequence[str]) -> str | None:
    """What `positions` takes on trust, as a note for the report."""
    numbers = as_numbers(classes)
    if has_names(labels):
        if not numbers or names_all(classes, labels):
            return None
        first = ", ".join(f"{x} as {shorten(labels[numbers[x]])!r}" for x in in_order(classes)[:3])
        return f"Numbered labels were taken as the model's outputs, such as {first}."
    if not numbers:
        return "Outputs without names were taken as the classes in sorted order."
    if sorted(classes) != in_order(classes):
        return (
            "Label N was taken as output N. A model that was trained on folders sorted as text, "
            "as by ImageFolder, has 10 before 2."
        )
    return None


def names_all(classes: Collection[str], labels: Sequence[str]) -> bool:
    return has_names(labels) and len(by_name(classes, labels)) == len(classes)


def renumbered(labels: Sequence[str], items: Sequence[Item]) -> list[str]:
    """A model's labels as the items number them, where their data set names its numbers."""
    numbers = {x.row[CLASS_NAME]: x.answer_cell for x in items if x.row.get(CLASS_NAME)}
    if not (numbers and names_all(numbers, labels)):
        return list(labels)
    places = {at: numbers[name] for name, at in by_name(numbers, labels).items()}
    return [places.get(at, label) for at, label in enumerate(labels)]


def require_count(outputs: int, classes: Collection[str], model: str) -> None:
    if outputs != len(classes):
        raise InputError(
            f"{model} has {outputs:,} outputs without names, and the items have {len(classes):,} "
            f"classes. {_IN_ORDER}"
        )


def require_alike(classes: Collection[str], labels: Mapping[str, Sequence[str]]) -> None:
    """Where outputs are matched by position, the models must mean the same by it."""
    named = {model: own for model, own in labels.items() if has_names(own)}
    if all(names_all(classes, own) for own in named.values()):
        if len(named) in (0, len(labels)):
            return
        if numbers := as_numbers(classes):
            if all(by_name(classes, own) == numbers for own in named.values()):
                return
            named["the labels as positions"] = ["0", "1", "2", "..."]
        else:
            named["the classes' sorted order"] = sorted(classes)
    if len({tuple(map(plain, own)) for own in named.values()}) > 1:
        listed = "; ".join(f"{x}: {shorten(', '.join(own))}" for x, own in named.items())
        raise InputError(
            f"The labels differ, so an output's number is ambiguous ({listed}). Give both models "
            "the items' labels by name, or pass --scorer-option 'labels=[NAME, ...]'"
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
        self._numbered, self._assumed = bool(as_numbers(classes)), assumed(classes, self._labels)
        self.note: str | None = None
        """What was taken on trust, once any output has been matched by its place."""

    def chances(self, labels: Mapping[str, float]) -> dict[str, float]:
        places = self._own or _places(labels)
        if not places or self._are_classes(labels):
            found = {self._named.get(plain(x), x): chance for x, chance in labels.items()}
            if len(found) > 1 and found.keys().isdisjoint(self._classes):
                raise InputError(
                    f"{self._model} gives labels such as {shorten(min(found))!r}, and the items "
                    f"have {shorten(min(self._classes))!r}. Name them alike."
                )
            return found
        if not self._own and len(places) > 1 and 0 in places.values():
            self._require_fit(max(places.values()) + 1, len(places))
        self.note = self._assumed
        return {self._at.get(places[x], f"({x})"): chance for x, chance in labels.items()}

    def _are_classes(self, labels: Collection[str]) -> bool:
        """Among names such as 2, 10 and King, a function's "2" is that class, and no place."""
        return not (self._labels or self._numbered) and all(plain(x) in self._named for x in labels)

    def _require_fit(self, outputs: int, listed: int) -> None:
        """A reply may list only the likeliest outputs, so a mere gap proves nothing."""
        if listed < outputs <= ALL_KEPT:
            return
        if self._labels:
            if outputs != len(self._labels):
                raise InputError(
                    f"{self._model} has {outputs} outputs, not {len(self._labels)}. Name each."
                )
        elif not self._numbered:
            require_count(outputs, self._classes, self._model)
        elif 0 not in self._at:
            _require_output(max(self._at), outputs, self._model)


def _places(labels: Collection[str]) -> dict[str, int] | None:
    """`LABEL_3` is what a pipeline calls an output without a name."""
    bare = {each: each.removeprefix("LABEL_") for each in labels}
    numbers = as_numbers(bare.values())
    return numbers and {each: numbers[own] for each, own in bare.items()}
