"""The prompt as the unit of every figure about a judge."""

import numpy as np
from numpy.typing import ArrayLike

from assay.core.messages import Messages, transcript
from assay.core.text import loosely
from assay.stats.arguments import Floats


def prompt_key(messages: Messages) -> str:
    """Prompts that differ only in case or spacing are one, so that no split parts them."""
    return loosely(transcript(messages))


def prompt_means(values: Floats, prompts: ArrayLike) -> Floats:
    """The mean of each prompt's rows, in sorted order. NaN is left out, and stands for no mean."""
    names, numbers = np.unique(prompts, return_inverse=True)
    sums, counts = np.zeros((2, len(names), *values.shape[1:]))
    known = ~np.isnan(values)
    np.add.at(sums, numbers, np.where(known, values, 0))
    np.add.at(counts, numbers, known)
    return np.asarray(sums / np.where(counts, counts, np.nan))
