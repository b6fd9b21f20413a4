"""Line up two sides' rows by item, whatever their order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assay.checks.base import Scale
from assay.core.errors import InputError
from assay.core.report import Answer, Example
from assay.core.text import counted, shorten
from assay.data.results.base import Results
from assay.data.table import cell_text, is_blank
from assay.gate.comparing.sources import Pair
from assay.gate.evidence import LONGEST_TEXT, ExampleKind
from assay.gate.scores import Scores
from assay.gate.units import link
from assay.stats.arguments import Floats

Rows = NDArray[np.intp]


@dataclass
class _Side:
    """One model's results by item. `rows` holds a row of each item, or -1 if it is absent."""

    results: Results
    rows: Rows
    means: Floats
    missing: Floats
    has_repeats: bool

    @classmethod
    def of(cls, results: Results, items: Rows, count: int) -> "_Side":
        # Repeats are summed in order of value, so that row order cannot move the last digit.
        repeats = np.bincount(items, minlength=count)
        order = np.argsort(results.scores) if repeats.max() > 1 else np.arange(items.size)
        items, scores = items[order], results.scores[order]
        rows = np.full(count, -1)
        rows[items] = order
        known = np.bincount(items, ~np.isnan(scores), count)
        with np.errstate(invalid="ignore"):
            means = np.bincount(items, np.nan_to_num(scores), count) / known
        return cls(
            results,
            rows,
            np.asarray(means, float),
            1 - known / np.maximum(repeats, 1),
            bool(repeats.max() > 1),
        )

    def keeping(self, kept: NDArray[np.bool_]) -> "_Side":
        return replace(
            self, rows=self.rows[kept], means=self.means[kept], missing=self.missing[kept]
        )

    def text(self, field: str, item: int) -> str:
        cells, row = self.results.fields.get(field), self.rows[item]
        return "" if cells is None or row < 0 else cell_text(cells[row])


