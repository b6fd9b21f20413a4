"""Recipes that are several training runs, one after another."""

from typing import Any, Literal

from pydantic import Field

from assay.core.options import Options
from assay.training.recipe import Part, Tuning


class Stage(Options):
    """One run's length and rate, as in a fine-tune's recipe."""

    learning_rate: float | None = Field(None, gt=0)
    epochs: float = Field(1, gt=0, le=10_000)
    steps: int | None = Field(None, ge=1, le=10_000_000)
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup: float = Field(0, ge=0, lt=1)


class Staged(Tuning):
    adapter: Part = Part(name="lora")
    """Which weights are trained: `lora` or `full`, with their options."""
    max_length: int = Field(2048, ge=8)
    """Tokens in a row, or the model's window if that is less."""

    def shared_settings(self) -> dict[str, Any]:
        names = (
            "optimizer",
            "adapter",
            "batch_size",
            "gradient_checkpointing",
            "max_length",
            "seed",
        )
        return {name: getattr(self, name) for name in names}
