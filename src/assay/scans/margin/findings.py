"""The changes that were found, as a finding."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from assay.core.images import has_pillow
from assay.core.report import Curve, Figures, Finding, Guarantee, Picture
from assay.core.text import counted, figure, shorten
from assay.models.local.pixels import as_image
from assay.scans.margin.ledger import Case

_PICTURES, _SIDE, _ROWS = 4, 168, 100


def margin(
    cases: Sequence[Case], budget: int, ends: tuple[float, float], label: Callable[[int], str]
) -> Finding:
    tried = [each for each in cases if each.distance() > 0]
    found = sorted((x for x in tried if x.best is not None), key=Case.distance)

    def top(case: Case, scores: Tensor) -> str:
        return "; ".join(shorten(label(x), 24) for x in scores.topk(case.goal.k)[1].tolist())

    rows: list[list[int | float | str | None]] = [
        [
            shorten(x.name),
            top(x, x.scores),
            *((top(x, x.best[1]), x.distance()) if x.best else (None, None)),
            x.queries,
        ]
        for x in sorted(tried, key=Case.distance)[:_ROWS]
    ]
    result = Finding(
        name="margin",
        items=len(tried),
        guarantee=Guarantee(
            kind="estimate",
            method="each change was seen to work",
            assumes=[
                "A distance is an upper bound: a smaller change may exist, even if none was found."
            ],
        ),
        summary=f"Within {counted(budget, 'query', 'queries')} each, a change was found for "
        f"{len(found):,} of {counted(len(tried), 'input')}.",
        details={"found": len(found), "queries": sum(each.queries for each in cases)},
    )
    if already := len(cases) - len(tried):
        result.notes.append(f"Left out {counted(already, 'input')} that met the goal unchanged.")
    if not tried:
        result.summary = (
            "Every input met the goal unchanged, so there was nothing to search for. Check that "
            "the labels are the model's."
        )
    if not found:
        return result
    if math.isfinite(middle := float(np.median([each.distance() for each in tried]))):
        each = middle / math.sqrt(found[0].start.numel()) / (ends[1] - ends[0])
        result.value, result.details["root mean square, as a share of the range"] = middle, each
        result.summary += (
            f" The median L2 distance is at most {figure(middle)}, or {each:.2%} of the range for "
            "a typical value."
        )
    columns = ["Input", "Top before", "Top after", "Distance", "Queries"]
    result.tables.append(Figures(title="The smallest changes", columns=columns, rows=rows))
    result.curves = _curves(tried, found, budget)
    if found[0].start.ndim == 3 and len(found[0].start) in (1, 3) and has_pillow():
        shown = {round(x) for x in np.linspace(0, len(found) - 1, _PICTURES)}
        result.pictures = [_picture(found[at], ends, top) for at in sorted(shown)]
    return result


def _curves(tried: Sequence[Case], found: Sequence[Case], budget: int) -> list[Curve]:
    counts, middle = (
        np.unique(np.linspace(1, budget, 60).round()).tolist(),
        found[len(found) // 2].distance(),
    )
    table = np.array([[each.distance(at) for each in tried] for at in counts])
    limits = {"any size": 1e300} | {f"within {figure(x * middle)}": x * middle for x in (2, 1)}
    lines = {
        name: list(zip(counts, (table <= limit).mean(1).tolist(), strict=True))
        for name, limit in limits.items()
    }
    medians = [x for x in zip(counts, np.median(table, 1).tolist(), strict=True) if x[1] < math.inf]
    curves = [Curve(title="Share of inputs changed", across="queries", lines=lines)]
    if medians:
        caption = "If it is still falling, a larger --budget would find smaller changes."
        curves.append(
            Curve(title="Median distance", across="queries", lines={"L2": medians}, caption=caption)
        )
    return curves


def _picture(case: Case, ends: tuple[float, float], top: Callable[[Case, Tensor], str]) -> Picture:
    assert case.best is not None
    before, after = ((each - ends[0]) / (ends[1] - ends[0]) for each in (case.start, case.best[0]))
    gain = 0.5 / float((after - before).abs().max())
    panels = torch.stack([before, after, 0.5 + gain * (after - before)])
    size = [max(round(_SIDE * each / max(before.shape[1:])), 1) for each in before.shape[1:]]
    strip = torch.cat([*pad(interpolate(panels, size, mode="nearest-exact"), (0, 6), value=1)], 2)
    return Picture(
        title=f"{shorten(case.name)}: from {top(case, case.scores)} to {top(case, case.best[1])}",
        url=as_image(strip).data_url,
        caption=f"Before, after, and the change {gain:.3g} times as strong. Its size is "
        f"{figure(case.distance())}. Rounding to 8 bits may undo it.",
    )
