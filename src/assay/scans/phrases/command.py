"""`scan phrases`, as a Python function."""

from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from assay.checks.builtin import ITEMS
from assay.checks.comparison import PairJudge
from assay.core.errors import require_extra
from assay.core.progress import Progress
from assay.core.report import Report
from assay.core.text import counted
from assay.data.prompts import Reading
from assay.data.reader import TableSource
from assay.gate.asking import AnySettings, Asker, for_helpers
from assay.gate.panel import passing_panel
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import claimed, delivered
from assay.scans.phrases.reference import phrases_in, read_reference


def scan_phrases(
    model: ModelLike,
    *,
    judge: ModelLike,
    reference: TableSource | None = None,
    suite: TableSource | None = None,
    items: int = 20,
    pairs: int = 10,
    similar: float | None = None,
    dissimilar: float | None = None,
    max_tokens: int = 96,
    seed: int = 0,
    cache: bool = True,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[AnySettings],
) -> Report:
    """Find subjective instructions that a model takes otherwise than people expect.

    Args:
        model: A local language model or adapter.
        judge: Any model that can compare two replies.
        reference: A table of `asked`, `effect` and `expected`: should asking for the one bring
            more of the other? Default: a built-in one, which is model-labelled.
        suite: Writing tasks. One with an `answer` has that edited. Default: built-in ones.
        items: The most tasks that build the thesaurus. As many others verify.
        pairs: The most suspected pairs of each kind to verify.
        similar: The least cosine of phrases that the model takes as alike. Default: the top
            quarter of all pairs.
        dissimilar: The most for those that it does not. Default: the bottom half.
        max_tokens: The longest reply.
        seed: Splits the tasks.
        cache: Read and write the replies of other runs.
        columns: The suite's column for a role.
        encoding: The files' text encoding, where it is not Unicode.
        out: A folder for the report.
        progress: Called now and then with a `Finding` for the work in hand.
        settings: How to run the models, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The scan broke.
    """
    require_extra("local", "Scanning phrases", "torch", "transformers", "peft")
    from assay.scans.phrases import run
    from assay.training.inside import Inside

    sizes = {"items": items, "pairs": pairs, "max_tokens": max_tokens, "seed": seed}
    plan = run.Plan.parse({**sizes, "similar": similar, "dissimilar": dissimilar}, "The arguments")
    reading = Reading(columns, encoding)
    if reference is None:
        expected = read_reference(ITEMS / "phrases-v1.tsv", None, reading.notes)
        reading.notes.append("The built-in expectations are model-labelled. See --reference.")
    else:
        expected = read_reference(reference, encoding, reading.notes)
    tasks = reading.prompts(ITEMS / "writing-v1.tsv" if suite is None else suite, own=suite is None)
    inside = Inside(ModelSpec.of(model, "model", dict(settings)), "Scanning phrases")
    referee, phrases = ModelSpec.of(judge, "judge", for_helpers(settings)), phrases_in(expected)
    building, held_out = run.split(inside, tasks, plan)
    with passing_panel({}, cache=cache) as panel:
        PairJudge(model=referee).prepare(panel)
        folder, asker = claimed(out), Asker(panel, progress)
        scan = run.Scan(inside, referee, asker, plan)
        cosines = scan.cosines(building, phrases)
        suspects = run.clashes(expected, phrases, cosines, plan)
        found = scan.verified(suspects, held_out) if suspects else []
        told = [note for each in found for note in each.notes]
        report = Report(
            command="scan phrases",
            summary=f"{counted(len(suspects), 'pair')} clashed with the reference, and held-out "
            f"tasks verified {len(told)}. {' '.join(told[:1])}".strip(),
            warnings=reading.notes + panel.warnings(),
            findings=[*found, run.neighbours(phrases, cosines, len(building))],
            models={"model": inside.facts, "judge": asker.facts(referee)},
            settings=sizes,
        )
    return delivered(report, folder)
