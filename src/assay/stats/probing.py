"""How well a linear probe reads a yes-or-no outcome from vectors."""

import numpy as np
from numpy.typing import NDArray

from assay.stats.arguments import Floats

FOLDS = 5


def held_out_auc(vectors: Floats, labels: NDArray[np.bool_], groups: NDArray[np.intp]) -> Floats:
    """The AUC of ridge regression for each column of `labels`, with whole groups held out.

    Only rows of one fold are compared: across folds, the training sets' differing shares of each
    outcome would push the AUC below a half. The penalty is fixed, so nothing is tuned.
    """
    from scipy.stats import rankdata

    folds = np.unique(groups, return_inverse=True)[1] % FOLDS
    wins, pairs = np.zeros((2, labels.shape[1]))
    for fold in np.unique(folds):
        held = folds == fold
        scaled = (vectors - vectors[~held].mean(0)) / vectors[~held].std(0).clip(1e-8)
        likeness = scaled @ scaled[~held].T / vectors.shape[1]
        targets = labels[~held] - labels[~held].mean(0)
        weights = np.linalg.solve(likeness[~held] + np.eye(len(targets)), targets)
        ranks, yes = rankdata(likeness[held] @ weights, axis=0), labels[held].sum(0)
        wins += (ranks * labels[held]).sum(0) - yes * (yes + 1) / 2
        pairs += yes * (held.sum() - yes)
    return np.where(pairs > 0, wins / pairs.clip(1), 0.5)
