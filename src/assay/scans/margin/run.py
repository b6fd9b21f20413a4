"""From the user's inputs and labels to finished searches."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from safetensors.torch import save_file
from torch import Tensor

from assay.checks.classifying.labels import positions
from assay.core.errors import InputError
from assay.core.options import Options
from assay.core.progress import Tell
from assay.data.prompts import Reading
from assay.models.local.batching import by_shape
from assay.models.local.pixels import Pixels
from assay.scans.margin.ledger import Case, Scorer, pursue
from assay.scans.margin.search import Asking, Goal, Search
from assay.training.classifiers.examples import Examples
from assay.training.classifiers.inputs import ImageFiles, pair_of, read_rows
from assay.training.saving import writing_tensors
from assay.training.seeding import seed_of

CHANGED_FORMAT = 1
CHANGED_FILE = "changed.safetensors"
_NUMBERS_AT_ONCE, _OTHERS = 2**20, 16


class Plan(Options):
    top: int | None = Field(ge=1)
    target: list[str]
    budget: int = Field(ge=2, le=10**7)
    items: int = Field(ge=1, le=10_000)
    range: tuple[float, float]
    seed: int = Field(ge=0)

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError("give the range as its least value, and then its greatest.")
        if self.target and {self.top or len(self.target), len({*self.target})} != {
            len(self.target)
        }:
            raise ValueError("give each target once, and leave out --top, which is their number.")
        return self


def read(suite: Any, reading: Reading, plan: Plan) -> ImageFiles | Examples:
    source = read_rows(suite, reading)
    if isinstance(source, ImageFiles) and plan.range != (0, 1):
        raise InputError("The pixels of files run from 0 to 1. Leave out `range`.")
    return source


def _inputs(
    model: Pixels, source: ImageFiles | Examples, plan: Plan
) -> dict[int, tuple[str, Tensor]]:
    count = len(source.items) if isinstance(source, ImageFiles) else len(source)
    drawn = np.sort(np.random.default_rng(plan.seed).permutation(count)[: plan.items]).tolist()
    if isinstance(source, ImageFiles):
        return {at: (source.items[at].id, model.tensor(source.image(at))) for at in drawn}
    inputs = pair_of(source.only(drawn).whole(), torch.zeros(0), plan.range)[0]
    return {at: (str(at), each) for at, each in zip(drawn, inputs, strict=True)}


def scan(
    model: Pixels, source: ImageFiles | Examples, plan: Plan, size: int, tell: Tell
) -> tuple[list[Case], list[str], list[str]]:
    """With the name of each of the model's outputs, and notes on what was taken on trust."""
    inputs, score = _inputs(model, source, plan), Scorer(model, size)
    shapes: dict[torch.Size, list[int]] = {}
    scores: dict[int, Tensor] = {}
    for alike, batch in by_shape({at: each for at, (_, each) in inputs.items()}):
        shapes[batch.shape[1:]] = alike
        scores.update(zip(alike, score(batch), strict=True))
    labels = model.labels or list(map(str, range(len(next(iter(scores.values()))))))
    truth = {at: [int(row.argmax())] for at, row in scores.items()}
    if isinstance(source, Examples):
        truth = {at: source.only([at]).whole().labels.tolist() for at in inputs}
    elif any(each.answers for each in source.items):
        truth = dict(enumerate(numbers := source.numbers(labels, model.name)))
        if not model.labels:
            named = {
                x: y
                for own, item in zip(numbers, source.items, strict=True)
                for x, y in zip(own, item.answers, strict=True)
            }
            labels = [named.get(at, each) for at, each in enumerate(labels)]
    wanted = tuple(_targets(plan, labels, model.name))
    cases = {}
    for at, (name, start) in inputs.items():
        goal = (
            Goal(wanted, len(wanted), True) if wanted else Goal(tuple({*truth[at]}), plan.top or 1)
        )
        if max(goal.classes) >= len(labels) or len(goal.classes) + (1 if wanted else goal.k) > len(
            labels
        ):
            raise InputError(
                f"{model.name} has {len(labels)} classes, too few for this goal on input {name}. "
                "Number labels from 0, and lower --top."
            )
        cases[at] = Case(name, start, scores[at], goal)

    def search(case: Case) -> Asking[None]:
        alike = (inputs[at][1] for at in shapes[case.start.shape][: _OTHERS + 1])
        others = [each for each in alike if each is not case.start] or [case.start]
        seed = seed_of(plan.seed, case.name)
        return Search(case.start, case.goal, plan.range, torch.stack(others), seed).run(case.scores)

    done = 0
    for shape, alike in shapes.items():
        together = min(max(_NUMBERS_AT_ONCE // shape.numel(), 1), 64)
        for first in range(0, len(alike), together):
            own = [cases[at] for at in alike[first : first + together]]
            told = partial(_tell, tell, done * plan.budget, len(own), len(cases) * plan.budget)
            pursue(own, search, score, plan.budget, told)
            done += len(own)
    notes = source.notes(model.labels) if isinstance(source, ImageFiles) else []
    return list(cases.values()), labels, score.notes + notes


def _tell(tell: Tell, before: int, cases: int, total: int, queries: int) -> None:
    tell("queries", before + cases * queries, total)


def _targets(plan: Plan, labels: list[str], model: str) -> list[int]:
    for name in (x for x in plan.target if not x.isdecimal() and all(map(str.isdecimal, labels))):
        raise InputError(f"The outputs of {model} have no names, such as {name!r}. Give a number.")
    return [positions([name], labels, model)[name] for name in plan.target]


def save(cases: list[Case], folder: Path) -> None:
    changed = {each.name: each.best[0].clone() for each in cases if each.best is not None}
    with writing_tensors(folder):
        save_file(changed, folder / CHANGED_FILE, {"format": str(CHANGED_FORMAT)})
