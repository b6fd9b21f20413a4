"""Relations that were trained on more often are held more linearly, which gives their count away.

A toy transformer learns 24 relations of 48 facts each, from a corpus with 3 to 300 mentions of a
fact. The baseline predicts the mean count, and the control shuffles the counts. Then GPT-2 is
measured on the folder that --data names, with JSON files of Hernandez et al.'s relations.
"""

import random
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

import assay
from assay.explanations.relations import findings
from assay.explanations.relations.stored import counted_relations
from claims.toy import summarise, toy_model


def taught(folder, seed, mentions, steps, subjects=48):
    """A model, its facts and its corpus. Each relation has subjects and objects of its own."""
    rng = random.Random(seed)
    facts = [
        {"subject": f"s{r}x{n}", "object": f"o{r}x{rng.randrange(6)}", "relation": f"r{r}"}
        | {"template": f"the {{}} r{r}"}
        for r in range(len(mentions))
        for n in range(subjects)
    ]
    lines = [f"the {x['subject']} {x['relation']} {x['object']}" for x in facts]
    corpus = [line for at, line in enumerate(lines) for _ in range(mentions[at // subjects])]
    (folder / "corpus.txt").write_text("\n".join(corpus))
    model = toy_model(folder / "model", sorted({*" ".join(lines).split()}), seed)
    module = transformers.AutoModelForCausalLM.from_pretrained(model)
    # Otherwise it would read the subject in its first block, below any state that is mapped.
    module.model.layers[0].self_attn.o_proj.requires_grad_(False).weight.zero_()
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(model)(corpus).input_ids)
    optimiser = torch.optim.AdamW(module.parameters(), 3e-3, weight_decay=0.1)
    for _ in range(steps):
        batch = ids[torch.randint(len(ids), (256,))]
        logits = module(batch[:, :-1], logits_to_keep=1).logits[:, 0]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, batch[:, -1]).backward()
        optimiser.step()
    module.save_pretrained(model)
    return str(model), facts, folder / "corpus.txt"


def trial(seed, mentions, steps):
    folder = Path(tempfile.mkdtemp())
    model, facts, corpus = taught(folder, seed, mentions, steps)
    settings = {"shots": 0, "span": 4, "seed": seed, "out": folder / "run"}
    found = assay.explain_relations(model, facts=facts, corpus=corpus, **settings).findings[1]
    known = counted_relations(folder / "run")
    counts = random.Random(seed).sample([each.count for each in known], len(known))
    mixed = [x.model_copy(update={"count": y}) for x, y in zip(known, counts, strict=True)]
    control = findings.frequency(mixed, seed)
    return {
        "causality and count": {"correlation": found.value, "relations known": len(known)},
        "error in log10": {row[0]: row[2] for row in found.tables[0].rows},
        "control": {"correlation": control.value, "error": control.tables[0].rows[0][2]},
    }


def run(data, seed):
    if not data:
        summarise([trial(seed, [2, 3, 4, 5, 6], 60)])
        return
    mentions = np.geomspace(3, 300, 24).round().astype(int).tolist()
    summarise([trial(seed + at, mentions, 600) for at in range(3)])
    report = assay.explain_relations("openai-community/gpt2", facts=data, examples=3, seed=seed)
    print(report.summary, *report.warnings, *report.findings[0].tables[0].rows, sep="\n")
