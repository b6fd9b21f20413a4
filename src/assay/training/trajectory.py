"""Data value embeddings: what each row, at each step, did to the final model.

From "Capturing the Temporal Dependence of Training Data Influence".
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from assay.core.errors import InputError, require_format
from assay.core.report import Finding
from assay.core.text import counted
from assay.training.gradients import Tap, random_views, trained_layers
from assay.training.learner import Learner
from assay.training.loop import Trainer
from assay.training.parts import Callback, Observer
from assay.training.recipe import Recipe
from assay.training.saving import TRAJECTORY, writing_tensors
from assay.training.schedule import Step

TRAJECTORY_FORMAT = 1


@dataclass(frozen=True)
class RecordedStep:
    """The step moved the weights by -Σ rates[i] · gradients[i]."""

    number: int
    rows: list[int]
    gradients: Tensor
    rates: Tensor


def value_embeddings(
    last_to_first: Iterable[RecordedStep], sizes: Sequence[int]
) -> Iterator[tuple[RecordedStep, Tensor]]:
    """For each row of each step, how the final weights would move had it been left out.

    Later steps bend that move by their (I - ηH), with H taken as the mean of ggᵀ within each
    layer. `sizes` are the layers' widths in a gradient.
    """
    later: list[Tensor] = []
    for step in last_to_first:
        layers = step.gradients.split(list(sizes), dim=1)
        later = later or [step.gradients.new_zeros(size, size) for size in sizes]
        parts = []
        for gradients, bend in zip(layers, later, strict=True):
            parts.append(step.rates[:, None] * (gradients - gradients @ bend.T))
            bend.addmm_(parts[-1].T, gradients)
        yield step, torch.cat(parts, dim=1)


def overshoots(step: RecordedStep, sizes: Sequence[int]) -> bool:
    """Whether η‖H‖ exceeds 2 in some layer, where the recursion magnifies its errors."""
    for scaled in (step.rates.sqrt()[:, None] * step.gradients).split(list(sizes), dim=1):
        if scaled.square().sum() > 2 and torch.linalg.matrix_norm(scaled, 2) ** 2 > 2:
            return True
    return False


class Trajectory(Callback):
    """Record every row's projected gradient at every step, for `--method value-embedding`."""

    projection: int = Field(16, ge=1, le=64)
    """Each side of each layer is shrunk to this size. A row takes 2 bytes a number, each epoch."""

    def check(self, recipe: Recipe, learner: Learner) -> None:
        if recipe.gradient_checkpointing:
            raise InputError(
                "A trajectory cannot be recorded with gradient_checkpointing. Drop one."
            )

    def observer(self, trainer: Trainer) -> Observer:
        return _Recorder(trainer, self.projection)


class _Recorder(Observer):
    def __init__(self, trainer: Trainer, projection: int) -> None:
        self._trainer, self._projection = trainer, projection
        learner = trainer.learner
        views = random_views(trained_layers(learner.module), projection)
        self._tap = Tap(views, learner)
        self._folder = trainer.folder / TRAJECTORY
        self._recorded: dict[str, Tensor] = {}

    @contextmanager
    def during_backward(self, step: Step) -> Iterator[None]:
        shares: dict[int, float] = {}
        pairs = list(zip(step.lessons, step.shares, strict=True))
        for lesson, share in self._trainer.processes.share(pairs):
            shares[lesson.row.number] = shares.get(lesson.row.number, 0) + share
        with self._tap.collecting(list(shares)) as gathered:
            yield
            parts = torch.tensor(list(shares.values()))
            # The backward pass was of the step's mean, so each row's share is taken out again.
            gradients = gathered().cpu() if shares else torch.zeros(0, sum(self._tap.sizes))
        self._recorded = {
            "rows": torch.tensor(list(shares), dtype=torch.long),
            "gradients": (gradients / parts[:, None]).bfloat16(),
            "rates": step.rate * parts,
        }

    def before_update(self, step: Step, shrink: float) -> bool:
        processes = self._trainer.processes
        facts = {
            "format": str(TRAJECTORY_FORMAT),
            "projection": str(self._projection),
            "layers": "\n".join(view.name for view in self._tap.views) if not step.number else "",
        }
        with writing_tensors(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            # A run may be resumed on fewer processes than it began with.
            for stale in self._folder.glob(f"step-{step.number}-*") if processes.leads else ():
                if int(stale.stem.rpartition("-")[2]) >= processes.count:
                    stale.unlink()
            path = self._folder / f"step-{step.number}-{processes.rank}.safetensors"
            save_file({**self._recorded, "rates": shrink * self._recorded["rates"]}, path, facts)
        return True

    def finish(self) -> list[Finding]:
        size = sum(path.stat().st_size for path in self._folder.glob("*")) / 1e6
        summary = (
            f"Recorded {counted(self._trainer.done, 'step')} ({size:,.1f} MB), for "
            "`assay explain data --method value-embedding`."
        )
        return [Finding(name="trajectory", summary=summary)]


class StoredTrajectory:
    def __init__(self, model: Path) -> None:
        self._files: dict[int, list[Path]] = {}
        for path in sorted((model / TRAJECTORY).glob("*")):
            if found := re.fullmatch(r"step-(\d+)-\d+\.safetensors", path.name):
                self._files.setdefault(int(found[1]), []).append(path)
        if not self._files:
            raise InputError(
                f"{model} has no recorded trajectory, which value embeddings need. Train with "
                "`callbacks: [trajectory]` in the recipe, or use --method cosine."
            )
        self.steps = max(self._files) + 1
        if len(self._files) < self.steps:
            raise InputError(f"Some steps are missing from {model / TRAJECTORY}. Train again.")
        facts = self._read(self._files[0][0])[0]
        self.projection, self.layers = int(facts["projection"]), facts["layers"].split("\n")

    def last_to_first(self) -> Iterator[RecordedStep]:
        for number in reversed(range(self.steps)):
            parts = [self._read(path)[1] for path in self._files[number]]
            whole = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
            rows = whole["rows"].tolist()
            yield RecordedStep(number, rows, whole["gradients"].float(), whole["rates"].float())

    def _read(self, path: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
        try:
            with safe_open(path, "pt") as file:
                facts = file.metadata() or {}
                version = facts.get("format", "")
                require_format(version.isdigit() and int(version), TRAJECTORY_FORMAT, str(path))
                return facts, {
                    name: file.get_tensor(name) for name in ("rows", "gradients", "rates")
                }
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path} is damaged ({error}). Train again.") from None
