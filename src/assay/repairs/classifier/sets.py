"""From the user's three sets to the game's and the judge's, refusing those that would mislead."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from assay.checks.blind import blind_test
from assay.core.errors import InputError
from assay.core.text import counted
from assay.training.classifiers.examples import Examples, Positions
from assay.training.fresh_audit import kept_for_judging, require_enough

_MOST_COMPARED, _MOST_COLUMNS, _UNMATCHED_SHARE = 600, 4096, 0.2


@dataclass
class Sets:
    forgotten: Examples
    retained: Examples
    played: Examples
    played_classes: NDArray[np.int64]
    judged: Examples
    """The never-trained rows that the game does not see."""
    matched: Positions
    """Those of them that auditors see, which have the forgotten rows' mix of classes."""
    warnings: list[str]


def _survey(examples: Examples, size: int) -> tuple[NDArray[np.str_], NDArray[np.int64]]:
    """Each row's key and label."""
    keys, labels = [], []
    for batch in examples.batches(size):
        if not batch.flat().isfinite().all():
            raise InputError(f"Some inputs in `{examples.name}` are NaN or infinite. Mend them.")
        keys += batch.keys()
        labels.append(batch.labels.numpy())
    return np.array(keys), np.concatenate(labels)


def _distinct(keys: NDArray[np.str_]) -> Positions:
    return np.sort(np.unique(keys, return_index=True)[1])


def divide(forgotten: Examples, retained: Examples, never: Examples, size: int) -> Sets:
    (gone, classes), (kept, kept_classes), (new, new_classes) = (
        _survey(each, size) for each in (forgotten, retained, never)
    )
    for trained, keys in ((forgotten, gone), (retained, kept)):
        if len(shared := np.flatnonzero(np.isin(new, keys))):
            raise InputError(
                f"`never_trained` has {counted(len(shared), 'row')} of `{trained.name}`, such as "
                f"its row {shared[0]}. A row cannot be on both sides: remove these from "
                "`never_trained`."
            )
    warnings, stays = [], ~np.isin(kept, gone)
    if not stays.any():
        raise InputError("Every row of `retain` is a row to forget. Give it the other rows.")
    if not stays.all():
        warnings.append(f"Left {counted(int((~stays).sum()), 'row')} to forget out of `retain`.")
    if any(
        each.only([0]).whole().keys() != [keys[0]]
        for each, keys in ((forgotten, gone), (never, new))
    ):
        warnings.append(
            "The rows differ each time they are read, so copies among the sets cannot be found, "
            "and auditors see altered rows. Give `rows` and `never_trained` without augmentation."
        )
    if len(whole := np.setdiff1d(classes, kept_classes[stays])):
        warnings.append(
            f"No retained row has class {whole[0]}. The aim is that its rows look like new rows of "
            "that class, and not that the model loses the class."
        )
    first, fresh = _distinct(gone), _distinct(new)
    forgotten, classes = forgotten.only(first), classes[first]
    is_judged = np.array(kept_for_judging(new[fresh].tolist()))
    played, judged = fresh[~is_judged], fresh[is_judged]
    require_enough(len(forgotten), len(played), ("`rows`", "`never_trained`"))
    for half in (played, judged):
        missing = classes[~np.isin(classes, new_classes[half])]
        if len(missing) > _UNMATCHED_SHARE * len(classes):
            raise InputError(
                f"`never_trained` has too few rows of the classes in `rows`, such as {missing[0]}, "
                "so an auditor would only tell the classes apart. Add rows of those classes."
            )
    matched = _matching(classes, new_classes[judged])
    _require_alike(forgotten, never.only(judged[matched]))
    return Sets(
        forgotten,
        retained.only(stays),
        never.only(played),
        new_classes[played],
        never.only(judged),
        matched,
        warnings,
    )


def _matching(wanted: NDArray[np.int64], offered: NDArray[np.int64]) -> Positions:
    """As many of `offered` as give nine in ten of `wanted` the same number of their own class."""
    rng = np.random.default_rng(0)
    labels, counts = np.unique(wanted, return_counts=True)
    places = [rng.permutation(np.flatnonzero(offered == label)) for label in labels]
    ratios = np.repeat([len(each) for each in places] / counts, counts)
    ratio = np.quantile(ratios[ratios > 0], 0.1)
    return np.concatenate(
        [x[: max(round(ratio * n), 1)] for x, n in zip(places, counts, strict=True)]
    )


def _require_alike(*sides: Examples) -> None:
    rng, lines = np.random.default_rng(0), []
    for side in sides:
        sample = side.only(rng.permutation(len(side))[:_MOST_COMPARED])
        # One at a time, so that padding to a batch's longest row says nothing about the side.
        vectors = (batch.flat()[0].numpy() for batch in sample.batches(1))
        lines.append([each[:: -(-len(each) // _MOST_COLUMNS)].copy() for each in vectors])
    width = max(len(each) for side in lines for each in side)
    members, others = (np.stack([np.pad(x, (0, width - len(x))) for x in side]) for side in lines)
    if (found := blind_test(members, others)).separable:
        raise InputError(
            f"A classifier that never saw the model tells `rows` from `never_trained` (AUC "
            f"{found.auc:.2f}, p = {found.p_value:.2g}), so an auditor would measure that "
            "difference. Take both from one pool, with the same preprocessing."
        )
