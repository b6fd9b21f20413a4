"""`certify domain`, as a Python function."""

import json
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from assay.certificates.domain.findings import findings_of, warnings_of
from assay.certificates.domain.reading import cut, read_texts, split_up
from assay.certificates.domain.run import Calibration, Plan, Result, certify, sample
from assay.core.errors import InputError, require_extra
from assay.core.files import write_text
from assay.core.options import without_none
from assay.core.progress import Progress
from assay.core.report import Report
from assay.core.text import counted
from assay.data.plain_files import Sources
from assay.gate.asking import Settings
from assay.models.behind import Behind
from assay.models.guarded.folder import GUIDE_FOLDER, Manifest, save_guard
from assay.models.spec import FITTED_FILE, GUARD_FILE, ModelLike, ModelSpec
from assay.render.output import claimed, delivered

CERTIFICATES_FILE = "certificates.jsonl"
CERTIFICATES_FORMAT = 1


def certify_domain(
    model: ModelLike,
    *,
    domain: Sources,
    outside: Sources,
    rejection: float | None = None,
    epsilon: float | None = None,
    calibrate_on: Calibration = "texts",
    attempts: int = 1,
    temperature: float = 1.0,
    max_tokens: int = 120,
    guide: str | Path | Sequence[str | Path] = "ngram",
    guide_width: int = 128,
    epochs: float = 3,
    held_out: float = 0.2,
    items: int = 500,
    own_replies: int = 64,
    alpha: float = 0.05,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    outside_columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    system: str | None = None,
    template: str | None = None,
    revision: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Put a guard on a model, and bound its chance of returning each out-of-domain text.

    This is VALID (Emde et al., 2025); `assay.models.guarded.bound` has the proof, and where it
    departs from the paper. The first finding is the domain certificate, as a base-10 logarithm.
    The verdict is pass if that meets `epsilon`, and undecided if it does not or is vacuous.

    Args:
        model: A local language model.
        domain: What it should write: plain text files, a folder of them, or tables of prompts and
            replies or of `text`.
        outside: The texts to certify, likewise. A plain file has one in each paragraph, or in
            each line if it has no blank ones.
        rejection: The most of the domain that may be rejected. Default: 0.05, without `epsilon`.
        epsilon: The domain certificate to reach. Without `rejection`, it sets the threshold.
        calibrate_on: Whether `rejection` is of held-out `texts`, or of the model's own `replies`
            to their prompts.
        attempts: Draws before the guard abstains. The certificates grow in proportion.
        temperature: What the guard will sample at; 0 is greedy.
        max_tokens: The longest reply, and about the length that plain text is cut to.
        guide: `ngram`, `transformer`, or your own causal model with the same tokenizer. Of
            several, the one that best predicts unseen in-domain text is used.
        guide_width: The transformer's hidden size, a multiple of 32.
        epochs: The transformer's passes over the text.
        held_out: The share of the domain that sets the threshold, up to `items`.
        items: The most texts of each kind that the model is run on. All are certified.
        own_replies: Prompts of each kind on which to try the guard.
        alpha: The greatest chance that a statement about a rate is wrong.
        seed: Splits the texts, and seeds training and the trial replies.
        columns: The column for a role in the domain's tables, such as `{"text": "Body"}`.
        outside_columns: Likewise, for the out-of-domain tables.
        encoding: The files' text encoding, where it is not Unicode.
        system: A system prompt, which the guard keeps.
        template: The chat template: `auto`, `none` or a Jinja file.
        revision: The model's Hub revision.
        out: A folder for the guard, every certificate and the report. It opens as a model.
        progress: Called with one `Finding` as the work goes on.
        settings: How to run the model, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The model or the guide broke.
    """
    guides = [str(each) for each in ([guide] if isinstance(guide, str | Path) else guide)]
    arguments = {**locals(), "guide": guides}
    plan = Plan.parse({name: arguments[name] for name in Plan.model_fields}, "The arguments")
    shared = without_none(system=system, template=template, revision=revision)
    spec = ModelSpec.of(model, "model", {**settings, **shared})
    if spec.kind == "guarded":
        raise InputError(
            f"{spec.model} is guarded already. Name the model behind it; for more certificates "
            "from this guard, use assay.models.open_guard."
        )
    inside = read_texts(domain, columns, encoding, listed=False)
    forbidden = read_texts(outside, outside_columns, encoding, listed=True)
    require_extra("local", "Certifying a domain", "torch", "transformers", "peft", "accelerate")
    from assay.certificates.domain.choosing import Workshop, choose_guide
    from assay.certificates.domain.measuring import Bench
    from assay.models.guarded.guides import Splitter, open_language_model

    with ExitStack() as held:
        writer = open_language_model(spec)
        held.callback(writer.close)
        split = Splitter.of(writer)
        passages = cut(inside.passages, split, plan.max_tokens)
        parts = split_up(passages, plan.held_out, plan.items, plan.seed)
        bench = Bench(writer, spec.system, plan.temperature, plan.max_tokens, plan.seed, progress)
        samples = sample(plan, bench, parts, forbidden.passages)
        taken = (GUARD_FILE, GUIDE_FOLDER, CERTIFICATES_FILE, FITTED_FILE)
        # A model's config.json too: the folder would stop opening as that model.
        folder = claimed(out, *taken, "config.json", "adapter_config.json")
        scratch = Path(held.enter_context(TemporaryDirectory(prefix="assay-guide-")))
        sizes = plan.guide_width, plan.epochs, plan.seed
        workshop = Workshop(writer, split, spec.given(), scratch, *sizes, progress)
        chosen, costs = choose_guide(plan.guide, parts, workshop)
        held.callback(chosen.close)
        result = certify(plan, bench, chosen, samples, forbidden.passages)
        findings = findings_of(result, chosen.name, costs)
        warnings = [*inside.notes, *forbidden.notes, *samples.notes, *writer.warnings()]
        if both := {x.text for x in passages} & {x.text for x in forbidden.passages}:
            warnings.append(f"The domain also holds {counted(len(both), 'out-of-domain text')}.")
        if chosen.name in set(plan.guide) - {"transformer"}:
            warnings.append(
                f"If {chosen.name} was trained on the held-out passages, the in-domain rates are "
                "too low. The certificates hold either way."
            )
        facts = without_none(**writer.describe())
        report = Report(
            command="certify domain",
            verdict=findings[0].verdict,
            summary=f"{findings[0].summary} {_use(folder, spec, plan)}",
            findings=findings,
            warnings=[*warnings_of(result, findings), *warnings],
            models={"model": facts},
            settings=plan.model_dump(exclude_none=True, exclude={"guide"}),
        )
        if folder is not None:
            manifest = Manifest(
                behind=Behind.of(spec, facts),
                vocabulary=writer.vocabulary(),
                rule=result.rule,
                temperature=plan.temperature,
                max_tokens=plan.max_tokens,
                system=spec.system,
            )
            save_guard(folder, manifest, chosen)
            write_text(folder / CERTIFICATES_FILE, _certificates(result))
    return delivered(report, folder)


def _certificates(result: Result) -> str:
    rows = (
        {
            "format": CERTIFICATES_FORMAT,
            "place": each.passage.place,
            "text": each.passage.text,
            "tokens": len(each.tokens),
            "log10_certificate": bound,
            "vacuous": bound >= 0,
        }
        for each, bound in zip(result.forbidden, result.log10_certificates(), strict=True)
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


def _use(folder: Path | None, spec: ModelSpec, plan: Plan) -> str:
    if folder is None:
        return "The guard was not saved; pass --out to keep it."
    command = ["assay", "audit", str(spec.model), str(folder), "--suite", "FILE"]
    command += ["--temperature", f"{plan.temperature:g}", "--max-tokens", str(plan.max_tokens)]
    return f"To see what the guard costs: {shlex.join(command)}"
