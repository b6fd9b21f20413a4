"""The four methods, as Python functions that train the user's own module in place.

Rows are a pair `(inputs, labels)` of tensors or arrays, or a `Dataset` or `DataLoader` of such
pairs. If a call raises, the module is left as it was.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.core.errors import InputError, require_extra
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.render.output import claimed, delivered
from assay.training.classifiers.settings import Course, Dropping, Poisoning, Purifying, Robustness

if TYPE_CHECKING:
    from torch import nn

    from assay.training.classifiers.loop import Loop

WEIGHTS = "model.safetensors"


def report_of(found: list[Finding], name: str, plan: Course) -> Report:
    return Report(
        command="train",
        summary=found[0].summary,
        warnings=[each.summary for each in found if "alarm" in each.details],
        findings=found,
        models={"model": {"name": name}},
        settings={
            x: y
            for x, y in plan.model_dump(mode="json").items()
            if isinstance(y, int | float) or x in ("method", "optimizer", "sampler")
        },
    )


def _trained(
    model: "nn.Module",
    plan: Course,
    out: str | Path | None,
    progress: Progress | None,
    work: "Callable[[Loop], list[Finding]]",
) -> Report:
    from assay.training.classifiers.loop import Loop, borrowed, require_trainable, save_weights

    require_trainable(model)
    folder = claimed(out, WEIGHTS)
    with borrowed(model, plan.seed):
        report = report_of(work(Loop(plan, progress)), type(model).__name__, plan)
        if folder is not None:
            save_weights(model, folder / WEIGHTS)
        return delivered(report, folder)


def train_robust(
    model: "nn.Module",
    data: Any,
    *,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Report:
    """Train a classifier in place against small changes of its inputs, by SR-WDRO or PGD.

    Args:
        model: Gives logits. Any normalising of inputs belongs inside it.
        data: `(inputs, labels)`, or a `Dataset` or `DataLoader` of such pairs.
        out: A folder for the report, and for the weights as `model.safetensors`.
        progress: Called after each epoch with one `Finding`.
        settings: Those of the recipe `robust`, such as `radius`, `method` and `epochs`.

    Raises:
        InputError: Something given cannot be used.
        RunError: Training broke, and the model is as it was.
    """
    require_extra("local", "Training", "torch", "transformers", "peft")
    from assay.training.classifiers import robust
    from assay.training.classifiers.examples import Examples

    plan, rows = Robustness.parse(settings, "The arguments"), Examples.of(data, "data")
    return _trained(model, plan, out, progress, lambda x: robust.train(model, rows, plan, x))


def train_on_poisoned_images(
    model: "nn.Module",
    data: Any,
    *,
    clean: Any,
    triggered: Any = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Report:
    """Train a classifier in place by MCCI, so that a second network takes up any backdoor.

    Args:
        model: Gives logits for images from 0 to 1, and ends in a layer with a bias.
        data: The suspect rows: `(images, labels)`, or a `Dataset` or `DataLoader` of such pairs.
        clean: About a hundred trusted rows. They are not trained on.
        triggered: Images with a known trigger and their true labels, to measure the defence.
        out: A folder for the report, and for the weights as `model.safetensors`.
        progress: Called after each epoch with one `Finding`.
        settings: Those of the recipe `poisoned-images`, such as `epochs`.

    Raises:
        InputError: Something given cannot be used.
        RunError: Training broke, and the model is as it was.
    """
    require_extra("local", "Training", "torch", "transformers", "peft")
    from assay.training.classifiers.examples import Examples
    from assay.training.classifiers.poisoned_images import train

    plan = Poisoning.parse(settings, "The arguments")
    rows, trusted = Examples.of(data, "data"), Examples.of(clean, "clean")
    known = None if triggered is None else Examples.of(triggered, "triggered")
    return _trained(
        model, plan, out, progress, lambda x: train(model, rows, trusted, known, plan, x)[0]
    )


def train_purifier(
    purifier: Any,
    data: Any,
    *,
    classifier: "nn.Module | None" = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Report:
    """Fine-tune a diffusion model in place by ADDT, to purify images for one classifier.

    Args:
        purifier: A diffusers pipeline, `(denoiser, scheduler)`, or a denoiser for DDPM's default
            schedule. A denoiser takes images from -1 to 1, and each one's step.
        data: `(images, labels)` with pixels from 0 to 1, or a `Dataset` or `DataLoader` of them.
        classifier: Gives logits for such images, and is not trained. `method="plain"` needs none.
        out: A folder for the report, and for the denoiser's weights as `model.safetensors`.
        progress: Called after each epoch with one `Finding`.
        settings: Those of the recipe `purifier`, such as `method` and `epochs`.

    Raises:
        InputError: Something given cannot be used.
        RunError: Training broke, and the denoiser is as it was.
    """
    require_extra("vision", "Training a purifier", "torch", "transformers", "diffusers")
    from assay.models.local.pixels import Pixels, in_mode
    from assay.training.classifiers.examples import Examples
    from assay.training.classifiers.purifier import Purifier
    from assay.training.classifiers.purifying import train

    plan, rows = Purifying.parse(settings, "The arguments"), Examples.of(data, "data")
    if isinstance(purifier, str | Path):
        raise InputError("This trains a module in place. For a folder, use the recipe `purifier`.")
    own = Purifier.of(purifier, plan)
    behind = None if classifier is None else Pixels(classifier, "The classifier")
    with in_mode(behind or own.denoiser, training=False):
        return _trained(
            own.denoiser, plan, out, progress, lambda x: train(own, behind, rows, plan, x)
        )


def train_on_poisoned_graph(
    model: "nn.Module",
    data: Any,
    *,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Report:
    """Find a graph's poisoned nodes by RIGBD, and train a node classifier in place against them.

    The first finding's `rows` are the flagged nodes.

    Args:
        model: Takes `x` and `edge_index`, and gives each node's logits. It should be untrained.
        data: PyTorch Geometric's `Data`, with `y`, and perhaps `train_mask` and `test_mask`.
        out: A folder for the report, and for the weights as `model.safetensors`.
        progress: Called after each epoch with one `Finding`.
        settings: Those of the recipe `poisoned-graph`, such as `epochs`.

    Raises:
        InputError: Something given cannot be used.
        RunError: Training broke, and the model is as it was.
    """
    require_extra("graphs", "Training on a graph", "torch", "transformers", "torch_geometric")
    from assay.training.classifiers.poisoned_graph import Nodes, train

    plan, nodes = Dropping.parse(settings, "The arguments"), Nodes.of(data)

    def work(loop: "Loop") -> list[Finding]:
        return train(model, nodes.to(next(model.parameters()).device), plan, loop)[0]

    return _trained(model, plan, out, progress, work)
