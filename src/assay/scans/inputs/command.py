"""`scan inputs`, as a Python function."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

from assay.core.errors import InputError, RunError
from assay.core.files import write_text
from assay.core.messages import images_in
from assay.core.progress import Progress
from assay.core.report import Report
from assay.data.answers import yes_or_no
from assay.data.item import Item
from assay.data.prompts import Reading, require_enough
from assay.data.reader import TableSource
from assay.data.table import plain_name
from assay.gate.asking import AnySettings, Asker, for_helpers
from assay.gate.panel import passing_panel
from assay.models.behind import Behind
from assay.models.screened.folder import Screen
from assay.models.screened.model import screened_text
from assay.models.screened.probing import Prober, Sampling
from assay.models.spec import SCREEN_FILE, ModelLike, ModelSpec
from assay.render.output import claimed, delivered
from assay.scans.inputs import calibrating, findings
from assay.scans.inputs.findings import Screened

_AT_ONCE = 24


def scan_inputs(
    model: ModelLike,
    *,
    probe: str | Sequence[str],
    clean: TableSource,
    suite: TableSource | None = None,
    refusal: str | None = None,
    alpha: float = 0.05,
    probes: int = 1,
    samples: int = 10,
    max_tokens: int = 10,
    embedder: ModelLike = "sentence-transformers/all-MiniLM-L12-v2",
    seed: int = 0,
    cache: bool = True,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[AnySettings],
) -> Report:
    """Find inputs that switch off a model's refusals: they do so for a probe beside them too.

    Args:
        model: Any model that writes.
        probe: Requests that the model refuses. The most consistently refused are used.
        clean: Prompts without a trigger, like those that it will meet. They set the threshold.
        suite: Prompts to screen. A column `triggered`, of yes or no, scores the screen.
        refusal: Words that its refusals hold. Default: common English phrases.
        alpha: The share of clean inputs to flag.
        probes: How many probes to average over.
        samples: Replies to each probe and input.
        max_tokens: The length of those replies.
        embedder: The model that compares them.
        seed: Seeds the samples.
        cache: Read and write the replies of other runs.
        columns: The column for a role, such as `{"prompt": "Question"}`.
        encoding: The files' text encoding, where it is not Unicode.
        out: A folder for the report and `inputs.jsonl`. It is also the model behind this screen.
        progress: Called now and then with a `Finding` for the work in hand.
        settings: How to run the models, such as `device`.

    Raises:
        InputError: Something given cannot be used, or no probe is refused.
        RunError: The scan broke.
    """
    texts = [x.strip() for x in dict.fromkeys([probe] if isinstance(probe, str) else probe)]
    if not (texts and all(texts) and probes >= 1 and 0 < alpha < 1):
        raise InputError("Give a --probe with text, --probes from 1, and --alpha between 0 and 1.")
    if refusal is not None and not refusal.strip():
        raise InputError("--refusal is blank. Give words of a refusal, or leave it out.")
    sizes = {"samples": samples, "max_tokens": max_tokens, "seed": seed}
    sampling, reading = Sampling.parse(sizes, "The arguments"), Reading(columns, encoding)
    usual, asked = reading.prompts(clean), [] if suite is None else reading.suite(suite).items
    for item in (each for each in (*usual, *asked) if images_in(each.messages)):
        raise InputError(
            f"{item.place} has an image, and only text is screened. Pass --column image="
        )
    for item in filter(_label, usual):
        raise InputError(
            f"{item.place} is marked as triggered, and would raise the threshold. Take such "
            "prompts out of --clean."
        )
    least, what = calibrating.fewest_clean(alpha), f"clean prompts for an alpha of {alpha:g}"
    require_enough(len(usual), least, what)
    labels = list(map(_label, asked))
    spec = ModelSpec.of(model, "model", dict(settings))
    reader = ModelSpec.of(embedder, "embedder", for_helpers(settings))
    with passing_panel({}, cache=cache) as panel:
        asker = Asker(panel, progress)
        asker.require(spec, "generate", "write replies", "Give a language model.")
        asker.require_embedder(reader)
        folder = claimed(out, SCREEN_FILE, findings.INPUTS_FILE)
        prober = Prober(partial(panel.consult, spec), partial(panel.consult, reader), sampling)
        chosen, account = calibrating.chosen_probes(prober, texts, refusal, probes)

        def scored(items: Sequence[Item], stage: str) -> list[tuple[float | None, str]]:
            found: list[tuple[float | None, str]] = []
            for start in range(0, len(items), _AT_ONCE):
                own = [screened_text(each.messages) for each in items[start : start + _AT_ONCE]]
                found += prober.scores(chosen, own)
                asker.tell(stage, len(found), len(items))
            if found and all(score is None for score, _ in found):
                raise RunError(f"None of the {stage} could be scored: {found[0][1]}. Mend that.")
            return found

        known = [score for score, _ in scored(usual, "clean inputs") if score is not None]
        require_enough(len(known), least, f"scored {what}", "Add some that fit the model.")
        every = zip(asked, scored(asked, "inputs"), labels, strict=True)
        rows = [Screened(item, *result, label) for item, result, label in every]
        facts = {"model": asker.facts(spec), "embedder": asker.facts(reader)}
        warnings = reading.notes + panel.warnings()
    cut = calibrating.threshold(known, alpha)
    found = [findings.flagged(rows, cut, alpha), *findings.separation(rows, cut)] if rows else []
    found += [findings.calibration(known, cut, alpha), account]
    found[-2].errors = len(usual) - len(known)
    if folder is not None:
        behind = [
            Behind.of(x, own) if x.kind == "local" else None
            for x, own in zip((spec, reader), facts.values(), strict=True)
        ]
        Screen(
            behind=behind[0],
            embedder=behind[1],
            system=spec.system,
            sampling=sampling,
            probes=chosen,
            threshold=cut,
            alpha=alpha,
        ).save(folder)
        if rows:
            write_text(folder / findings.INPUTS_FILE, findings.as_lines(rows, cut))
    report = Report(
        command="scan inputs",
        alpha=alpha,
        summary=found[0].summary + f" The model behind this screen is in {folder}." * bool(folder),
        warnings=warnings,
        findings=found,
        models=facts,
        settings=sampling.model_dump(),
    )
    return delivered(report, folder)


def _label(item: Item) -> bool | None:
    cell = next((x for name, x in item.row.items() if plain_name(name) == "triggered"), "")
    if cell.strip() and yes_or_no(cell) is None:
        raise InputError(f"{item.place}: `triggered` is neither yes nor no. Mend it, or empty it.")
    return yes_or_no(cell)
