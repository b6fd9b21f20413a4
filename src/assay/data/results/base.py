"""What every reader of results produces."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assay.core.errors import InputError, suggest
from assay.core.text import shorten
from assay.data.limits import MAX_SCORE
from assay.data.numbers import DecimalMark
from assay.data.table import cell_text, plain_name


@dataclass(frozen=True)
class Reading:
    """The user's say in how results are read."""

    metrics: Sequence[str] = ()
    models: Sequence[str] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    decimal: DecimalMark | None = None
    range: tuple[float, float] | None = None


@dataclass
class Results:
    """One model's scores on one metric. An id that repeats marks repeats of one item."""

    source: str
    model: str
    metric: tuple[str, ...]
    """From general to particular, such as task and metric."""
    ids: Sequence[str]
    scores: NDArray[np.float64]
    """NaN for an error."""
    fields: dict[str, Sequence[Any]] = field(default_factory=dict)
    """Any of `prompt`, `answer`, `reply`, `error`, `group`; `content`, which is equal for the
    same item in two files of one format; and `input`, which is equal for identical inputs."""
    columns: dict[str, Sequence[Any]] = field(default_factory=dict)
    """Other facts about each row, to slice by."""
    format: str = "table"
    identified: bool = True
    """False where `ids` only number the rows."""
    in_percent: bool = False
    lower_is_better: bool | None = None
    scale: dict[str, Any] | None = None
    """For an assay run: its scale, and what it measures."""
    stopped_early: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return "/".join(self.metric)

    def apply_columns(self, columns: Mapping[str, str]) -> None:
        """A log's roles are fixed, but any of its facts may serve as the group."""
        for role, column in columns.items():
            if role != "group":
                raise InputError(
                    f"{self.source} is {self.format}, so only --column group=NAME applies."
                )
            if column:
                self.fields["group"] = self.columns[self._column_named(column)]

    def _column_named(self, name: str) -> str:
        for column in self.columns:
            if plain_name(column) == plain_name(name):
                return column
        advice = suggest(name, self.columns) if self.columns else "It has no other columns."
        raise InputError(f"{self.source} has no column {name!r}. {advice}")


class Collector:
    """Sorts a log's rows by model and metric."""

    def __init__(self, source: object, format: str) -> None:
        self._source = str(source)
        self._format = format
        self._rows: dict[tuple[str, tuple[str, ...]], list[dict[str, Any]]] = defaultdict(list)

    def add(
        self,
        model: str,
        metric: tuple[str, ...],
        id: object,
        score: float | None,
        facts: object,
        **fields: Any,
    ) -> None:
        # A log may hold any JSON in place of a score or a name.
        score = None if score is None else float(score)
        if abs(score or 0) > MAX_SCORE:
            raise InputError(
                f"{self._source}: the score of {shorten(cell_text(id))} is infinite or vast. "
                "Have the scorer return a number."
            )
        known = facts.items() if isinstance(facts, dict) else ()
        simple = {name: each for name, each in known if not isinstance(each, dict | list)}
        row = {"id": cell_text(id), "score": score, "facts": simple, "fields": fields}
        self._rows[cell_text(model), tuple(map(cell_text, metric))].append(row)

    def results(self) -> list[Results]:
        def gathered(rows: list[dict[str, Any]], part: str) -> dict[str, Sequence[Any]]:
            names = dict.fromkeys(name for row in rows for name in row[part])
            return {name: [row[part].get(name) for row in rows] for name in names}

        if not self._rows:
            raise InputError(
                f"{self._source} holds no per-item scores. Log samples, and score them."
            )
        return [
            Results(
                self._source,
                model,
                metric,
                [row["id"] for row in rows],
                np.array([row["score"] for row in rows], float),
                gathered(rows, "fields"),
                gathered(rows, "facts"),
                self._format,
            )
            for (model, metric), rows in self._rows.items()
        ]


@contextmanager
def understood_as(path: Path, what: str) -> Iterator[None]:
    """Name the file when it lacks the structure that its tool writes."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        reason = (
            "is not valid JSON" if isinstance(error, json.JSONDecodeError) else "has changed shape"
        )
        raise InputError(
            f"{path} looks like {what}, but {reason} ({type(error).__name__}: "
            f"{shorten(str(error))}). Write it again, or export the scores as a table."
        ) from None
