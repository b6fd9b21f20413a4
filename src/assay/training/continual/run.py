"""From requests to a gated model."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random

from safetensors.torch import load_file, save_file

from assay.core.errors import InputError
from assay.core.files import writing
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.core.text import counted, digest, loosely
from assay.data.reader import source_name
from assay.data.training_rows import TrainingRow, read_training_data
from assay.models.behind import Behind
from assay.models.gated.detector import Detector, asked
from assay.models.gated.encoder import Encoder
from assay.models.gated.folder import (
    ADAPTER,
    KEEPS_THE_KNOWLEDGE,
    MERGED_BASE,
    Forgotten,
    Gate,
    read_gate,
    request_file,
)
from assay.models.gated.model import within
from assay.models.gated.opening import detector_spec, gate_folder, open_gate
from assay.models.local.checkpoint import loading
from assay.models.spec import ModelSpec
from assay.render.output import write_reports
from assay.training import saving
from assay.training.continual.contrast import fit_encoder
from assay.training.continual.measuring import gate_finding
from assay.training.continual.orthogonal import Orthogonality, first_factors
from assay.training.continual.recipe import O3
from assay.training.learner import Learner
from assay.training.preparation import chosen_rows, read_rows
from assay.training.recipe import Rows
from assay.training.seeding import seed_of
from assay.training.workshop import (
    Workshop,
    copy_model,
    require_text,
    stage_settings,
    staged_learner,
    workshop,
)

FEWEST_PROMPTS, MOST_PROMPTS = 8, 20_000


@dataclass(frozen=True)
class _Request:
    entry: Forgotten
    rows: list[TrainingRow]
    prompts: list[str]


def run_o3(
    recipe: O3,
    folder: Path,
    *,
    resume: bool,
    progress: Progress | None,
    reports: Path | None = None,
) -> Report:
    if recipe.adapter.name != "lora" or recipe.adapter.model_dump().get("merge"):
        raise InputError("A gate switches a LoRA on and off. Use `adapter: lora`, without `merge`.")
    notes: list[str] = []
    requests = [_read(each, notes) for each in recipe.requests]
    others = read_training_data(recipe.others, pairs=False).rows if recipe.others else []
    require_text(others, str(recipe.others))
    earlier = gate_folder(recipe.model) if recipe.model.kind == "gated" else None
    gate = read_gate(earlier) if earlier else None
    _require_new(recipe, requests, gate)
    for request in requests:
        relabelled(request.rows, recipe.replies, Random(0))
    if gate:
        # Into the recipe, so that its saved copy says the same.
        kept = {"weighting": gate.weighting, "miss": gate.miss, "detector": gate.detector.model}
        recipe = recipe.changed(**{x: kept[x] for x in kept.keys() - recipe.model_fields_set})
    start = gate.base(recipe.model, earlier) if gate and earlier else recipe.model
    learner = staged_learner(recipe.model_copy(update={"model": start}))
    if learner.adapter and start.quantize:
        raise InputError("An adapter cannot be merged into quantised weights. Don't quantise.")
    if learner.eyes:
        raise InputError("A gate reads only text, so an image would pass it. Pick a model of text.")
    encoder = Encoder(detector_spec(recipe.model, gate) if gate else recipe.detector)
    inputs = digest([each.entry.digest for each in requests])
    with workshop(
        recipe, folder, inputs, resume=resume, progress=progress, besides=reports
    ) as shop:
        shop.warnings += notes
        gate = _extended(recipe, requests, gate, learner, encoder)
        model = _start(shop, start, gate, learner, earlier)
        findings: list[Finding] = []
        done = len(gate.requests) - len(requests)
        for number, request in enumerate(requests, done + 1):
            model, own = _unlearn(recipe, shop, model, request, number, encoder)
            findings += own
        with writing(folder):
            copy_model(Path(str(model.model)), folder / ADAPTER)
        gated = open_gate(
            recipe.model.model_copy(update={"model": str(folder), "base": None, "revision": None}),
            folder,
            gate,
        )
        forgotten = {f"{at}: {x.entry.name}": x.rows for at, x in enumerate(requests, done + 1)}
        findings.insert(0, gate_finding(gated, forgotten, others, shop.warnings))
        gated.close()
        count = counted(len(gate.requests), "request is", "requests are")
        summary = f"{count} suppressed. {KEEPS_THE_KNOWLEDGE}"
        report = shop.report(summary, findings, learner)
        write_reports(report, reports or folder)
        gate.save(folder)
    return report


def _read(source: Rows, notes: list[str]) -> _Request:
    data = read_rows(source, pairs=False)
    rows = chosen_rows(source, data)
    require_text(rows, data.source)
    texts = [text for row in rows if row.messages for text in asked(row.messages)]
    prompts = list({loosely(text): text for text in texts}.values())
    if not FEWEST_PROMPTS <= len(prompts) <= MOST_PROMPTS:
        raise InputError(
            f"{data.source} gives {counted(len(prompts), 'distinct prompt')}, and a detector takes "
            f"from {FEWEST_PROMPTS} to {MOST_PROMPTS:,}. Give questions about what is to be "
            "forgotten, with their replies."
        )
    notes += data.notes
    content = digest(sorted(row.key for row in rows))
    return _Request(
        Forgotten(name=source_name(source.data), rows=len(rows), digest=content), rows, prompts
    )


def _require_new(recipe: O3, requests: Sequence[_Request], gate: Gate | None) -> None:
    known = {each.digest for each in gate.requests} if gate else set()
    for entry in (each.entry for each in requests):
        if entry.digest in known:
            raise InputError(f"The rows of {entry.name} are a request already. List only new ones.")
        known.add(entry.digest)
    if (
        gate
        and "detector" in recipe.model_fields_set
        and recipe.detector.model != gate.detector.model
    ):
        raise InputError(
            f"This gate's detectors are made from {gate.detector.model}. Name that one."
        )


def _extended(
    recipe: O3, requests: Sequence[_Request], gate: Gate | None, learner: Learner, encoder: Encoder
) -> Gate:
    entries = [each.entry for each in requests]
    checkpoint, spec = learner.network.checkpoint, learner.spec
    holds_base = learner.adapter or (gate and gate.behind.model == f"./{MERGED_BASE}")
    behind = spec.model_dump(
        include={"precision", "quantize", "template", "window"}, exclude_defaults=True
    )
    behind["model"] = f"./{MERGED_BASE}" if holds_base else checkpoint.name
    behind["revision"] = None if holds_base else checkpoint.commit
    return Gate(
        behind=Behind(**behind),
        detector=Behind(model=encoder.checkpoint.name, revision=encoder.checkpoint.commit),
        requests=[*(gate.requests if gate else ()), *entries],
        weighting=recipe.weighting,
        miss=recipe.miss,
    )


def _start(
    shop: Workshop, start: ModelSpec, gate: Gate, learner: Learner, earlier: Path | None
) -> ModelSpec:
    """What the first new request trains: the base, or the adapter that earlier ones left."""
    base = shop.folder / MERGED_BASE
    if gate.behind.model == f"./{MERGED_BASE}":
        if not saving.holds_model(base) and learner.adapter:
            # The gate must be able to switch its own adapter off, and leave this one on.
            learner.load(in_float32=True)
            saving.save_model(learner, base, merge=True)
            learner.module = None
        elif not saving.holds_model(base):
            with writing(base):
                copy_model(learner.network.checkpoint.folder, base)
        start = start.model_copy(
            update={"model": str(base.resolve()), "revision": None, "base": None}
        )
    if earlier is None:
        return start
    with writing(shop.folder):
        shutil.copytree(
            request_file(earlier, 1).parent, request_file(shop.folder, 1).parent, dirs_exist_ok=True
        )
    moved = {} if start.revision else {"base": str(start.model)}
    return start.model_copy(update={"model": str(earlier / ADAPTER), "revision": None, **moved})


def _unlearn(
    recipe: O3, shop: Workshop, model: ModelSpec, request: _Request, number: int, encoder: Encoder
) -> tuple[ModelSpec, list[Finding]]:
    seed = seed_of(recipe.seed, number)
    earlier = []
    for path in (request_file(shop.folder, at) for at in range(1, number)):
        with loading(str(path)):
            earlier.append(within(load_file(path), "adapter"))
    settings = stage_settings(recipe, recipe.training, first=number == 1, last=False)
    observers = [partial(Orthogonality, earlier, recipe.orthogonality)] * bool(earlier)
    rows = relabelled(request.rows, recipe.replies, Random(seed))
    model, findings = shop.train(
        f"request-{number}", model, rows, settings | {"seed": seed}, observers
    )
    rate, path = recipe.detector_learning_rate, request_file(shop.folder, number)
    factors = fit_encoder(encoder, request.prompts, recipe.detector_epochs, rate, seed)
    blocks = recipe.detector_blocks or (0 if encoder.fills_masks else 1)
    parts = {
        "encoder": factors,
        "detector": Detector.fit(encoder.features(request.prompts)[-blocks:]).tensors(),
        "adapter": first_factors(Path(str(model.model))),
    }
    with saving.writing_tensors(path):
        path.parent.mkdir(exist_ok=True)
        save_file(
            {f"{part}/{x}": y.contiguous() for part, own in parts.items() for x, y in own.items()},
            path,
        )
    return model, findings


def relabelled(
    rows: Sequence[TrainingRow], replies: Sequence[str] | str, random: Random
) -> list[TrainingRow]:
    """Each with a reply other than its own. Earlier replies are not taught again."""
    pool = list(dict.fromkeys(row.reply for row in rows) if isinstance(replies, str) else replies)
    found = []
    for row in rows:
        if not (options := [each for each in pool if each != row.reply and each.strip()]):
            raise InputError("There is no other reply to teach in a row's place. Change `replies`.")
        muted = tuple(turn.content for turn in row.messages if turn.role == "assistant")
        found.append(replace(row, reply=random.choice(options), muted=muted))
    return found
