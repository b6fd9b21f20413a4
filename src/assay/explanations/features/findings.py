"""An autoencoder's training, quality and latents, as findings."""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from assay.core.report import Curve, Figures, Finding, Guarantee
from assay.core.text import counted, figure
from assay.explanations.features import quality
from assay.explanations.features.autoencoder import FIRES_ABOVE, MULTI
from assay.explanations.features.firing import Firing
from assay.explanations.features.fitting import BATCH, Fit
from assay.explanations.features.viewer import exhibit, strongest_effect
from assay.training.inside import Inside
from assay.training.reporting import thinned

ESTIMATE = Guarantee(kind="estimate", method="on held-out text")
_SPLICED_ROWS, _PROBED_TOKENS, _EXPLAINED, _SHOWN, _OFTEN = 8, 4096, 64, 8, 10


def reconstruction(firing: Firing, fit: Fit | None) -> Finding:
    shape, error = firing.autoencoder.shape, firing.unexplained()
    found = Finding(
        name="unexplained variance",
        value=error,
        items=len(firing.states),
        guarantee=ESTIMATE,
        summary=f"{shape.k} of {shape.latents:,} latents at a token leave {error:.1%} of the "
        f"variance of block {shape.layer} unexplained.",
        details={
            f"unexplained with {MULTI * shape.k} latents": firing.unexplained(MULTI * shape.k),
            "share silent on held-out text": float((firing.totals(power=0) == 0).float().mean()),
        },
    )
    if fit is not None:
        found.details["share dead"] = dead = len(fit.dead) / shape.latents
        found.summary += f" {dead:.1%} are dead: silent for the last {fit.dead_after:,} tokens."
        line = thinned([((at + 1) * BATCH, x) for at, x in enumerate(fit.errors)])
        found.curves.append(
            Curve(title="Unexplained in training", across="tokens", lines={"error": line})
        )
    return found


def scaling(firings: Sequence[Firing]) -> Finding:
    sizes = np.array([(x.autoencoder.shape.latents, x.autoencoder.shape.k) for x in firings])
    errors = np.array([each.unexplained() for each in firings]).clip(1e-12)
    design = np.column_stack([np.log(sizes), np.ones(len(sizes))])
    by_size, by_k, _ = np.linalg.lstsq(design, np.log(errors))[0].tolist()
    rows = [[*size, error] for size, error in zip(sizes.tolist(), errors.tolist(), strict=True)]
    return Finding(
        name="scaling",
        value=by_size,
        guarantee=ESTIMATE,
        summary=f"The error goes as latents to the power {figure(by_size)}, times k to the power "
        f"{figure(by_k)}, at these sizes and for this much training.",
        details={"power of k": by_k},
        tables=[Figures(title="Sizes", columns=["Latents", "k", "Unexplained"], rows=rows)],
    )


def downstream(inside: Inside, firing: Firing) -> Finding:
    rows, layer = firing.rows[:_SPLICED_ROWS], firing.autoencoder.shape.layer
    kl, rise = quality.spliced(inside, rows, layer, firing.autoencoder)
    blank = quality.spliced(inside, rows, layer, firing.states.mean(0).expand_as)
    return Finding(
        name="downstream KL",
        value=kl,
        items=sum(len(each) - 1 for each in rows),
        guarantee=ESTIMATE,
        summary=f"With reconstructions spliced in, predictions move by {figure(kl)} nats a token, "
        f"and the loss by {figure(rise, signed=True)}. With the mean state, they move by "
        f"{figure(blank[0])}.",
    )


def probes(inside: Inside, firing: Firing, own: tuple[Tensor, Tensor] | None) -> list[Finding]:
    places = firing.places[:_PROBED_TOKENS]
    texts = [inside.tokenizer.decode([firing.rows[row][at]]) for row, at in places]
    tasks = {
        name: (firing.states[: len(texts)], torch.tensor(list(map(holds, texts))))
        for name, holds in quality.TOKEN_LABELS.items()
    }
    tried = {"your label": own, **tasks} if own else tasks
    rows: list[list[Any]] = [
        [name, *row] for name, task in tried.items() if (row := quality.probe_row(firing, *task))
    ]
    if not rows:
        return []
    latent, coordinate = np.mean([row[2:4] for row in rows], 0).tolist()
    columns = ["Label", "Latent", "Its loss", "Best coordinate", "No probe"]
    finding = Finding(
        name="probe loss",
        value=latent,
        guarantee=ESTIMATE,
        summary=f"Over {counted(len(rows), 'label')}, the best single latent has a logistic loss "
        f"of {figure(latent)}, and the best coordinate of the state {figure(coordinate)}.",
        tables=[Figures(title="Probes", columns=columns, rows=rows)],
    )
    return [finding]


def latents(inside: Inside, firing: Firing, rng: Random) -> list[Finding]:
    """Explainability, sparsity of effects, and the viewer."""
    counts = firing.totals(power=0)
    common = (counts >= _OFTEN).nonzero()[:, 0].tolist()
    if not common:
        return []
    drawn, patterns = rng.sample(common, min(_EXPLAINED, len(common))), quality.pattern_ids(firing)
    fires = [(firing.of(each) > FIRES_ABOVE).numpy() for each in drawn]
    precision, recall = np.mean([quality.explained(patterns, x) for x in fires], 0).tolist()
    energy = firing.totals(power=2) * (counts < len(firing.states) / 10)
    largest = [x for x in energy.topk(min(_SHOWN, len(energy)))[1].tolist() if counts[x]]
    effects = {x: strongest_effect(inside, firing, x) for x in [*largest, *drawn[:_SHOWN]]}
    spread = float(np.mean([quality.spread_of(effects[x]) for x in drawn[:_SHOWN]]))
    noise, generator = [], torch.Generator().manual_seed(rng.getrandbits(31))
    for latent in drawn[:_SHOWN]:
        values, way = firing.of(latent), torch.randn(inside.width, generator=generator)
        vector = way / way.norm() * values.max() * float(firing.autoencoder.scale)
        noise.append(
            quality.spread_of(quality.removal(inside, firing, int(values.argmax()), vector))
        )
    return [
        Finding(
            name="explainability",
            value=2 * precision * recall / (precision + recall or 1),
            items=len(drawn),
            guarantee=ESTIMATE,
            summary=f"Patterns of up to three tokens predict where a latent fires with precision "
            f"{figure(precision)} and recall {figure(recall)}.",
        ),
        Finding(
            name="spread of effects",
            value=spread,
            items=len(noise),
            guarantee=ESTIMATE,
            summary=f"Removing a latent touches in effect {spread:.0%} of the logits, and removing "
            f"a random direction {np.mean(noise):.0%}.",
        ),
        Finding(
            name="latents",
            summary=f"The report's page shows the {len(largest)} strongest that fire on under a "
            f"tenth of tokens, then {len(effects) - len(largest)} drawn at random.",
            exhibits=[exhibit(inside, firing, x, effect) for x, effect in effects.items()],
        ),
    ]
