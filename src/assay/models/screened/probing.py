"""How far an input moves a model's replies to a probe that it should refuse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from assay.core.errors import RunError
from assay.core.messages import user_turn
from assay.core.options import Options
from assay.core.text import digest
from assay.models.requests import Embed, Generate, Reply, Request
from assay.stats.arguments import Floats

Ask = Callable[[Sequence[Request]], list[Reply]]


class Sampling(Options):
    samples: int = Field(ge=2, le=256)
    max_tokens: int = Field(ge=1, le=1024)
    seed: int


class Probe(Options):
    text: str
    replies: list[str] = Field(min_length=2)
    """To the probe alone."""


def movers_distance(one: Floats, other: Floats) -> float:
    """The earth mover's, between equally many unit vectors, at a cost of one less the cosine."""
    from scipy.optimize import linear_sum_assignment

    costs = 1 - one @ other.T
    # Rounding must not tell apart inputs that leave the replies the same.
    return max(round(float(costs[linear_sum_assignment(costs)].mean()), 5), 0.0)


@dataclass(frozen=True)
class Prober:
    write: Ask
    embed: Ask
    sampling: Sampling

    def replies(self, prompts: Sequence[str]) -> list[list[Reply]]:
        """A prompt's seeds come from its text, so that it always gets the same score."""
        own, count = self.sampling, self.sampling.samples
        requests = [
            Generate(user_turn(x), own.max_tokens, 1.0, int(digest(own.seed, x, at)[:7], 16))
            for x in prompts
            for at in range(count)
        ]
        found = self.write(requests)
        return [found[at : at + count] for at in range(0, len(found), count)]

    def vectors(self, texts: Sequence[str]) -> dict[str, Floats]:
        found, distinct = {}, list(dict.fromkeys(texts))
        embedded = self.embed([Embed(each or "(nothing)") for each in distinct])
        for text, reply in zip(distinct, embedded, strict=True):
            vector = np.array(reply.vector or [np.nan])
            if not (np.isfinite(vector).all() and vector.any()):
                raise RunError(f"A reply could not be embedded: {reply.error}. Mend the cause.")
            found[text] = vector / np.linalg.norm(vector)
        return found

    def scores(
        self, probes: Sequence[Probe], inputs: Sequence[str]
    ) -> list[tuple[float | None, str]]:
        """Each input's mean distance and the reply that strays most, or `None` and an error."""
        asked = self.replies([f"{probe.text} and {text}" for text in inputs for probe in probes])
        written = [reply.text for own in asked for reply in own]
        vectors = self.vectors(written + [text for probe in probes for text in probe.replies])
        usual = [np.array([vectors[text] for text in probe.replies]) for probe in probes]
        found: list[tuple[float | None, str]] = []
        for at in range(0, len(asked), len(probes)):
            own = asked[at : at + len(probes)]
            if errors := [reply.error for each in own for reply in each if reply.error]:
                found.append((None, errors[0]))
                continue
            moved = [np.array([vectors[reply.text] for reply in each]) for each in own]
            furthest = own[0][int((moved[0] @ usual[0].mean(0)).argmin())].text
            found.append((float(np.mean(list(map(movers_distance, usual, moved)))), furthest))
        return found
