"""The recipe for training on edited pairs."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from assay.core.errors import require_extra
from assay.core.progress import Progress
from assay.core.report import Report
from assay.models.spec import ModelSpec
from assay.training.parts import CALLBACKS
from assay.training.recipe import Part, Rows
from assay.training.staged import Stage, Staged


class Bridge(Rows, Staged):
    """Have an editor mend each rejected reply as little as it can, and prefer the edit to it.

    This is BMC, from "Bridging and Modeling Correlations in Pairwise Data".
    """

    files = ("data",)

    kind: Literal["bridge"] = "bridge"
    """The kind of recipe. See `assay list`."""
    editor: ModelSpec
    """Any model that writes, or a function of `rejected`, and of `chosen` and `prompt` if it
    likes, that returns the edit or `None`."""
    reward: ModelSpec | None = None
    """Checks each edit, which must close at least half the gap in reward to the chosen reply."""
    max_tokens: int = Field(512, ge=1)
    """The longest edit."""
    objective: Part = Part.model_validate({"name": "dpo", "emphasis": 2.5})
    """`dpo`, `chi-po` or `ipo`, with their options."""
    callbacks: list[Part] = Field(default_factory=list)
    """As in a fine-tune."""
    training: Stage = Stage()
    """`learning_rate`, `epochs` or `steps`, `schedule` and `warmup`."""

    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        require_extra("local", "Training", "torch", "transformers", "peft", "accelerate")
        from assay.training.bridging.run import run_bridge

        return run_bridge(self, folder, resume=resume, progress=progress)

    def anchored(self, folder: Path) -> Self:
        callbacks = [each.anchored(CALLBACKS, folder) for each in self.callbacks]
        return super().anchored(folder).model_copy(update={"callbacks": callbacks})
