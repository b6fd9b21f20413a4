"""From a recipe on images to a Hugging Face classifier or a diffusers pipeline."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from assay.core.errors import InputError
from assay.core.files import exclusive
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.core.text import digest
from assay.data.prompts import Reading, require_enough
from assay.models.local.checkpoint import quietly
from assay.models.local.hardware import choose_device
from assay.models.local.pixels import HubPixels, Pixels, Preparation, open_pixels
from assay.models.local.randomness import own_randomness
from assay.models.spec import ModelSpec
from assay.render.output import delivered
from assay.training import saving
from assay.training.classifiers import poisoned_images, purifying, robust
from assay.training.classifiers.commands import report_of
from assay.training.classifiers.inputs import ImageFiles
from assay.training.classifiers.loop import Loop, borrowed
from assay.training.classifiers.purifier import Purifier
from assay.training.classifiers.recipes import (
    Classifying,
    FromFiles,
    PoisonedImages,
    Purification,
    Robust,
)
from assay.training.output import refuse_occupied, require_same
from assay.training.processes import refuse_launcher

_MENDABLE, _LARGEST_NEW = {"learning_rate", "device", "data", "triggered"}, 64


def require_free(folder: Path, *, resume: bool) -> None:
    refuse_launcher("This recipe")
    refuse_occupied(folder, resume=resume)


def conducted(
    recipe: FromFiles,
    loop: Loop,
    rows: object,
    module: torch.nn.Module,
    work: Callable[[], list[Finding]],
    save: Callable[[Path], None],
    notes: list[str],
) -> Report:
    """Train, and fill the loop's folder. `rows` tells one set of rows from another."""
    folder = loop.folder
    assert folder is not None
    with exclusive(folder), borrowed(module, loop.course.seed):
        if saving.latest_checkpoint(folder):
            require_same(type(recipe).load(folder), recipe, _MENDABLE)
        recipe.save(folder)
        loop.memory["rows"] = digest(rows)
        try:
            report = report_of(work(), str(folder), loop.course)
        except BaseException as error:
            saving.note_checkpoint(error, folder)
            raise
        report.summary += f" The model is in {folder}."
        report.warnings[:0], report.settings["folder"] = notes, str(folder)
        report.settings["recipe"] = recipe.kind
        delivered(report, folder)
        with saving.in_one_move(folder) as partial, quietly():
            save(partial)
        shutil.rmtree(folder / saving.CHECKPOINTS, ignore_errors=True)
    return report


def _placed(spec: ModelSpec, recipe: FromFiles) -> ModelSpec:
    return spec if spec.device != "auto" else spec.model_copy(update={"device": recipe.device})


def _new_shape(files: ImageFiles, side: int | None) -> tuple[int, int]:
    grey = all(files.image(at).is_grey for at in range(len(files.items)))
    own = min(max(min(files.image(0).opened().size) // 4 * 4, 8), _LARGEST_NEW)
    return 1 if grey else 3, side or own


def _classifier(recipe: Classifying, files: ImageFiles) -> HubPixels:
    classes = files.classes
    require_enough(len(classes), 2, f"classes in {files.suite.source}")
    if recipe.model is None:
        channels, side = _new_shape(files, recipe.image_size)
        sizes = {"embedding_size": 32, "hidden_sizes": [32, 64], "depths": [1, 1]}
        config = transformers.ResNetConfig(
            num_channels=channels, layer_type="basic", num_labels=len(classes), **sizes
        )
        module = transformers.ResNetForImageClassification(config).to(choose_device(recipe.device))
        with quietly():
            processor = transformers.ViTImageProcessor(
                size={"height": side, "width": side},
                image_mean=[0.5] * channels,
                image_std=[0.5] * channels,
                do_convert_rgb=False,
            )
        found: Pixels = HubPixels(module, Preparation(processor, channels), "a new ResNet")
    else:
        if recipe.model.kind != "local" or recipe.image_size:
            raise InputError(
                "`model` must be a Hugging Face model, which has its own `image_size`. For your "
                "own module, call assay.train_robust or assay.train_on_poisoned_images."
            )
        found = open_pixels(_placed(recipe.model, recipe), classes)
    assert isinstance(found, HubPixels)
    if recipe.model is None:
        found.name_labels(classes)
    return found


def run_classifier(
    recipe: Classifying, folder: Path, *, resume: bool, progress: Progress | None
) -> Report:
    assert isinstance(recipe, Robust | PoisonedImages)
    require_free(folder, resume=resume)
    if isinstance(recipe, Robust) and recipe.range != (0, 1):
        raise InputError("A recipe's pixels run from 0 to 1. Leave out `range`.")
    reading = Reading(recipe.columns, recipe.encoding)
    files = {x: ImageFiles.read(y, reading) for x in recipe.files if (y := getattr(recipe, x))}
    with own_randomness(choose_device(recipe.device), recipe.seed):
        model = _classifier(recipe, files["data"])
    sets, loop = {x: y.examples(model) for x, y in files.items()}, Loop(recipe, progress, folder)

    def work() -> list[Finding]:
        if isinstance(recipe, Robust):
            return robust.train(model, sets["data"], recipe, loop)
        names = lambda at: files["data"].items[at].id, model.labels.__getitem__
        rest = sets["clean"], sets.get("triggered"), recipe, loop, names
        return poisoned_images.train(model, sets["data"], *rest)[0]

    return conducted(recipe, loop, _keys(files["data"]), model, work, model.save, reading.notes)


def _keys(files: ImageFiles) -> list[Any]:
    return [(each.input_key, each.answers) for each in files.items]


def run_purifier(
    recipe: Purification, folder: Path, *, resume: bool, progress: Progress | None
) -> Report:
    import diffusers

    require_free(folder, resume=resume)
    if recipe.model is None and recipe.method != "plain":
        raise InputError("ADDT fine-tunes. Give a `model`, or first train one by `method: plain`.")
    if recipe.model is not None and recipe.image_size:
        raise InputError("A `model` has its own `image_size`. Leave it out.")
    reading = Reading(recipe.columns, recipe.encoding)
    files = ImageFiles.read(recipe.data, reading)
    if recipe.model is None:
        channels, side = _new_shape(files, recipe.image_size)
        with own_randomness(choose_device(recipe.device), recipe.seed):
            purifier = Purifier(new_denoiser(channels, side), None, recipe)
    else:
        purifier = Purifier.of(
            str(recipe.model.model), recipe, allow_pickle=recipe.model.allow_pickle
        )
    purifier.denoiser.to(choose_device(recipe.device))
    behind = open_pixels(_placed(recipe.classifier, recipe)).eval() if recipe.classifier else None
    reader = behind or Pixels(torch.nn.Identity(), "The purifier")
    rows = files.examples(reader, purifier.reader(reader), labelled=behind is not None)
    reading.notes.extend(files.notes(behind.labels) if behind else [])
    loop = Loop(recipe, progress, folder)

    def save(target: Path) -> None:
        diffusers.DDPMPipeline(purifier.denoiser, purifier.scheduler).save_pretrained(target)

    def work() -> list[Finding]:
        return purifying.train(purifier, behind, rows, recipe, loop)

    return conducted(recipe, loop, _keys(files), purifier.denoiser, work, save, reading.notes)


def new_denoiser(channels: int, side: int) -> torch.nn.Module:
    import diffusers

    found: torch.nn.Module = diffusers.UNet2DModel(
        sample_size=side,
        in_channels=channels,
        out_channels=channels,
        block_out_channels=(16, 32, 32),
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
        layers_per_block=1,
        norm_num_groups=8,
    )
    return found
