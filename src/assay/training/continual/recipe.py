"""The recipe for a stream of unlearning requests."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from assay.core.errors import require_extra
from assay.core.options import PathText
from assay.core.progress import Progress
from assay.core.report import Report
from assay.data.reader import anchor_source
from assay.models.spec import ModelSpec
from assay.training.recipe import Rows
from assay.training.staged import Stage, Staged

GATED = "o3"


class Forgetting(Stage):
    learning_rate: float | None = Field(3e-4, gt=0)
    epochs: float = Field(15, gt=0, le=10_000)


class O3(Staged):
    """Unlearn requests in turn, behind a gate that leaves other prompts to the base model.

    `model` may be an earlier run's folder, to add requests to it.
    """

    files = ("others",)

    kind: Literal["o3"] = "o3"
    """The kind of recipe. See `assay list`."""
    requests: list[Rows] = Field(min_length=1, max_length=1000)
    """In order, files of prompts with the replies to forget: each a path, or `{data: PATH}` with
    `columns`, `encoding`, `only` or `exclude`."""
    replies: list[str] | Literal["shuffled"] = Field(
        ["I don't know.", "I have no information on that.", "I can't say."], min_length=1
    )
    """What is taught in their place, at random. `shuffled` deals the request's own replies again,
    which suits choices, but would give free text away."""
    training: Forgetting = Forgetting()
    """For each request: `learning_rate` (3e-4), `epochs` (15) or `steps`, `schedule`, `warmup`."""
    orthogonality: float = Field(0.1, ge=0)
    """The weight of the penalty for using earlier requests' directions."""
    detector: ModelSpec = ModelSpec(model="sentence-transformers/all-MiniLM-L6-v2")
    """The text encoder that the detectors are made from. A gate keeps its first one."""
    detector_blocks: int | None = Field(None, ge=1)
    """How many of its last blocks are scored. Default: one for an embedding model, whose lower
    blocks tell subjects apart poorly; all for a masked language model, as in the paper."""
    detector_epochs: int = Field(2, ge=0, le=1000)
    """Of contrastive training, for each request."""
    detector_learning_rate: float = Field(1e-5, gt=0)
    """Its rate."""
    miss: float = Field(0.05, gt=0, lt=1)
    """The share of new prompts like a request's that may pass the gate. Lower catches more of
    them, and more of the others."""
    weighting: Literal["hard", "soft"] = "hard"
    """Whether a prompt gets all of the adapter or none, or a share by its likeness."""
    others: PathText | None = None
    """Rows that should still be answered. They are only measured on."""

    @field_validator("requests", mode="before")
    @classmethod
    def _from_paths(cls, value: Any) -> Any:
        listed = value if isinstance(value, list | tuple) else [value]
        return [{"data": each} if isinstance(each, str | Path) else each for each in listed]

    @field_validator("replies", mode="before")
    @classmethod
    def _from_one_reply(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) and value != "shuffled" else value

    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        require_extra("local", "Unlearning", "torch", "transformers", "peft", "sklearn")
        from assay.training.continual.run import run_o3

        return run_o3(self, folder, resume=resume, progress=progress)

    def anchored(self, folder: Path) -> Self:
        requests = [
            x.model_copy(update={"data": anchor_source(x.data, folder)}) for x in self.requests
        ]
        return super().anchored(folder).model_copy(update={"requests": requests})
