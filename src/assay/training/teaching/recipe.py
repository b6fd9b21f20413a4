"""The recipe for teaching an agent."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_serializer

from assay.core.errors import require_extra
from assay.core.functions import anchor_function
from assay.core.options import PathText
from assay.core.progress import Progress
from assay.core.report import Report
from assay.data.reader import anchor_source
from assay.models.spec import ModelSpec
from assay.training.auditing import storable
from assay.training.recipe import Part
from assay.training.staged import Stage, Staged


class Agent(Staged):
    """Play episodes, have a teacher who sees the hidden state correct the failed ones, and repeat.

    This is LEAP, from "Better than Your Teacher" (arXiv:2410.05434).
    """

    files = ("demonstrations",)

    kind: Literal["agent"] = "agent"
    """The kind of recipe. See `assay list`."""
    environment: str | Callable[..., Any]
    """`boxes`, `puzzles`, or your own class as `python:FILE.py:CLASS`."""
    environment_options: dict[str, Any] = Field(default_factory=dict)
    """Its arguments: `jams` for `boxes`, and a file of `tasks` for `puzzles`."""
    teacher: ModelSpec | None = None
    """Any model that writes, or a function of `privileged`, and of `history`, `reply` and
    `actions` if it likes. Default: the student itself."""
    demonstrations: PathText | None = None
    """Prompts and replies to train on first, and again in each supervised round."""
    objective: Part = Part(name="sft")
    """`sft` on the corrections, or `dpo` or a variant to prefer them to the student's replies."""
    rounds: int = Field(3, ge=1, le=100)
    """Of play, correction and training."""
    episodes: int = Field(64, ge=1, le=100_000)
    """Played in each round."""
    held_out_episodes: int = Field(64, ge=1, le=100_000)
    """Played greedily after each round, on seeds that are never corrected."""
    max_steps: int = Field(10, ge=1, le=1000)
    """The longest episode."""
    solved_above: float = 0
    """An episode is solved if its rewards add up to more than this."""
    temperature: float = Field(0.7, ge=0, le=10)
    """Of the student, in the episodes that are corrected."""
    max_tokens: int = Field(128, ge=1)
    """The longest reply, of student or teacher."""
    imitating: Stage = Stage()
    """On the demonstrations: `learning_rate`, `epochs` or `steps`, `schedule` and `warmup`."""
    training: Stage = Stage()
    """Likewise, for each round."""

    @field_serializer("environment", "environment_options", when_used="json")
    def _stored_environment(self, value: object) -> object:
        return storable(value)

    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        require_extra("local", "Training", "torch", "transformers", "peft", "accelerate")
        from assay.training.teaching.run import run_agent

        return run_agent(self, folder, resume=resume, progress=progress)

    def anchored(self, folder: Path) -> Self:
        environment, options = self.environment, dict(self.environment_options)
        if isinstance(environment, str) and environment.startswith("python:"):
            environment = "python:" + anchor_function(environment[7:], folder)
        if environment == "puzzles" and options.get("tasks", "agent") != "agent":
            options["tasks"] = anchor_source(str(options["tasks"]), folder)
        changes = {"environment": environment, "environment_options": options}
        return super().anchored(folder).model_copy(update=changes)
