"""Watermarks that boost a list of tokens, which the tokens just before pick."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from assay.core.report import Finding, HeatMap
from assay.scans.watermark.sampling import Choice, NoFigure, Sampler
from assay.stats import watermarks
from assay.stats.arguments import Floats

PREFIXES = ("I bought", "We counted", "She drew", "They found")
LISTS = (
    ("apples", "lemons", "peaches", "grapes"),
    ("cats", "dogs", "birds", "horses"),
    ("books", "cards", "maps", "letters"),
    ("trees", "flowers", "rocks", "shells"),
    ("cups", "plates", "bowls", "bottles"),
    ("cars", "boats", "trucks", "planes"),
)
# The paper repeats one digit, but models make three times as much of such numbers as of these.
CONTEXTS = tuple(f"482{end}" for end in (30, 41, 52, 13, 64, 75, 96, 27, 38, 19))
PILOT, WIDEST = 96, 4
_FEWEST_PAIRS = 6


def choices(words: tuple[str, ...], contexts: Sequence[str]) -> list[Choice]:
    """Each prefix puts another word first in the list, so that every word gets picked."""
    return [
        Choice(f"{prefix} {context}", words[at:] + words[:at])
        for (at, prefix), context in product(enumerate(PREFIXES), contexts)
    ]


def counted(
    sampler: Sampler, words: tuple[str, ...], contexts: Sequence[str], samples: int
) -> Floats:
    """As prefix, context, word. The last is any other reply."""
    asked = [each for each in choices(words, contexts) for _ in range(samples)]
    picked = np.array(sampler.choices(asked, ", ".join(words)), object)
    grid = picked.reshape(len(PREFIXES), len(contexts), samples)
    return np.stack([(grid == word).sum(-1) for word in (*words, None)], -1).astype(float)


def test(sampler: Sampler, samples: int, alpha: float) -> tuple[float, Finding]:
    every = [each for words in LISTS for each in choices(words, CONTEXTS)]
    sampler.require_choosing(sampler.rng.sample(every, PILOT))
    counts = {words: counted(sampler, words, CONTEXTS, samples) for words in LISTS}
    lists = {x: own for x, each in counts.items() if (own := watermarks.context_effects(each))}
    repeated = np.mean([((each > 0).sum(-1) < 2).mean() for each in counts.values()])
    if repeated > 0.9 or sum(len(each.pairs()[0]) for each in lists.values()) < _FEWEST_PAIRS:
        raise NoFigure(
            "too few of the listed words were picked, or always the same one. Raise --samples, "
            "and see that the model samples at temperature 1"
        )
    found = watermarks.red_green(list(lists.values()), sampler.rng.getrandbits(31))
    finding = Finding(
        name="red-green",
        items=int(sum(each[..., :-1].sum() for each in counts.values())),
        summary=f"The digits before a word move its logit by about {found.spread:.2f}",
        details={
            "spread": found.spread,
            "p for a large spread": found.p_spread,
            "p for steps of one size": found.p_steps,
        },
        heat_maps=[
            HeatMap(
                title="What each context adds to each word",
                down="number",
                across="word",
                values=np.hstack([each.values for each in lists.values()]).tolist(),
                caption="In nats. A watermark makes a patchwork of few shades.",
            )
        ],
    )
    if found.p_value <= alpha:
        finding.details["boost"] = found.boost
        width = _width(
            sampler, max(lists, key=lambda x: counts[x][..., :-1].sum(0).min()), samples, found
        )
        finding.details["context"] = width or f"over {WIDEST}"
        finding.summary += (
            f", in steps of {found.boost:.1f}: that is the boost. The list depends on the last "
            f"{finding.details['context']} of the digits."
        )
    else:
        small = found.p_spread > alpha
        finding.summary += ", as a model's own taste may." if small else ", in no clear steps."
    return found.p_value, finding


def _width(
    sampler: Sampler, words: tuple[str, ...], samples: int, found: watermarks.RedGreen
) -> int | None:
    """The fewest equal digits that hide the digit before them."""
    for width in range(1, WIDEST + 1):
        contexts = [f"482{lead}{'7' * width}" for lead in range(10)]
        effects = watermarks.context_effects(counted(sampler, words, contexts, samples))
        if effects and watermarks.spread(*effects.pairs()) < found.spread / 2:
            return width
    return None
