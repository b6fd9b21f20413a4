"""Whether ablating a group changes held-out replies more than ablating random heads does."""

from collections.abc import Sequence
from itertools import product
from random import Random

import numpy as np
import torch
from scipy.stats import mannwhitneyu

from assay.core.messages import transcript
from assay.core.progress import Tell
from assay.core.report import Answer, Example, Figures, Finding, Guarantee
from assay.core.text import counted
from assay.data.item import Item
from assay.explanations.heads.ablation import Ablator, Head
from assay.models.local.drafts import Draft
from assay.models.local.sequences import Tokens
from assay.stats.arguments import Floats
from assay.stats.rates import rate_interval
from assay.training.inside import Inside

REPLY_TOKENS = 8
_RANDOM_GROUPS, _EXAMPLES = 19, 6


def _as_written(inside: Inside, draft: Draft) -> Tokens:
    ids = [*draft.prompt, *(draft.written or inside.prompter.closing or [0])]
    return Tokens(ids, range(len(draft.prompt), len(ids)))


@torch.no_grad()
def _held(inside: Inside, sequences: Sequence[Tokens]) -> Floats:
    """Each reply's log-probability per token, and whether greedy decoding still gives it."""
    found = np.zeros((2, len(sequences)))
    for batch in inside.batches(sequences):
        passed = inside.scored([sequences[at] for at in batch])
        strays = passed.sums((passed.logits.argmax(-1) != passed.targets).float())
        found[:, batch] = passed.means(passed.logprobs).tolist(), (strays == 0).tolist()
    return found


def confirmation(
    inside: Inside,
    ablator: Ablator,
    group: Sequence[Head],
    prompts: Sequence[Item],
    controls: Sequence[Item],
    rng: Random,
    tell: Tell,
) -> Finding:
    count = len(prompts)
    drafts = inside.write([each.messages for each in (*prompts, *controls)], REPLY_TOKENS)
    sequences = [_as_written(inside, each) for each in drafts]
    before = _held(inside, sequences)
    others = [x for x in product(range(inside.layers), range(inside.heads)) if x not in group]
    rivals = [rng.sample(others, len(group)) for _ in range(_RANDOM_GROUPS)]
    rows, falls = [], []
    for tried in (group, *rivals):
        with ablator.without(tried):
            fall, changed = before - _held(inside, sequences)
        changed = changed.clip(0)
        falls.append(fall)
        rows.append([x.mean() for own in (changed, fall) for x in (own[:count], own[count:])])
        tell("confirming", len(rows), len(rivals) + 1)
    table = np.array(rows)
    excess = table[:, 2] - table[:, 3]
    beaten = int((excess[1:] < excess[0]).sum())
    # A head that matters everywhere has a noisy excess, which beats weak heads' by chance.
    chance = float(mannwhitneyu(falls[0][:count], falls[0][count:], alternative="greater").pvalue)
    confirmed, hits = beaten == len(rivals) and chance <= 0.05, round(table[0, 0] * count)
    with ablator.without(group):
        ablated = inside.write([each.messages for each in prompts[:_EXAMPLES]], REPLY_TOKENS)
    lines = {
        "These heads": table[0],
        "Random heads, mean": table[1:].mean(0),
        "Random heads, strongest": table[1 + excess[1:].argmax()],
    }
    return Finding(
        name="replies changed",
        value=hits / count,
        interval=rate_interval(hits, count),
        level=0.95,
        items=count,
        guarantee=Guarantee(
            kind="finite-sample",
            method="Clopper and Pearson's interval, and a rank test of prompts against controls",
            assumes=[
                "Heads that matter alike for the controls are confirmed at most 5% of the time. "
                "That they matter does not show that no others do."
            ],
        ),
        summary=f"{'Confirmed' if confirmed else 'Not confirmed'}: ablation changes {hits} of "
        f"{counted(count, 'held-out reply', 'held-out replies')}, and singles them out more than "
        f"{beaten} of {len(rivals)} random groups do (p = {chance:.2g}, against controls).",
        details={"confirmed": "yes" if confirmed else "no", "random groups beaten": beaten},
        tables=[
            Figures(
                title="Ablation on held-out prompts",
                columns=["Ablated", "Changed", "Controls changed", "Fall", "Controls' fall"],
                rows=[[name, *line.tolist()] for name, line in lines.items()],
                caption=f"Of the first {REPLY_TOKENS} tokens of the model's own greedy replies: "
                "the share that changed, and their fall in nats a token.",
            )
        ],
        examples=[
            Example(
                id=item.id,
                kind="worse",
                prompt=transcript(item.messages),
                answers={
                    "as it is": Answer(text=own.reply().text),
                    "ablated": Answer(text=other.reply().text),
                },
            )
            for item, own, other in zip(prompts, drafts, ablated, strict=False)
            if own.written != other.written
        ],
    )
