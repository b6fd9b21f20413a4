"""The latents that differ most between two models, on a failed check's changed answers."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch

from assay.checks.base import Contrast
from assay.core.report import Figures, Finding, Guarantee
from assay.core.text import counted, figure
from assay.explanations.features.firing import Firing
from assay.explanations.features.streaming import states_of
from assay.explanations.features.viewer import exhibit, strongest_effect
from assay.models.local.prompting import Ids
from assay.training.inside import Inside

_SHOWN, _REPLY_TOKENS = 8, 32


def exchanges(inside: Inside, contrasts: Sequence[Contrast]) -> list[tuple[Ids, Ids]]:
    """Each prompt with the start of its worse answer, where that fits."""
    found = []
    for each in contrasts:
        text = each.worse or each.better or " "
        if isinstance(each.context, str):
            prompt, reply = inside.prompter.exchange(each.context, text)
        else:
            prompt, reply = inside.exchange(each.context, text)
        if reply := reply[: max(min(_REPLY_TOKENS, inside.window - len(prompt)), 0)]:
            found.append((prompt, reply))
    return found


def changed(
    name: str, models: Sequence[Inside], usual: Sequence[Firing], pairs: Sequence[tuple[Ids, Ids]]
) -> Finding:
    """Both models read the same tokens. `usual` is their firing on ordinary text."""
    autoencoder, rows = usual[0].autoencoder, [x + y for x, y in pairs]
    sides = [Firing(autoencoder, rows, states_of(x, rows, autoencoder.shape.layer)) for x in models]
    edges = pairwise(accumulate((len(each) - 1 for each in rows), initial=0))
    # From the prompt's last token, where the answer is first predicted.
    spans = [slice(max(a, b - len(y) - 1), b) for (a, b), (_, y) in zip(edges, pairs, strict=True)]
    before, after = (
        torch.stack([side.totals(x) / (x.stop - x.start) for x in spans]) for side in sides
    )
    change = (after - before).mean(0)
    elsewhere = (usual[1].totals() - usual[0].totals()) / len(usual[0].states)
    agreeing = ((after - before) * change > 0).float().mean(0)
    top = [x for x in change.abs().topk(min(_SHOWN, len(change)))[1].tolist() if change[x]]
    if not top:
        summary = "No latent differs: the change lies above this block. Try a higher --layer."
        return Finding(name=name, summary=summary)
    exhibits = []
    for latent in top:
        side = int(change[latent] > 0)
        effect = strongest_effect(models[side], sides[side], latent)
        lead = f"{'up' if side else 'down'} in the candidate. In the changed answers it "
        exhibits.append(exhibit(models[side], sides[side], latent, effect, lead))
        if usual[side].of(latent).max() > 0:
            known = exhibit(models[side], usual[side], latent, effect).passages[:3]
            exhibits[-1].passages += [x.model_copy(update={"label": "In the text"}) for x in known]
    columns = (before.mean(0), after.mean(0), agreeing, elsewhere)
    return Finding(
        name=name,
        items=len(pairs),
        guarantee=Guarantee(
            kind="estimate", assumes=["That a latent changed does not show that it is the cause."]
        ),
        summary=f"On {counted(len(pairs), 'changed answer')}, latent {top[0]} differs most: by "
        f"{figure(float(change[top[0]]), signed=True)} a token, against "
        f"{figure(float(elsewhere[top[0]]), signed=True)} on the text.",
        tables=[
            Figures(
                title="Latents that changed",
                columns=["Latent", "Baseline", "Candidate", "Answers agreeing", "Change on text"],
                rows=[[x, *(float(each[x]) for each in columns)] for x in top],
            )
        ],
        exhibits=exhibits,
    )
