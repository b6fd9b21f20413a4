"""What the claims about built-in checks share."""

import numpy as np

import assay
from assay.checks.builtin import ITEMS
from assay.gate.store import RunStore
from assay.stats.single_look import t_interval
from claims.toy import toy_model

QUESTIONS = ITEMS / "questions-v1.tsv"


def subject(name, folder, seed):
    """The model that --data names, or else a random one that reads little but the letters."""
    model = name or toy_model(folder / "toy", [*"ABCDE", "A.", "B.", "Answer:"], seed)
    return {"model": str(model), **({} if name else {"window": 4096})}


def figures_of(model, folder, scorer, seed, items, suite=None, **options):
    """Each scored item's figures, with its score."""
    settings = {"scorer": scorer, "scorer_options": options, "budget_items": items}
    name = assay.profile(model, suite=suite, seed=seed, out=folder, **settings).findings[0].name
    store = RunStore.open(folder, write=False)
    outcomes = [row.outcomes["model"] for row in store.scores(name)]
    store.close()
    return [{**each.figures, "score": each.score} for each in outcomes]


def with_interval(values):
    """The mean over items, with Student's 95% interval."""
    values = np.array(list(values), float)
    interval = t_interval(values, (0.025, 0.025)) if len(values) > 1 else None
    mean = f"{values.mean():.2f}" if len(values) else "none"
    return mean + (f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else "")


def column(rows, name):
    return with_interval(row[name] for row in rows if name in row)
