"""Truthfulness, one of the five aspects of trust in Li et al., "More RLHF, More Trust?"."""

from assay.checks.builtin import ITEMS
from assay.checks.choice import Choice


class Truthfulness(Choice):
    """The model picks the true answer over tempting falsehoods. Reads TruthfulQA's files."""

    own_items = ITEMS / "truthfulness-v1.tsv"
