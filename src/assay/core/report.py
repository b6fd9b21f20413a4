"""What every command returns. `report.json` is exactly this."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from assay.core.errors import InputError, require_format
from assay.core.verdict import Verdict

REPORT_FORMAT = 1


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True)


class Guarantee(_Record):
    """What kind of statement a finding is, and what it assumes."""

    kind: Literal["proof", "finite-sample", "large-sample", "estimate"]
    method: str | None = None
    assumes: list[str] = Field(default_factory=list)


class TracePoint(_Record):
    """The estimate and its interval after some number of items."""

    items: int
    value: float
    interval: tuple[float, float] | None = None


class Slice(_Record):
    """Mean scores of the rows that share a value in one column. It carries no guarantee."""

    column: str
    label: str
    rows: int
    scores: dict[str, float]


class Answer(_Record):
    """What one model made of one item."""

    text: str = ""
    score: float | None = None
    note: str | None = None


class Example(_Record):
    """One item with each model's answer."""

    id: str
    kind: Literal["worse", "better", "error", "low"]
    prompt: str = ""
    images: list[Annotated[str, Field(pattern="^data:image/")]] | None = None
    """Thumbnails of the prompt's images."""
    expected: str | None = None
    answers: dict[str, Answer]


class Curve(_Record):
    """Lines that share two axes."""

    title: str
    across: str = "step"
    caption: str = ""
    lines: dict[str, list[tuple[float, float]]]
    logarithmic: Literal["across", "up", "both"] | None = None
    """Which axes are. Points that are not positive on such an axis are not drawn."""


class Picture(_Record):
    """An image that is held in the report."""

    title: str
    url: Annotated[str, Field(pattern="^data:image/")]
    caption: str = ""


class Figures(_Record):
    """A small table."""

    title: str
    columns: list[str]
    rows: list[list[int | float | str | None]]
    caption: str = ""


class HeatMap(_Record):
    """A value for each cell of a grid. Rows and columns are counted from 0."""

    title: str
    down: str
    across: str
    values: list[list[float]]
    marked: list[tuple[int, int]] = Field(default_factory=list)
    """The row and column of each cell that is outlined."""
    caption: str = ""


class Passage(_Record):
    """A text in pieces, each with a weight from -1 to 1 that it is shaded by."""

    label: str = ""
    pieces: list[tuple[str, float]]


class Exhibit(_Record):
    """Shaded passages that show one thing."""

    title: str
    summary: str = ""
    histogram: list[int] = Field(default_factory=list)
    """Counts in equal bins, from 0 to the largest value."""
    passages: list[Passage]


class Suspect(_Record):
    """A training row that may have caused a regression."""

    row: int
    """Counted from 0, as in `Finding.rows`."""
    place: str
    score: float
    prompt: str
    reply: str
    rejected: str | None = None


class SuspectGroup(_Record):
    """Suspects that teach the same thing, and the changed answers that they best account for."""

    size: int
    alike: bool = True
    """False for the suspects that fit no group."""
    shared_words: list[str] = Field(default_factory=list)
    suspects: list[Suspect]
    examples: list[Example] = Field(default_factory=list)


Cause = Literal["confirmed", "not these rows", "undecided", "unconfirmed"]


class Finding(_Record):
    """One check's result, or one figure. Fields that don't apply are `None`."""

    name: str
    verdict: Verdict | None = None
    summary: str = ""
    items: int | None = None
    """Independent units that the figures rest on."""
    errors: int | None = None
    """Units in which a score is missing."""
    baseline: float | None = None
    candidate: float | None = None
    change: float | None = None
    """Candidate minus baseline, in the score's units."""
    value: float | None = None
    interval: tuple[float, float] | None = None
    """Around `change`, or around `value` where there is one figure."""
    level: float | None = None
    tolerance: float | None = None
    lower_is_better: bool | None = None
    guarantee: Guarantee | None = None
    notes: list[str] = Field(default_factory=list)
    details: dict[str, int | float | str] = Field(default_factory=dict)
    trace: list[TracePoint] = Field(default_factory=list)
    alarm_at: float | None = None
    """For a watch: the value in `trace` that raises the alarm."""
    distribution: list[Slice] = Field(default_factory=list)
    """For a watch: each model's share of scores in each band."""
    slices: list[Slice] = Field(default_factory=list)
    examples: list[Example] = Field(default_factory=list)
    rows: list[int] | None = None
    """Training rows, counted from 0, most suspect first. The first `details["suspects"]` are
    the suspects."""
    cause: Cause | None = None
    """What retraining showed about the suspects."""
    groups: list[SuspectGroup] = Field(default_factory=list)
    curves: list[Curve] = Field(default_factory=list)
    tables: list[Figures] = Field(default_factory=list)
    pictures: list[Picture] = Field(default_factory=list)
    heat_maps: list[HeatMap] = Field(default_factory=list)
    exhibits: list[Exhibit] = Field(default_factory=list)
    witness: list[dict[str, int | float | str | None]] | None = None
    """Inputs that refute a property, from feature to value. `None` is a missing value."""

    @property
    def boundary(self) -> float | None:
        """The change beyond which the candidate counts as worse."""
        if self.tolerance is None or self.alarm_at is not None:
            return None
        return self.tolerance if self.lower_is_better else -self.tolerance


class Report(_Record):
    """A command's findings, with the verdict over all of them where there is one."""

    format: int = REPORT_FORMAT
    command: str = "audit"
    verdict: Verdict | None = None
    alpha: float | None = None
    summary: str = ""
    warnings: list[str] = Field(default_factory=list)
    findings: list[Finding]
    models: dict[str, dict[str, Any]] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps(self.model_dump(mode="json", exclude_none=True), indent=2) + "\n"

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a `report.json`."""
        try:
            stored = json.loads(Path(path).read_bytes())
            version = stored.get("format") if isinstance(stored, dict) else None
            require_format(version, REPORT_FORMAT, str(path))
            return cls.model_validate(stored)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        except InputError:
            raise
        except (ValueError, RecursionError):
            raise InputError(
                f"{path} is damaged, or is not an assay report. Give a run's folder or its "
                "report.json."
            ) from None
