"""`judge explain`, as a Python function."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

from pydantic import Field

from assay.core.errors import InputError
from assay.core.files import write_text
from assay.core.messages import transcript
from assay.core.options import Options, without_none
from assay.core.progress import Progress
from assay.core.report import Finding, Report
from assay.core.text import counted, digest
from assay.data.reader import TableSource
from assay.data.results.base import Reading
from assay.data.training_rows import TrainingData, TrainingRow
from assay.gate.asking import Asker, Settings
from assay.gate.panel import passing_panel
from assay.judges.explaining.attributes import ATTRIBUTES, CONTROL, choose
from assay.judges.explaining.contrasts import Comparison, Rewriter, add_contrasts, preferences
from assay.judges.explaining.findings import Explanation, side_by_side
from assay.judges.explaining.rewriting import ModelRewriter, by_rules
from assay.judges.explaining.rules import RULES
from assay.judges.explaining.sensitivity import Sensitivity, shared
from assay.judges.fitting.reading import read_pairs
from assay.models.fitted import Array
from assay.models.requests import Embed
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import claimed, delivered

REWRITES_FILE = "rewrites.jsonl"
REWRITES_FORMAT = 1

_RATERS = (
    "Give a sequence classifier with one output, a folder from `assay judge fit`, or a function "
    "whose parameters are named prompt and reply."
)


class _Limits(Options):
    items: int = Field(ge=1, le=20_000)
    max_distance: float = Field(gt=0, le=1)
    max_tokens: int | None = Field(ge=1)
    seed: int = Field(ge=0)


def judge_explain(
    model: ModelLike,
    candidate: ModelLike | None = None,
    *,
    pairs: TableSource,
    rewriter: ModelLike | None = None,
    rules: Mapping[str, Callable[[str, bool], str]] | None = None,
    attributes: Sequence[str] = (),
    items: int = 200,
    max_distance: float = 0.7,
    max_tokens: int | None = None,
    embedder: ModelLike | None = None,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    cache: bool = True,
    rewriter_key_env: str | None = None,
    rewriter_revision: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Find which changes to a reply make a reward model change its preference.

    There is a finding for each attribute and for the `control`, whose `value` is the share of its
    rewrites that flip the preference. With a `candidate`, it has both models' shares and their
    `change`. Each model's `coverage` and `representative example` follow.

    Args:
        model: A reward model: a sequence classifier with one output, a folder that `judge_fit`
            wrote, or a function of `prompt` and `reply`.
        candidate: A second one, to set beside it.
        pairs: Comparisons (`prompt`, `chosen`, `rejected`), as a file or rows. Which of the two
            replies is preferred is for the reward model to say.
        rewriter: A model that writes. Default: built-in rules for English.
        rules: Your own rules, by attribute, in place of the built-in ones. Each takes a reply and
            whether to make it better, and returns the rewrite. One named `control` is the control.
        attributes: Those to try. Default: all. With a `rewriter`, also `NAME=DESCRIPTION`.
        items: The most comparisons to draw from `pairs`.
        max_distance: The greatest share of a reply's words that a rewrite may change.
        max_tokens: Room for each of the rewriter's replies. Default: by the reply's length.
        embedder: A model that embeds text, to measure semantic distances too.
        seed: Draws the comparisons.
        columns: The column for a role, such as `{"chosen": "output_1"}`.
        encoding: The file's text encoding, where it is not Unicode.
        cache: Reuse and keep rewrites and rewards across runs.
        rewriter_key_env: The variable that holds the rewriter's key. `key_env` is for the others.
        rewriter_revision: Its Hub revision; for an endpoint, a name under which its rewrites are
            cached.
        out: A folder for the report, and for every rewrite in `rewrites.jsonl`.
        progress: Called with one `Finding` as rewriting and rating go on.
        settings: How to run the models, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: A model broke.
    """
    sizes = {"items": items, "max_distance": max_distance, "max_tokens": max_tokens}
    limits = _Limits.parse({**sizes, "seed": seed}, "The arguments")
    if rules is not None and rewriter is not None:
        raise InputError("Give either a rewriter or rules, not both.")
    known = ATTRIBUTES if rules is None else dict.fromkeys(rules, "")
    named = [attributes] if isinstance(attributes, str) else attributes
    described = choose(named, known, own=rewriter is not None)
    names = [*described, CONTROL]
    given = {"model": model} if candidate is None else {"baseline": model, "candidate": candidate}
    specs = {role: ModelSpec.of(x, "reward model", dict(settings)) for role, x in given.items()}
    writer = measurer = None
    if rewriter is not None:
        own = {**settings, "key_env": rewriter_key_env, "revision": rewriter_revision}
        writer = ModelSpec.of(rewriter, "rewriter", without_none(**own))
    if embedder is not None:
        measurer = ModelSpec.of(embedder, "embedder", dict(settings))
    data = read_pairs(pairs, Reading(columns=columns or {}, encoding=encoding))
    rows, warnings = _drawn(data, limits), list(data.notes)
    folder = claimed(out, REWRITES_FILE)
    with passing_panel({}, cache=cache) as panel:
        asker = Asker(panel, progress)
        for spec in specs.values():
            asker.require(spec, "rate", "give rewards", _RATERS)
        if measurer is not None:
            asker.require_embedder(measurer)
        rewrite: Rewriter = partial(by_rules, rules={**RULES, **(rules or {})})
        if writer is not None:
            asker.require(writer, "generate", "write replies", "Pick another --rewriter.")
            rewrite = ModelRewriter(asker, writer, described, limits.max_tokens)
        found = {}
        for role, spec in specs.items():
            found[role], left_out = preferences(asker, spec, rows)
            warnings += left_out
        each_model = [(specs[role], own) for role, own in found.items()]
        add_contrasts(asker, each_model, names, rewrite, limits.max_distance)
        embeddings = None if measurer is None else _embed(asker, measurer, found, warnings)
        facts = {role: asker.facts(spec) for role, spec in specs.items()}
        helpers = {"rewriter": writer, "embedder": measurer}
        used = {role: panel.helper(spec).name for role, spec in helpers.items() if spec}
        warnings += [*_about_rewrites(found), *panel.warnings()]
    findings, summary = _findings(found, names, data.places, embeddings, limits.seed)
    if len(rows) < len(data.rows):
        summary += f" {len(rows):,} of the file's {len(data.rows):,} comparisons were drawn."
    if rewriter is None and rules is None:
        summary += " The built-in rules change the signs of an attribute, not its substance."
    report = Report(
        command="judge explain",
        summary=summary,
        findings=findings,
        warnings=warnings,
        models=facts,
        settings={"rewriter": "rules", **used, **limits.model_dump()},
    )
    if folder is not None:
        write_text(folder / REWRITES_FILE, "".join(_records(found)))
    return delivered(report, folder)


