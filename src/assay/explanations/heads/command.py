"""`explain heads`, as a Python function."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Unpack

from assay.checks.builtin import ITEMS
from assay.core.errors import InputError, require_extra
from assay.core.progress import Progress, teller
from assay.core.report import Report
from assay.data.prompts import Reading
from assay.data.reader import TableSource
from assay.gate.asking import LocalSettings
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import claimed, delivered


def explain_heads(
    model: ModelLike,
    *,
    suite: TableSource | None = None,
    prompt: str | None = None,
    controls: TableSource | None = None,
    candidate: ModelLike | None = None,
    ablate: Literal["uniform", "zero", "mean"] = "zero",
    score: Literal["kl", "angle"] = "kl",
    group: int = 1,
    items: int = 16,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[LocalSettings],
) -> Report:
    """Find the attention heads that carry what a local model does on some prompts.

    The first finding's heat map has every head's score, by head and then layer.

    Args:
        model: A local language model or adapter.
        suite: Prompts that draw out the behaviour, such as ones that are refused.
        prompt: Or a single one, for which nothing can be confirmed.
        controls: Similar prompts that don't draw it out. Default: built-in questions.
        candidate: A fine-tune of the model, to see which of the heads it moved.
        ablate: Make a head's output `zero` or its layer's `mean`, or its attention `uniform`.
        score: The `kl` of the next token, or the `angle` by which the last states turn.
        group: How many heads to find together. Each takes a round over all heads.
        items: The most prompts, and controls, to rank on. Up to 64 others confirm.
        seed: Splits the prompts, and draws the random heads.
        columns: The column for a role, such as `{"prompt": "Question"}`.
        encoding: The files' text encoding, where it is not Unicode.
        out: A folder for the report.
        progress: Called now and then with a `Finding` for the work in hand.
        settings: How to run the models, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The work broke.
    """
    if (suite is None) == (prompt is None or not prompt.strip()):
        raise InputError("Give either a --suite of prompts that show the behaviour, or a --prompt.")
    if suite is None and score == "angle":
        raise InputError("An angle needs several prompts. Give a --suite, or use --score kl.")
    require_extra("local", "Explaining", "torch", "transformers", "peft")
    from assay.explanations.heads import run
    from assay.training.inside import Inside

    given = {"ablate": ablate, "score": score, "group": group, "items": items, "seed": seed}
    plan, reading = run.Plan.parse(given, "The arguments"), Reading(columns, encoding)
    asked = reading.prompts([{"prompt": prompt}] if suite is None else suite, own=suite is None)
    usual = reading.prompts(
        ITEMS / "questions-v1.tsv" if controls is None else controls, own=controls is None
    )
    inside = Inside(ModelSpec.of(model, "model", dict(settings)), "Ranking heads")
    run.check(inside, plan)
    other = None
    if candidate is not None:
        alike = {**settings, "precision": inside.learner.precision}
        other = Inside(ModelSpec.of(candidate, "candidate", alike), "Ranking heads")
        inside.require_kin(other)
    if suite is not None:
        prompts = run.split(inside, asked, "prompts", plan, reading.notes)
    elif list(inside.fitting(asked, 1, [])):
        prompts = run.Split(asked)
    else:
        raise InputError(f"The prompt does not fit the window of {inside.name}. Shorten it.")
    keys = {each.input_key for each in asked}
    usual = [each for each in usual if each.input_key not in keys]
    ordinary = run.split(inside, usual, "controls besides the prompts", plan, reading.notes)
    folder = claimed(out)
    found = run.explain(inside, other, prompts, ordinary, plan, teller(progress))
    confirmed = found[1].summary if prompts.held_out else "One prompt cannot confirm that."
    report = Report(
        command="explain heads",
        summary=f"The prompts rest most on {found[0].details['group']} (layer.head). {confirmed}",
        warnings=reading.notes,
        findings=found,
        models={"model": inside.facts, **({"candidate": other.facts} if other else {})},
        settings=plan.model_dump(),
    )
    return delivered(report, folder)
