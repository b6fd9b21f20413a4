"""Relations' scores, and the regression of frequency on them, as findings."""

from collections.abc import Sequence

import numpy as np

from assay.core.report import Figures, Finding, Guarantee
from assay.core.text import counted, figure
from assay.explanations.relations.stored import Measured
from assay.stats.arguments import Floats
from assay.stats.head_probes import rank_correlation, rank_interval

EVERY, WITHOUT_MAPS = ("accuracy", "logprob", "faithfulness", "causality"), ("accuracy", "logprob")
_TREES = 100


def linearity(relations: Sequence[Measured]) -> Finding:
    names = ("faithfulness", "constant", "causality", "random_edits")
    faithful, constant, causal, blind = (_mean(relations, name) for name in names)
    titles = ["Relation", "Known", "Tested", "Faithful", "Constant", "Causal", "Random edits"]
    return Finding(
        name="causality",
        value=causal,
        items=sum(each.tested for each in relations),
        guarantee=Guarantee(kind="estimate", method="on facts that made and tuned nothing"),
        summary=f"Over {counted(len(relations), 'relation')}, an edit by the map swaps the object "
        f"{causal:.0%} of the time (a random edit: {blind:.0%}). The map alone gives the object "
        f"{faithful:.0%} of the time (a constant: {constant:.0%}).",
        details={each.name: each.tuned for each in relations},
        tables=[
            Figures(
                title="Relations",
                columns=titles,
                rows=[
                    [x.name, x.accuracy, x.tested, *(getattr(x, name) for name in names)]
                    for x in relations
                ],
                caption="Only facts that the model knows are tested, by the object's first token.",
            )
        ],
    )


def _mean(relations: Sequence[Measured], name: str) -> float:
    return float(np.mean([getattr(each, name) for each in relations]))


def log_counts(relations: Sequence[Measured]) -> Floats:
    return np.array([np.log10(1 + (each.count or 0)) for each in relations])


def predicted(
    known: Sequence[Measured], others: Sequence[Measured], names: Sequence[str], seed: int
) -> Floats:
    """The others' log counts. No relation is predicted from one of its own name."""
    from sklearn.ensemble import RandomForestRegressor

    found = []
    for each in others:
        rest = [x for x in known if x.name != each.name]
        if not names:
            found.append(log_counts(rest).mean())
            continue
        features = [[getattr(x, name) for name in names] for x in (each, *rest)]
        forest = RandomForestRegressor(_TREES, random_state=seed % 2**32)
        found.append(forest.fit(features[1:], log_counts(rest)).predict(features[:1])[0])
    return np.array(found)


def frequency(known: Sequence[Measured], seed: int) -> Finding:
    truth = log_counts(known)
    causal = np.array([each.causality for each in known])
    value = float(rank_correlation(truth[:, None], causal[:, None])[0])
    arms = {"All scores": EVERY, "Without the maps' scores": WITHOUT_MAPS, "The mean": ()}
    errors = {x: abs(predicted(known, known, y, seed) - truth) for x, y in arms.items()}
    return Finding(
        name="frequency",
        value=value,
        interval=rank_interval(value, len(known)),
        level=0.95,
        items=len(known),
        guarantee=Guarantee(kind="large-sample", method="Spearman's correlation, over relations"),
        summary=f"Causality and count have a rank correlation of {figure(value)}. A forest puts "
        f"{(errors['All scores'] <= 1).sum()} of {len(known)} held-out relations within a factor "
        f"of ten, and guessing the mean {(errors['The mean'] <= 1).sum()}.",
        tables=[
            Figures(
                title="Predicting a held-out relation's count",
                columns=["From", "Within ten times", "Mean error in log10"],
                rows=[[x, float((y <= 1).mean()), float(y.mean())] for x, y in errors.items()],
            ),
            Figures(
                title="Counts",
                columns=["Relation", "Mean count", "Causal"],
                rows=[[x.name, x.count, x.causality] for x in known],
            ),
        ],
    )


def estimates(reference: Sequence[Measured], own: Sequence[Measured], seed: int) -> Finding:
    guesses = 10 ** predicted(reference, own, EVERY, seed) - 1
    error = abs(predicted(reference, reference, EVERY, seed) - log_counts(reference)).mean()
    return Finding(
        name="estimated counts",
        items=len(own),
        guarantee=Guarantee(
            kind="estimate", assumes=["This model needs as many mentions as the reference did."]
        ),
        summary=f"Estimated from the reference, in which such estimates are out by a factor of "
        f"{10**error:.1f} on average. None can lie beyond the reference's counts.",
        tables=[
            Figures(
                title="Mean co-occurrences of a fact in training",
                columns=["Relation", "Estimated", "Counted"],
                rows=[[x.name, float(y), x.count] for x, y in zip(own, guesses, strict=True)],
            )
        ],
    )
