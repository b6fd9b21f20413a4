"""One private contrastive run from recipe to report."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from random import Random

import torch
from torch import Tensor, nn

from assay.core.files import exclusive, writing
from assay.core.progress import Progress
from assay.core.report import Report
from assay.models.local.randomness import own_randomness
from assay.render.output import write_reports
from assay.training import saving
from assay.training.contrastive.pairs import read_pairs
from assay.training.contrastive.quality import Quality, quality, quality_findings
from assay.training.contrastive.recipe import PrivateContrastive
from assay.training.contrastive.reporting import private_report, step_finding
from assay.training.contrastive.steps import PrivateSteps
from assay.training.contrastive.student import Student
from assay.training.output import refuse_occupied, require_same
from assay.training.parts import OPTIMIZERS
from assay.training.processes import refuse_launcher

# Nothing that the accounting rests on.
_MENDABLE = {"learning_rate", "checkpoint_every", "data", "public_pairs"}


@dataclass(frozen=True)
class _Weights:
    """What a checkpoint holds. All of it comes from noisy gradients."""

    module: nn.Module
    anchor: dict[str, Tensor] | None = None

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: each for name, each in self.module.named_parameters() if each.requires_grad}


def run_private(
    recipe: PrivateContrastive,
    folder: Path,
    *,
    resume: bool,
    progress: Progress | None,
    random: Random,
) -> Report:
    refuse_launcher("Private training")
    refuse_occupied(folder, resume=resume)
    optimiser = recipe.optimizer.build(OPTIMIZERS)
    private, public = read_pairs(recipe)
    recipe = recipe.settled()
    with own_randomness():
        student = Student(recipe, progress)
    revision = student.facts.get("revision")
    recipe = recipe.changed(model=recipe.model.model_copy(update={"revision": revision}))
    with exclusive(folder):
        if checkpoint := saving.latest_checkpoint(folder):
            require_same(PrivateContrastive.load(folder), recipe, _MENDABLE)
        recipe.save(folder)
        inputs = student.inputs([text for pair in private for text in pair])
        seen = student.inputs([text for pair in public for text in pair])

        def measured() -> Quality:
            vectors = student.embeddings(seen)
            return quality(vectors[::2], vectors[1::2], recipe.temperature)

        before = measured() if public else None
        pairs = (inputs[::2], inputs[1::2])
        steps = PrivateSteps(student.module, pairs, student.embed, recipe, random)
        optimizer = optimiser.build(student.module, recipe.learning_rate)
        _train(steps, optimizer, recipe, folder, checkpoint, progress)
        report = private_report(recipe, random, student.facts)
        report.summary += f" The model is in {folder}."
        report.settings["folder"] = str(folder)
        report.findings[0].details["processes"] = 1
        if before is not None:
            report.findings += quality_findings(before, after := measured())
            if after.matched < before.matched:
                report.warnings.append(
                    "It matches fewer public pairs than the model that it began as. Private "
                    "training needs many pairs; try a lower `learning_rate` or a higher `rate`."
                )
        write_reports(report, folder)
        student.save(folder)
        with writing(folder):
            shutil.rmtree(folder / saving.CHECKPOINTS, ignore_errors=True)
    return report


def _train(
    steps: PrivateSteps,
    optimizer: torch.optim.Optimizer,
    recipe: PrivateContrastive,
    folder: Path,
    checkpoint: Path | None,
    progress: Progress | None,
) -> None:
    """Steps after the last checkpoint left no trace, so taking them anew spends nothing more."""
    weights = _Weights(steps.module)
    start = saving.load_checkpoint(checkpoint, weights, optimizer)["step"] if checkpoint else 0
    every = recipe.checkpoint_every or max(recipe.steps // 10, 1)
    try:
        for done in range(start + 1, recipe.steps + 1):
            steps.take(optimizer)
            if done % every == 0 or done == recipe.steps:
                saving.save_state(folder, weights, optimizer, {"step": done})
            if progress:
                progress([step_finding(done, recipe.steps)])
    except BaseException as error:
        saving.note_checkpoint(error, folder)
        raise
