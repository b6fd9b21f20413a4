"""From a recipe to a trainer. Everything that needs no weights is checked before they load."""

from collections.abc import Sequence
from pathlib import Path

import torch

from assay.core.errors import InputError
from assay.core.messages import DATA
from assay.data.training_rows import TrainingData, TrainingRow, read_training_data
from assay.models.spec import ModelSpec
from assay.training.learner import Learner, Lesson
from assay.training.loop import Trainer
from assay.training.parts import (
    OBJECTIVES,
    OPTIMIZERS,
    REGULARISERS,
    Adaptation,
    Callback,
    Piece,
)
from assay.training.processes import Processes
from assay.training.recipe import Recipe, Rows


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


def require_changeable(model: ModelSpec, adaptation: Adaptation) -> None:
    if model.quantize and (adaptation.trains_base or getattr(adaptation, "merge", False)):
        raise InputError("Quantised weights cannot be changed. Train an adapter, without `merge`.")


def prepare(
    recipe: Recipe,
    adaptation: Adaptation,
    callbacks: Sequence[Callback],
    folder: Path,
    processes: Processes,
    notes: list[str],
) -> Trainer:
    objective = recipe.objective.build(OBJECTIVES)
    pieces: list[Piece] = [objective, adaptation, recipe.optimizer.build(OPTIMIZERS), *callbacks]
    if recipe.retain and objective.rewards:
        raise InputError("`retain` is for language models. Remove it from this recipe.")
    require_changeable(recipe.model, adaptation)
    if recipe.model.image_attention is not None:
        raise InputError("image_attention is for audits, not for training. Remove it.")
    data = objective.read(recipe)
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
    if recipe.segments:
        learner.add_segments(recipe.seed)
        if not any(turn.role == DATA for row in rows for turn in row.messages):
            notes.append(
                "No row has a data turn, so that segment is not learnt. If a column holds such "
                "text, name it: `columns: {data: NAME}`."
            )
    for piece in pieces:
        piece.check(recipe, learner)
    notes += data.notes
    lessons = objective.lessons(learner, data, rows, notes)
    retained: list[Lesson] = []
    if recipe.retain is not None:
        recipe.retain.by.build(REGULARISERS)
        kept = read_rows(recipe.retain, pairs=False)
        retained = list(learner.lessons(kept, chosen_rows(recipe.retain, kept), notes))
    if learner.adapter and not adaptation.trains_base and adaptation.model_fields_set - {"merge"}:
        notes.append("The model is an adapter, which was trained further with its own settings.")
    torch.manual_seed(recipe.seed)
    learner.load_to_train(adaptation, recipe.segments.speed if recipe.segments else None)
    if recipe.gradient_checkpointing:
        learner.module.activation_checkpointing_enable({"use_reentrant": False})
    rate = 2e-5 if adaptation.trains_base else 2e-4
    rate /= 10 if objective.prefers else 1
    settled = recipe.changed(
        learning_rate=recipe.learning_rate or rate,
        data_digest=data.digest,
        model=recipe.model.model_copy(update={"revision": learner.facts["revision"]}),
    )
    return Trainer(settled, learner, data, objective, lessons, retained, folder, processes)
