"""Train or load an autoencoder, and judge it on held-out text."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from random import Random

import torch
from pydantic import Field
from torch import Tensor

from assay.checks.base import Contrast
from assay.core.errors import InputError
from assay.core.options import Options
from assay.core.progress import Tell
from assay.core.report import Finding
from assay.data.answers import yes_or_no
from assay.data.item import Item
from assay.data.prompts import require_enough
from assay.explanations.features import changes, findings
from assay.explanations.features.autoencoder import Autoencoder, Shape
from assay.explanations.features.firing import Firing
from assay.explanations.features.fitting import BATCH, Fit
from assay.explanations.features.streaming import states_of, stream
from assay.models.local.prompting import Ids
from assay.training.inside import Inside

_MOST_WEIGHTS, _MOST_LABELLED = 2**32, 4096


class Plan(Options):
    layer: int | None = Field(ge=0)
    latents: int | None = Field(ge=8, le=2**22)
    k: int | None = Field(ge=1)
    tokens: int = Field(ge=BATCH)
    multi: bool
    scaling: bool
    seed: int = Field(ge=0)

    def shape(self, inside: Inside) -> Shape:
        latents = self.latents or 4 * inside.width
        layer = 2 * inside.layers // 3 if self.layer is None else self.layer
        k = self.k or min(32, latents // 8)
        if layer >= inside.layers:
            raise InputError(f"{inside.name} has blocks 0 to {inside.layers - 1}. Lower --layer.")
        if 4 * k > latents or (self.scaling and k < 4):
            raise InputError(
                "--k must be at most a quarter of --latents, and for --scaling 4 or more."
            )
        if latents * inside.width > _MOST_WEIGHTS:
            raise InputError(f"Over {_MOST_WEIGHTS:,} weights is the limit. Lower --latents.")
        return Shape(width=inside.width, latents=latents, k=k, layer=layer, model=inside.name)

    def saved(self, folder: Path, inside: Inside, notes: list[str]) -> Autoencoder:
        if self.latents or self.k or self.layer is not None or self.multi or self.scaling:
            raise InputError("A saved autoencoder has its layer and sizes. Leave those flags out.")
        own = Autoencoder.load(folder)
        if own.shape.width != inside.width or own.shape.layer >= inside.layers:
            raise InputError(f"{folder} is for {own.shape.model}, of another shape. Train another.")
        if own.shape.model != inside.name:
            notes.append(f"The autoencoder was trained on {own.shape.model}.")
        return own.to(inside.device)


def labelled_rows(
    inside: Inside, items: Sequence[Item], seed: int, notes: list[str]
) -> tuple[list[Ids], Tensor]:
    """Sorted so that each half has half of each label."""
    drawn = Random(seed).sample(list(items), min(len(items), _MOST_LABELLED))
    rows = []
    for item, ids in inside.fitting(drawn, 0, notes):
        if (label := yes_or_no(item.answer_cell)) is None:
            raise InputError(f"{item.place} has no label of yes or no, or 1 or 0. Give it one.")
        rows.append((ids, label))
    rows.sort(key=lambda row: row[1])
    rows = rows[::2] + rows[1::2]
    yes = sum(label for _, label in rows)
    require_enough(min(yes, len(rows) - yes), 10, "labelled prompts of each kind")
    return [ids for ids, _ in rows], torch.tensor([label for _, label in rows])


def trained(
    models: Sequence[Inside], rows: Sequence[Ids], shape: Shape, plan: Plan, tell: Tell
) -> list[Fit]:
    """The one asked for, and then those that scaling is fitted to. All see the same batches."""
    smaller = [{x: getattr(shape, x) // by} for x in ("latents", "k") for by in (2, 4)]
    shapes = [shape, *(shape.model_copy(update=x) for x in smaller if plan.scaling)]
    steps, batches = plan.tokens // BATCH, stream(models, rows, shape.layer, plan.seed, tell)
    first = list(islice(batches, 8))
    begun = (Autoencoder.begun(each, torch.cat(first), plan.seed) for each in shapes)
    fits = [Fit(each, steps, multi=plan.multi) for each in begun]
    for at, states in enumerate(islice(chain(first, batches), steps), 1):
        for fit in fits:
            fit.step(states)
        tell("training", at, steps)
    return fits


def judged(
    models: Sequence[Inside],
    autoencoder: Autoencoder,
    fits: Sequence[Fit],
    held_out: Sequence[Ids],
    labelled: tuple[list[Ids], Tensor] | None,
    failures: Mapping[str, Sequence[Contrast]],
    seed: int,
) -> list[Finding]:
    inside, layer = models[-1], autoencoder.shape.layer
    usual = [Firing(autoencoder, held_out, states_of(x, held_out, layer)) for x in models]
    firing, own = usual[-1], None
    if labelled is not None:
        ends = [inside.states([ids], layer)[0, -1] for ids in labelled[0]]
        own = torch.stack(ends), labelled[1]
    found = [
        changes.changed(name, models, usual, pairs)
        for name, contrasts in failures.items()
        if (pairs := changes.exchanges(inside, contrasts))
    ]
    found.append(findings.reconstruction(firing, fits[0] if fits else None))
    if fits[1:]:
        found.append(
            findings.scaling([Firing(x.autoencoder, held_out, firing.states) for x in fits])
        )
    found += [findings.downstream(inside, firing), *findings.probes(inside, firing, own)]
    return found + findings.latents(inside, firing, Random(seed))
