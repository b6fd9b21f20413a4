"""What a candidate was trained on and how, from arguments and from its own recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from assay.core.errors import InputError
from assay.data.reader import anchor_source
from assay.data.training_rows import TrainingData, TrainingRow, read_training_data
from assay.explanations.failed_run import FailedRun
from assay.models.spec import ModelSpec
from assay.training.learner import Learner
from assay.training.parts import OBJECTIVES, Objective
from assay.training.recipe import Part, Recipe, RecipeLike, Rows, saved_recipe
from assay.training.run import chosen_rows


@dataclass
class Training:
    file: Rows
    data: TrainingData
    rows: list[TrainingRow]
    """Those that the candidate was trained on."""
    loss: str
    objective: Objective
    recipe: Recipe | None
    """The one given, or else the candidate's own; set to read `file`."""
    origins: list[ModelSpec]
    notes: list[str]


def find_training(
    run: FailedRun,
    learner: Learner,
    train: str | Path | None,
    recipe: RecipeLike | None,
    *,
    loss: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Training:
    own = saved_recipe(learner.name)
    known = own if recipe is None else Recipe.load(recipe)
    if train is None and known is None:
        raise InputError(
            "The candidate has no recipe that names its training data. Pass --train FILE."
        )
    source = known.data if known and train is None else anchor_source(str(train), Path.cwd())
    columns = {**(known.columns if known else {}), **(columns or {})}
    encoding = encoding or (known.encoding if known else None)
    part = known.objective if known and loss in (None, known.objective.name) else None
    if part is None and (loss or learner.gives_rewards):
        part = Part(name=loss or "reward")
    pairs = part.build(OBJECTIVES).pairs if part else None
    data = read_training_data(source, pairs=pairs, columns=columns, encoding=encoding)
    notes = list(data.notes)
    if part is None:
        part = Part(name="dpo" if data.has_pairs else "sft")
        if data.has_pairs:
            notes.append(
                "The file holds preference pairs, so the loss is taken to be dpo (--loss)."
            )
    objective = part.build(OBJECTIVES)
    if objective.rewards != learner.gives_rewards:
        kind = "a reward model" if learner.gives_rewards else "a language model"
        raise InputError(
            f"{learner.name} is {kind}, and {part.name} is no loss for one. See --loss."
        )
    if own is not None and own.data_digest != data.digest and own.objective.name == part.name:
        notes.append(f"The rows of {data.source} are not those that the candidate's recipe names.")
    file = Rows(data=source, columns=columns, encoding=encoding)
    if known is not None:
        if known.data_digest in (None, data.digest):
            file = file.model_copy(update={"only": known.only, "exclude": known.exclude})
        known = known.changed(**file.model_dump(), data_digest=data.digest)
    origins = [*([known.model] if known else []), run.config.models["baseline"]]
    rows = chosen_rows(file, data)
    return Training(file, data, rows, part.name, objective, known, origins, notes)
