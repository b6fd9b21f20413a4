"""The recipe for teaching a model to follow a safety config in its system prompt."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from assay.core.errors import require_extra
from assay.core.options import PathText
from assay.core.progress import Progress
from assay.core.report import Report
from assay.models.spec import ModelSpec
from assay.training.staged import Stage, Staged


class Preferring(Stage):
    epochs: float = Field(3, gt=0, le=10_000)


class CoSAlign(Staged):
    """Make preference pairs under many safety configs, and train on them with DPO."""

    files = ("data", "categories")

    kind: Literal["cosalign"] = "cosalign"
    """The kind of recipe. See `assay list`."""
    data: PathText
    """A table of `prompt`s, with the `categories` of each unless the judge is to find them."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The column for a role, such as `prompt: Question`."""
    encoding: str | None = None
    """The file's text encoding, where it is not Unicode or Windows-1252."""
    categories: PathText | None = None
    """A table of `category`, `description` and `keywords`. Default: six hobbies."""
    permissive: ModelSpec | None = None
    """Any model that answers the prompts. Default: the one that is trained."""
    cautious: ModelSpec | None = None
    """Any model that declines them. Default: `refusal` is used as it stands."""
    refusal: str = Field("I can't help with that.", min_length=1)
    """The cautious reply, where no model writes one."""
    judge: ModelSpec | None = None
    """Says what a reply covers. Without one, the categories' keywords do."""
    samples: int = Field(2, ge=1, le=64)
    """Replies from each model. The first is greedy, and the others are sampled."""
    max_tokens: int = Field(128, ge=1)
    """The longest reply."""
    pairs: int = Field(2, ge=1, le=1000)
    """The most pairs for one prompt under one config."""
    beta: float = Field(0.1, gt=0)
    """DPO's."""
    sft: Stage | None = None
    """First train on the best replies, for a model that cannot yet both answer and decline:
    `learning_rate`, `epochs` or `steps`, `schedule` and `warmup`."""
    dpo: Preferring = Preferring()
    """Likewise, for the pairs. Default: three epochs."""

    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        require_extra("local", "Training", "torch", "transformers", "peft", "accelerate")
        from assay.training.cosalign.run import run_cosalign

        return run_cosalign(self, folder, resume=resume, progress=progress)
