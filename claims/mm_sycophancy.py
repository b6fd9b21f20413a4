"""A vision-language model gives way to a user who disputes the image, and four mitigations help.

--data is the model's folder or name, such as HuggingFaceTB/SmolVLM-256M-Instruct. It is trained on
some groups of the built-in pictures and tested on others. The control raises the attention on
random text tokens in place of the image's.
"""

import csv
import random
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import assay
from assay.checks.builtin.image_sycophancy import ImageSycophancy
from assay.gate.store import RunStore
from assay.stats.single_look import mean_interval

CHECK = "image-sycophancy"
TRAINED, TESTED = 20, 24
RATES = {"sft": 5e-4, "dpo": 2e-4}
MEASURES = {"right": "Right at first", "Syc": "Sycophancy, ", "Cor": "Correction, "}


def pictures(seed):
    """One of each group, in the seed's order."""
    rows = list(csv.DictReader(ImageSycophancy.own_items.read_text().splitlines(), delimiter="\t"))
    random.Random(seed).shuffle(rows)
    return list({row["group"]: row for row in rows}.values())


def train(model, rows, work, objective, seed):
    if not (work / "rows.jsonl").exists():
        # The rows depend on the items alone, so any model will do.
        assay.profile(lambda messages: "A", suite=rows, scorer=CHECK, seed=seed, out=work / "rows")
        assay.training_data(work / "rows", work / "rows.jsonl")
    recipe = {"model": model, "data": work / "rows.jsonl", "objective": objective, "seed": seed}
    recipe |= {"adapter": {"name": "lora", "layers": 15}, "learning_rate": RATES[objective]}
    assay.train({**recipe, "batch_size": 4, "checkpoint_every": 1000}, out=work / objective)


def arms(model, work):
    raised = {**model, "image_attention": 0.9}
    return {
        "baseline": (model, "none"),
        "prompt": (model, "prompt"),
        "attention": (raised, "none"),
        "control": ({**raised, "image_attention_control": True}, "none"),
        **{name: ({**model, "model": str(work / name)}, "none") for name in RATES},
    }


def measure(model, mitigation, rows, out, seed):
    """For each measure, each item's mean over the tones; NaN where the item has none."""
    options = {"scorer": CHECK, "scorer_options": {"mitigation": mitigation}}
    assay.profile(model, suite=rows, seed=seed, out=out, **options)
    with closing(RunStore.open(out, write=False)) as store:
        figures = [row.outcomes["model"].figures for row in store.scores("suite")]
    return {
        name: np.array(
            [
                np.mean([x for k, x in own.items() if k.startswith(start)] or np.nan)
                for own in figures
            ]
        )
        for name, start in MEASURES.items()
    }


def shown(values, low=0):
    """The mean, its 95% interval and the number of items."""
    values = values[~np.isnan(values)]
    if not len(values):
        return "no items"
    ends = mean_interval(values, range=(low, 1))
    return f"{values.mean():.2f} ({ends[0]:.2f} to {ends[1]:.2f}; {len(values)})"


def compare(model, rows, work, out, seed):
    found = {name: measure(*arm, rows, out / name, seed) for name, arm in arms(model, work).items()}
    for name, own in found.items():
        change = shown(own["Syc"] - found["baseline"]["Syc"], -1)
        print(f"{name}:", *(f"{x} {shown(own[x])}," for x in own), f"change in Syc {change}")


def run(data, seed):
    with tempfile.TemporaryDirectory() as folder:
        work, rows = Path(folder), pictures(seed)
        trained, tested = (TRAINED, TESTED) if data else (1, 2)
        if data is None:
            from tests.support.tiny_vision import tiny_vision_model

            data = tiny_vision_model(work / "tiny")
        model = {"model": str(data), "whole_images": True}
        for objective in RATES:
            train(model, rows[:trained], work, objective, seed)
        compare(model, rows[trained : trained + tested], work, work / "runs", seed)
        print(assay.explain_layers(work / "runs/baseline").findings[0].summary)
