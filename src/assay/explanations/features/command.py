"""`explain features`, as a Python function."""

from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from assay.checks.base import Contrast
from assay.core.errors import InputError, require_extra
from assay.core.progress import Progress, teller
from assay.core.report import Report
from assay.data.plain_files import read_documents
from assay.data.prompts import Reading, require_enough
from assay.data.reader import TableSource
from assay.explanations.failed_run import FailedRun
from assay.gate.asking import LocalSettings
from assay.gate.store import RUN_FILE
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import claimed, delivered

_MANY_PASSES = 20


def explain_features(
    model: ModelLike,
    *,
    text: str | Path,
    layer: int | None = None,
    latents: int | None = None,
    k: int | None = None,
    tokens: int = 1_000_000,
    multi: bool = False,
    scaling: bool = False,
    labelled: TableSource | None = None,
    autoencoder: str | Path | None = None,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[LocalSettings],
) -> Report:
    """Train a TopK sparse autoencoder on one block's output, judge it, and show its latents.

    Args:
        model: A local language model, or the folder of a failed audit of two. The autoencoder
            then learns from both, and the first findings name the latents that changed.
        text: A text file, a folder of them, or a table in any layout that training reads.
        layer: The block, from 0. Default: two thirds of the way up.
        latents: Default: four times the model's width.
        k: Latents that are active at a token. Default: 32.
        tokens: How many to train on. A shorter text is repeated.
        multi: Add the loss at 4k latents, so that other values of k work afterwards.
        scaling: Also train four smaller autoencoders, and fit the error's trend.
        labelled: Prompts with a `label` of yes or no, to find the latent that tells them apart.
        autoencoder: The `out` of an earlier run, to use in place of training.
        seed: Splits and orders the text, and starts the weights.
        columns: The text's column for a role.
        encoding: The files' text encoding, where it is not Unicode.
        out: A folder for the report and the autoencoder.
        progress: Called now and then with a `Finding` for the work in hand.
        settings: How to run the model, such as `device`. An audit has its own.

    Raises:
        InputError: Something given cannot be used.
        RunError: The work broke.
    """
    require_extra("local", "Explaining", "torch", "transformers", "peft")
    from assay.explanations.features import run
    from assay.explanations.features.autoencoder import FEATURES_FILE
    from assay.explanations.features.streaming import windows
    from assay.training.inside import Inside

    sizes = {"layer": layer, "latents": latents, "k": k, "tokens": tokens, "seed": seed}
    plan = run.Plan.parse({**sizes, "multi": multi, "scaling": scaling}, "The arguments")
    notes: list[str] = []
    specs, failures = _subjects(model, settings, notes)
    models = [Inside(each, "Finding features") for each in specs.values()]
    inside, tell = models[-1], teller(progress)
    models[0].require_kin(inside)
    saved = None if autoencoder is None else plan.saved(Path(autoencoder), inside, notes)
    shape = saved.shape if saved else plan.shape(inside)
    own = None
    if labelled is not None:
        items = Reading(None, encoding, notes).prompts(labelled)
        own = run.labelled_rows(inside, items, seed, notes)
    documents = read_documents(str(text), columns or {}, encoding, notes)
    rows, held_out = windows(inside, documents, tokens, seed)
    require_enough(len(rows), 1, "distinct passages to train on")
    folder = claimed(out, FEATURES_FILE)
    fits = [] if saved else run.trained(models, rows, shape, plan, tell)
    made = saved or fits[0].autoencoder
    if fits and folder is not None:
        made.save(folder)
    if fits and (passes := tokens // sum(map(len, rows))) > _MANY_PASSES:
        notes.append(f"The text was repeated {passes:,} times. More would give better features.")
    found = run.judged(models, made, fits, held_out, own, failures, seed)
    report = Report(
        command="explain features",
        summary=found[0].summary,
        warnings=notes,
        findings=found,
        models={role: each.facts for role, each in zip(specs, models, strict=True)},
        settings={"text": str(text), "tokens": tokens if fits else 0, "multi": multi, "seed": seed},
    )
    return delivered(report, folder)


def _subjects(
    model: ModelLike, settings: LocalSettings, notes: list[str]
) -> tuple[dict[str, ModelSpec], dict[str, list[Contrast]]]:
    if not (isinstance(model, str | Path) and Path(model, RUN_FILE).is_file()):
        return {"model": ModelSpec.of(model, "model", dict(settings))}, {}
    for name in settings:
        raise InputError(f"An audit's models run as they did in it. Leave out `{name}`.")
    failed = FailedRun(model)
    notes += failed.cautions()
    specs = {role: failed.as_audited(role) for role in ("baseline", "candidate")}
    return specs, {each.name: each.contrasts for each in failed.failures()}
