"""The recipe for setting some of a model's weights to zero."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from assay.core.errors import require_extra
from assay.core.options import PathText
from assay.core.progress import Progress
from assay.core.report import Report
from assay.training.auditing import Audited

ByLayer = Literal["magnitude", "wanda", "sparsegpt"]
Method = Literal["attention", ByLayer]


class Prune(Audited):
    """Prune the query and key weights, and if asked the other layers, at a set sparsity."""

    files = ("data",)

    kind: Literal["prune"] = "prune"
    """The kind of recipe. See `assay list`."""
    data: PathText
    """Text like that which the model will meet: a file, a folder, or a fine-tune's rows."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The column for a role, such as `text: Body`."""
    encoding: str | None = None
    """The file's text encoding, where it is not Unicode or Windows-1252."""
    sparsity: float = Field(0.5, gt=0, lt=1)
    """The share of each pruned matrix that becomes zero."""
    method: Method = "attention"
    """For the queries and keys: `attention`, `magnitude`, `wanda` or `sparsegpt`."""
    others: ByLayer | None = None
    """For the blocks' other linear layers: one of the last three. Default: they stay whole."""
    compare: bool = True
    """Also measure the other three methods. Only `method`'s model is saved."""
    rows: int = Field(32, ge=1, le=4096)
    """Passages to calibrate on."""
    held_out: int = Field(32, ge=2, le=4096)
    """Other passages, to measure on."""
    max_length: int = Field(128, ge=8)
    """Tokens in a passage."""
    steps: int = Field(60, ge=1, le=100_000)
    """For `attention`: steps on each layer's masks."""
    learning_rate: float = Field(0.03, gt=0)
    """For `attention`: their size."""
    masks: Literal["hard", "relaxed"] = "hard"
    """For `attention`: round the masks in every step, or as the paper does, only at the end."""
    penalty: float = Field(0.3, gt=0)
    """For `relaxed` masks: λ, on the mean of their squares."""
    seed: int = 0
    """Picks the passages."""

    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        require_extra("local", "Pruning", "torch", "transformers", "peft", "accelerate")
        from assay.training.pruning.run import run_pruning

        return run_pruning(self, folder, resume=resume, progress=progress)
