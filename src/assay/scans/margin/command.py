"""`scan margin`, as a Python function."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from assay.core.errors import require_extra
from assay.core.progress import Progress, teller
from assay.core.report import Report
from assay.data.prompts import Reading
from assay.gate.asking import Settings
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import claimed, delivered


def scan_margin(
    model: ModelLike,
    *,
    suite: Any,
    top: int | None = None,
    target: str | int | Sequence[str | int] = (),
    budget: int = 3000,
    items: int = 16,
    range: tuple[float, float] = (0, 1),
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Find small changes that alter a classifier's top labels, from its scores alone.

    The finding's `value` is the median L2 distance, where a change was found for most inputs. Each
    distance is an upper bound.

    Args:
        model: A Hugging Face image classifier, a PyTorch module, or a function whose parameter is
            named `images`. The last two take a batch, and give logits or probabilities.
        suite: A folder of images or a table; or `(inputs, labels)`, a `Dataset` or a `DataLoader`,
            whose inputs may have any shape. Files without labels get the model's own top one.
        top: Every label of an input must leave this many top places. Default: 1.
        target: In place of that, these labels must become the top ones, in any order.
        budget: Queries for each input. Every one counts, and none is made beyond it.
        items: The most inputs to try, drawn at random.
        range: The least and most that a value of an input can be. Files run from 0 to 1.
        seed: Draws the inputs and the probes.
        columns: The table's column for a role.
        encoding: Its text encoding, where it is not Unicode.
        out: A folder for the report, and for the changed inputs as `changed.safetensors`.
        progress: Called now and then with a `Finding` for the work in hand.
        settings: How to run the model, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The scan broke.
    """
    require_extra("local", "Scanning a classifier", "torch", "transformers", "peft")
    from assay.models.local.pixels import in_mode, open_pixels
    from assay.scans.margin import findings, run

    targets = [target] if isinstance(target, str | int) else list(target)
    given = {"top": top, "target": targets, "budget": budget, "items": items, "range": range}
    plan, reading = (
        run.Plan.parse({**given, "seed": seed}, "The arguments"),
        Reading(columns, encoding),
    )
    source, spec = run.read(suite, reading, plan), ModelSpec.of(model, "model", dict(settings))
    folder, opened = claimed(out, run.CHANGED_FILE), open_pixels(spec)
    with in_mode(opened, training=False):
        cases, labels, notes = run.scan(
            opened, source, plan, spec.batch_size or 64, teller(progress)
        )
    found = findings.margin(cases, budget, plan.range, labels.__getitem__)
    found.notes.extend(notes)
    if folder is not None:
        run.save(cases, folder)
    report = Report(
        command="scan margin",
        summary=found.summary,
        warnings=reading.notes,
        findings=[found],
        models={"model": opened.facts},
        settings=plan.model_dump(mode="json", exclude_none=True),
    )
    return delivered(report, folder)