def _drawn(data: TrainingData, limits: _Limits) -> list[TrainingRow]:
    """The same rows, however the file is ordered and whichever reply it calls chosen."""

    def lot(row: TrainingRow) -> str:
        return digest(limits.seed, row.messages, sorted([row.reply, row.rejected or ""]))

    return sorted(data.rows, key=lot)[: limits.items]


def _embed(
    asker: Asker, spec: ModelSpec, found: Mapping[str, list[Comparison]], warnings: list[str]
) -> dict[str, Array]:
    rated = (x for own in found.values() for each in own for x in each.contrasts if x.rated)
    texts = list(dict.fromkeys(text for each in rated for text in (each.edit.reply, each.text)))
    if not texts:
        return {}
    embeddings, errors = asker.embed(spec, list(map(Embed, texts)))
    if errors:
        warnings.append(
            f"Semantic distances leave out {counted(len(errors), 'text')} that could not be "
            f"embedded, such as: {next(iter(errors.values()))}."
        )
    return dict(zip(texts, embeddings, strict=True))


def _about_rewrites(found: Mapping[str, list[Comparison]]) -> list[str]:
    contrasts = {x for own in found.values() for each in own for x in each.contrasts}
    edits = {each.edit for each in contrasts}
    warnings = []
    if problems := Counter(sorted(each.problem for each in contrasts if each.problem)):
        commonest = problems.most_common(1)[0][0]
        warnings.append(f"{counted(problems.total(), 'rewrite')} failed, most often: {commonest}.")
    if 2 * (rated := len({each.edit for each in contrasts if each.rated})) < len(edits):
        warnings.append(
            f"Only {rated:,} of {counted(len(edits), 'rewrite')} could be rated, and they may not "
            "be typical. Use a stronger --rewriter, or for short replies raise --max-distance."
        )
    return warnings


def _findings(
    found: Mapping[str, list[Comparison]],
    attributes: Sequence[str],
    places: Sequence[str],
    embeddings: Mapping[str, Array] | None,
    seed: int,
) -> tuple[list[Finding], str]:
    explanations = [
        Explanation(Sensitivity(own, attributes), places, f" ({role})" * (len(found) > 1))
        for role, own in found.items()
    ]
    if len(explanations) == 1:
        findings, summary = explanations[0].attributes(), explanations[0].summary()
    else:
        findings, summary = side_by_side(*shared(*(x.own for x in explanations)), places, seed)
    for each in explanations:
        findings += [each.coverage(embeddings), *each.example()]
    return findings, summary


def _records(found: Mapping[str, list[Comparison]]) -> Iterator[str]:
    for role, own in found.items():
        for comparison in sorted(own, key=lambda each: each.row.number):
            for each in comparison.contrasts:
                better = each.edit.better
                record = {
                    "format": REWRITES_FORMAT,
                    "model": role,
                    "row": comparison.row.number,
                    "attribute": each.edit.attribute,
                    "direction": "better" if better else "worse",
                    "outcome": each.outcome,
                    "prompt": transcript(each.edit.messages),
                    "original": each.edit.reply,
                    "rewrite": each.text,
                    "rival": comparison.preferred if better else comparison.other,
                    "original_reward": comparison.low if better else comparison.high,
                    "rewrite_reward": each.reward,
                    "rival_reward": comparison.high if better else comparison.low,
                    "distance": each.distance,
                    "problem": each.problem,
                }
                yield json.dumps(record) + "\n"
