"""What a watermark leaves in counts of replies."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from assay.stats.arguments import Floats

NATURAL_SPREAD = 0.25
"""In nats: how far digits may move a word's logit without that counting as evidence."""
_SIMULATIONS, _ODD_CONTEXTS, _FEWEST_A_CONTEXT = 999, 2, 6
_SPACINGS = np.geomspace(1.1, 2.6, 16)


@dataclass(frozen=True)
class Effects:
    """What each context adds to each word's logit, with its variance from sampling."""

    values: Floats
    noise: Floats

    def pairs(self) -> tuple[Floats, Floats]:
        """For each two words, the difference by context, and its variance."""
        one, other = np.array(list(combinations(range(self.values.shape[1]), 2))).T
        return (self.values[:, one] - self.values[:, other]).T, (
            self.noise[:, one] + self.noise[:, other]
        ).T


def context_effects(counts: Floats) -> Effects | None:
    """From counts as prefix, context, word. Words that are too rare to measure are left out.

    It fits a logit that is a sum of a prefix's part and a context's, by proportional scaling. The
    last word stands for any other reply: where a prefix has one likely word, that is its rival.
    """
    common = counts.sum(0).mean(0) >= _FEWEST_A_CONTEXT
    if (words := int(common[:-1].sum())) < 2:
        return None
    counts = counts[..., common] + 0.5 / len(counts)
    fitted, factors = np.ones_like(counts), np.ones(counts.shape[1:])
    for _ in range(200):
        for axis in (1, 2, 0):
            ratio = counts.sum(axis, keepdims=True) / fitted.sum(axis, keepdims=True)
            fitted *= ratio
        factors *= ratio[0]
    values = np.log(factors[:, :words])
    values -= values.mean(0) + values.mean(1, keepdims=True) - values.mean()
    # A word tells less where the prefix alone nearly decides it.
    shares = fitted / fitted.sum(2, keepdims=True)
    pooled = fitted.sum(0) / fitted.sum((0, 2))[:, None]
    return Effects(values, ((1 - pooled) / (fitted * (1 - shares)).sum(0))[:, :words])


def spread(gaps: Floats, noise: Floats) -> Floats:
    """The standard deviation of a context's effect on one word, beyond sampling noise."""
    weights = 1 / (noise.mean(-1) + 0.25) ** 2
    excess = gaps.var(-1, ddof=1) - noise.mean(-1)
    found: Floats = np.sqrt(((weights * excess).sum(-1) / weights.sum() / 2).clip(0))
    return found


def _alignment(gaps: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """How nearly all gaps lie on one grid, for each spacing that their spread allows."""
    spacings = np.sqrt(gaps.var(-1, ddof=1).mean(-1))[..., None] * _SPACINGS
    turns = np.exp(2j * np.pi * gaps[..., None, :, :] / spacings[..., None, None].clip(1e-9))
    weights = 1 / (noise + np.median(noise))
    weights /= weights.sum(-1, keepdims=True)
    lengths = abs((turns * weights).sum(-1)) ** 2 - (weights**2).sum(-1)
    return lengths.mean(-1), spacings


@dataclass(frozen=True)
class RedGreen:
    spread: float
    boost: float
    p_spread: float
    p_steps: float

    @property
    def p_value(self) -> float:
        return max(self.p_spread, self.p_steps)


def red_green(lists: Sequence[Effects], seed: int = 0) -> RedGreen:
    """Whether contexts move words' logits by much, and in steps of one size.

    The paper tests for any effect of the context, which a model's own taste in digits also has.
    That is smooth where a watermark adds either its boost or nothing. So both a large spread and
    a grid are required, each against simulated Gaussian effects, and without the oddest contexts.
    """
    oddness = sum(np.square(each.values).sum(1) for each in lists)
    kept = np.sort(np.argsort(oddness)[:-_ODD_CONTEXTS])
    rng = np.random.default_rng(seed)

    def gaps_of(effects: Sequence[Effects]) -> tuple[Floats, Floats]:
        gaps, noise = zip(*(each.pairs() for each in effects), strict=True)
        return np.concatenate(gaps), np.concatenate(noise)

    def simulated(size: float) -> Floats:
        """The oddest contexts are left out of these too."""
        drawn = [rng.normal(0, np.sqrt(size**2 + x.noise)) for x in lists]
        drawn = [x - x.mean(0) - x.mean(1, keepdims=True) + x.mean() for x in drawn]
        own = np.sort(np.argsort(sum(np.square(x).sum(1) for x in drawn))[:-_ODD_CONTEXTS])
        return gaps_of([Effects(x[own], x[own]) for x in drawn])[0]

    whole = float(spread(*gaps_of(lists)))
    gaps, noise = gaps_of([Effects(x.values[kept], x.noise[kept]) for x in lists])
    slight, smooth = (
        np.array([simulated(size) for _ in range(_SIMULATIONS)]) for size in (NATURAL_SPREAD, whole)
    )
    fits, spacings = _alignment(gaps, noise)
    return RedGreen(
        whole,
        _refined(gaps, noise, float(spacings[fits.argmax()])),
        _rank(spread(gaps, noise), spread(slight, noise)),
        _rank(fits.max(), _alignment(smooth, noise)[0].max(-1)),
    )


def _rank(found: Floats, simulated: Floats) -> float:
    return float((1 + (simulated >= found).sum()) / (1 + len(simulated)))


def _refined(gaps: Floats, noise: Floats, boost: float) -> float:
    """The grid's spacing by least squares, once each gap is given its step."""
    weights = 1 / noise
    for _ in range(5):
        phase = np.angle(
            (weights * np.exp(2j * np.pi * gaps / max(boost, 1e-9))).sum(1, keepdims=True)
        )
        steps = np.round(gaps / max(boost, 1e-9) - phase / (2 * np.pi))
        steps -= np.average(steps, 1, weights, keepdims=True)
        boost = float((weights * steps * gaps).sum() / max((weights * steps**2).sum(), 1e-12))
    return boost


def key_length(samples: int, distinct: int) -> float:
    """The number of equally likely texts that would give so many distinct ones."""
    from scipy.optimize import brentq

    def surplus(keys: float) -> float:
        return float(-keys * np.expm1(samples * np.log1p(-1 / keys)) - distinct)

    return float(brentq(surplus, 1 + 1e-9, 1e15)) if 1 < distinct < samples else float(distinct)


def fixed_texts(replies: Sequence[Sequence[str]]) -> tuple[int, int, float]:
    """Of replies that repeat another's first half, those that repeat it all; with a p-value.

    The paper counts repeats, which a model with few ideas also makes. But it goes on choosing
    after a shared start, and the null is that it then ends alike at most half of the time.
    """
    from scipy.stats import binom

    ends: dict[tuple[str, ...], tuple[str, ...]] = {}
    whole, halves = 0, 0
    half = min(map(len, replies)) // 2
    for words in replies:
        start, end = tuple(words[:half]), tuple(words[half:])
        if start in ends:
            whole, halves = whole + (ends[start] == end), halves + 1
        ends.setdefault(start, end)
    return whole, halves, float(binom.sf(whole - 1, halves, 0.5))
