"""`forget`, as a Python function."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from assay.core.errors import require_extra
from assay.core.files import user_path
from assay.core.options import without_none
from assay.core.progress import Progress
from assay.core.report import Report

if TYPE_CHECKING:
    from torch import nn


def forget(
    model: "nn.Module",
    rows: Any,
    *,
    retain: Any,
    never_trained: Any,
    strength: float | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    momentum: float | None = None,
    weight_decay: float | None = None,
    batch_size: int | None = None,
    features: Literal["confidence", "loss", "logits"] | None = None,
    auditor: Literal["logistic", "svm"] | None = None,
    ridge: float | None = None,
    splits: int | None = None,
    moves: Literal["forgotten", "both"] | None = None,
    tolerance: float | None = None,
    accuracy_tolerance: float | None = None,
    alpha: float | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> Report:
    """Train a classifier, in place, until a membership auditor takes `rows` for new ones.

    Fresh auditors then judge it on never-trained rows that the training did not use. A pass
    certifies no removal. If the call raises, the model is left as it was. For a language model, use
    the recipe objective `forget`, or `repair(method="forget")`.

    Each set of rows is a pair `(inputs, labels)` of tensors or arrays, or a `Dataset` or
    `DataLoader` that gives such pairs or mappings with `labels`. Labels are class numbers.

    Args:
        model: Gives logits, or an object with `logits`. Weights that require gradients are trained,
            on the device where they are.
        rows: The training rows to forget.
        retain: The other training rows. Copies of `rows` among them are left out.
        never_trained: Rows like `rows` that the model never saw. Half are kept for the verdict.
        strength: The weight of the auditor's utility beside the retained rows' loss. Default: 20.
        epochs: Passes over `retain`, each followed by one step against the auditor. Default: 30.
        learning_rate: Where SGD's cosine schedule starts. Default: 0.01.
        momentum: Default: 0.9.
        weight_decay: Default: 5e-4.
        batch_size: Rows at once, from each set. Default: 128.
        features: What the game's auditor sees: the label's probability and its log-odds
            (`confidence`, the default), or as in the paper the `loss`, or the `logits` and loss.
        auditor: `logistic` regression (the default), or an `svm` with the squared hinge.
        ridge: The penalty on the auditor's squared weights. Default: 0.05.
        splits: How many times a batch is split into rows to fit on and to score. Default: 3.
        moves: Whose outputs the gradient moves: `both` sides', as in the paper and by default, or
            only the `forgotten` rows', which costs more accuracy.
        tolerance: How far from 0.5 a fresh auditor's AUC may lie. Default: 0.1.
        accuracy_tolerance: The largest acceptable drop in accuracy. Default: 0.05.
        alpha: The greatest chance of each kind of wrong verdict. Default: 0.05.
        seed: Orders the rows, and seeds the splits and dropout. Default: 0.
        out: A folder for the reports, and for the new weights as `model.safetensors`.
        progress: Called after each epoch with one `Finding`.

    Raises:
        InputError: Something given cannot be used.
        RunError: Training broke.
    """
    arguments = dict(locals())
    require_extra("local", "Forgetting", "torch", "transformers", "peft")
    from assay.repairs.classifier.game import Settings
    from assay.repairs.classifier.run import run_forgetting

    given = without_none(**{name: arguments[name] for name in Settings.model_fields})
    folder = None if out is None else user_path(out)
    settings = Settings.parse(given, "The arguments")
    return run_forgetting(model, (rows, retain, never_trained), settings, folder, progress)
