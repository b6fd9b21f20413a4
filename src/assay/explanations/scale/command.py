"""`explain scale`, as a Python function."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

from pydantic import Field

from assay.core.errors import InputError, require_extra
from assay.core.options import Options
from assay.core.progress import Progress, teller
from assay.core.report import Report
from assay.data.numbers import DecimalMark
from assay.data.prompts import Reading, require_enough
from assay.data.reader import TableSource
from assay.gate.asking import LocalSettings
from assay.models.behind import Behind
from assay.models.spec import ModelLike, ModelSpec
from assay.models.steered.folder import Steering
from assay.render.output import claimed, delivered
from assay.stats.head_probes import probe

_FEWEST, _FEWEST_TO_TRANSFER, _MOST_MONITORED, _MOST_STEERED = 32, 8, 50, 16


class _Plan(Options):
    top: int = Field(ge=1)
    steer: list[float] = Field(max_length=100)
    seed: int = Field(ge=0)


def explain_scale(
    model: ModelLike,
    *,
    suite: TableSource,
    transfer: TableSource | None = None,
    monitor: TableSource | None = None,
    top: int = 32,
    low: str | None = None,
    high: str | None = None,
    steer: float | Sequence[float] = (),
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[LocalSettings],
) -> Report:
    """Find the heads from which a labelled scale can be read, and steer a model along it.

    Args:
        model: A local language model or adapter.
        suite: Prompts, each with its place on the scale as `label`. Rows about one thing share a
            `group`.
        transfer: Labelled prompts of another kind, to try the same probes on.
        monitor: Prompts whose replies are read token by token. Default: three of the suite's.
        top: How many heads are averaged and steered.
        low: A reply from the low end of the scale. With `high`, it measures what steering does.
        high: A reply from the high end.
        steer: Strengths, in standard deviations. Each makes a model in `out`, as `steered+2`.
        seed: Splits the prompts, and shuffles labels.
        columns: The column for a role. The label's role is `answer`.
        encoding: The files' text encoding, where it is not Unicode.
        decimal: Their decimal mark, where it is ambiguous.
        out: A folder for the report.
        progress: Called after each stage with one `Finding`.
        settings: How to run the model, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The work broke.
    """
    strengths = [steer] if isinstance(steer, int | float) else list(steer)
    plan = _Plan.parse({"top": top, "steer": strengths, "seed": seed}, "The arguments")
    ends = [each.strip() for each in (low, high) if each is not None]
    if ends and len(set(ends) - {""}) < 2:
        raise InputError("--low and --high go together, and must be two different texts.")
    if strengths and out is None:
        raise InputError("--steer writes a model. Say where with --out.")
    require_extra("local", "Explaining", "torch", "transformers", "peft")
    from assay.explanations.scale import findings
    from assay.explanations.scale.ensemble import MONITORED_TOKENS, Ensemble
    from assay.explanations.scale.labelled import read_labelled
    from assay.training.inside import Inside

    spec, reading = ModelSpec.of(model, "model", dict(settings)), Reading(columns, encoding)
    inside, tell = Inside(spec, "Probing heads"), teller(progress)
    own = read_labelled(suite, reading, decimal, inside, _FEWEST, seed)
    held_out = len(own.labels) // 4
    if any(len(set(each)) < 2 for each in (own.labels[:held_out], own.labels[held_out:])):
        raise InputError(
            "Nearly every label is the same, so a random quarter cannot test the rest. Add prompts "
            "with the rarer labels."
        )
    other = None
    if transfer is not None:
        other = read_labelled(transfer, reading, decimal, inside, _FEWEST_TO_TRANSFER, seed)
    room = max([MONITORED_TOKENS, *(len(inside.tokenizer.encode(x)) + 1 for x in ends)])
    firsts = [unit[0][0] for unit in own.units]
    tried = [unit[0][0] for unit in other.units] if other else firsts
    tried = [item for item, _ in inside.fitting(tried[: 4 * _MOST_STEERED], room, [])]
    require_enough(len(tried), bool(ends), "prompts with room for a reply", "Shorten them.")
    shown = firsts[:3]
    if monitor is not None:
        named = {x: y for x, y in (columns or {}).items() if x not in ("answer", "group")}
        shown = Reading(named, encoding, reading.notes).prompts(monitor)
        if len(shown) > _MOST_MONITORED:
            reading.notes.append(f"Only the first {_MOST_MONITORED} prompts were monitored.")
    fitting = inside.fitting(shown[:_MOST_MONITORED], MONITORED_TOKENS, reading.notes)
    watched = [item.messages for item, _ in fitting]
    folder = claimed(out, *(f"steered{each:+g}" for each in plan.steer))

    vectors = own.vectors(inside)
    tell("stages", 1, 3)
    probing = probe(vectors, own.labels, held_out, top, seed=seed)
    tell("stages", 2, 3)
    ensemble = Ensemble(inside, vectors, own.labels, probing.chosen)
    found = [findings.probes(probing, inside.layers, held_out)]
    if other is not None:
        found.append(findings.transfer(ensemble.read(other.vectors(inside)), other.labels))
        if seen := len(own.prompts() & other.prompts()):
            found[-1].guarantee = None
            found[-1].notes.append(
                f"The probes were fitted on {seen:,} of these prompts, which flatters them. Take "
                "those out of --transfer."
            )
    if ends:
        found.append(ensemble.response([x.messages for x in tried[:_MOST_STEERED]], ends, seed))
    if watched:
        found.append(ensemble.monitor(watched))
    written = []
    for strength in plan.steer if folder else ():
        assert folder is not None
        written.append(folder / f"steered{strength:+g}")
        behind = Behind.of(spec, inside.facts)
        Steering(behind=behind, strength=strength, pushes=ensemble.pushes()).save(written[-1])
    report = Report(
        command="explain scale",
        summary=found[0].summary + "".join(f" A steered model is in {x}." for x in written[:1]),
        warnings=reading.notes,
        findings=found,
        models={"model": inside.facts},
        settings={"top": top, "seed": seed},
    )
    return delivered(report, folder)
