"""The four methods, as recipes."""

from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field

from assay.core.errors import require_extra
from assay.core.functions import anchor_function
from assay.core.options import PathText
from assay.core.progress import Progress
from assay.core.report import Report
from assay.models.spec import ModelSpec
from assay.training.classifiers.settings import Dropping, Poisoning, Purifying, Robustness
from assay.training.kinds import RecipeKind


class FromFiles(RecipeKind):
    files: ClassVar[tuple[str, ...]] = ("data",)

    data: PathText
    """A folder with a subfolder of images for each class, or a table of `image` and `label`."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The column for a role, such as `image: Photo`."""
    encoding: str | None = None
    """The files' text encoding, where it is not Unicode or Windows-1252."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1`, `mps`, or `auto` for the best one present."""


class Classifying(FromFiles):
    model: ModelSpec | None = None
    """A Hugging Face image model. It gets a new head if it lacks the classes. Default: a new,
    small ResNet."""
    image_size: int | None = Field(None, ge=8, le=1024)
    """The side of that new model's images. Default: the first image's, up to 64."""

    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        require_extra("vision", "Training on images", "torch", "transformers", "PIL")
        from assay.training.classifiers.runs import run_classifier

        return run_classifier(self, folder, resume=resume, progress=progress)


class Robust(Robustness, Classifying):
    """Train an image classifier against small changes of its pixels, by SR-WDRO or PGD."""

    kind: Literal["robust"] = "robust"
    """The kind of recipe. See `assay list`."""


class PoisonedImages(Poisoning, Classifying):
    """Train on images that may hold a backdoor, and leave it to a second network: MCCI."""

    files = ("data", "clean", "triggered")

    kind: Literal["poisoned-images"] = "poisoned-images"
    """The kind of recipe. See `assay list`."""
    clean: PathText
    """About a hundred trusted images, with labels. They are not trained on."""
    triggered: PathText | None = None
    """Images with a known trigger and their true labels, to measure the defence on."""


class Purification(Purifying, FromFiles):
    """Train a diffusion model to purify images for one classifier: ADDT."""

    kind: Literal["purifier"] = "purifier"
    """The kind of recipe. See `assay list`."""
    model: ModelSpec | None = None
    """A diffusers pipeline on pixels. Default: a new, small U-Net, which needs `method: plain`."""
    classifier: ModelSpec | None = None
    """The image classifier behind it, which is not trained."""
    image_size: int | None = Field(None, ge=8, le=1024, multiple_of=4)
    """The side of a new model's images. Default: the first image's, up to 64."""

    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        require_extra("vision", "Training a purifier", "torch", "transformers", "diffusers")
        from assay.training.classifiers.runs import run_purifier

        return run_purifier(self, folder, resume=resume, progress=progress)


class PoisonedGraph(Dropping, FromFiles):
    """Find a graph's poisoned nodes, and train a node classifier against them: RIGBD."""

    kind: Literal["poisoned-graph"] = "poisoned-graph"
    """The kind of recipe. See `assay list`."""
    data: PathText
    """A folder with the tables `nodes` and `edges`. Nodes have a `label`, and perhaps a `split`."""
    network: str | None = None
    """`FILE.py:FUNCTION`, which makes the model from `features` and `classes`. Default: a GCN."""

    def anchored(self, folder: Path) -> Self:
        network = self.network and anchor_function(self.network.removeprefix("python:"), folder)
        return super().anchored(folder).model_copy(update={"network": network})

    def run(self, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
        require_extra("graphs", "Training on a graph", "torch", "transformers", "torch_geometric")
        from assay.training.classifiers.graph_run import run_graph

        return run_graph(self, folder, resume=resume, progress=progress)
