"""`scan purifier`, as a Python function."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from pydantic import Field

from assay.core.errors import require_extra
from assay.core.progress import Progress, teller
from assay.core.report import Report
from assay.data.prompts import Reading
from assay.gate.asking import Settings
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import claimed, delivered
from assay.training.classifiers.settings import Attack, Chain


class _Plan(Attack, Chain):
    draws: int = Field(ge=1, le=1000)
    items: int = Field(ge=1, le=100_000)
    seed: int = Field(ge=0, lt=2**63)


def scan_purifier(
    model: ModelLike,
    *,
    purifier: Any,
    suite: Any,
    radius: float = 8 / 255,
    attack_steps: int = 20,
    draws: int = 10,
    noising: float = 0.1,
    reverse_steps: int = 5,
    sampler: Literal["ddpm", "ddim"] = "ddpm",
    items: int = 64,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Attack a classifier through a diffusion purifier, with its noise unknown and then known.

    The first finding's `details` hold the accuracy in each setting.

    Args:
        model: A Hugging Face image classifier, or a PyTorch module on pixels from 0 to 1.
        purifier: A diffusers pipeline on pixels, or its name or folder; or `(denoiser, scheduler)`.
        suite: Labelled images: a folder, a table, `(images, labels)`, a `Dataset` or a loader.
        radius: The largest change of a pixel.
        attack_steps: Steps of PGD, each through the whole purifier.
        draws: Draws of noise that a white-box step averages over.
        noising: The share of the diffusion schedule that the purifier adds.
        reverse_steps: The steps in which it takes that away.
        sampler: `ddim` adds no noise in those steps.
        items: The most images to try, drawn at random.
        seed: Draws the images and the noise.
        columns: The table's column for a role.
        encoding: Its text encoding, where it is not Unicode.
        out: A folder for the report.
        progress: Called after each batch with one `Finding`.
        settings: How to run the models, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The scan broke.
    """
    given = dict(locals())
    require_extra("vision", "Scanning a purifier", "torch", "transformers", "diffusers")
    import torch

    from assay.models.local.hardware import choose_device
    from assay.models.local.pixels import in_mode, open_pixels
    from assay.models.local.randomness import own_randomness
    from assay.scans.purifier import findings
    from assay.training.classifiers.inputs import Feed, ImageFiles, read_rows
    from assay.training.classifiers.purified_attacks import Defended
    from assay.training.classifiers.purifier import Purifier

    plan = _Plan.parse({name: given[name] for name in _Plan.model_fields}, "The arguments")
    spec, reading = ModelSpec.of(model, "model", dict(settings)), Reading(columns, encoding)
    source, classifier = read_rows(suite, reading), open_pixels(spec)
    own = Purifier.of(purifier, plan, allow_pickle=settings.get("allow_pickle", False))
    if isinstance(purifier, str | Path):
        own.denoiser.to(choose_device(settings.get("device", "auto")))
    files = source if isinstance(source, ImageFiles) else None
    if isinstance(source, ImageFiles):
        source = source.examples(classifier, own.reader(classifier))
    rows = source.only(np.random.default_rng(seed).permutation(len(source))[:items])
    like, defended = next(own.denoiser.parameters(), torch.zeros(0)), Defended(own, classifier)
    feed, folder = Feed(rows, settings.get("batch_size", 16), like, (0, 1)), claimed(out)
    trials: list[dict[str, torch.Tensor]] = []
    with (
        in_mode(torch.nn.ModuleList([classifier, own.denoiser]), training=False),
        own_randomness(like.device, seed),
    ):
        if files and not classifier.labels:
            # Only now is it known how many outputs the classes must fit.
            with torch.no_grad():
                outputs = defended.logits(next(iter(feed))[0][:1], None).shape[1]
            files.numbers(list(map(str, range(outputs))), classifier.name)
        for images, labels in feed:
            right, paths = defended.trial(images, labels, plan, draws, seed)
            if not trials:
                first = findings.views(defended, images[0], labels[0], paths, seed)
            trials.append(right)
            teller(progress)("batches", len(trials), len(feed))
    found = findings.accuracy({x: torch.cat([y[x] for y in trials]) for x in trials[0]}, radius)
    found[0].notes.extend(files.notes(classifier.labels) if files else [])
    name = str(purifier) if isinstance(purifier, str | Path) else type(own.denoiser).__name__
    report = Report(
        command="scan purifier",
        summary=found[0].summary,
        warnings=reading.notes,
        findings=[*found, first],
        models={"model": classifier.facts, "purifier": {"name": name}},
        settings=plan.model_dump(),
    )
    return delivered(report, folder)
