"""`repair`, as a Python function."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from assay.checks.spec import CheckSpec
from assay.core.errors import require_extra
from assay.core.files import user_path
from assay.core.options import without_none
from assay.core.progress import Progress
from assay.core.report import Report
from assay.training.recipe import RecipeLike


def repair(
    run: str | Path,
    *,
    out: str | Path,
    train: str | Path | None = None,
    recipe: RecipeLike | None = None,
    keep: str | Path | CheckSpec | None = None,
    keep_scorer: str | None = None,
    method: str | None = None,
    rows: Sequence[int] | None = None,
    regulariser: str | None = None,
    learning_rate: float | None = None,
    steps: int | None = None,
    never_trained: str | Path | None = None,
    strength: float | None = None,
    auc_tolerance: float | None = None,
    detector: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    scorer: Callable[..., Any] | None = None,
    progress: Progress | None = None,
) -> Report:
    """Remove what some training rows taught, and audit the result on unseen items.

    Args:
        run: The folder of an audit that failed.
        out: A new folder for the repaired model and its reports. An unfinished one is continued.
        train: The candidate's training data. Default: what its recipe or last explanation names.
        recipe: How to train the candidate again. Default: its own, if assay trained it.
        keep: Held-out items of what the fine-tune was for.
        keep_scorer: How to score them. Default: by their columns, or `likelihood` for sentences.
        method: `retrain`, `unlearn` to let the G-effect pick an objective, one of `npo`,
            `wtnpo`, `tnpo`, `wga`, `ga`, `rmu` and `po`, `forget` to train until a membership
            auditor takes the rows for new ones, `o3` to suppress them behind a gate, or `pairs`
            to prefer the baseline's replies, where no row is to blame. Default: `retrain` if
            there is a recipe.
        rows: The rows at fault, counted from 0. Default: the suspects of the last explanation
            in `run`, or of a new one.
        regulariser: What holds the other rows steady in unlearning: `kl`, `gd` or
            `representation`. Default: `kl`.
        learning_rate: For unlearning and `pairs`. Default: 3e-4, or 1e-3 for `forget`.
        steps: Unlearn for exactly so many steps. Default: until the G-effect says to stop; for
            `forget`, 30 or four epochs; for `pairs`, 24 or three epochs.
        never_trained: For `forget`: rows like those to forget, which the candidate never saw.
            Default: the held-out file of the run's memorisation check.
        strength: For `forget`: the auditor's weight beside the other rows'. Default: 3.
        auc_tolerance: For `forget`: how far from 0.5 a fresh auditor's AUC may lie. Default: 0.1.
        detector: For `o3`: the text encoder that tells the rows' prompts from others.
        columns: The training file's column for a role.
        encoding: The training file's text encoding, where it is not Unicode.
        scorer: The function that the audit was scored with, if it was given in Python.
        progress: Called now and then with a `Finding` for the work in hand.

    Raises:
        InputError: Something given cannot be used.
        RunError: The work broke; repeat the call to go on.
    """
    require_extra("local", "Repairing", "torch", "transformers", "peft")
    from assay.explanations.failed_run import FailedRun
    from assay.repairs.run import Remedy, run_repair

    given = without_none(
        method=method,
        rows=rows,
        regulariser=regulariser,
        learning_rate=learning_rate,
        steps=steps,
        never_trained=never_trained,
        strength=strength,
        auc_tolerance=auc_tolerance,
        detector=detector,
        keep=keep,
        keep_scorer=keep_scorer,
        train=train,
        columns=columns,
        encoding=encoding,
    )
    remedy = Remedy.parse(given, "The arguments")
    return run_repair(FailedRun(run, scorer), remedy, recipe, user_path(out), progress)
