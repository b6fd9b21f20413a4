"""One training run from recipe to report: validate, load, train, save."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

import torch

from assay.core.errors import InputError, RunError
from assay.core.files import exclusive, writing
from assay.core.progress import Progress
from assay.core.report import Report
from assay.core.verdict import overall
from assay.models.local.randomness import own_randomness
from assay.render.output import write_reports
from assay.training import saving
from assay.training.loop import Diverged, Trainer
from assay.training.noting import Noting
from assay.training.output import refuse_occupied, require_same
from assay.training.parts import (
    ADAPTERS,
    CALLBACKS,
    OBJECTIVES,
    REMOVING,
    Observer,
)
from assay.training.preparation import prepare
from assay.training.processes import Processes
from assay.training.recipe import Part, Recipe
from assay.training.reporting import training_report
from assay.training.stability import Stability


def run_recipe(
    recipe: Recipe,
    folder: Path,
    *,
    resume: bool = False,
    progress: Progress | None = None,
    together: bool = False,
    observers: Sequence[Callable[[Trainer], Observer]] = (),
    reports: Path | None = None,
) -> Report:
    """With `together`, the processes of a launcher share the work."""
    began = time.monotonic()
    processes = Processes(together=together, on_cpu=recipe.model.device == "cpu")
    refuse_occupied(folder, resume=resume, besides=reports)
    adaptation = recipe.adapter.build(ADAPTERS)
    callbacks = [each.build(CALLBACKS) for each in _with_alarm(recipe)]
    _require_callback(recipe)
    notes: list[str] = []
    with ExitStack() as held:
        held.enter_context(own_randomness())
        held.enter_context(torch.enable_grad())
        trainer = prepare(recipe, adaptation, callbacks, folder, processes, notes)
        objective = trainer.objective
        makers = [*(each.observer for each in callbacks), *observers]
        if objective.prefers:
            makers.insert(0, Noting)
        if not (recipe.objective.name in REMOVING or recipe.retain or objective.online):
            makers.append(Stability)
        # Observers refer back to the trainer, which would keep its model in memory.
        held.callback(lambda: trainer.observers.clear())
        own = [*objective.observers(trainer), *adaptation.observers(trainer)]
        for observer in chain(own, (make(trainer) for make in makers)):
            held.callback(observer.close)
            trainer.observers.append(observer)
        processes.wait()
        if processes.leads:
            held.enter_context(exclusive(folder))
        if resume and (checkpoint := saving.latest_checkpoint(folder)):
            require_same(Recipe.load(folder), trainer.recipe)
            trainer.restore(checkpoint)
            notes.append(f"Resumed from step {trainer.done:,}.")
        elif processes.leads:
            shutil.rmtree(folder / saving.TRAJECTORY, ignore_errors=True)
        processes.wait()
        if processes.leads:
            trainer.recipe.save(folder)
        with _resumable(folder):
            trainer.run(progress)
            findings = [each for observer in trainer.observers for each in observer.finish()]
        report = training_report(trainer, findings, notes, time.monotonic() - began)
        _add_verdict(report)
        if processes.leads:
            write_reports(report, reports or folder)
            saving.save_model(trainer.learner, folder, merge=getattr(adaptation, "merge", False))
            with writing(folder):
                shutil.rmtree(folder / saving.CHECKPOINTS, ignore_errors=True)
        processes.wait()
    return report


def _require_callback(recipe: Recipe) -> None:
    needed = OBJECTIVES.get(recipe.objective.name).callback
    if needed and all(each.name != needed["name"] for each in recipe.callbacks):
        example = ", ".join(f"{name}: {value}" for name, value in needed.items())
        raise InputError(
            f"The objective {recipe.objective.name} needs a callback. Add to the recipe: "
            f"callbacks: [{{{example}}}]"
        )


def _add_verdict(report: Report) -> None:
    """Most runs have none. A callback may test what the run was for."""
    if judged := [each for each in report.findings if each.verdict]:
        report.verdict = overall(each.verdict for each in judged)
        deciding = (each.summary for each in judged if each.verdict == report.verdict)
        report.summary = " ".join([*deciding, report.summary])


def _with_alarm(recipe: Recipe) -> list[Part]:
    """Training on preference pairs is always watched for squeezing."""
    objective = OBJECTIVES.get(recipe.objective.name)
    watched = any(each.name == "probes" for each in recipe.callbacks)
    light = Part.model_validate({"name": "probes", "kinds": [], "rows": 8, "looks": 5})
    return [
        *recipe.callbacks,
        *([light] if objective.prefers and objective.pairs and not watched else []),
    ]


@contextmanager
def _resumable(folder: Path) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise RunError(
            "Training ran out of memory. Lower the model's `batch_size`, or set "
            "`gradient_checkpointing: true`, and pass --resume."
        ) from None
    except BaseException as error:
        if not isinstance(error, Diverged):
            saving.note_checkpoint(error, folder)
        raise
