"""One training run from recipe to report: validate, load, train, save."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from assay import __version__
from assay.core.errors import InputError, RunError
from assay.core.files import exclusive, writing
from assay.core.report import Curve, Finding, Report
from assay.core.text import counted, figure
from assay.data.training_rows import TrainingData, TrainingRow, read_training_data
from assay.render.output import write_reports
from assay.training import saving
from assay.training.learner import Learner, Lesson
from assay.training.loop import Diverged, Points, Progress, Trainer
from assay.training.parts import (
    ADAPTERS,
    CALLBACKS,
    OBJECTIVES,
    OPTIMIZERS,
    REGULARISERS,
    Adaptation,
    Observer,
)
from assay.training.processes import Processes
from assay.training.recipe import RECIPE_FILE, Part, Recipe, RecipeLike, Rows, has_saved_recipe

_MOST_POINTS = 400
# What a resumed run may change: how it runs, and what mends a loss that turned NaN.
_MENDABLE = {"learning_rate", "clip", "checkpoint_every", "gradient_checkpointing", "data"}
_MENDABLE_IN_MODEL = {"precision", "device", "batch_size", "revision"}


def output_folder(
    given: RecipeLike, recipe: Recipe, out: str | Path | None, *, resume: bool
) -> Path:
    if out is not None or recipe.out is not None:
        return Path(str(out or recipe.out)).expanduser()
    if resume and isinstance(given, str | Path):
        return Path(given) if Path(given).is_dir() else Path(given).parent
    raise InputError("Say where to write the model: `out:` in the recipe, or --out DIR.")


def chosen_rows(rows: Rows, data: TrainingData) -> list[TrainingRow]:
    for number in (*(rows.only or ()), *rows.exclude):
        if not 0 <= number < len(data.places):
            raise InputError(
                f"{data.source} has rows 0 to {len(data.places) - 1:,}, and no row {number}. "
                "Check `only` and `exclude`."
            )
    wanted = set(range(len(data.places)) if rows.only is None else rows.only) - set(rows.exclude)
    if found := [row for row in data.rows if row.number in wanted]:
        return found
    raise InputError(f"`only` and `exclude` leave no row of {data.source}. Change them.")


def read_rows(rows: Rows, *, pairs: bool | None) -> TrainingData:
    return read_training_data(rows.data, pairs=pairs, columns=rows.columns, encoding=rows.encoding)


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
    notes: list[str] = []
    with ExitStack() as held:
        held.enter_context(torch.random.fork_rng(devices=[]))
        held.enter_context(torch.enable_grad())
        trainer = prepare(recipe, adaptation, folder, processes, notes)
        makers = [*(each.observer for each in callbacks), *observers]
        # Observers refer back to the trainer, which would keep its model in memory.
        held.callback(lambda: trainer.observers.clear())
        trainer.observers = [make(trainer) for make in makers]
        processes.wait()
        if processes.leads:
            held.enter_context(exclusive(folder))
        if resume and (checkpoint := saving.latest_checkpoint(folder)):
            _require_same(Recipe.load(folder), trainer.recipe)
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
        report = _report(trainer, findings, notes, time.monotonic() - began)
        if processes.leads:
            write_reports(report, reports or folder)
            saving.save_model(trainer.learner, folder, merge=getattr(adaptation, "merge", False))
            with writing(folder):
                shutil.rmtree(folder / saving.CHECKPOINTS, ignore_errors=True)
        processes.wait()
    return report


def _with_alarm(recipe: Recipe) -> list[Part]:
    """DPO is always watched for squeezing."""
    watched = any(each.name == "probes" for each in recipe.callbacks)
    light = Part.model_validate({"name": "probes", "kinds": [], "rows": 8, "looks": 5})
    return [*recipe.callbacks, *([light] if recipe.objective.name == "dpo" and not watched else [])]


def refuse_occupied(folder: Path, *, resume: bool, besides: Path | None = None) -> None:
    if saving.holds_model(folder):
        raise InputError(f"{folder} holds a model, and assay never overwrites one. Pick another.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder to write the model to.")
    if saving.latest_checkpoint(folder) and not resume:
        raise InputError(f"{folder} holds an unfinished run. Pass --resume, or pick another.")
    left_by_a_run = (RECIPE_FILE, saving.CHECKPOINTS, saving.TRAJECTORY)
    ours = left_by_a_run if has_saved_recipe(folder) else ()
    others = [path for path in folder.glob("[!.]*") if path != besides and path.name not in ours]
    # A run that was killed while it saved its model has left some of that model's files.
    if others and not (ours and saving.latest_checkpoint(folder)):
        raise InputError(
            f"{folder} holds other files, such as {others[0].name}. Name a new folder."
        )


def prepare(
    recipe: Recipe, adaptation: Adaptation, folder: Path, processes: Processes, notes: list[str]
) -> Trainer:
    objective = recipe.objective.build(OBJECTIVES)
    recipe.optimizer.build(OPTIMIZERS)
    if recipe.retain and objective.rewards:
        raise InputError("`retain` is for language models. Remove it from this recipe.")
    if recipe.model.quantize and (adaptation.trains_base or getattr(adaptation, "merge", False)):
        raise InputError("Quantised weights cannot be changed. Train an adapter, without `merge`.")
    data = read_rows(recipe, pairs=objective.pairs)
    if recipe.data_digest not in (None, data.digest):
        if recipe.exclude or recipe.only:
            raise InputError(
                f"{data.source} has changed since this recipe was saved, so its row numbers may "
                "name other rows. Restore the file, or check them and remove `data_digest`."
            )
        notes.append(f"{data.source} has changed since this recipe was saved.")
    rows = chosen_rows(recipe, data)
    spec = recipe.model.model_copy(update={"device": processes.device or recipe.model.device})
    learner = Learner(spec, rewards=objective.rewards, max_length=recipe.max_length)
    notes += data.notes
    lessons = list(learner.lessons(data, rows, notes))
    retained: list[Lesson] = []
    if recipe.retain is not None:
        recipe.retain.by.build(REGULARISERS)
        kept = read_rows(recipe.retain, pairs=False)
        retained = list(learner.lessons(kept, chosen_rows(recipe.retain, kept), notes))
    if learner.adapter and not adaptation.trains_base and adaptation.model_fields_set - {"merge"}:
        notes.append("The model is an adapter, which was trained further with its own settings.")
    torch.manual_seed(recipe.seed)
    learner.load(in_float32=adaptation.trains_base)
    learner.module = adaptation.apply(learner.module)
    for parameter in learner.trainable().values():
        parameter.data = parameter.data.float()
    if recipe.gradient_checkpointing:
        learner.module.activation_checkpointing_enable({"use_reentrant": False})
    rate = (2e-5 if adaptation.trains_base else 2e-4) / (
        10 if recipe.objective.name == "dpo" else 1
    )
    settled = recipe.changed(
        learning_rate=recipe.learning_rate or rate,
        data_digest=data.digest,
        model=recipe.model.model_copy(update={"revision": learner.facts["revision"]}),
    )
    return Trainer(settled, learner, data, objective, lessons, retained, folder, processes)


def _require_same(old: Recipe, new: Recipe) -> None:
    before, after = old.stored(), new.stored()
    for values in (before, after):
        values["model"] = {k: v for k, v in values["model"].items() if k not in _MENDABLE_IN_MODEL}
    for name in sorted((before.keys() | after.keys()) - _MENDABLE):
        if before.get(name) != after.get(name):
            what = "other training rows" if name == "data_digest" else f"another `{name}`"
            raise InputError(
                f"This run began with {what}, and cannot change midway. Restore it, or train "
                "into a new folder."
            )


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
        if (kept := saving.latest_checkpoint(folder)) and not isinstance(error, Diverged):
            error.add_note(f"{kept} is kept. To go on, repeat the command with --resume.")
        raise


def thinned(points: Points) -> Points:
    """Means over runs of points, so that a long run's report stays small."""
    size = -(-len(points) // _MOST_POINTS)
    runs = (points[start : start + size] for start in range(0, len(points), size or 1))
    return [(run[-1][0], sum(value for _, value in run) / len(run)) for run in runs]


def _report(trainer: Trainer, findings: list[Finding], notes: list[str], seconds: float) -> Report:
    recipe, learner = trainer.recipe, trainer.learner
    points = trainer.history.get("loss", {}).get("loss", [])
    losses = [loss for step, loss in points if step >= trainer.schedule.main_start]
    tenth = max(len(losses) // 10, 1)
    first, last = (sum(part) / tenth for part in (losses[:tenth], losses[-tenth:]))
    details: dict[str, Any] = {
        "data": trainer.data.source,
        "rows": len(trainer.lessons),
        "steps": trainer.done,
        "learning rate": recipe.learning_rate,
        **{kind: getattr(recipe, kind).name for kind in ("objective", "adapter", "optimizer")},
        "weights trained": sum(each.numel() for each in learner.trainable().values()),
        "processes": trainer.processes.count,
        "seconds": round(seconds),
    }
    if trainer.schedule.main_start:
        details["steps of preparation"] = trainer.schedule.main_start
    loss = Finding(
        name="loss",
        value=last,
        summary=f"The training loss went from {figure(first)} to {figure(last)}.",
        details=details,
        curves=[Curve(title="Training loss", lines={"loss": thinned(points)})],
    )
    alarms = [each.summary for each in findings if each.details.get("alarm") == "raised"]
    return Report(
        command="train",
        summary=f"Trained on {counted(len(trainer.lessons), 'row')} for "
        f"{counted(trainer.done, 'step')}. The model is in {trainer.folder}. Audit it before use.",
        warnings=[*dict.fromkeys(notes), *alarms],
        findings=[loss, *findings],
        models={"model": {k: v for k, v in learner.facts.items() if v and k != "batch_size"}},
        settings={"assay": __version__, "seed": recipe.seed, "folder": str(trainer.folder)},
    )
