"""The recipe for teaching a model what is in some documents."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from assay.core.errors import require_extra
from assay.core.options import PathText
from assay.core.progress import Progress
from assay.core.report import Report
from assay.training.recipe import Part
from assay.training.staged import Stage, Staged


class MixCpt(Staged):
    """Adapt a model to documents: learn them among general rows, then restore the chat format."""

    files = ("data", "instructions", "preferences")

    kind: Literal["mix-cpt"] = "mix-cpt"
    """The kind of recipe. See `assay list`."""
    data: PathText
    """The documents: a text file, a folder of them, or a table with a `text` column."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The documents' column for a role, such as `text: Body`."""
    encoding: str | None = None
    """The files' text encoding, where it is not Unicode or Windows-1252."""
    instructions: PathText
    """General prompts and replies, in any layout that a fine-tune reads."""
    preferences: PathText | None = None
    """General preference pairs. Without them, there is no DPO stage."""
    objective: Part = Part(name="logit-swap")
    """The first stage's loss: `logit-swap` with its options, or `sft` for no distillation."""
    max_length: int = Field(512, ge=8)
    """Documents are cut into passages of at most so many tokens."""
    format_rows: int = Field(128, ge=1)
    """How many of the general rows, and of the pairs, the later stages use."""
    select: Literal["easy", "format", "random"] = "easy"
    """Which: those with the lowest loss, those whose loss the chat format raises most, or any."""
    knowledge: Stage = Stage()
    """The first stage's `learning_rate`, `epochs` or `steps`, `schedule` and `warmup`."""
    sft: Stage = Stage()
    """The second's, on the chosen rows."""
    dpo: Stage = Stage()
    """The third's, on the chosen pairs."""

    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        require_extra("local", "Training", "torch", "transformers", "peft", "accelerate")
        from assay.training.mixture.run import run_mixture

        return run_mixture(self, folder, resume=resume, progress=progress)
