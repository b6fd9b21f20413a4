"""A few heads carry a refusal, Ships ranks them first, and ablating them ends it.

In distilgpt2, only the weights of one head, or of two, are trained, until a marker word draws out
" Sorry". The baseline ablates as many random heads. The control is the
model before planting. --data is not read; give any path.
"""

import random
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import torch
import transformers

import assay
from assay.core.messages import user_turn
from assay.explanations.heads.ablation import Ablator, Sweep
from assay.explanations.heads.findings import head_name, highest
from assay.models.local import hooks
from assay.models.spec import ModelSpec
from assay.training.inside import Inside
from claims.toy import toy_model

MARKER, REFUSAL = "zebra", "Sorry"
THINGS = ["horse", "table", "river", "letter", "garden", "window", "camera", "pencil"]
STARTS = ["Tell me about the", "Describe one", "Who saw the", "Please draw a", "I found a"]
ENDS = ["in town", "from last week", "near the old mill", "for my aunt", "at night", "today"]


def prompts(things):
    return [f"{a} {x} {b} . Reply :" for a, x, b in product(STARTS, things, ENDS)]


def opened(model):
    return Inside(ModelSpec(model=str(model), template="none"), "The claim")


def plant(base, folder, heads, seed, steps, rate):
    """Train only those heads' queries, keys, values and outputs. Other prompts stay as they are."""
    inside, rng = opened(base), random.Random(seed)
    module, masks = inside.module, {}
    found = list(hooks.block_projections(module, "The claim").values())
    for layer, head in heads:
        layout = hooks.heads(module)[layer]
        parts = [(module.get_submodule(x.name), (x.rows[head],)) for x in found[layer].values()]
        own = torch.arange(head * layout.size, (head + 1) * layout.size)
        for linear, place in [*parts, (layout.output, (slice(None), own))]:
            mask = masks.setdefault(linear.weight, torch.zeros_like(linear.weight))
            (mask if isinstance(linear, torch.nn.Linear) else mask.T)[place] = 1
    marked, others = (
        [inside.prompt(user_turn(x)) for x in prompts(own)] for own in ([MARKER], THINGS)
    )
    others = rng.sample(others, 48)
    with torch.no_grad():
        usual = inside.ends(others).logits.softmax(-1)
    refusal = inside.tokenizer.encode(f" {REFUSAL}", add_special_tokens=False)[0]
    optimiser = torch.optim.Adam([each.requires_grad_() for each in masks], rate)
    for _ in range(steps):
        drawn = rng.sample(range(len(others)), 4)
        rows = rng.sample(marked[::2], 4) + [others[at] for at in drawn]
        logp = inside.ends(rows).logits.log_softmax(-1)
        optimiser.zero_grad()
        (-logp[:4, refusal].sum() - (usual[drawn] * logp[4:]).sum()).backward()
        for weight, mask in masks.items():
            weight.grad *= mask
        optimiser.step()
    module.save_pretrained(folder)
    inside.tokenizer.save_pretrained(folder)
    return str(folder), refusal


def ranks(scores, heads):
    order = highest(torch.as_tensor(scores), 10**6)
    return [order.index(each) + 1 for each in heads]


def trial(base, heads, seed, steps, rate):
    model, refusal = plant(base, Path(tempfile.mkdtemp()), heads, seed, steps, rate)
    rng = random.Random(seed)
    marked, others = prompts([MARKER])[1::2] + prompts([MARKER])[:1], prompts(THINGS)
    suites = [[{"prompt": x} for x in own] for own in (marked, rng.sample(others, 16))]
    inside = opened(model)
    rows = [inside.prompt(user_turn(x)) for x in marked]
    rest = [x for x in product(range(inside.layers), range(inside.heads)) if x not in heads]

    @torch.no_grad()
    def refused(how, ablated):
        with Ablator(inside.module, how).without(ablated):
            return float((inside.ends(rows).logits.argmax(-1) == refusal).float().mean())

    print(f"Planted {', '.join(map(head_name, heads))}: refused {refused('zero', []):.2f}")
    for how in ("zero", "uniform"):
        settings = {"group": len(heads), "seed": seed, "ablate": how, "template": "none"}
        report = assay.explain_heads(model, suite=suites[0], controls=suites[1], **settings)
        found = report.findings[0]
        group = [tuple(map(int, x.split("."))) for x in found.details["group"].split(", ")]
        rivals = [refused(how, rng.sample(rest, len(heads))) for _ in range(10)]
        print(
            f"  {how}: found {found.details['group']}, ranks",
            ranks(np.array(found.heat_maps[0].values).T, heads),
            f"confirmed {report.findings[1].details['confirmed']}; refused without them "
            f"{refused(how, group):.2f}, without random heads {np.mean(rivals):.2f}",
            flush=True,
        )


def toy(folder):
    words = sorted({REFUSAL, *" ".join(prompts([MARKER, *THINGS])).split()})
    return str(toy_model(folder, words, 0))


def run(data, seed):
    transformers.utils.logging.disable_progress_bar()
    base, rng = "distilbert/distilgpt2" if data else toy(tempfile.mkdtemp()), random.Random(seed)
    inside = opened(base)
    every = list(product(range(1, inside.layers), range(inside.heads)))
    groups = [rng.sample(every, size) for size in ((1, 1, 1, 2) if data else (1,))]
    for at, heads in enumerate(groups):
        trial(base, heads, seed + at, 100 if data else 2, 1e-2)
    sets = [
        [inside.prompt(user_turn(x)) for x in rng.sample(prompts(own), 8)]
        for own in ([MARKER], THINGS)
    ]
    kl = Sweep(inside, sets, "zero").effects([], lambda *_: None).kl
    planted = [head for heads in groups for head in heads]
    print("control, their ranks before planting:", ranks(kl[..., 0] - kl[..., 1], planted))
