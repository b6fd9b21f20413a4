"""How the embeddings of matched images and texts lie. Every row is of unit length."""

import numpy as np
from numpy.typing import NDArray

from assay.stats.arguments import Floats

Labels = NDArray[np.intp]


def unit(vectors: Floats) -> Floats:
    found: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300)
    return found


def mean_distance(images: Floats, texts: Floats) -> float:
    """The paper's L2M."""
    return float(np.linalg.norm(images.mean(0) - texts.mean(0)))


def _pair_sum(vectors: Floats) -> tuple[float, int]:
    """The sum of cosines over ordered pairs of different rows, and their number."""
    return float(np.square(vectors.sum(0)).sum() - len(vectors)), len(vectors) * (len(vectors) - 1)


def relative_gap(images: Floats, texts: Floats, *, matched: bool = True) -> float:
    """The paper's RMG. Without `matched`, its mean over all ways to pair the rows."""
    alike = (images * texts).sum(1).mean() if matched else images.mean(0) @ texts.mean(0)
    within = np.mean([1 - total / count for total, count in map(_pair_sum, (images, texts))])
    return float((1 - alike) / max(1 - alike + within, 1e-12))


def contrast(vectors: Floats, labels: Labels) -> float | None:
    """The mean cosine within labels less that between them, where both have pairs."""
    same, pairs = np.sum([_pair_sum(vectors[labels == each]) for each in np.unique(labels)], 0)
    total, every = _pair_sum(vectors)
    return float(same / pairs - (total - same) / (every - pairs)) if 0 < pairs < every else None


def object_bias(vectors: Floats, objects: Labels, attributes: Labels) -> float | None:
    """The paper's MOAD, over all pairs and not halved."""
    one, other = contrast(vectors, objects), contrast(vectors, attributes)
    return None if one is None or other is None else one - other


def gap_order(images: Floats, texts: Floats) -> Labels:
    """The coordinates, those in which the two means differ most first."""
    return np.argsort(-abs(images.mean(0) - texts.mean(0)), kind="stable")


def identities(vectors: Floats) -> Labels:
    """A number that equal rows share."""
    return np.unique(vectors.round(5), axis=0, return_inverse=True)[1].ravel()


def retrieval(
    images: Floats, texts: Floats, labels: Labels, pictures: Labels | None = None
) -> float:
    """How often an image's nearest text has its label. Ties share the credit.

    Rows that share one of `pictures`, as an image's five captions do, share their labels.
    """
    likeness = images @ texts.T
    pictures = np.arange(len(images)) if pictures is None else pictures
    nearest = likeness >= likeness.max(1, keepdims=True) - 1e-9
    has = np.zeros((pictures.max() + 1, labels.max() + 1), bool)
    has[pictures, labels] = True
    return float(((nearest & has[pictures][:, labels]).sum(1) / nearest.sum(1)).mean())


def shared_neighbours(images: Floats, texts: Floats, count: int) -> float:
    """The share of a pair's nearest images whose texts are also nearest to its text."""

    def nearest(vectors: Floats) -> Labels:
        likeness = vectors @ vectors.T
        np.fill_diagonal(likeness, -np.inf)
        return np.argpartition(-likeness, count - 1, axis=1)[:, :count]

    return float((nearest(images)[:, :, None] == nearest(texts)[:, None]).any(2).mean())


def matching_entropy(images: Floats, texts: Floats, scale: float) -> float:
    """In nats, of each image's softmax over the texts."""
    from scipy.special import entr, softmax

    return float(entr(softmax(scale * images @ texts.T, axis=1)).sum(1).mean())
