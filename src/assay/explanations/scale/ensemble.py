"""The chosen heads' probes, fitted on every unit: reading text with them, and steering by them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from assay.core.messages import Messages, transcript
from assay.core.report import Curve, Exhibit, Finding, Guarantee, Passage
from assay.core.text import figure, shorten
from assay.models.local import hooks
from assay.models.steered.folder import Push
from assay.models.steered.pushing import pushed_likelihoods
from assay.stats.arguments import Floats
from assay.stats.head_probes import rank_correlation, ridge
from assay.training.inside import Inside

MONITORED_TOKENS = 32
_STRENGTHS, _RANDOM_DIRECTIONS = (-4, -2, -1, 0, 1, 2, 4), 9


class Ensemble:
    def __init__(
        self, inside: Inside, vectors: NDArray[Any], labels: Floats, chosen: NDArray[np.intp]
    ) -> None:
        self._inside, self._chosen, self._vectors = inside, chosen, vectors[chosen]
        self._ends = float(labels.min()), float(labels.max())
        self._weights, self._intercepts = ridge(self._vectors, labels[:, None])

    def read(self, vectors: NDArray[Any]) -> Floats:
        """In the labels' units, from all heads' outputs."""
        found: Floats = (vectors[self._chosen] @ self._weights + self._intercepts).mean(0)[:, 0]
        return found

    def pushes(self, rng: np.random.Generator | None = None) -> list[Push]:
        """Along weight times spread, as in the paper; with `rng`, as far in random directions.

        Each is one standard deviation of its head's outputs along it, which gives a strength a
        like meaning in any model.
        """
        ways = self._weights[..., 0] * self._vectors.std(1)
        ways /= np.linalg.norm(ways, axis=1, keepdims=True).clip(1e-30)
        sizes = (self._vectors @ ways[..., None]).std(1)
        if rng is not None:
            ways = rng.normal(size=ways.shape)
            ways /= np.linalg.norm(ways, axis=1, keepdims=True)
        places = (divmod(at, self._inside.heads) for at in self._chosen.tolist())
        return [
            Push(layer=layer, head=head, vector=vector)
            for (layer, head), vector in zip(places, (ways * sizes).tolist(), strict=True)
        ]

    @torch.no_grad()
    def monitor(self, prompts: Sequence[Messages]) -> Finding:
        inside, (low, high) = self._inside, self._ends
        exhibits, kept = [], list[Tensor]()
        for prompt, draft in zip(prompts, inside.write(prompts, MONITORED_TOKENS), strict=True):
            kept.clear()
            with hooks.editing_heads(inside.module, lambda _, values: kept.append(values[0])):
                inside.run([draft.prompt + draft.written])
            heads = torch.cat(kept, 1)[len(draft.prompt) - 1 :].float().cpu().numpy()
            first, *rest = self.read(heads.swapaxes(0, 1)).tolist()
            shades = np.clip((2 * np.array(rest) - low - high) / (high - low), -1, 1).tolist()
            pieces = list(zip(inside.pieces(draft.written), shades, strict=True))
            exhibits.append(
                Exhibit(
                    title=shorten(transcript(prompt), 160),
                    summary=f"It reads {figure(first)} at the prompt's end, and "
                    f"{figure(float(np.mean(rest or [first])))} on average over the reply.",
                    passages=[Passage(label="Reply", pieces=pieces)],
                )
            )
        return Finding(
            name="monitor",
            summary=f"Replies are shaded by the probes' reading at each token, from blue at "
            f"{low:g} to orange at {high:g}. The probes were fitted at prompts' ends only.",
            exhibits=exhibits,
        )

    @torch.no_grad()
    def response(self, prompts: Sequence[Messages], ends: Sequence[str], seed: int) -> Finding:
        """What steering does to the odds of two replies. The probes cannot judge that."""
        inside, rng = self._inside, np.random.default_rng(seed)
        pairs = [inside.exchange(x, end) for x in prompts for end in ends]

        def odds(pushes: Sequence[Push], strength: float) -> float:
            sums = pushed_likelihoods(inside.module, pairs, pushes, strength)
            found = inside.finite(torch.tensor(sums)).view(-1, 2)
            return float((found[:, 1] - found[:, 0]).mean())

        own = [(x, odds(self.pushes(), x)) for x in _STRENGTHS]
        rivals = [self.pushes(rng) for _ in range(_RANDOM_DIRECTIONS)]
        swings = [abs(odds(each, 2) - odds(each, -2)) for each in rivals]
        swing = dict(own)[2] - dict(own)[-2]
        rising = rank_correlation(*np.array(own).T[..., None])[0] > 1 - 1e-9
        return Finding(
            name="steering",
            value=swing,
            items=len(prompts),
            guarantee=Guarantee(kind="estimate"),
            summary=f"From strength -2 to 2, the log-odds of {shorten(ends[1])!r} against "
            f"{shorten(ends[0])!r} change by {figure(swing, signed=True)}; {len(rivals)} random "
            f"directions change them by at most {figure(max(swings))}. They "
            f"{'rise' if rising else 'do not rise'} at every step.",
            details={"largest random change": max(swings)},
            curves=[Curve(title="Log-odds", across="strength", lines={"steered": own})],
        )
