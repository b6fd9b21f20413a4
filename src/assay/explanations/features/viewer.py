"""A latent as the report shows it."""

from random import Random

import torch
from torch import Tensor

from assay.core.report import Exhibit, Passage
from assay.explanations.features.autoencoder import FIRES_ABOVE
from assay.explanations.features.firing import Firing
from assay.explanations.features.quality import removal
from assay.training.inside import Inside

_CONTEXTS, _BEFORE, _AFTER, _TOKENS = 3, 14, 5, 5


def strongest_effect(inside: Inside, firing: Firing, latent: int) -> Tensor:
    values, autoencoder = firing.of(latent), firing.autoencoder
    vector = float(values.max()) * autoencoder.scale * autoencoder.decoder[latent].detach()
    return removal(inside, firing, int(values.argmax()), vector)


def exhibit(inside: Inside, firing: Firing, latent: int, effect: Tensor, lead: str = "") -> Exhibit:
    """Random contexts stand beside the strongest, which alone would flatter it."""
    values = firing.of(latent)
    top, count = float(values.max()), int((values > FIRES_ABOVE).sum())
    by_row: dict[int, int] = {}
    order = values.argsort(descending=True)[:count].tolist()
    for token in order:
        by_row.setdefault(firing.places[token][0], token)
    strongest = list(by_row.values())[:_CONTEXTS]
    others = [each for each in order if each not in strongest]
    drawn = Random(latent).sample(others, min(_CONTEXTS, len(others)))

    def passage(label: str, token: int) -> Passage:
        row, at = firing.places[token]
        span = range(max(at - _BEFORE, 1), min(at + _AFTER, len(firing.rows[row])))
        texts = (x.replace("\n", "↵") for x in inside.pieces([firing.rows[row][x] for x in span]))
        shades = (round(float(values[token - at + x]) / top, 2) for x in span)
        pieces = list(zip(texts, shades, strict=True))
        return Passage(label=f"{label}, {float(values[token]):.1f}", pieces=pieces)

    def named(ids: Tensor) -> str:
        return ", ".join(repr(inside.tokenizer.decode([each])) for each in ids.tolist())

    raised, lowered = (named(effect[0].topk(_TOKENS, largest=x)[1]) for x in (True, False))
    return Exhibit(
        title=f"Latent {latent}: {lead}fires on {count / len(values):.2%} of tokens",
        summary=f"At its strongest it raises {raised}; and lowers {lowered}.",
        histogram=torch.histc(values[values > FIRES_ABOVE], 12, 0, top).long().tolist(),
        passages=[passage("Top", x) for x in strongest] + [passage("Random", x) for x in drawn],
    )
