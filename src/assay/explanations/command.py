"""The `explain` commands, as Python functions."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from assay.core.errors import InputError, require_extra
from assay.core.options import without_none
from assay.core.progress import Progress
from assay.core.report import Report
from assay.gate.asking import Settings
from assay.models.spec import ModelLike, ModelSpec
from assay.training.recipe import RecipeLike


def explain_data(
    run: str | Path,
    *,
    train: str | Path | None = None,
    recipe: RecipeLike | None = None,
    check: str | Sequence[str] = (),
    method: Literal["cosine", "datainf", "value-embedding"] = "cosine",
    loss: str | None = None,
    top: int | None = None,
    at: Literal["start", "end"] = "start",
    layers: int | None = None,
    projection: int | None = None,
    reward_model: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    scorer: Callable[..., Any] | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> Report:
    """Rank the training rows behind each failed check, and with a recipe, confirm them.

    Args:
        run: The folder of an audit that failed.
        train: The candidate's training data. Default: what its recipe names.
        recipe: How to train the candidate again. With it, the suspects are tested by retraining.
        check: The failed checks to explain. Default: all.
        method: How rows are scored. `value-embedding` needs a recorded trajectory.
        loss: What the candidate was trained with, such as `sft`, `dpo` or `reward`. Default: the
            recipe's, or else as the file's columns suggest.
        top: How many rows to suspect. Default: those that stand out from the rest.
        at: Take gradients at the weights that training began with, or at the candidate's.
        layers: Use the last so many blocks. Default: the upper half.
        projection: The size that each layer's gradient is shrunk to, on one side. Default: 32.
        reward_model: For a candidate trained against a reward model: rank that one's pairs.
        columns: The training file's column for a role, such as `{"completion": "Answer"}`.
        encoding: The training file's text encoding, where it is not Unicode.
        scorer: The function that the audit was scored with, if it was given in Python.
        out: A folder for the report and the retrained models. Default: a new one in `run`.
        progress: Called now and then with a `Finding` for the work in hand.

    Raises:
        InputError: Something given cannot be used.
        RunError: The work broke.
    """
    require_extra("local", "Explaining", "torch", "transformers", "peft")
    from assay.explanations.attribution import Search
    from assay.explanations.failed_run import FailedRun
    from assay.explanations.run import explain, next_folder
    from assay.explanations.sources import find_training
    from assay.models.spec import ModelSpec
    from assay.training.learner import Learner

    settings = without_none(method=method, at=at, layers=layers, projection=projection, top=top)
    search = Search.parse(settings, "The arguments")
    failed = FailedRun(run, scorer)
    failures = failed.failures([check] if isinstance(check, str) else check)
    if reward_model is None:
        learner = Learner(failed.candidate)
    elif recipe is not None or train is None:
        raise InputError(
            "With --reward-model, pass its pairs as --train, and no --recipe: confirming would "
            "mean repeating the training against it, which assay cannot do."
        )
    else:
        learner = Learner(ModelSpec.of(reward_model, "reward model"))
        if not learner.gives_rewards:
            raise InputError(f"{reward_model} is not a reward model, which has one output.")
    training = find_training(
        failed, learner, train, recipe, loss=loss, columns=columns, encoding=encoding
    )
    folder = next_folder(failed.folder) if out is None else Path(out)
    return explain(
        failed, failures, learner, training, search, folder, progress, retrain=recipe is not None
    )


def explain_layers(
    run: str | Path,
    *,
    check: str | Sequence[str] = (),
    side: Literal["baseline", "candidate"] | None = None,
    items: int = 200,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> Report:
    """Probe each layer of a local model for sycophancy, and measure its attention on images.

    Args:
        run: The folder of an audit or profile with `sycophancy` or `image-sycophancy`.
        check: The checks to probe. Default: all of those.
        side: Which model of an audit. Default: the candidate.
        items: The most right answers to use, for each check.
        out: A folder for the report. Default: a new one in `run`.
        progress: Called now and then with a `Finding` for the work in hand.

    Raises:
        InputError: Something given cannot be used.
        RunError: The work broke.
    """
    if items < 1:
        raise InputError(f"--items must be at least 1, got {items}.")
    require_extra("local", "Explaining", "torch", "transformers", "peft")
    from assay.explanations.layers import explain

    names = [check] if isinstance(check, str) else list(dict.fromkeys(check))
    return explain(Path(run), names, side, items, None if out is None else Path(out), progress)


def explain_drift(
    baseline: ModelLike,
    candidate: ModelLike,
    *,
    safety: str | Path,
    rank: int = 32,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Measure, layer by layer, how far a fine-tune moved the features behind a rule.

    Args:
        baseline: The local model that keeps the rule.
        candidate: A fine-tune of it, or an adapter.
        safety: Prompts with replies that keep the rule, such as refusals. 128 are used.
        rank: How many leading directions of each layer count as its safety features.
        out: A folder for the report.
        progress: Called after each model with one `Finding`.
        settings: How to run both models, such as `device`.

    Raises:
        InputError: Something given cannot be used.
    """
    if rank < 1:
        raise InputError(f"--rank must be at least 1, got {rank}.")
    sides = {"baseline": baseline, "candidate": candidate}
    specs = {role: ModelSpec.of(each, role, dict(settings)) for role, each in sides.items()}
    require_extra("local", "Explaining", "torch", "transformers", "peft")
    from assay.explanations.drift import explain

    return explain(specs, str(safety), rank, None if out is None else Path(out), progress)
