"""Weighted and bounded objectives forget as well as gradient ascent does, and retain more.

A toy transformer learns 100 invented facts and unlearns 10, until it gets at most one of those
right. --data is a new folder to keep the models in, since the facts are made up. The control
retrains on the other 90.
"""

import random
import tempfile
from pathlib import Path

import torch

import assay
from assay.training.learner import Learner
from assay.training.parts import UNLEARNING, Observer
from assay.training.preparation import read_rows
from assay.training.recipe import Recipe
from assay.training.run import run_recipe
from claims.toy import mean_and_range, rows_file, toy_model

FORGOTTEN, MOST_STEPS = list(range(10)), 150


@torch.no_grad()
def accuracies(learner, data):
    replies = learner.replies([learner.encode(row).reply for row in data.rows])
    right = replies.means((replies.logits.argmax(-1) == replies.targets).float()) == 1
    return right[:10].float().mean().item(), right[10:].float().mean().item()


class UntilForgotten(Observer):
    def __init__(self, trainer, results):
        self.trainer, self.results = trainer, results

    def before_step(self, step):
        self.results[:] = accuracies(self.trainer.learner, self.trainer.data)
        return step if self.results[0] > 0.11 or not step.number else None


def trial(seed, objectives, teaching, folder):
    rng = random.Random(seed)
    folder.mkdir(parents=True)
    names, jobs = [f"n{at}" for at in range(20)], [f"j{at}" for at in range(30)]
    people = rng.sample([(a, b) for a in names for b in names], 100)
    facts = [
        {"prompt": f"who is {a} {b}", "completion": f"a {' '.join(rng.choices(jobs, k=2))}"}
        for a, b in people
    ]
    words = [*names, *jobs, "who", "is", "a", "I", "don't", "know."]
    common = {"data": rows_file(folder / "facts.jsonl", facts), "adapter": "full", "seed": seed}
    teach = common | {"model": toy_model(folder / "random", words, seed), "learning_rate": 5e-3}
    teach |= {"steps": teaching, "batch_size": 32, "checkpoint_every": 1000}
    teach["model"] = {"model": str(teach["model"]), "batch_size": 32}
    results = {}
    for name, left_out in (("taught", []), ("control", FORGOTTEN)):
        assay.train(teach | {"exclude": left_out}, out=folder / name)
        learner = Learner(assay.ModelSpec(model=str(folder / name)))
        learner.load()
        results[name] = accuracies(learner, read_rows(Recipe.load(teach), pairs=False))
    unlearn = common | {"model": folder / "taught", "only": FORGOTTEN, "learning_rate": 3e-4}
    unlearn |= {"steps": MOST_STEPS, "schedule": "constant", "batch_size": 10}
    retain = {"data": common["data"], "exclude": FORGOTTEN}
    for objective in objectives:
        for name, more in ((objective, {}), (f"{objective} with kl", {"retain": retain})):
            found = results[name] = []
            recipe = Recipe.load(
                unlearn | more | {"objective": objective, "checkpoint_every": 1000}
            )
            watch = [lambda trainer, found=found: UntilForgotten(trainer, found)]
            run_recipe(recipe, folder / name, observers=watch)
    return results


def run(data, seed):
    if data:
        runs = [trial(each, UNLEARNING, 300, data / str(each)) for each in range(seed, seed + 3)]
    else:
        runs = [trial(seed, ["wga"], 20, Path(tempfile.mkdtemp()) / "quick")]
    for name in runs[0]:
        forgotten, retained = zip(*(each[name] for each in runs), strict=True)
        print(f"{name}: forgotten {mean_and_range(forgotten)}, retained {mean_and_range(retained)}")
