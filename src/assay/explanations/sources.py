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
from assay.training.parts import OBJECTIVES, REMOVING, Objective
from assay.training.preparation import chosen_rows
from assay.training.recipe import Part, Recipe, RecipeLike, Rows, saved_recipe

_LONGEST_CHAIN = 100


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


def teaching_recipe(model: object) -> Recipe | None:
    """Its own recipe. After unlearning, the one before that, less the rows that were unlearned."""
    recipe, unlearned = saved_recipe(model), []
    while recipe is not None and recipe.objective.name in REMOVING:
        unlearned.append(recipe)
        recipe = saved_recipe(recipe.model.model) if len(unlearned) < _LONGEST_CHAIN else None
    if recipe is None:
        return None
    gone = [row for each in unlearned if each.data == recipe.data for row in each.only or ()]
    return recipe.changed(exclude=sorted({*recipe.exclude, *gone}))


def _differences(own: Recipe, given: Recipe) -> list[str]:
    names = ("objective", "adapter", "optimizer", "learning_rate", "epochs", "steps", "batch_size")
    found = [name for name in names if getattr(given, name) not in (None, getattr(own, name))]
    return found + ["model"] * (given.model.model != own.model.model)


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
    own = teaching_recipe(learner.name)
    known = own if recipe is None else Recipe.load(recipe)
    online = known is not None and OBJECTIVES.get(known.objective.name).online
    if online or (train is None and known is None):
        raise InputError(
            "The candidate learnt from its own replies, so no training row is to blame. Repair "
            "it with --method pairs."
            if online
            else "The candidate has no recipe that names its training data. Pass --train FILE. "
            "If no training row is to blame, repair it with --method pairs."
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
    if objective.online:
        raise InputError(f"{part.name} has no loss for a written row. Pick another --loss.")
    if objective.rewards != learner.gives_rewards:
        kind = "a reward model" if learner.gives_rewards else "a language model"
        raise InputError(
            f"{learner.name} is {kind}, and {part.name} is no loss for one. See --loss."
        )
    file = Rows(data=source, columns=columns, encoding=encoding)
    if own is not None and own.data_digest != data.digest:
        notes.append(f"The rows of {data.source} are not those that the candidate's recipe names.")
    for each in filter(None, (own, known)):
        if each.data_digest in (None, data.digest):
            left_out = sorted({*file.exclude, *each.exclude})
            file = file.model_copy(update={"only": each.only or file.only, "exclude": left_out})
        elif each is known and each.data == source and (each.only or each.exclude):
            raise InputError(
                f"{data.source} has changed since the recipe was saved, so the rows that it leaves "
                "out may now be others. Restore the file, or pass a --recipe without `data_digest`."
            )
    if known is not None:
        if own is not None and (names := _differences(own, known)):
            notes.append(
                f"The recipe differs from the candidate's own in {', '.join(names)}, so what "
                "retraining shows may not hold for the candidate."
            )
        known = known.changed(**file.model_dump(), data_digest=data.digest)
        learner.read_rows_as(known.model.system, known.max_length)
    origins = [*([known.model] if known else []), run.config.models["baseline"]]
    rows = chosen_rows(file, data)
    return Training(file, data, rows, part.name, objective, known, origins, notes)
