"""What plugs into a recipe. Each kind has a registry, and an entry point group `assay.<kind>s`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from assay.core.options import Options
from assay.core.registry import Registry
from assay.core.report import Finding
from assay.data.reader import anchor_source
from assay.data.training_rows import TrainingData, TrainingRow, read_training_data
from assay.models.spec import ModelSpec

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

    from assay.training.learner import Learner, Lesson
    from assay.training.loop import Trainer
    from assay.training.recipe import Recipe, Rows
    from assay.training.schedule import Step


class Piece(Options):
    """Anything that a recipe names."""

    paths: ClassVar[tuple[str, ...]] = ()
    """The options that name files, which are taken from the recipe's folder."""
    models: ClassVar[tuple[str, ...]] = ()
    """Likewise, those that name models."""

    @classmethod
    def anchored(cls, options: dict[str, Any], folder: Path) -> dict[str, Any]:
        """Options as a recipe gives them, with relative paths taken from `folder`."""
        changes: dict[str, Any] = {}
        for name, value in options.items():
            if name in cls.paths and isinstance(value, str | Path):
                changes[name] = anchor_source(str(value), folder)
            elif name in cls.models and value is not None:
                changes[name] = ModelSpec.of(value, name).anchored(folder).given()
        return options | changes

    def check(self, recipe: "Recipe", learner: "Learner") -> None:
        """Refuse what cannot work. No weights are loaded yet; see `Learner.skeleton`."""
        return


class Objective(Piece, ABC):
    """A loss. Its fields are the options that a recipe may set."""

    pairs: ClassVar[bool] = False
    """Whether rows are preference pairs."""
    rewards: ClassVar[bool] = False
    """Whether the model is a reward model."""
    prefers: ClassVar[bool] = False
    """Whether it raises some replies and lowers others, which takes a lower learning rate."""
    online: ClassVar[bool] = False
    """Whether rows are prompts, to which the model writes the replies that it learns from."""
    uses_reference: ClassVar[bool] = False
    """Whether it calls `learner.reference()`."""
    dropout: ClassVar[bool] = True
    """Whether its steps have dropout. As in other trainers, those on pairs never do."""
    callback: ClassVar[dict[str, str] | None] = None
    """One that a recipe must have: its name, and an example of its options."""

    @abstractmethod
    def losses(self, learner: "Learner", lessons: Sequence["Lesson"]) -> "Tensor":
        """One loss for each row."""

    def read(self, rows: "Rows") -> TrainingData:
        return read_training_data(
            rows.data, pairs=self.pairs, columns=rows.columns, encoding=rows.encoding
        )

    def lessons(
        self, learner: "Learner", data: TrainingData, rows: Sequence[TrainingRow], notes: list[str]
    ) -> "list[Lesson]":
        return list(learner.lessons(data, rows, notes))

    def repeats(self) -> int:
        """How many steps are taken on each batch of rows."""
        return 1

    def observers(self, trainer: "Trainer") -> "list[Observer]":
        """For one that makes its own lessons. They come before all others."""
        return []

    def weight(self, lesson: "Lesson") -> float:
        """A step's loss is the mean of its rows' losses, weighted by this."""
        return 1.0

    def preparation(
        self, lessons: Sequence["Lesson"]
    ) -> "tuple[Objective, Sequence[Lesson], float] | None":
        """A stage to run first: its objective, rows and epochs."""
        return None


class Adaptation(Piece, ABC):
    """Decides which weights are trained."""

    trains_base: ClassVar[bool] = False
    """Whether the model's own weights change, so that they must be held in float32."""

    @abstractmethod
    def apply(self, module: Any) -> Any:
        """The module to train, with `requires_grad` set on what should change."""

    def observers(self, trainer: "Trainer") -> "list[Observer]":
        """For one that starts from the rows, or constrains the steps."""
        return []


class Optimiser(Piece, ABC):
    """Makes a `torch.optim` optimiser."""

    @abstractmethod
    def build(self, module: "nn.Module", learning_rate: float) -> "Optimizer": ...


class Observer:
    """Follows one training run. What it passes to `trainer.record` survives a resume."""

    def before_step(self, step: "Step") -> "Step | None":
        """The step to take, perhaps with fewer rows. `None` ends the training."""
        return step

    def add_gradients(self, step: "Step") -> None:
        """Add a term of its own, before the rows' gradients. The processes' are then summed."""
        return

    @contextmanager
    def during_backward(self, step: "Step") -> Iterator[None]:
        """Surrounds the passes over the step's own rows."""
        yield

    def before_update(self, step: "Step", shrink: float) -> bool:
        """Gradients are ready, and clipping has scaled them by `shrink`. `False` ends training."""
        return True

    def after_update(self, step: "Step") -> None:
        return

    def finish(self) -> list[Finding]:
        return []

    def state(self) -> Any:
        """What else a checkpoint must hold, as JSON. `before_step` is called again on a resume."""
        return None

    def restore(self, state: Any) -> None:
        return

    def close(self) -> None:
        """However the run ends."""
        return


class Callback(Piece, ABC):
    """Tracks or steers training."""

    needs_replies: ClassVar[bool] = True
    """Whether it reads the rows' replies, of which an online objective's have none."""

    @abstractmethod
    def observer(self, trainer: "Trainer") -> Observer: ...


def _in(module: str, **names: str) -> dict[str, str]:
    return {x.replace("_", "-"): f"assay.training.{module}:{part}" for x, part in names.items()}


UNLEARNING = _in(
    "unlearning", npo="Npo", wtnpo="Wtnpo", tnpo="Tnpo", wga="Wga", ga="Ga", rmu="Rmu", po="Po"
)
REMOVING = UNLEARNING | _in("forgetting", forget="Forget")
"""Those that take away what rows taught. `forget` alone has no loss for a row on its own."""
OBJECTIVES: Registry[type[Objective]] = Registry(
    "objective",
    _in("objectives", sft="Sft", reward="Reward", logit_swap="LogitSwap")
    | _in("preferences", dpo="Dpo", chi_po="ChiPo", ipo="Ipo")
    | _in("online.dpo", online_dpo="OnlineDpo")
    | _in("online.policy_gradient", rloo="Rloo", ppo="Ppo")
    | REMOVING,
)
REGULARISERS: Registry[type[Objective]] = Registry(
    "regulariser",
    _in("objectives", gd="Sft") | _in("unlearning", kl="Kl", representation="Representation"),
)
ADAPTERS: Registry[type[Adaptation]] = Registry(
    "adapter", _in("adapters", lora="Lora", full="Full") | _in("protecting.salora", salora="SaLora")
)
OPTIMIZERS: Registry[type[Optimiser]] = Registry(
    "optimizer",
    _in("optimizers", adamw="AdamW", sgd="Sgd", rmsprop="RmsProp", adam_mini="Mini"),
)
CALLBACKS: Registry[type[Callback]] = Registry(
    "callback",
    _in("monitor", monitor="Monitor")
    | _in("probes", probes="Probes")
    | _in("decomposition", influence="Influence")
    | _in("trajectory", trajectory="Trajectory")
    | _in("selection", select="Select")
    | _in("effect", effect="Effect")
    | _in("forgetting", auditor="Auditor")
    | _in("protecting.booster", booster="Booster")
    | _in("protecting.drift", drift="Drift"),
)
