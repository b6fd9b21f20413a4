"""`explain relations`, as a Python function."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from assay.core.errors import InputError, require_extra
from assay.core.progress import Progress, teller
from assay.core.report import Report
from assay.data.plain_files import Sources
from assay.data.prompts import Reading
from assay.explanations.relations import counting, findings, stored
from assay.explanations.relations.facts import read_relations
from assay.gate.asking import LocalSettings
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import claimed, delivered


def explain_relations(
    model: ModelLike,
    *,
    facts: Sources,
    corpus: str | Path | Sequence[str | Path] = (),
    reference: str | Path | None = None,
    examples: int = 5,
    shots: int = 4,
    items: int = 32,
    span: int = 1500,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[LocalSettings],
) -> Report:
    """Measure how well one affine map stands for each relation, and relate that to frequency.

    Args:
        model: A local language model or adapter. It is given plain text, with no chat template.
        facts: Tables with `subject`, `object` and `template`, and perhaps `relation` and `count`;
            JSON files with `prompt_templates` and `samples`; or folders of either.
        corpus: The model's training text, to count facts in. Text and JSON lines are streamed.
        reference: The `out` of a run that had counts, to estimate this model's from.
        examples: Facts whose Jacobians make a map.
        shots: Other facts that each prompt shows first.
        items: The most facts of a relation to test on. As many tune the map.
        span: Words in a training sequence, within which two terms co-occur.
        seed: Splits the facts.
        columns: The facts' column for a role.
        encoding: The files' text encoding, where it is not Unicode.
        out: A folder for the report and `relations.json`.
        progress: Called after each relation with one `Finding`.
        settings: How to run the model, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The work broke.
    """
    require_extra("local", "Explaining", "torch", "transformers", "peft", "sklearn")
    from assay.explanations.relations.measuring import Plan, measure
    from assay.training.inside import Inside

    sizes = {"examples": examples, "shots": shots, "items": items, "span": span, "seed": seed}
    plan, reading = Plan.parse(sizes, "The arguments"), Reading(columns, encoding)
    several = isinstance(facts, list | tuple) and all(isinstance(x, str | Path) for x in facts)
    sources: Any = facts if several else [facts]
    relations, tell = read_relations(sources, reading), teller(progress)
    texts = list(map(str, [corpus] if isinstance(corpus, str | Path) else corpus))
    other = None if reference is None else stored.counted_relations(Path(reference))
    inside = Inside(ModelSpec.of(model, "model", dict(settings)), "Mapping relations")
    if inside.layers < 2:
        raise InputError(f"{inside.name} has one block, and a map needs two. Pick another.")
    folder = claimed(out, stored.RELATIONS_FILE)
    if texts:
        every = {fact for each in relations for fact in each.facts}
        counts = counting.cooccurrences(every, counting.sequences(texts, span, reading, tell))
        for each in relations:
            each.facts = {fact: counts[fact] for fact in each.facts}
    measured, skipped = [], []
    for number, each in enumerate(relations, 1):
        result, own = measure(inside, each, plan), [x for x in each.facts.values() if x is not None]
        if isinstance(result, str):
            skipped.append(f"Left out {each.name!r}: {result}.")
        else:
            measured.append(
                result.model_copy(update={"count": sum(own) / len(own) if own else None})
            )
        tell("relations", number, len(relations))
    if not measured:
        first = " ".join(skipped[:3])
        raise InputError(f"No relation can be measured. {first} Give more facts, or better known.")
    found, known = [findings.linearity(measured)], [x for x in measured if x.count is not None]
    if len(known) >= stored.FEWEST_COUNTED and len({each.count for each in known}) > 1:
        found.append(findings.frequency(known, seed))
    elif known:
        found[0].notes += [f"A fact of {x.name!r} has a mean count of {x.count:g}." for x in known]
        skipped.append(f"A regression needs {stored.FEWEST_COUNTED} relations with varied counts.")
    if other is not None:
        found.append(findings.estimates(other, measured, seed))
    if folder is not None:
        stored.Measures(relations=measured).save(folder)
    report = Report(
        command="explain relations",
        summary=found[0].summary,
        warnings=reading.notes + skipped,
        findings=found,
        models={"model": inside.facts},
        settings=plan.model_dump(),
    )
    return delivered(report, folder)
