"""The gap, the coordinates that carry it, and object bias, as findings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from assay.core.report import Curve, Figures, Finding, Guarantee
from assay.core.text import counted, figure
from assay.stats import modality
from assay.stats.arguments import Floats
from assay.stats.modality import Labels, identities, unit

_ESTIMATE = Guarantee(kind="estimate")
_NEIGHBOURS, _ENTANGLED = 10, 0.2


def gap(images: Floats, texts: Floats, scale: float | None) -> Finding:
    distance, relative = modality.mean_distance(images, texts), modality.relative_gap(images, texts)
    shuffled, near = (
        modality.relative_gap(images, texts, matched=False),
        min(_NEIGHBOURS, len(texts) // 4),
    )
    matched = (images - images.mean(0)) * (texts - texts.mean(0))
    found = Finding(
        name="gap",
        value=distance,
        items=len(texts),
        guarantee=_ESTIMATE,
        summary=f"The mean image and the mean text lie {figure(distance)} apart, of at most 2. The "
        f"relative gap is {figure(relative)}, and would be {figure(shuffled)} for shuffled pairs.",
        details={
            "relative gap": relative,
            "relative gap, shuffled": shuffled,
            "retrieval": modality.retrieval(images, texts, identities(texts), identities(images)),
            f"share of {near} nearest neighbours in common": modality.shared_neighbours(
                images, texts, near
            ),
        },
    )
    if scale is not None:
        found.details["entropy of matching"] = modality.matching_entropy(images, texts, scale)
    # How far the matched cosines lie from what shuffling would give.
    spread = np.sqrt((np.cov(images.T) * np.cov(texts.T)).sum() / len(texts))
    if matched.sum(1).mean() <= 3 * spread:
        found.notes.append(
            "Pairs are no closer than shuffled ones. If the rows are out of order, or two encoders "
            "were trained apart, these figures mean nothing."
        )
    return found


def dimensions(images: Floats, texts: Floats) -> Finding:
    order, width = modality.gap_order(images, texts), images.shape[1]
    shares = np.cumsum(np.square(images.mean(0) - texts.mean(0))[order])
    half = int(np.searchsorted(shares, shares[-1] / 2)) + 1
    same = identities(texts), identities(images)
    rows: list[list[Any]] = []
    for count in (x for x in (0, 1, 2, 4, 8, 16, 32) if x <= width / 2):
        one, other = (unit(each[:, order[count:]]) for each in (images, texts))
        rows.append(
            [count, modality.mean_distance(one, other), modality.retrieval(one, other, *same)]
        )
    lines = {x: [(row[0], row[at]) for row in rows] for at, x in ((1, "gap"), (2, "retrieval"))}
    return Finding(
        name="gap dimensions",
        guarantee=_ESTIMATE,
        summary=f"Half of the squared gap lies in {half} of {counted(width, 'coordinate')}; the "
        f"largest are {', '.join(map(str, order[:5]))}, counted from 0. Removing the "
        f"{rows[-1][0]} largest takes retrieval from {figure(rows[0][2])} to "
        f"{figure(rows[-1][2])}.",
        details={"largest": int(order[0]), "coordinates with half": half},
        curves=[Curve(title="Without the largest", across="coordinates removed", lines=lines)],
        tables=[Figures(title="Removal", columns=["Removed", "Gap", "Retrieval"], rows=rows)],
    )


def bias(images: Floats, texts: Floats, labels: Mapping[str, Labels]) -> Finding:
    objects, attributes = labels["object"], labels["attribute"]
    seen, said = (modality.object_bias(each, objects, attributes) for each in (images, texts))
    if seen is None or said is None:
        summary = "No figure: it needs two objects and two attributes, and some that repeat."
        return Finding(name="object bias", summary=summary)
    right = {name: modality.retrieval(images, texts, own) for name, own in labels.items()}
    found = Finding(
        name="object bias",
        value=seen,
        items=len(texts),
        guarantee=_ESTIMATE,
        summary=f"Sharing an object adds {figure(seen, signed=True)} more to two images' cosine "
        f"than sharing an attribute does; for texts, {figure(said, signed=True)}. An image's "
        f"nearest text has its object {right['object']:.0%} of the time, and its attribute "
        f"{right['attribute']:.0%}.",
        details={"in texts": said},
    )
    same = [own[:, None] == own for own in (objects, attributes)]
    apart = ~np.eye(len(texts), dtype=bool)
    if abs(np.corrcoef(same[0][apart], same[1][apart])[0, 1]) > _ENTANGLED:
        found.notes.append("Objects and attributes go together in these pairs, which blurs this.")
    return found
