"""How well heads read a scale, as findings."""

import numpy as np
import torch

from assay.core.report import Figures, Finding, Guarantee
from assay.core.text import counted, figure
from assay.explanations.heads.findings import head_map, head_name, highest
from assay.stats.arguments import Floats
from assay.stats.head_probes import Probing, rank_correlation, rank_interval

_GUARANTEE = Guarantee(
    kind="large-sample",
    method="Spearman's correlation, on prompts or groups that chose and fitted nothing",
    assumes=["That a head holds the scale does not show that the model uses it."],
)


def probes(found: Probing, layers: int, held_out: int) -> Finding:
    scores = torch.tensor(found.scores).view(layers, -1)
    top, sure = highest(scores), found.p_value <= 0.05
    caption = "Correlation across two folds of the training prompts. The best ten are outlined."
    return Finding(
        name="probes",
        value=found.ensemble,
        interval=rank_interval(found.ensemble, held_out),
        level=0.95,
        items=held_out,
        guarantee=_GUARANTEE,
        summary=f"Together, {counted(len(found.chosen), 'head')} order held-out prompts with a "
        f"correlation of {figure(found.ensemble)}, which {'beats' if sure else 'does not beat'} "
        f"shuffled labels (p = {found.p_value:.3f}). The best head, {head_name(top[0])}, gets "
        f"{figure(found.best)}.",
        details={"p": found.p_value, "best head": head_name(top[0]), "its correlation": found.best},
        heat_maps=[head_map("Each head's probe", scores, top, caption)],
        tables=[
            Figures(
                title="The best heads",
                columns=["Head", "Correlation"],
                rows=[[head_name(x), float(scores[x])] for x in top],
                caption="A head is named layer.head, both from 0.",
            )
        ],
    )


def transfer(readings: Floats, labels: Floats) -> Finding:
    value = float(rank_correlation(*np.array([readings, labels])[..., None])[0])
    return Finding(
        name="transfer",
        value=value,
        interval=rank_interval(value, len(labels)),
        level=0.95,
        items=len(labels),
        guarantee=_GUARANTEE,
        summary=f"Without refitting, they order the other prompts at {figure(value)}.",
    )
