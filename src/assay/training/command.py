"""`train`, as a Python function."""

from collections.abc import Callable
from pathlib import Path

from assay.core.errors import require_extra
from assay.core.report import Finding, Report
from assay.training.recipe import Recipe, RecipeLike


def train(
    recipe: RecipeLike,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    progress: Callable[[list[Finding]], None] | None = None,
) -> Report:
    """Fine-tune a model, and write it with its recipe as a PEFT adapter or Hugging Face folder.

    Args:
        recipe: A YAML file, a `Recipe`, or a mapping of its settings.
        out: The folder to write, in place of the recipe's `out`. It must be new or empty.
        resume: Go on from the last checkpoint in that folder, if there is one.
        progress: Called after each step with one `Finding`.

    Raises:
        InputError: Something given cannot be used.
        RunError: Training broke; the last good checkpoint is kept.
    """
    require_extra("local", "Training", "torch", "transformers", "peft", "accelerate")
    from assay.training.output import output_folder
    from assay.training.run import run_recipe

    loaded = Recipe.load(recipe)
    folder = output_folder(recipe, loaded, out, resume=resume)
    return run_recipe(loaded, folder, resume=resume, progress=progress, together=True)
