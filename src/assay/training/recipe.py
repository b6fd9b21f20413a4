"""A validated description of a training run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    field_validator,
    model_serializer,
    model_validator,
)

from assay.core.errors import require_extra
from assay.core.options import Options, PathText
from assay.core.progress import Progress
from assay.core.registry import Registry
from assay.core.report import Report
from assay.data.reader import anchor_source
from assay.models.spec import ModelSpec
from assay.training.auditing import Audited, storable
from assay.training.kinds import RECIPE_FILE as RECIPE_FILE
from assay.training.parts import ADAPTERS, CALLBACKS, OBJECTIVES, Piece

Built = TypeVar("Built", bound=Piece)


class Part(BaseModel):
    """A name from a registry, with that part's options beside it."""

    model_config = ConfigDict(extra="allow", frozen=True)

    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_name_alone(cls, value: Any) -> Any:
        if isinstance(value, dict) and "name" not in value:
            raise ValueError("needs a name, as in {name: NAME, OPTION: VALUE}")
        return {"name": value} if isinstance(value, str) else value

    def build(self, registry: Registry[type[Built]]) -> Built:
        options = self.model_extra or {}
        return registry.get(self.name).parse(options, f"The {registry.kind} {self.name}")

    def anchored(self, registry: Registry[type[Built]], folder: Path) -> Self:
        if not self.model_extra:
            return self
        options = registry.get(self.name).anchored(dict(self.model_extra), folder)
        return self.model_validate({"name": self.name, **options})

    @model_serializer(when_used="json")
    def _stored(self) -> Any:
        return storable({"name": self.name, **(self.model_extra or {})})


class Rows(Options):
    """Which rows of which file."""

    data: PathText
    """The training file, or a data set as `hf:NAME[:CONFIG][#SPLIT]`."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The column for a role, such as `completion: Answer`."""
    encoding: str | None = None
    """The file's text encoding, where it is not Unicode or Windows-1252."""
    only: list[int] | None = None
    """Use just these rows, counted from 0."""
    exclude: list[int] = Field(default_factory=list)
    """Leave out these rows, counted from 0."""


class Retain(Rows):
    """Rows whose behaviour should stay as it is."""

    by: Part = Part(name="kl")
    """The regulariser: `kl`, `gd` or `representation`."""
    weight: float = Field(1, gt=0)
    """Its weight beside the objective's 1."""


class Segments(Options):
    """A learned vector for each of system, user, data and reply, added to every token's."""

    speed: float = Field(1, gt=0, le=10_000)
    """With Adam, they learn this many times as fast as the other weights."""


class Tuning(Audited):
    """How a language model is trained, whatever its rows and loss."""

    model: ModelSpec
    """The model to start from, alone or with its settings. An adapter is trained further."""
    optimizer: Part = Part(name="adamw")
    """The optimiser: a name, or `{name: NAME, OPTION: VALUE}`. See `assay list`."""
    batch_size: int = Field(8, ge=1)
    """Rows in a step, over all processes. The model's `batch_size` sets how many are computed at
    once, which changes only speed and memory."""
    gradient_checkpointing: bool = False
    """Save memory by computing each block twice."""
    seed: int = Field(0, ge=-(2**63), lt=2**64)
    """Orders the rows, and seeds new weights and dropout."""

    @property
    def by_plain_sgd(self) -> bool:
        """Whether steps follow the gradient itself, as estimates of influence assume."""
        options = self.optimizer.model_extra or {}
        return self.optimizer.name == "sgd" and not options.get("momentum")


class Recipe(Rows, Tuning):
    """Fine-tune a language, vision-language or reward model. This is the default kind."""

    files = ("data",)

    kind: Literal["fine-tune"] = "fine-tune"
    """The kind of recipe. See `assay list`."""
    objective: Part = Part(name="sft")
    """The loss: a name, or `{name: NAME, OPTION: VALUE}`. See `assay list`."""
    adapter: Part = Part(name="lora")
    """Which weights are trained, likewise."""
    callbacks: list[Part] = Field(default_factory=list)
    """What to track or steer, likewise."""
    retain: Retain | None = None
    """Rows to hold steady: `data`, `only` and `exclude` as above, `by` (`kl`, `gd` or
    `representation`) and `weight`."""
    segments: Segments | None = None
    """`true` adds segment embeddings, or trains those that the model has. With `{speed: 3}` they
    learn three times as fast as the other weights."""
    learning_rate: float | None = Field(None, gt=0)
    """The peak rate. Default: 2e-4 for an adapter and 2e-5 for all weights; a tenth of that for
    preferences and online objectives."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """How the rate falls after the warm-up."""
    warmup: float = Field(0, ge=0, lt=1)
    """The share of steps over which the rate rises."""
    epochs: float = Field(1, gt=0, le=10_000)
    """Passes over the rows."""
    steps: int | None = Field(None, ge=1, le=10_000_000)
    """The number of steps, in place of `epochs`."""
    clip: float = Field(1, ge=0)
    """The largest gradient norm; 0 for no limit."""
    max_length: int = Field(2048, ge=2)
    """Tokens in a row, or the model's window if that is less. Longer rows are cut."""
    checkpoint_every: int | None = Field(None, ge=1)
    """Steps between checkpoints. Default: a tenth of the run, at most 500."""
    data_digest: str | None = None
    """Written by assay: identifies the rows that the model was trained on."""

    @field_validator("callbacks", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | dict) else value

    @field_validator("segments", mode="before")
    @classmethod
    def _from_yes_or_no(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        require_extra("local", "Training", "torch", "transformers", "peft", "accelerate")
        from assay.training.run import run_recipe

        return run_recipe(self, folder, resume=resume, progress=progress, together=True)

    def stored(self) -> dict[str, Any]:
        values = super().stored()
        del values["kind"]
        return values

    def anchored(self, folder: Path) -> Self:
        changes: dict[str, Any] = {
            "objective": self.objective.anchored(OBJECTIVES, folder),
            "adapter": self.adapter.anchored(ADAPTERS, folder),
            "callbacks": [each.anchored(CALLBACKS, folder) for each in self.callbacks],
        }
        if self.retain is not None:
            retained = anchor_source(self.retain.data, folder)
            changes["retain"] = self.retain.model_copy(update={"data": retained})
        return super().anchored(folder).model_copy(update=changes)


def has_saved_recipe(folder: Path) -> bool:
    """Whether assay wrote a fine-tuning recipe there. Others use that file name too."""
    path = folder / RECIPE_FILE
    return path.is_file() and b"\ndata_digest:" in path.read_bytes()


def saved_recipe(model: object) -> Recipe | None:
    """The recipe that assay left with a model, if it trained it."""
    folder = Path(str(model))
    return Recipe.load(folder) if has_saved_recipe(folder) else None


RecipeLike = str | Path | Recipe | Mapping[str, Any]
