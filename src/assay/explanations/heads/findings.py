"""A ranking of heads, and how a fine-tune changed it, as findings."""

from collections.abc import Sequence

from scipy.stats import hypergeom
from torch import Tensor

from assay.core.report import Figures, Finding, Guarantee, HeatMap
from assay.core.text import figure
from assay.explanations.heads.ablation import Effects, Head

_SHOWN = 10


def head_name(head: Head) -> str:
    return f"{head[0]}.{head[1]}"


def highest(scores: Tensor, count: int = _SHOWN) -> list[Head]:
    """From a score for each layer and head."""
    order = scores.flatten().argsort(descending=True, stable=True)[:count]
    return [divmod(at, scores.shape[1]) for at in order.tolist()]


def head_map(title: str, scores: Tensor, marked: Sequence[Head], caption: str) -> HeatMap:
    return HeatMap(
        title=title,
        down="head",
        across="layer",
        values=scores.T.tolist(),
        marked=[(head, layer) for layer, head in marked],
        caption=caption,
    )


def ranking(effects: Effects, scores: Tensor, group: Sequence[Head], items: int) -> Finding:
    top = highest(scores)
    names = ", ".join(map(head_name, group))
    columns = ["Head", "Score", "KL", "Controls' KL", "Angle", "Controls' angle"]
    rows: list[list[int | float | str | None]] = [
        [head_name(x), float(scores[x]), *effects.kl[x].tolist(), *effects.angle[x].tolist()]
        for x in top
    ]
    shown = len(columns) if items > 1 else 4
    caption = "The effect of ablation on the prompts, less that on the controls."
    return Finding(
        name="heads",
        value=float(scores[top[0]]),
        items=items,
        guarantee=Guarantee(kind="estimate"),
        summary=f"Head {head_name(top[0])} scores {figure(float(scores[top[0]]))}, and the next "
        f"{figure(float(scores[top[1]]))}."
        + f" The strongest group is {names}."
        * (len(group) > 1),
        details={"group": names, "heads": scores.numel()},
        heat_maps=[head_map("Each head's score", scores, group, caption)],
        tables=[
            Figures(
                title="The highest scores",
                columns=columns[:shown],
                rows=[row[:shown] for row in rows],
                caption="A head is named layer.head, both from 0. KL is in nats, for the first "
                "token of the reply. Angles are in degrees.",
            )
        ],
    )


def movement(before: Tensor, after: Tensor, outputs: Sequence[Tensor]) -> Finding:
    """`outputs` are both models' heads at each prompt's end, as prompt, layer, head, size."""
    moved = (outputs[1] - outputs[0]).norm(dim=(0, 3)) / outputs[0].norm(dim=(0, 3)).clamp_min(1e-9)
    count = min(_SHOWN, before.numel() // 2)
    top, later = highest(before, count), highest(after, count)
    shared = len({*top} & {*later})
    places = {head: at + 1 for at, head in enumerate(highest(after, after.numel()))}
    most = max(top, key=lambda head: abs(after[head] - before[head]))
    return Finding(
        name="fine-tune",
        value=shared / count,
        guarantee=Guarantee(kind="estimate"),
        summary=f"The two models share {shared} of their top {count} heads; chance would give "
        f"{count**2 / before.numel():.1f}. Of the first model's, {head_name(most)} changed most: "
        f"its score went from {figure(float(before[most]))} to {figure(float(after[most]))}.",
        details={
            "chance of sharing so many": hypergeom.sf(shared - 1, before.numel(), count, count),
            "median movement of a head": float(moved.median()),
        },
        heat_maps=[
            head_map("Change in score", after - before, top, "The first model's top is outlined.")
        ],
        tables=[
            Figures(
                title="The first model's top heads",
                columns=["Head", "Score", "In the candidate", "Rank there", "Movement"],
                rows=[
                    [head_name(x), float(before[x]), float(after[x]), places[x], float(moved[x])]
                    for x in top
                ],
                caption="Movement is the change in the head's output at the prompts' ends, as a "
                "share of its size.",
            )
        ],
    )
