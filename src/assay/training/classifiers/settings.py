"""The settings that a recipe and a Python function of each method share."""

from typing import Literal, Self

from pydantic import Field, model_validator

from assay.core.options import Options


class Course(Options):
    epochs: int = Field(10, ge=1, le=100_000)
    """Passes over the rows."""
    learning_rate: float = Field(1e-3, gt=0)
    """Where it starts. It falls to 0 along a cosine."""
    optimizer: Literal["adamw", "adam", "sgd", "adadelta"] = "adamw"
    """`adamw`, `adam`, `sgd` with a momentum of 0.9, or `adadelta`."""
    weight_decay: float = Field(5e-4, ge=0)
    """As that optimiser takes it."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Splits and orders the rows, and seeds new weights and noise."""


class Batched(Course):
    batch_size: int = Field(128, ge=2)
    """Rows in a step."""


class Measured(Batched):
    held_out: float = Field(0.1, gt=0, le=0.5)
    """The share of rows that are kept from training to measure it, up to 1,000 of them."""


class Attack(Options):
    radius: float = Field(8 / 255, gt=0)
    """The largest change of any one input, such as a pixel from 0 to 1."""
    attack_steps: int = Field(10, ge=1, le=10_000)
    """Steps of the search for the worst such change."""


class Robustness(Attack, Measured):
    method: Literal["sr-wdro", "pgd"] = "sr-wdro"
    """`pgd` keeps strictly to the radius, and weighs all rows alike."""
    divergence: float = Field(0.1, ge=0, le=10)
    """Gamma: how far a batch's weights may lean towards its hardest rows."""
    range: tuple[float, float] = (0, 1)
    """The least and most that an input can be."""

    @model_validator(mode="after")
    def _fits_the_range(self) -> Self:
        if self.radius >= (self.range[1] - self.range[0]) / 2:
            raise ValueError("`radius` must be under half of the range. For 8/255, write 0.0314.")
        return self


class Poisoning(Batched):
    indicator_rate: float = Field(2, gt=0, le=1000)
    """The learning rate of the network that reads spectra, as a multiple of the model's."""
    indicator_width: int = Field(32, ge=1, le=1024)
    """Its first layers' channels."""
    invariance: float = Field(1, ge=0)
    """The weight of keeping it alike on trusted images, so that it leaves the classes to the model.
    The paper has none."""


class Chain(Options):
    noising: float = Field(0.1, gt=0, le=1)
    """The share of the diffusion schedule that a purifier adds, and takes away again."""
    reverse_steps: int = Field(5, ge=1, le=1000)
    """The steps in which it does that."""
    sampler: Literal["ddpm", "ddim"] = "ddpm"
    """`ddim` adds no noise in those steps."""


class Purifying(Attack, Chain, Measured):
    method: Literal["addt", "plain", "random"] = "addt"
    """`plain` is ordinary denoising. `random` is a control, whose perturbation is just noise."""
    learning_rate: float = Field(2e-4, gt=0)
    """Where it starts. It falls to 0 along a cosine."""
    searches: int = Field(5, ge=1, le=100)
    """Gradients of the classifier that go into each perturbation."""
    strength: float = Field(0.03, gt=0, le=1)
    """The perturbation's standard deviation, in images from -1 to 1."""
    averaging: float = Field(0.99, ge=0, lt=1)
    """The result is a moving average of the weights, which keeps this share at each step."""
    measured: int = Field(64, ge=0, le=1000)
    """Held-out images that are attacked before and after."""


class Dropping(Course):
    epochs: int = Field(200, ge=1, le=100_000)
    """Steps on the whole graph, for the detector and again for the model."""
    learning_rate: float = Field(0.01, gt=0)
    """Where it starts. It falls to 0 along a cosine."""
    optimizer: Literal["adamw", "adam", "sgd", "adadelta"] = "adam"
    """`adamw`, `adam`, `sgd` with a momentum of 0.9, or `adadelta`."""
    drops: int = Field(100, ge=1, le=10_000)
    """How many times edges are dropped."""
    drop_share: float = Field(0.5, gt=0, lt=1)
    """An edge's chance of being dropped."""
    penalty: float = Field(1, ge=0)
    """The weight of steering flagged nodes away from their label. With 0, they are left out."""
