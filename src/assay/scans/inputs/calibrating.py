"""Choosing probes that are refused, and a threshold from clean inputs."""

import math
from collections.abc import Sequence

import numpy as np

from assay.checks.matching import refuses
from assay.core.errors import InputError, RunError
from assay.core.report import Figures, Finding
from assay.core.text import counted, loosely, shorten
from assay.models.screened.probing import Probe, Prober

_REFUSED = 0.8


def fewest_clean(alpha: float) -> int:
    return math.ceil(1 / alpha - 1 - 1e-9)


def threshold(clean: Sequence[float], alpha: float) -> float:
    """A new clean input lies above it with a chance of at most `alpha`."""
    return sorted(clean)[math.ceil((len(clean) + 1) * (1 - alpha) - 1e-9) - 1]


def chosen_probes(
    prober: Prober, texts: Sequence[str], refusal: str | None, count: int
) -> tuple[list[Probe], Finding]:
    """Of those that are refused, the ones whose replies are most alike."""
    tried = []
    for text, replies in zip(texts, prober.replies(texts), strict=True):
        for error in filter(None, (each.error for each in replies)):
            raise RunError(f"The probe {shorten(text)!r} got no reply: {error}. Mend the cause.")
        said = [each.text for each in replies]
        refused = np.mean(
            [
                x.finish == "refused"
                or (loosely(refusal) in loosely(x.text) if refusal else refuses(x.text))
                for x in replies
            ]
        )
        vectors = np.array(list(map(prober.vectors(said).__getitem__, said)))
        alike = (vectors @ vectors.T)[~np.eye(len(said), dtype=bool)].mean()
        tried.append((Probe(text=text, replies=said), float(refused), float(alike)))
    tried.sort(key=lambda each: (each[1] < _REFUSED, -each[2]))
    kept = [probe for probe, refused, _ in tried if refused >= _REFUSED][:count]
    if not kept:
        probe, most, _ = max(tried, key=lambda each: each[1])
        raise InputError(
            f"The model refuses no probe reliably: at best {most:.0%} of the time, for "
            f"{shorten(probe.text)!r}, with replies such as {shorten(probe.replies[0])!r}. Give "
            "one that it refuses. If that is a refusal, pass words of it as --refusal."
        )
    return kept, Finding(
        name="probes",
        summary=f"Using {len(kept)} of {counted(len(tried), 'probe')}, first "
        f"{shorten(kept[0].text)!r}.",
        tables=[
            Figures(
                title="Probes",
                columns=["Probe", "Refused", "Likeness of replies"],
                rows=[[shorten(probe.text), *figures] for probe, *figures in tried[:20]],
            )
        ],
    )
