"""`train`, as a Python function."""

from pathlib import Path

from assay.core.errors import require_extra
from assay.core.progress import Progress
from assay.core.report import Report
from assay.training.auditing import Audited
from assay.training.kinds import AnyRecipe, RecipeKind


def train(
    recipe: AnyRecipe,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Train a model, and write it with its recipe as a PEFT adapter or Hugging Face folder.

    Args:
        recipe: A YAML file, a `Recipe`, or a mapping of its settings. Its `kind` says what
            is trained, and is `fine-tune` by default.
        out: The folder to write, in place of the recipe's `out`. It must be new or empty.
        resume: Go on from the last checkpoint in that folder, if there is one.
        progress: Called after each step with one `Finding`.

    Raises:
        InputError: Something given cannot be used.
        RunError: Training broke; the last good checkpoint is kept.
    """
    require_extra("local", "Training", "torch", "transformers", "peft")
    from assay.training.closing import run_and_audit
    from assay.training.output import output_folder

    loaded = RecipeKind.load(recipe)
    folder = output_folder(recipe, loaded, out, resume=resume)
    if isinstance(loaded, Audited) and loaded.audit is not None:
        return run_and_audit(loaded, folder, resume=resume, progress=progress)
    return loaded.run(folder, resume=resume, progress=progress)
