"""`certify trees`, as a Python function."""

from collections.abc import Sequence
from pathlib import Path

from assay.certificates.trees.limits import Limits
from assay.core.errors import InputError, require_extra
from assay.core.options import without_none
from assay.core.progress import Progress
from assay.core.report import Report
from assay.data.numbers import DecimalMark
from assay.data.reader import TableSource
from assay.render.output import claimed, delivered


def certify_trees(
    model: object,
    *,
    features: str | Sequence[str] = (),
    each: bool = False,
    against: object = None,
    confidence: float = 0.75,
    timeout: float = 60,
    largest: bool = False,
    data: TableSource | None = None,
    missing: bool = True,
    missing_value: float | None = None,
    resolution: float = 10_000,
    rounds: int | None = None,
    base_score: float | Sequence[float] | None = None,
    classes: int | None = None,
    allow_pickle: bool = False,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> Report:
    """Prove that changing only some features never flips a confident decision, or show a flip.

    A flip is two rows, equal in all other features, on which the model chooses different
    classes, each with a probability of at least `confidence`. A failed finding's `witness` holds
    the two rows.

    The encoding is that of "Sensitivity Verification for Additive Decision Tree Ensembles"
    (ICLR 2025). Unlike the paper's code, it counts the base score, missing values and the
    library's rounding, and checks every witness.

    Args:
        model: An XGBoost, LightGBM or scikit-learn classifier, or its file.
        features: Those that may change together: names, one-hot groups, or patterns with `*`.
        each: Ask about each of the features alone; about all of the model's, if none is given.
        against: An older model. Ask instead whether the two can confidently disagree on a row.
        confidence: The probability that makes a decision confident.
        timeout: Seconds for each question, after which it is undecided.
        largest: Also bracket the highest confidence at which there is a flip.
        data: Real rows, as a file, a frame or an array. They limit the rows to their ranges,
            whole numbers and one-hot groups, and witnesses are sought near them.
        missing: Whether values may be missing.
        missing_value: For XGBoost: the number that meant missing in training. That is 0 for a
            sparse matrix, and otherwise its `missing`.
        resolution: Leaf values are first rounded to one over this. It is raised when needed.
        rounds: The rounds of boosting to use, if not those that the model predicts with.
        base_score: For a dump: XGBoost's `base_score`, or one for each of several classes.
        classes: For a dump, which needs it: the number of classes.
        allow_pickle: Load a pickled model, which can run any code.
        encoding: The data's text encoding, where it is not Unicode.
        decimal: The data's decimal mark, where it is ambiguous.
        out: A folder for the report.
        progress: Called after each question with one `Finding`.

    Raises:
        InputError: Something given cannot be used, or the model is of a kind not modelled.
    """
    given = {"confidence": confidence, "timeout": timeout, "resolution": resolution}
    limits = Limits.parse({**given, "rounds": rounds, "classes": classes}, "The arguments")
    names = [features] if isinstance(features, str) else [str(name) for name in features]
    if bool(names or each) == (against is not None):
        raise InputError(
            "Ask one question: --feature NAME for features that may change, --each for all of "
            "them in turn, or --against OLD for another model."
        )
    require_extra("trees", "Certifying trees", "ortools")
    from assay.certificates.trees.blanks import with_missing_value
    from assay.certificates.trees.reading.opening import open_ensemble
    from assay.certificates.trees.run import answer, require_comparable
    from assay.certificates.trees.setting import build_setting

    folder = claimed(out)
    starts = [base_score] if isinstance(base_score, int | float) else base_score
    sources = {"model": model} if against is None else {"old": against, "new": model}
    models = [open_ensemble(against, allow_pickle=allow_pickle)] if against is not None else []
    models.append(
        open_ensemble(
            model, rounds=rounds, base_score=starts, classes=classes, allow_pickle=allow_pickle
        )
    )
    if (starts or classes) and models[-1].library != "XGBoost dump":
        raise InputError("--base-score and --classes are for dumps. This model has its own.")
    if models[-1].library == "XGBoost dump" and classes is None:
        raise InputError(
            "A dump does not say how many classes its trees are for. Pass --classes 2, or their "
            "number, or give a file from save_model."
        )
    if missing_value is not None:
        if all(each.missing_value is not None for each in models):
            raise InputError("This model says itself what is missing. Leave out --missing-value.")
        models = [
            with_missing_value(each, missing_value) if each.missing_value is None else each
            for each in models
        ]
    if confidence < 0.5 and len(models[0].classes) == 2:
        raise InputError(
            f"With two classes, --confidence is at least 0.5, which is any flip; got {confidence}."
        )
    require_comparable(models)
    setting = build_setting(models, data, missing=missing, encoding=encoding, decimal=decimal)
    report = answer(setting, names, limits, each=each, largest=largest, progress=progress)
    report.models = {
        role: {
            "name": str(source) if isinstance(source, str | Path) else type(source).__name__,
            "library": read.library,
            "trees": len(read.trees),
            "features": len(read.features),
            "classes": len(read.classes),
        }
        for (role, source), read in zip(sources.items(), models, strict=True)
    }
    report.settings = without_none(**limits.given())
    if isinstance(data, str | Path):
        report.settings["data"] = str(data)
    return delivered(report, folder)