class Paired:
    """The items of either side, in the order of their ids."""

    def __init__(self, pair: Pair, *, common: bool) -> None:
        self.notes: list[str] = []
        count, numbers = _number_items([each.ids for each in pair])
        sides = [_Side.of(each, items, count) for each, items in zip(pair, numbers, strict=True)]
        self.sides = dict(zip(("baseline", "candidate"), sides, strict=True))
        for side, items in zip(sides, numbers, strict=True):
            _check_repeats(side, items)
        if any(side.has_repeats for side in sides):
            sizes = " and ".join(f"{len(each.ids):,}" for each in pair)
            self.notes.append(f"Repeats were averaged: {sizes} rows make {counted(count, 'item')}.")
        self._check_overlap(common=common)
        self._check_content()
        if common:
            kept = (sides[0].missing == 0) & (sides[1].missing == 0)
            if not kept.any():
                raise InputError(f"No item of {pair[0].name} has a score on both sides.")
            self.sides = {role: side.keeping(kept) for role, side in self.sides.items()}
            self.left_out = int(count - kept.sum())
        else:
            self.left_out = 0

    def __len__(self) -> int:
        return len(self.sides["baseline"].rows)

    def id(self, item: int) -> str:
        side = next(side for side in self.sides.values() if side.rows[item] >= 0)
        return side.results.ids[int(side.rows[item])]

    def _check_overlap(self, *, common: bool) -> None:
        present = {role: side.rows >= 0 for role, side in self.sides.items()}
        both = present["baseline"] & present["candidate"]

        def some(items: Rows) -> str:
            return ", ".join(repr(shorten(self.id(item), 40)) for item in items[:3])

        lone = [
            f"{counted(len(items), 'item')} only in the {role} (such as {some(items)})"
            for role, has in present.items()
            if len(items := np.flatnonzero(has & ~both))
        ]
        if not both.any() or (2 * both.sum() < len(self) and not common):
            fix = " To compare those that both have, pass --common." if both.any() else ""
            raise InputError(
                f"The two sides ran different items: {int(both.sum()):,} shared, "
                f"{' and '.join(lone)}. "
                f"Run both on one suite, or name the id column with --column id=NAME.{fix}"
            )
        if lone and not common:
            self.notes.append(
                f"Missing from one side, and so counted as errors: {' and '.join(lone)}."
            )

    def _check_content(self) -> None:
        one, other = self.sides.values()
        shared = one.results.fields.keys() & other.results.fields.keys()
        if one.results.format != other.results.format:
            # Tools wrap prompts differently, but a target is a target.
            shared &= {"answer"}
        both = np.flatnonzero((one.rows >= 0) & (other.rows >= 0)).tolist()
        for field in ["content"] if "content" in shared else sorted(shared & {"prompt", "answer"}):
            differing = [at for at in both if _differ(one.text(field, at), other.text(field, at))]
            if differing:
                examples = "; ".join(self._difference(item) for item in differing[:3])
                fix = (
                    f" If the {field} may differ, pass --column {field}="
                    if field != "content"
                    else ""
                )
                raise InputError(
                    f"In {one.results.name}, "
                    f"{counted(len(differing), 'id stands', 'ids stand')} for "
                    f"different items or targets on the two sides: {examples}. Run both on one "
                    f"version of the suite.{fix}"
                )

    def _difference(self, item: int) -> str:
        for field in ("answer", "prompt"):
            texts = [side.text(field, item) for side in self.sides.values()]
            if _differ(*texts):
                quoted = " against ".join(repr(shorten(text, 60)) for text in texts)
                return f"id {shorten(self.id(item), 40)} has the {field} {quoted}"
        return f"id {shorten(self.id(item), 40)}"

    def cells(self, name: str, *, is_field: bool = False) -> list[Any] | None:
        """A column by item, from whichever side has it."""
        merged: list[Any] | None = None
        for side in reversed(self.sides.values()):
            cells = (side.results.fields if is_field else side.results.columns).get(name)
            if cells is not None:
                earlier = merged or [None] * len(self)
                rows = side.rows.tolist()
                merged = [
                    cells[r] if r >= 0 and not is_blank(cells[r]) else old
                    for r, old in zip(rows, earlier, strict=True)
                ]
        return merged

    def scores(self, scale: Scale) -> Scores:
        inputs = self.cells("input", is_field=True) or self.cells("prompt", is_field=True)
        labelings = [
            [cell_text(cell).strip() or None for cell in cells]
            for cells in (inputs, self.cells("group", is_field=True))
            if cells
        ]
        units = link(len(self), *labelings) if labelings else np.arange(len(self))
        if (count := int(units.max()) + 1) < len(self):
            self.notes.append(
                f"Rows that share a group or an input count as one: {len(self):,} rows make "
                f"{counted(count, 'independent item')}. If the inputs differ in ways that the "
                "prompt doesn't show, pass --column prompt="
            )
        means = {role: side.means for role, side in self.sides.items()}
        return Scores(
            means, units, scale, {role: side.missing for role, side in self.sides.items()}
        )

    def example(self, item: int, kind: ExampleKind) -> Example:
        def first(field: str) -> str:
            texts = (side.text(field, item) for side in self.sides.values())
            return shorten(next(filter(None, texts), ""), LONGEST_TEXT)

        answers = {}
        for role, side in self.sides.items():
            failed = bool(np.isnan(side.means[item]))
            cause = "absent" if side.rows[item] < 0 else shorten(side.text("error", item), 300)
            answers[role] = Answer(
                text=shorten(side.text("reply", item), LONGEST_TEXT),
                score=None if failed else side.means[item],
                note=cause or None if failed else None,
            )
        name, prompt = self.id(item), first("prompt")
        label = "" if name == prompt.strip() else shorten(name)
        return Example(
            id=label, kind=kind, prompt=prompt, expected=first("answer") or None, answers=answers
        )


def _differ(one: str, other: str) -> bool:
    return one != other and bool(one and other) and one.split() != other.split()


def _number_items(ids: Sequence[Sequence[str]]) -> tuple[int, list[Rows]]:
    """Each row's rank among the distinct ids."""
    import pyarrow
    from pyarrow import compute

    joined = pyarrow.concat_arrays([pyarrow.array(each, pyarrow.large_string()) for each in ids])
    ranks = compute.rank(joined, tiebreaker="dense").to_numpy().astype(np.intp) - 1
    return int(ranks.max()) + 1, np.split(ranks, [len(ids[0])])


def _check_repeats(side: _Side, items: Rows) -> None:
    """Rows with one id are averaged, so they must be the same item."""
    results = side.results
    if not side.has_repeats:
        return
    for field in ("prompt", "answer", "group") if results.format == "table" else ():
        cells = results.fields.get(field, ())
        for row, cell in enumerate(cells):
            if _differ(cell_text(cell), other := side.text(field, items[row])):
                raise InputError(
                    f"In {results.source}, the id {shorten(results.ids[row])!r} "
                    f"stands for different items: its {field} is "
                    f"{shorten(cell_text(cell), 60)!r} and {shorten(other, 60)!r}. "
                    "Make ids unique, or name another column: --column id=NAME"
                )
