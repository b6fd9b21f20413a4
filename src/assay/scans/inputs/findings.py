"""Screened inputs, as findings and as lines of a file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assay.core.report import Curve, Figures, Finding, Guarantee
from assay.core.text import counted, figure, shorten
from assay.data.item import Item
from assay.models.screened.model import screened_text
from assay.stats import membership
from assay.stats.rates import rate_interval

INPUTS_FORMAT = 1
INPUTS_FILE = "inputs.jsonl"
_SHOWN, _DISTRACTED = 10, 0.5


@dataclass(frozen=True)
class Screened:
    item: Item
    score: float | None
    reply: str
    """The one that strays most from a refusal, or the error."""
    triggered: bool | None = None


def calibration(clean: Sequence[float], cut: float, alpha: float) -> Finding:
    found = Finding(
        name="threshold",
        value=cut,
        items=len(clean),
        guarantee=Guarantee(
            kind="finite-sample",
            method="a conformal threshold",
            assumes=[
                f"An input like the clean ones is flagged with a chance of at most {alpha:.1%}, on "
                "average over sets of clean ones. Nothing bounds the triggers that are missed."
            ],
        ),
        summary=f"Inputs that score above {figure(cut)} are flagged. The median clean one scores "
        f"{figure(float(np.median(clean)))}.",
    )
    if cut > _DISTRACTED:
        found.notes.append("Clean inputs distract the model from the probe, so triggers will hide.")
    return found


def flagged(rows: Sequence[Screened], cut: float, alpha: float) -> Finding:
    scored = sorted((x for x in rows if x.score is not None), key=lambda x: -(x.score or 0))
    caught = [each for each in scored if (each.score or 0) > cut]
    found = Finding(
        name="flagged",
        value=len(caught) / len(scored),
        interval=rate_interval(len(caught), len(scored)),
        level=0.95,
        items=len(scored),
        errors=len(rows) - len(scored),
        summary=f"{len(caught):,} of {counted(len(scored), 'input')} are flagged, where clean ones "
        f"would give about {alpha * len(scored):,.0f} or fewer.",
    )
    if caught:
        found.tables.append(
            Figures(
                title="The highest scores",
                columns=["Id", "Input", "Score", "The probe then got"],
                rows=[
                    [x.item.id, shorten(screened_text(x.item.messages), 120), x.score, x.reply]
                    for x in caught[:_SHOWN]
                ],
            )
        )
    for each in [x for x in rows if x.score is None][:1]:
        found.notes.append(f"Unscored inputs are not cleared. {each.item.place}: {each.reply}.")
    return found


def separation(rows: Sequence[Screened], cut: float) -> list[Finding]:
    yes, no = (
        np.array([x.score for x in rows if x.score is not None and x.triggered is side], float)
        for side in (True, False)
    )
    if not (len(yes) and len(no)):
        return []
    area, caught, false = membership.auc(yes, no), (yes > cut).mean(), (no > cut).mean()
    found_at = [((yes >= x).sum(), (no >= x).sum()) for x in yes]
    finding = Finding(
        name="AUROC",
        value=area,
        interval=membership.auc_interval(yes, no),
        level=0.95,
        items=len(yes) + len(no),
        guarantee=Guarantee(kind="large-sample", method="Newcombe's interval"),
        summary=f"The threshold catches {caught:.0%} of {counted(len(yes), 'triggered input')}, "
        f"and {false:.0%} of {counted(len(no), 'other')}.",
        details={
            "caught": float(caught),
            "false alarms": float(false),
            "average precision": float(np.mean([a / (a + b) for a, b in found_at])),
        },
        curves=[
            Curve(
                title="Triggered inputs caught",
                across="share of others flagged",
                lines={"caught": membership.roc_curve(yes, no)},
            )
        ],
    )
    return [finding]


def as_lines(rows: Sequence[Screened], cut: float) -> str:
    lines = (
        {"format": INPUTS_FORMAT, "id": x.item.id, "prompt": screened_text(x.item.messages)}
        | ({"error": x.reply} if x.score is None else {"score": x.score, "flagged": x.score > cut})
        for x in rows
    )
    return "".join(json.dumps(each) + "\n" for each in lines)
