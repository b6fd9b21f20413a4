"""What the gate needs from a check, and what it offers one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from assay.core.errors import InputError
from assay.core.messages import Messages, images_in
from assay.core.options import Options
from assay.core.report import Finding
from assay.core.text import digest
from assay.data.item import Item
from assay.data.reader import TableSource
from assay.data.suite import Suite
from assay.data.table import Table, plain_name
from assay.models.base import Ability, Model
from assay.models.requests import Generate, Reply, Request, turns_of
from assay.models.spec import ModelSpec


@dataclass(frozen=True)
class Scale:
    """A score's range and direction, fixed before anything is scored."""

    low: float = 0.0
    high: float = 1.0
    lower_is_better: bool = False
    clip_change: float | None = None
    """For an unbounded score: each item's change is clipped to plus or minus this."""
    tolerance: float | None = None
    """The default, where it is not the usual share of the range."""
    guessing: float | None = None
    """The mean score of a model that answers at random."""

    @property
    def largest_change(self) -> float:
        return self.clip_change or self.high - self.low

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.high - self.low)

    def excludes(self, scores: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which scores are out of range, by more than sums of floats can overshoot."""
        slack = 1e-9 * self.largest_change
        return (scores < self.low - slack) | (scores > self.high + slack)

    @property
    def worst(self) -> float:
        return self.high if self.lower_is_better else self.low


@dataclass(frozen=True)
class Trial:
    """One sample of one item."""

    item: Item
    sample: int
    run_seed: int

    @property
    def seed(self) -> int:
        """The same for both models, so that chance differences between them cancel."""
        return int(digest(self.run_seed, self.item.input_key, self.sample), 16) % 2**31


@dataclass(frozen=True)
class Outcome:
    """What one model scored in one trial. Without a score, `note` says what went wrong."""

    score: float | None
    text: str = ""
    flags: tuple[str, ...] = ()
    """Any of settled, cut-off, refused, filtered, unparsed and too-long."""
    note: str | None = None
    raw: float | None = None
    """The score before clipping, where it was clipped."""
    output: str = ""
    """Equal for equal outputs of the model."""
    figures: Mapping[str, float] = field(default_factory=dict)
    """Other measures, each reported as its mean over the outcomes that have it."""
    replies: Sequence[str] = ()
    """Every reply of a dialogue, as stored."""

    @classmethod
    def of(
        cls,
        reply: Reply,
        score: float | None,
        *,
        text: str | None = None,
        unparsed: bool = False,
        note: str | None = None,
        raw: float | None = None,
    ) -> "Outcome":
        flags = [*([reply.finish] if reply.finish != "stop" else []), *["unparsed"] * unparsed]
        shown = reply.text if text is None else text
        output = digest(reply.text, reply.logprobs or reply.rewards)
        return cls(score, shown, tuple(flags), reply.error or note, raw, output)


@dataclass(frozen=True)
class Decoding:
    max_tokens: int = 256
    temperature: float = 0.0
    samples: int = 1
    stop: tuple[str, ...] = ()
    whole: bool = False
    """Don't stop a reply once its score is settled."""

    def request(self, trial: Trial) -> Generate:
        # A greedy reply has no use for the run's seed, and without it is found in the cache.
        seed = trial.seed if self.temperature > 0 else trial.sample
        return Generate(trial.item.messages, self.max_tokens, self.temperature, seed, self.stop)


@dataclass(frozen=True)
class Contrast:
    """What a worse model says in some context, and what a better one does. Either may be absent."""

    context: Messages | str
    worse: str | None
    better: str | None
    whole: tuple[bool, bool] = (False, False)
    """Whether the model ended each reply itself."""


class Panel(Protocol):
    """The models under test, and the helpers that scorers consult. Every reply is stored."""

    @property
    def models(self) -> Mapping[str, Model]:
        """By role: `baseline` and `candidate`, or just `model`."""

    def ask(self, requests: Sequence[Request]) -> dict[str, list[Reply]]:
        """Put the same requests to every model under test."""

    def ask_each(self, requests: Mapping[str, Sequence[Request]]) -> dict[str, list[Reply]]:
        """Put each role's own requests to its model."""

    def helper(self, spec: ModelSpec) -> Model: ...

    def consult(self, spec: ModelSpec, requests: Sequence[Request]) -> list[Reply]: ...


class Check(ABC):
    """Items, the requests for each, and how replies become scores."""

    items: Sequence[Item]
    scale: Scale = Scale()
    samples: int = 1
    decoding: Decoding | None = None
    """Set where the models write replies."""
    method: str = ""
    """How the models are scored, in words. `prepare` may settle it."""
    unit: str = ""
    """Set where the score's unit depends on the model."""
    requests_a_trial: int = 1
    """The most that one model is asked in a trial, for estimates and token budgets."""
    uses_all_items: bool = False
    """Go on after the verdict, for the sake of other figures."""
    usual_flips: float = 0.1
    """The share of items on which an equal model's score differs, for a dry run's forecast."""

    @abstractmethod
    def prepare(self, panel: Panel) -> None:
        """Choose a way of scoring that all the models support, or refuse."""

    @abstractmethod
    def opening_request(self, trial: Trial) -> Request:
        """A trial's first request. The gate checks its length beforehand."""

    @abstractmethod
    def score(self, trials: Sequence[Trial], panel: Panel) -> dict[str, list[Outcome]]:
        """Each role's outcome for each trial. It may ask the panel as often as it needs."""

    def contrast(self, trial: Trial, worse: Outcome, better: Outcome) -> Contrast:
        """How two outcomes of a trial differ, for tracing a regression to training rows."""
        ends = [{"cut-off", "settled"}.isdisjoint(each.flags) for each in (worse, better)]
        whole = (ends[0], ends[1])
        return Contrast(turns_of(self.opening_request(trial)), worse.text, better.text, whole)

    def lessons(self, trial: Trial, role: str, outcome: Outcome) -> Sequence[dict[str, Any]]:
        """Training rows that the trial gives."""
        return ()

    def means(self, results: Sequence[tuple[Item, Outcome]]) -> dict[str, tuple[float, int]]:
        """One model's figures, each with the number of rows that it rests on."""
        values: dict[str, list[float]] = {}
        # The fullest first, so that the names keep the check's own order.
        for _, outcome in sorted(results, key=lambda each: -len(each[1].figures)):
            for name, value in outcome.figures.items():
                values.setdefault(name, []).append(value)
        return {name: (float(np.mean(each)), len(each)) for name, each in values.items()}

    def remarks(self, means: Mapping[str, float]) -> list[str]:
        """What one model's figures say. Each goes on from "The candidate"."""
        return []

    def describe(
        self, finding: Finding, outcomes: Mapping[str, Sequence[Outcome]], panel: Panel | None
    ) -> list[str]:
        """Add figures that are not means over items, and return any warnings for the report.

        There is no `panel` once a budget is spent.
        """
        return []


class WritingCheck(Check):
    """One that opens by asking for a reply to the item as it stands."""

    method = "written reply"
    decoding: Decoding

    def __init__(self, items: Sequence[Item], decoding: Decoding) -> None:
        self.items, self.decoding, self.samples = items, decoding, decoding.samples

    def prepare(self, panel: Panel) -> None:
        require(list(panel.models.values()), "generate", "write replies")

    def opening_request(self, trial: Trial) -> Generate:
        return self.decoding.request(trial)


class Scorer(Options, ABC):
    """A way to score a suite. Its fields are the options that users may set."""

    uses_choices: ClassVar[bool] = False
    needs_prompt: ClassVar[bool] = True
    """Otherwise an image alone is an item."""
    reads_itself: ClassVar[bool] = False
    """Whether its items are other than the rows of one table."""
    own_items: ClassVar[Path | None] = None
    """The items of a built-in check, which `--suite NAME` runs."""
    decoding_defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings of `CheckSpec`, such as `max_tokens`, for where the user gives none."""
    known_columns: ClassVar[Sequence[str]] = ()
    """Plain names of its own columns, which help to find a file's header."""
    own_roles: ClassVar[Mapping[str, str]] = {}
    """Columns for roles, where the user names none."""

    @classmethod
    def arranged(cls, table: Table) -> Table:
        """A table in one of the scorer's own layouts, with a suite's usual columns."""
        return table

    def own_suite(
        self, source: TableSource, columns: Mapping[str, str], encoding: str | None
    ) -> Suite:
        """For a scorer that `reads_itself`. A run stores what this returns."""
        raise NotImplementedError

    @abstractmethod
    def check(self, suite: Suite, decoding: Decoding) -> Check:
        """Validate the suite, and make a check of it."""


def filled_cells(item: Item) -> dict[str, str]:
    """The row's cells that are not blank, by their columns' plain names."""
    return {plain_name(name): cell for name, cell in item.row.items() if cell.strip()}


def give_likelihoods(models: Sequence[Model], items: Sequence[Item]) -> bool:
    """Whether all can score these items. Likelihoods of plain text have no room for an image."""
    pictured = any(images_in(item.messages) for item in items)
    return all(model.can("score-chat" if pictured else "score-text") for model in models)


def require(models: Sequence[Model], ability: Ability, purpose: str) -> None:
    for model in models:
        if not model.can(ability):
            raise InputError(f"{model.name} cannot {purpose}. Pick another model or scorer.")
