"""The recipe for private contrastive training of a text encoder."""

from pathlib import Path
from random import SystemRandom
from typing import Literal

from pydantic import Field

from assay.core.errors import require_extra
from assay.core.options import PathText
from assay.core.progress import Progress
from assay.core.report import Report
from assay.models.spec import ModelSpec
from assay.training.contrastive.settings import Privacy
from assay.training.kinds import RecipeKind
from assay.training.recipe import Part


class _Sources(RecipeKind):
    files = ("data", "public_pairs")

    kind: Literal["private-contrastive"] = "private-contrastive"
    """The kind of recipe. See `assay list`."""
    model: ModelSpec
    """The embedding model to start from, alone or with its settings."""
    data: PathText
    """The private pairs, in the columns `anchor` and `positive`."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The column for a role, such as `anchor: Subject`."""
    encoding: str | None = None
    """The files' text encoding, where it is not Unicode or Windows-1252."""
    public_pairs: PathText | None = None
    """Other pairs, to measure the model on before and after. They get no protection."""


class PrivateContrastive(Privacy, _Sources):
    """Train an embedding model on pairs of texts, with differential privacy for each pair."""

    adapter: Part | None = None
    """Train the encoder, with `lora` or `full`. Default: a linear head on the frozen encoder,
    which is far faster."""
    dimensions: int | None = Field(None, ge=2)
    """The head's outputs. Default: as many as the encoder's."""
    optimizer: Part = Part(name="adamw")
    """The optimiser: a name, or `{name: NAME, OPTION: VALUE}`. Its gradients are sums."""
    learning_rate: float = Field(1e-3, gt=0)
    """It is constant."""
    checkpoint_every: int | None = Field(None, ge=1)
    """Steps between checkpoints, which the guarantee covers. Default: a tenth of the run."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Seeds new weights only. Sampling and noise come from the system's secure generator."""

    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        require_extra("local", "Training", "torch", "transformers", "peft")
        from assay.training.contrastive.run import run_private

        return run_private(self, folder, resume=resume, progress=progress, random=SystemRandom())
