"""Time the ranking of heads, and an autoencoder's training beside eai-sparsify's.

python -m benchmarks.inside heads
python -m benchmarks.inside features TEXT

The second needs `pip install eai-sparsify`, and a text of 300 kB or more.
"""

import os
import sys
import time
from itertools import product
from pathlib import Path

import torch

from assay.checks.builtin import ITEMS
from assay.data.prompts import Reading
from assay.explanations.features.autoencoder import Autoencoder, Shape
from assay.explanations.features.fitting import BATCH, Fit
from assay.explanations.features.streaming import states_of
from assay.explanations.heads.ablation import Ablator, Sweep
from assay.models.spec import ModelSpec
from assay.training.inside import Inside

LATENTS, K, STEPS = 3072, 32, 300


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


@torch.no_grad()
def heads():
    """Both sides share the prompts' common start, so only the skipping of blocks differs."""
    inside = Inside(ModelSpec(model="HuggingFaceTB/SmolLM2-135M-Instruct"), "The benchmark")
    items = Reading().prompts(ITEMS / "questions-v1.tsv")[:8]
    rows, ablator = [inside.prompt(x.messages) for x in items], Ablator(inside.module, "zero")
    began = now()
    ours = Sweep(inside, [rows[:4], rows[4:]], "zero").effects([], lambda *_: None).kl
    middle, usual, plain = now(), inside.ends(rows).logits.log_softmax(-1), torch.zeros_like(ours)
    for head in product(range(inside.layers), range(inside.heads)):
        with ablator.without([head]):
            each = (usual.exp() * (usual - inside.ends(rows).logits.log_softmax(-1))).sum(-1)
        plain[head] = each.view(2, -1).mean(1)
    fast, slow = middle - began, now() - middle
    print(
        f"{ours[..., 0].numel()} heads: {fast:.1f} s, against {slow:.1f} s by whole passes "
        f"({slow / fast:.2f} times). The scores differ by at most {(ours - plain).abs().max():.1e}."
    )


def our_training(batches):
    own = Autoencoder.begun(Shape(width=768, latents=LATENTS, k=K), torch.cat(batches[:8]), 0)
    fit = Fit(own, len(batches))
    for batch in batches:
        fit.step(batch)
    return own


def their_training(batches, kind, rate):
    """The steps of eai-sparsify's trainer, on its own model, without its language model."""
    if not torch.cuda.is_available():
        os.environ["SPARSIFY_DISABLE_TRITON"] = "1"
    from schedulefree import ScheduleFreeWrapper
    from sparsify import SparseCoder, SparseCoderConfig
    from sparsify.sign_sgd import SignSGD

    own = SparseCoder(768, SparseCoderConfig(num_latents=LATENTS, k=K), batches[0].device)
    own.b_dec.data = batches[0].mean(0)
    if kind == "signum":
        optimiser = ScheduleFreeWrapper(SignSGD(own.parameters(), lr=rate), momentum=0.95)
        optimiser.train()
    else:
        optimiser = torch.optim.Adam(own.parameters(), rate)
    for at, batch in enumerate(batches):
        if kind == "adam":
            optimiser.param_groups[0]["lr"] = rate * min((at + 1) / 15, 1 - at / len(batches))
        own.set_decoder_norm_to_unit_norm()
        own(batch).fvu.backward()
        own.remove_gradient_parallel_to_decoder_directions()
        optimiser.step()
        optimiser.zero_grad()
    getattr(optimiser, "eval", lambda: None)()
    return lambda states: own(states).sae_out


def features(text):
    inside = Inside(ModelSpec(model="openai-community/gpt2"), "The benchmark")
    ids = inside.tokenizer.encode(Path(text).read_text(encoding="utf-8")[:300_000], verbose=False)
    states = states_of(inside, [ids[at : at + 128] for at in range(0, 320 * 128, 128)], 3)
    held_out, taught = states[-4096:], states[:-4096]
    torch.manual_seed(0)
    batches = [taught[torch.randint(len(taught), (BATCH,))] for _ in range(STEPS)]
    scale = (2**14 / LATENTS) ** 0.5
    arms = {
        "assay": lambda: our_training(batches),
        "assay, half the steps": lambda: our_training(batches[::2]),
        "eai-sparsify, its default Signum": lambda: their_training(batches, "signum", 5e-3 * scale),
        "eai-sparsify, its Adam": lambda: their_training(batches, "adam", 2e-4 * scale),
        "eai-sparsify, Adam at our rate": lambda: their_training(batches, "adam", 2.3e-3),
    }
    their_training(batches[:1], "adam", 0)  # So that no arm pays for its imports.
    for name, train in arms.items():
        began = now()
        made, seconds = train(), now() - began
        with torch.no_grad():
            error = (made(held_out) - held_out).square().mean() / held_out.var(0).mean()
        print(f"{name}: {seconds:.1f} s, and {error:.3f} of the variance unexplained", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] not in (["heads"], ["features"]):
        sys.exit(__doc__)
    {"heads": heads, "features": features}[sys.argv[1]](*sys.argv[2:])
