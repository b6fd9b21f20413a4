"""Learn documents among general rows without their format, then align the format on a few.

Reference:
    Jiang et al. (2025), Mix-CPT: A Domain Adaptation Framework via Decoupling Knowledge Learning
    and Format Alignment, arXiv:2407.10804. The `format` score is our reading of its selection.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from assay.core.errors import InputError
from assay.core.progress import Progress
from assay.core.report import Report
from assay.core.text import counted, digest
from assay.data.plain_files import read_documents
from assay.data.training_rows import TrainingRow, read_training_data
from assay.models.local.sequences import Tokens
from assay.training.learner import Learner, Lesson
from assay.training.mixture.recipe import MixCpt
from assay.training.objectives import Sft
from assay.training.parts import OBJECTIVES
from assay.training.passages import passages
from assay.training.workshop import require_text, stage_settings, staged_learner, workshop


def run_mixture(recipe: MixCpt, folder: Path, *, resume: bool, progress: Progress | None) -> Report:
    recipe.objective.build(OBJECTIVES)
    if recipe.objective.name not in ("logit-swap", "sft"):
        raise InputError(
            f"Documents cannot be learnt by {recipe.objective.name}. Use logit-swap or sft."
        )
    if (
        "dpo" in recipe.model_fields_set
        and recipe.dpo.model_dump(exclude_defaults=True)
        and not recipe.preferences
    ):
        raise InputError("The stage `dpo` needs `preferences`. Name a file of pairs, or remove it.")
    notes: list[str] = []
    documents = read_documents(recipe.data, recipe.columns, recipe.encoding, notes)
    require_text(documents, recipe.data)
    general = {"sft": _general(recipe, recipe.instructions, notes, pairs=False)}
    if recipe.preferences:
        general["dpo"] = _general(recipe, recipe.preferences, notes, pairs=True)
    learner = staged_learner(recipe)
    domain = passages(learner, unformatted(documents))
    others = passages(learner, unformatted([row for own in general.values() for row in own]))
    inputs = digest([row.key for own in (documents, *general.values()) for row in own])
    with workshop(recipe, folder, inputs, resume=resume, progress=progress) as shop:
        shop.warnings += notes
        settings = stage_settings(recipe, recipe.knowledge, first=True, last=False)
        settings["objective"] = recipe.objective
        model, findings = shop.train("knowledge", recipe.model, [*domain, *others], settings)
        share = sum(len(x.reply) for x in domain) / sum(len(x.reply) for x in (*domain, *others))
        findings[0].notes.append(f"The documents are {share:.0%} of the mixture's text.")
        picked = _picked(recipe, Learner(model, max_length=recipe.max_length), general)
        for name, rows in picked.items():
            last = name == list(picked)[-1]
            settings = stage_settings(recipe, getattr(recipe, name), first=False, last=last)
            model, own = shop.train(name, model, rows, settings | {"objective": name})
            own[0].notes.append(
                f"It used {len(rows):,} of the {len(general[name]):,} general rows."
            )
            findings += own
        summary = f"Learnt {counted(len(domain), 'passage')} among {len(others):,} general ones."
        report = shop.report(summary, findings, learner)
        shop.deliver(model, report)
    return report


def _general(recipe: MixCpt, source: str, notes: list[str], *, pairs: bool) -> list[TrainingRow]:
    data = read_training_data(source, pairs=pairs, encoding=recipe.encoding)
    require_text(data.rows, data.source)
    if not data.rows[0].messages:
        raise InputError(f"{data.source} has no prompts, so it cannot teach a format. Give some.")
    notes += data.notes
    return data.rows


def unformatted(rows: Sequence[TrainingRow]) -> list[TrainingRow]:
    """As plain text. Of a pair, the prompt and the chosen reply."""
    return [TrainingRow(row.number, (), row.text) for row in rows]


def _picked(
    recipe: MixCpt, learner: Learner, general: dict[str, list[TrainingRow]]
) -> dict[str, list[TrainingRow]]:
    """Only rows that the first stage saw, so that the later ones add no facts."""
    picked = {}
    for name, rows in general.items():
        scores = [float(int(digest(recipe.seed, row.key), 16) % 2**52) for row in rows]
        if recipe.select != "random" and len(rows) > recipe.format_rows:
            if learner.module is None:
                learner.load()
            scores = selection_scores(learner, rows, by_format=recipe.select == "format")
        order = sorted(range(len(rows)), key=scores.__getitem__)
        picked[name] = [rows[at] for at in sorted(order[: recipe.format_rows])]
    return picked


def selection_scores(
    learner: Learner, rows: Sequence[TrainingRow], *, by_format: bool
) -> list[float]:
    """Lowest first: a reply's loss in the chat format, or that without it less that with it."""
    chat = _losses(
        learner, [learner.encode(replace(x, rejected=None), whole=False).reply for x in rows]
    )
    if not by_format:
        return chat
    bare = [
        learner.encoder.encode(row.text.removesuffix(row.reply), row.reply, whole=False)
        for row in rows
    ]
    pairs = zip(_losses(learner, bare), chat, strict=True)
    return [one - other if math.isfinite(one + other) else math.inf for one, other in pairs]


@torch.no_grad()
def _losses(learner: Learner, sequences: Sequence[Tokens]) -> list[float]:
    found = [math.inf] * len(sequences)
    lessons = [
        Lesson(TrainingRow(at, (), ""), x)
        for at, x in enumerate(sequences)
        if x.scored and not x.cut
    ]
    for batch in learner.batches(lessons):
        for lesson, loss in zip(batch, Sft().losses(learner, batch).tolist(), strict=True):
            found[lesson.row.number] = loss
    return found
