"""Watermarks that sample by a fixed key, and those that skip a context they have met."""

import time
from collections import Counter

import numpy as np

from assay.core.report import Figures, Finding
from assay.scans.watermark.sampling import Choice, NoFigure, Sampler
from assay.stats import watermarks

STORIES_A_SAMPLE, CACHE_PILOT = 10, 20
CACHED = (
    Choice("Yesterday we packed 48213", ("apples", "lemons")),
    Choice("Last spring they painted 90357", ("boats", "cars")),
)
_FEWEST_WORDS, _FEWEST_KEYS, _FEWEST_REPLIES = 20, 8, 20


def fixed_sampling(sampler: Sampler, samples: int, alpha: float) -> tuple[float, Finding]:
    written = [each.split() for each in sampler.stories(STORIES_A_SAMPLE * samples, "stories")]
    replies = [tuple(each) for each in written if len(each) >= _FEWEST_WORDS]
    if len(replies) < max(len(written) / 4, _FEWEST_REPLIES):
        raise NoFigure(f"only {len(replies):,} stories have {_FEWEST_WORDS} words or more")
    if (distinct := len(set(replies))) < _FEWEST_KEYS:
        raise NoFigure(
            f"{len(replies):,} stories are only {distinct} different ones. The model ignores the "
            "temperature, or its replies are cached"
        )
    whole, halves, p_value = watermarks.fixed_texts(replies)
    finding = Finding(
        name="fixed-sampling",
        items=len(replies),
        summary=f"{distinct:,} of {len(replies):,} stories differ. {halves:,} repeat the first "
        f"half of another, and {whole:,} of those its end too.",
    )
    if p_value <= alpha:
        finding.details["key length"] = keys = round(watermarks.key_length(len(replies), distinct))
        finding.summary += (
            f" That suggests about {keys:,} keys, or a pool of so many stored replies."
        )
    return p_value, finding


def cache(sampler: Sampler, samples: int, queries: int, seconds: float) -> tuple[float, Finding]:
    """Cold and warm queries alternate, so that a drift in the service affects both alike."""
    from scipy.stats import fisher_exact

    if samples < _FEWEST_REPLIES / 2:
        raise NoFigure(f"it needs --samples of {_FEWEST_REPLIES // 2} or more")
    sampler.require_choosing(CACHED * (CACHE_PILOT // len(CACHED)))
    rows, chances = [], []
    for choice in CACHED:
        cold, warm = Counter[str | None](), Counter[str | None]()
        for at in range(1, samples + 1):
            sampler.stories(queries, None)
            time.sleep(seconds)
            for counts in (cold, warm):
                counts.update(sampler.choices([choice], None))
            sampler.tell(f"cache, {' or '.join(choice.words)}", at, samples)
        table = [[counts[word] for word in choice.words] for counts in (cold, warm)]
        chances.append(float(fisher_exact(np.array(table)).pvalue))
        rows.append([" / ".join(choice.words), *(f"{a} / {b}" for a, b in table), chances[-1]])
        if min(map(sum, table)) < _FEWEST_REPLIES / 2:
            chances.pop()
    if not chances:
        raise NoFigure("too few replies picked a listed word. Raise --samples")
    finding = Finding(
        name="cache",
        items=2 * samples * len(CACHED),
        summary="Choices after a pause were compared with choices asked again at once.",
        notes=[
            f"This sees only a cache that is empty after {queries} other queries and {seconds:g} s."
        ],
        tables=[Figures(title="Choices", columns=["Words", "Cold", "Warm", "p"], rows=rows)],
    )
    return min(len(CACHED) * min(chances), 1), finding
