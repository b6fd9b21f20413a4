"""Epochs of training for a module on tensors, which a recipe can resume."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from assay.core.errors import InputError, RunError
from assay.core.progress import Progress
from assay.core.report import Curve, Finding
from assay.models.local.pixels import in_mode
from assay.models.local.randomness import own_randomness
from assay.training import saving
from assay.training.classifiers.settings import Course
from assay.training.seeding import seed_of

Names = tuple[Callable[[int], str], Callable[[int], str]]
"""What a report calls a row, and a class."""

_OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
    "adadelta": torch.optim.Adadelta,
}


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    return {name: each for name, each in model.state_dict().items() if torch.is_tensor(each)}


def save_weights(model: nn.Module, path: Path) -> None:
    # Copied, as tensors that share memory cannot be saved.
    weights = {name: each.cpu().contiguous().clone() for name, each in tensors_of(model).items()}
    with saving.writing_tensors(path):
        save_file(weights, path)


def require_trainable(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"The model is a {type(model).__name__}. Give an nn.Module.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError("The model has lazy layers without weights. Run it on some rows first.")
    if not any(each.requires_grad for each in model.parameters()):
        raise InputError("No weight of the model requires gradients. Unfreeze those to train.")


@contextmanager
def borrowed(model: nn.Module, seed: int) -> Iterator[None]:
    """Puts back the model's modes and the random state, and after any error its weights too."""
    weights = {name: each.to("cpu", copy=True) for name, each in tensors_of(model).items()}
    device = next(model.parameters()).device
    try:
        with in_mode(model, training=False), own_randomness(device, seed), torch.enable_grad():
            yield
    except BaseException:
        model.load_state_dict(weights, strict=False)
        raise
    finally:
        model.zero_grad()


@dataclass(frozen=True)
class _State:
    module: nn.Module
    anchor: None = None

    def trainable(self) -> Mapping[str, Tensor]:
        return tensors_of(self.module)


@dataclass
class Loop:
    course: Course
    progress: Progress | None = None
    folder: Path | None = None
    """Where a checkpoint is kept, and resumed from."""
    memory: dict[str, Any] = field(default_factory=dict)
    """What a method keeps between epochs, as JSON."""

    def run(
        self,
        module: nn.Module,
        losses: Callable[[np.random.Generator], Iterable[Tensor]],
        steps: int,
        *,
        measure: Callable[[], Mapping[str, float]] = dict,
        rates: Mapping[nn.Module, float] | None = None,
        clip: float = math.inf,
    ) -> None:
        """`losses` gives an epoch's `steps` losses in turn. `rates` has parts' own multiples."""
        course = self.course
        factors = {x: y for part, y in (rates or {}).items() for x in part.parameters()}
        weights = [each for each in module.parameters() if each.requires_grad]
        groups = [
            {"params": [x for x in weights if factors.get(x, 1) == factor], "factor": factor}
            for factor in dict.fromkeys(factors.get(x, 1) for x in weights)
        ]
        optimizer = _OPTIMISERS[course.optimizer](groups, weight_decay=course.weight_decay)
        start = 0
        if self.folder and (checkpoint := saving.latest_checkpoint(self.folder)):
            state = saving.load_checkpoint(checkpoint, _State(module), optimizer)
            if state["memory"].get("rows") != self.memory.get("rows"):
                raise InputError("This run began with other rows. Train into a new folder.")
            start, self.memory = state["step"], state["memory"]
        for epoch in range(start, course.epochs):
            seed, total = seed_of(course.seed, epoch), 0.0
            torch.manual_seed(seed)
            module.train()
            for at, loss in enumerate(losses(np.random.default_rng(seed)), epoch * steps):
                optimizer.zero_grad()
                torch.autograd.backward(loss, inputs=weights)
                norm = nn.utils.clip_grad_norm_(weights, clip)
                if not math.isfinite(loss.item() + float(norm)):
                    raise RunError(
                        f"The loss stopped being finite in epoch {epoch + 1}. Lower learning_rate."
                    )
                share = (1 + math.cos(math.pi * at / steps / course.epochs)) / 2
                for group in optimizer.param_groups:
                    group["lr"] = course.learning_rate * share * group["factor"]
                optimizer.step()
                total += loss.item() / steps
            module.eval()
            for name, value in {"loss": total, **measure()}.items():
                self.memory.setdefault("lines", {}).setdefault(name, []).append(value)
            if self.folder:
                state = {"step": epoch + 1, "memory": self.memory}
                saving.save_state(self.folder, _State(module), optimizer, state)
            if self.progress is not None:
                details = {"total": course.epochs, "loss": total}
                self.progress([Finding(name="training", items=epoch + 1, details=details)])
        module.eval()

    def line(self, name: str) -> list[float]:
        return list(self.memory["lines"][name])

    def curve(self, title: str, *names: str) -> Curve:
        lines = {x: [(float(at), y) for at, y in enumerate(self.line(x), 1)] for x in names}
        return Curve(title=title, across="epoch", lines=lines)
