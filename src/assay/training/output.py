"""Where a run may write, and what a resumed one may change."""

from collections.abc import Set
from pathlib import Path

from assay.core.errors import InputError
from assay.core.files import user_path
from assay.training import saving
from assay.training.kinds import RECIPE_FILE, SAVED_MARK, AnyRecipe, RecipeKind
from assay.training.recipe import has_saved_recipe

# What a resumed run may change: how it runs, and what mends a loss that turned NaN.
_MENDABLE = {"learning_rate", "clip", "checkpoint_every", "gradient_checkpointing", "data"}
_MENDABLE |= {"audit"}
_MENDABLE_WITHIN = {"learning_rate", "generators", "generator_device", "ray", "patience"}
_MENDABLE_IN_MODEL = {"precision", "device", "batch_size", "memory", "engine"}


def output_folder(
    given: AnyRecipe, recipe: RecipeKind, out: str | Path | None, *, resume: bool
) -> Path:
    if out is not None or recipe.out is not None:
        return user_path(str(out or recipe.out))
    if resume and isinstance(given, str | Path):
        return Path(given) if Path(given).is_dir() else Path(given).parent
    raise InputError("Say where to write the model: `out:` in the recipe, or --out DIR.")


def refuse_occupied(folder: Path, *, resume: bool, besides: Path | None = None) -> None:
    if saving.holds_model(folder):
        raise InputError(f"{folder} holds a model, and assay never overwrites one. Pick another.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder to write the model to.")
    if saving.latest_checkpoint(folder) and not resume:
        raise InputError(f"{folder} holds an unfinished run. Pass --resume, or pick another.")
    left_by_a_run = (RECIPE_FILE, saving.CHECKPOINTS, saving.TRAJECTORY)
    ours = left_by_a_run if _began_here(folder) else ()
    others = [path for path in folder.glob("[!.]*") if path != besides and path.name not in ours]
    # A run that was killed while it saved its model has left some of that model's files.
    if others and not (ours and saving.latest_checkpoint(folder)):
        raise InputError(
            f"{folder} holds other files, such as {others[0].name}. Name a new folder."
        )


def _began_here(folder: Path) -> bool:
    path = folder / RECIPE_FILE
    marked = path.is_file() and path.read_bytes().startswith(SAVED_MARK.strip().encode())
    return marked or has_saved_recipe(folder)


def require_same(old: RecipeKind, new: RecipeKind, mendable: Set[str] = _MENDABLE) -> None:
    before, after = old.stored(), new.stored()
    for values in (before, after):
        for stage in (each for each in values.values() if isinstance(each, dict)):
            for name in _MENDABLE_WITHIN:
                stage.pop(name, None)
        values["model"] = {
            k: v for k, v in values.get("model", {}).items() if k not in _MENDABLE_IN_MODEL
        }
    for name in sorted((before.keys() | after.keys()) - mendable):
        if before.get(name) != after.get(name):
            what = "other training rows" if name == "data_digest" else f"another `{name}`"
            raise InputError(
                f"This run began with {what}, and cannot change midway. Restore it, or train "
                "into a new folder."
            )
