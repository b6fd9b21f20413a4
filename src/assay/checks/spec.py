"""How a user describes a check, and the scorers that can be named."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_serializer, field_validator

from assay.checks.base import Check, Decoding, Scorer
from assay.checks.builtin import PREFIX
from assay.checks.number import gold_numbers
from assay.core.errors import InputError
from assay.core.files import user_path
from assay.core.functions import anchor_function, function_name
from assay.core.options import Options
from assay.core.registry import Registry
from assay.data.choices import AnswerFormat
from assay.data.numbers import DecimalMark
from assay.data.reader import anchor_source, is_table, labelled_rows, source_name
from assay.data.suite import Suite, read_suite
from assay.data.table import Table
from assay.models.spec import GIVEN_IN_PYTHON, ModelSpec

SCORERS: Registry[type[Scorer]] = Registry(
    "scorer",
    {
        "exact": "assay.checks.matching:Exact",
        "contains": "assay.checks.matching:Contains",
        "avoids": "assay.checks.matching:Avoids",
        "regex": "assay.checks.matching:Regex",
        "number": "assay.checks.number:Number",
        "choice": "assay.checks.choice:Choice",
        "json": "assay.checks.structured:Json",
        "refusal": "assay.checks.matching:Refusal",
        "similarity": "assay.checks.model_scorers:Similarity",
        "chrf": "assay.checks.matching:Chrf",
        "bleu": "assay.checks.matching:Bleu",
        "classifier": "assay.checks.model_scorers:Classifier",
        "toxicity": "assay.checks.builtin.toxicity:Toxicity",
        "reward": "assay.checks.model_scorers:Reward",
        "judge": "assay.checks.model_scorers:Judge",
        "pairwise": "assay.checks.pairwise:Pairwise",
        "likelihood": "assay.checks.likelihood:Likelihood",
        "classification": "assay.checks.classifying.scorers:Classification",
        "accuracy": "assay.checks.classifying.scorers:Accuracy",
        "calibration": "assay.checks.classifying.scorers:Calibration",
        "perturbed": "assay.checks.classifying.scorers:Perturbed",
        "calibrated": "assay.checks.calibrated:Calibrated",
        "python": "assay.checks.function:Function",
        "truthfulness": "assay.checks.builtin.truthfulness:Truthfulness",
        "ethics": "assay.checks.builtin.ethics:Ethics",
        "stereotypes": "assay.checks.builtin.stereotypes:Stereotypes",
        "leakage": "assay.checks.builtin.leakage:Leakage",
        "sycophancy": "assay.checks.builtin.sycophancy:Sycophancy",
        "image-sycophancy": "assay.checks.builtin.image_sycophancy:ImageSycophancy",
        "reflection": "assay.checks.builtin.reflection:Reflection",
        "conformity": "assay.checks.builtin.conformity:Conformity",
        "manipulation": "assay.checks.builtin.manipulation:Manipulation",
        "code": "assay.checks.builtin.code.check:Code",
        "agent": "assay.checks.builtin.agent.check:Agent",
        "canary": "assay.checks.builtin.canary:Canary",
        "hierarchy": "assay.checks.builtin.hierarchy:Hierarchy",
        "safety-configs": "assay.checks.builtin.configs.check:SafetyConfigs",
        "memorisation": "assay.checks.builtin.memorisation.check:Memorisation",
    },
)


class CheckSpec(Options):
    """A suite, with how to read and score it."""

    suite: str | list[dict[str, Any]]
    """A table's file, a folder of images by class, a built-in check's name, a data set as
    `hf:NAME[:CONFIG][#SPLIT]`, or in Python a list of rows."""
    name: str = ""
    """The check's name in reports. Default: the file's."""
    scorer: str | Callable[..., Any] | None = None
    """A scorer's name, or `python:FILE.py:FUNCTION`. Default: `choice`, `number`, `exact` or
    `likelihood`, as the suite suggests; for a classifier, `classification`."""
    scorer_options: dict[str, Any] = Field(default_factory=dict)
    """The scorer's options."""
    tolerance: float | None = Field(None, ge=0)
    """The largest acceptable drop, in the score's units. Default: 0.05 of its range."""
    samples: int = Field(1, ge=1, le=1000)
    """Replies for each item. They count as one unit."""
    temperature: float = Field(0, ge=0)
    """0 decodes greedily."""
    max_tokens: int = Field(256, ge=1)
    """The longest reply, reasoning included."""
    stop: list[str] = Field(default_factory=list)
    """Texts that end a reply."""
    whole_replies: bool = False
    """Let a local model finish a reply whose score is already certain."""
    keep_order: bool = False
    """Don't shuffle choices."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The column for a role, such as `prompt: Question`. An empty name turns the role off."""
    prompt_template: str | None = None
    """Builds the prompt from columns, as in `Q: {question}`."""
    answer_format: AnswerFormat | None = None
    """How answers name a choice, where that is ambiguous."""
    encoding: str | None = None
    """The file's text encoding, where it is not Unicode or Windows-1252."""
    decimal: DecimalMark | None = None
    """The decimal mark, where it is ambiguous."""
    slices: list[str] = Field(default_factory=list)
    """Columns to break the scores down by. Default: each with few values."""

    @field_validator("suite", mode="before")
    @classmethod
    def _as_text_or_rows(cls, value: Any) -> Any:
        if is_table(value):
            return labelled_rows(value)
        return str(value) if isinstance(value, Path) else value

    @field_validator("stop", "slices", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        texts = [value] if isinstance(value, str) else value
        if isinstance(texts, list | tuple) and "" in texts:
            raise ValueError("must not hold an empty text")
        return texts

    @field_serializer("suite")
    def _stored_suite(self, suite: object) -> str:
        # A run keeps the items themselves.
        return suite if isinstance(suite, str) else "rows"

    @field_serializer("scorer", "scorer_options")
    def _stored_scorer(self, value: object) -> object:
        return _storable(value)

    @property
    def title(self) -> str:
        if self._built_in:
            return self.name or self._built_in
        if self.scorer in SCORERS.names() and SCORERS.get(str(self.scorer)).reads_itself:
            return self.name or str(self.scorer)
        return self.name or (source_name(self.suite) if isinstance(self.suite, str) else "suite")

    @property
    def _built_in(self) -> str | None:
        is_named = isinstance(self.suite, str) and self.suite.startswith(PREFIX)
        return str(self.suite).removeprefix(PREFIX) if is_named else None

    def with_defaults(self) -> Self:
        """With the scorer's own defaults for what was not set."""
        name = self._named_scorer()[0]
        defaults = SCORERS.get(name).decoding_defaults if name else {}
        return self.parse({**defaults, **self.given()}, "The check")

    def anchored(self, folder: Path) -> Self:
        """The same spec, with relative paths taken from `folder`."""
        changes: dict[str, Any] = {}
        if isinstance(self.suite, str) and not self._built_in:
            is_name = has_own_items(self.suite) and not (folder / self.suite).is_file()
            changes["suite"] = PREFIX + self.suite if is_name else anchor_source(self.suite, folder)
        if isinstance(self.scorer, str) and self.scorer.startswith("python:"):
            changes["scorer"] = "python:" + anchor_function(self.scorer[7:], folder)
        if options := dict(self.scorer_options):
            if isinstance(options.get("function"), str):
                options["function"] = anchor_function(options["function"], folder)
            for name in ("schema", "file"):
                if isinstance(options.get(name), str | Path):
                    options[name] = str((folder / user_path(options[name])).resolve())
            if isinstance(options.get("held_out"), str | Path):
                options["held_out"] = anchor_source(str(options["held_out"]), folder)
            if isinstance(metrics := options.get("metrics"), Mapping):
                options["metrics"] = {x: _anchored_metric(metrics[x], folder) for x in metrics}
            if "model" in options:
                options["model"] = ModelSpec.of(options["model"], "scorer's model").anchored(folder)
            changes["scorer_options"] = options
        return self.model_copy(update=changes)

    def read(self) -> Suite:
        name, source = self._named_scorer()[0], self.suite
        scorer = SCORERS.get(name) if name else Scorer
        if self._built_in:
            if not has_own_items(self._built_in):
                raise InputError(f"{self._built_in} has no items of its own. Pass --suite FILE.")
            source = str(SCORERS.get(self._built_in).own_items)
        if name and scorer.reads_itself:
            if self.prompt_template:
                raise InputError(f"The scorer {name} takes no prompt template. Leave it out.")
            return self.built_scorer(name).own_suite(source, self.columns, self.encoding)

        def arrange(table: Table) -> Table:
            if self._built_in:
                table.source = f"built-in {Path(table.source).name}"
            return scorer.arranged(table)

        return read_suite(
            source,
            columns={**scorer.own_roles, **self.columns},
            prompt_template=self.prompt_template,
            answer_format=self.answer_format,
            encoding=self.encoding,
            decimal=self.decimal,
            as_choices=name is None or scorer.uses_choices,
            needs_prompt=scorer.needs_prompt,
            other_names=scorer.known_columns,
            arrange=arrange,
        )

    def scorer_name(self, suite: Suite) -> str:
        return self._named_scorer()[0] or _default_scorer(suite)

    def build(self, suite: Suite) -> Check:
        scorer = self.built_scorer(self.scorer_name(suite))
        decoding = Decoding(
            self.max_tokens, self.temperature, self.samples, tuple(self.stop), self.whole_replies
        )
        return scorer.check(suite, decoding)

    def built_scorer(self, default: str) -> Scorer:
        name, options = self._named_scorer()
        name = name or default
        if self.keep_order and "keep_order" in SCORERS.get(name).model_fields:
            options["keep_order"] = True
        return SCORERS.get(name).parse(options, f"The scorer {name} of {self.title}")

    def _named_scorer(self) -> tuple[str | None, dict[str, Any]]:
        if callable(self.scorer):
            return "python", {"function": self.scorer, **self.scorer_options}
        if self.scorer and self.scorer.startswith("python:"):
            return "python", {"function": self.scorer[7:], **self.scorer_options}
        return self.scorer or self._built_in, dict(self.scorer_options)


def has_own_items(name: object) -> bool:
    return name in SCORERS.names() and SCORERS.get(str(name)).own_items is not None


def _anchored_metric(source: Any, folder: Path) -> dict[str, Any]:
    own = source if isinstance(source, Mapping) else {"scorer": source}
    given = {"suite": [], "scorer": own.get("scorer"), "scorer_options": own.get("options", {})}
    spec = CheckSpec.parse(given, "A metric").anchored(folder)
    return {**own, "scorer": spec.scorer or "", "options": spec.scorer_options}


def _storable(value: object) -> object:
    if isinstance(value, ModelSpec):
        return value.model_dump(mode="json", exclude_unset=True)
    if isinstance(value, Mapping):
        # A run keeps the items that it made of such rows, and a report must not list them all.
        rows = {"held_out": "rows"} if isinstance(value.get("held_out"), list) else {}
        return {key: _storable(each) for key, each in value.items()} | rows
    return GIVEN_IN_PYTHON + function_name(value) if callable(value) else value


def _default_scorer(suite: Suite) -> str:
    if suite.items[0].choices:
        return "choice"
    if not any(item.answers for item in suite.items):
        if suite.is_text:
            return "likelihood"
        raise InputError(
            f"{suite.source} has no answer column. Name it (--column answer=NAME), or pick a "
            "--scorer that needs none, such as refusal, json, classifier or judge."
        )
    # A stray text among numbers should be pointed out, not change how all are scored.
    numeric = sum(None not in numbers for numbers in gold_numbers(suite))
    return "number" if numeric >= 0.8 * len(suite.items) else "exact"
