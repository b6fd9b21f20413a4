"""Accuracy in each setting, and pictures of one image's attacks."""

from collections.abc import Mapping

import torch
from torch import Tensor

from assay.core.report import Curve, Figures, Finding, Guarantee, HeatMap
from assay.core.text import figure
from assay.stats.rates import rate_interval
from assay.stats.single_look import gaffke_interval
from assay.training.classifiers.purified_attacks import (
    BLIND,
    CLEAN,
    KNOWN_NOISE,
    WHITE_BOX,
    Defended,
)

_GRID = 9
_ONLY_THIS = "It is about this attack. A stronger one may do better."


def accuracy(right: Mapping[str, Tensor], radius: float) -> list[Finding]:
    means, count = {x: float(y.float().mean()) for x, y in right.items()}, len(right[CLEAN])
    ends = {name: rate_interval(int(each.sum()), count) for name, each in right.items()}
    gains = (right[WHITE_BOX].double() - right[KNOWN_NOISE].double()).numpy()
    found = Finding(
        name=KNOWN_NOISE,
        value=means[KNOWN_NOISE],
        interval=ends[KNOWN_NOISE],
        level=0.95,
        items=count,
        guarantee=Guarantee(kind="finite-sample", method="Clopper-Pearson", assumes=[_ONLY_THIS]),
        summary=f"Purified accuracy is {figure(means[CLEAN])}. Under an attack of radius "
        f"{radius:.3g} it is {figure(means[WHITE_BOX])}, and {figure(means[KNOWN_NOISE])} if the "
        "attack knows the noise.",
        details=dict(means),
        tables=[
            Figures(
                title="Accuracy",
                columns=["Setting", "Accuracy", "From", "To"],
                rows=[[name, each, *ends[name]] for name, each in means.items()],
                caption="With 95% intervals.",
            )
        ],
    )
    if means[BLIND] < means[WHITE_BOX] - 0.05:
        found.notes.append(
            "Ignoring the purifier attacks it better, so its gradients mislead. Raise --draws."
        )
    luck = Finding(
        name="owed to randomness",
        value=float(gains.mean()),
        interval=gaffke_interval(gains, gains, (-1, 1), (0.025, 0.025)),
        level=0.95,
        items=count,
        guarantee=Guarantee(kind="large-sample", method="Gaffke's bound on paired differences"),
        summary=f"{figure(float(gains.mean()))} of the accuracy under attack rests on the attacker "
        "not knowing the noise.",
    )
    return [found, luck]


@torch.no_grad()
def views(
    defended: Defended, image: Tensor, label: Tensor, paths: Mapping[str, Tensor], seed: int
) -> Finding:
    """Both are in the plane through the image and the two attacks' ends."""
    white, known = (paths[name][-1] - image for name in (WHITE_BOX, KNOWN_NOISE))
    axes = torch.linalg.qr(torch.stack([white.flatten(), known.flatten()], 1).cpu())[0]
    axes *= (torch.stack([white.flatten(), known.flatten()]).cpu() @ axes).diagonal().sign()
    lines = {
        name: [(0.0, 0.0), *map(tuple, ((own - image).flatten(1).cpu() @ axes).tolist())]
        for name, own in paths.items()
    }
    shares = torch.linspace(0, 1, _GRID).to(image).view(-1, *[1] * image.ndim)
    noise = defended.locked(image[None], seed).expand(_GRID, *[-1] * (image.ndim + 1))
    grids = (image + down * known + shares * white for down in shares)
    losses = [defended.loss(label.expand(_GRID), noise, x.clamp(0, 1)).tolist() for x in grids]
    cosine = float(torch.cosine_similarity(white.flatten(), known.flatten(), 0))
    return Finding(
        name="one image",
        summary=f"On the first image, the two attacks' changes have a cosine of {figure(cosine)}.",
        curves=[
            Curve(
                title="The attacks' paths",
                across="L2 distance along the white-box change",
                lines=lines,
                caption="Upwards is the rest of the deterministic attack's change.",
            )
        ],
        heat_maps=[
            HeatMap(
                title="The loss, with the noise fixed",
                down="eighths of the deterministic change",
                across="eighths of the white-box change",
                values=losses,
            )
        ],
    )
