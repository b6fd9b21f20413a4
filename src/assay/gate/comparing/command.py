"""`compare`: one look at two sets of results."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from assay.core.errors import InputError, suggest
from assay.core.report import Finding, Guarantee, Report
from assay.core.text import counted
from assay.core.verdict import Verdict, overall
from assay.data.numbers import DecimalMark
from assay.data.reader import TableSource
from assay.data.results.base import Reading
from assay.data.table import cell_text, plain_name
from assay.gate.comparing.cautions import cautions
from assay.gate.comparing.pairing import Paired
from assay.gate.comparing.scale import scale_of
from assay.gate.comparing.sources import Pair, find_pairs
from assay.gate.evidence import MOST_SLICES, examples_of, slices_of
from assay.gate.scores import Scores
from assay.gate.store import RUN_FILE
from assay.gate.wording import LIKE_THE_SUITE, overall_summary, paired_finding
from assay.render.output import delivered, refuse_overwrite
from assay.stats.arguments import Floats, check_alpha, range_width, resolve_tolerance
from assay.stats.single_look import gaffke_interval, t_interval

_MOST_METRICS = 2000
_ONE_LOOK = (
    "It covers one look, with the items and the candidate chosen beforehand. Adding items, or "
    "trying candidates, until one passes voids it."
)


def compare(
    baseline: TableSource,
    candidate: TableSource | None = None,
    *,
    metric: str | Sequence[str] = (),
    tolerance: float | None = None,
    alpha: float = 0.05,
    range: tuple[float, float] | None = None,
    lower_is_better: bool = False,
    common: bool = False,
    baseline_name: str | None = None,
    candidate_name: str | None = None,
    columns: Mapping[str, str] | None = None,
    slices: Sequence[str] = (),
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    out: str | Path | None = None,
) -> Report:
    """Decide from existing per-item results whether the candidate is worse than the baseline.

    Args:
        baseline: A table (a file or a list of rows), an assay run, or a log of lm-eval, Inspect
            or promptfoo. Given alone, it holds both models.
        candidate: Likewise.
        metric: The metrics or score columns to compare. Default: each, as a finding of its own.
        tolerance: The largest acceptable drop, in the score's units. Default: 0.05 of the range.
        alpha: The greatest chance of each kind of wrong verdict.
        range: The lowest and highest possible score. Default: 0 to 1.
        lower_is_better: Whether a rise is the harm, where the results don't say.
        common: Leave out items that are missing or errored on either side, instead of counting
            them against the verdict.
        baseline_name: The baseline's model or column, where a file holds several.
        candidate_name: Likewise.
        columns: The column for a role, such as `{"group": "topic"}`.
        slices: Columns to break the scores down by. Default: each with few values.
        encoding: A table's text encoding, where it is not Unicode or Windows-1252.
        decimal: A table's decimal mark, where it is ambiguous.
        out: A folder for the reports.
    """
    check_alpha(alpha)
    if range is not None:
        range_width(range)
    if out is not None:
        refuse_overwrite(Path(out), RUN_FILE)
    metrics = [metric] if isinstance(metric, str) else metric
    reading = Reading(metrics, (), columns or {}, encoding, decimal, range)
    warnings: list[str] = []
    sources = [baseline] if candidate is None else [baseline, candidate]
    names = (baseline_name, candidate_name)
    pairs = find_pairs(sources, names, reading, common=common, warnings=warnings)
    if len(pairs) > _MOST_METRICS:
        raise InputError(
            f"There are over {_MOST_METRICS:,} metrics, the limit. Pick with --metric."
        )
    _check_slices(pairs, slices)
    findings = []
    for pair in pairs:
        paired = Paired(pair, common=common)
        scores = paired.scores(scale_of(pair, range, lower_is_better, tolerance, warnings))
        finding = _decide(pair[0].name, scores, tolerance, (alpha, alpha / len(pairs)))
        _add_evidence(finding, paired, scores, slices)
        warnings += cautions(paired, common=common)
        findings.append(finding)
    verdict = overall(finding.verdict for finding in findings)
    report = Report(
        command="compare",
        verdict=verdict,
        alpha=alpha,
        summary=overall_summary(verdict, findings),
        warnings=list(dict.fromkeys(warnings)),
        findings=findings,
        models={
            role: {"name": each.model or each.source, "source": each.source, "format": each.format}
            for role, each in zip(("baseline", "candidate"), pairs[0], strict=True)
        },
        settings={"common_items_only": common},
    )
    return delivered(report, None if out is None else Path(out))


def _decide(
    name: str, scores: Scores, tolerance: float | None, alphas: tuple[float, float]
) -> Finding:
    scale = scores.scale
    width = scale.largest_change
    allowed = resolve_tolerance(scale.tolerance if tolerance is None else tolerance, width)
    tails = alphas[::-1] if scale.lower_is_better else alphas

    def interval(least: Floats, most: Floats) -> tuple[float, float] | None:
        if math.isfinite(width):
            return gaffke_interval(least, most, (-width, width), tails)
        return t_interval(least, tails) if np.isfinite([least, most]).all() else None

    def verdict(ends: tuple[float, float] | None) -> Verdict:
        if ends is None:
            return "undecided"
        least_gain, most_gain = (-ends[1], -ends[0]) if scale.lower_is_better else ends
        return "fail" if most_gain < -allowed else "pass" if least_gain > -allowed else "undecided"

    found = interval(*scores.change_bounds)
    complete = scores.change_bounds[0][~scores.has_error]
    finding = paired_finding(
        name,
        scores,
        verdict=verdict(found),
        interval=found,
        tolerance=allowed,
        alphas=alphas,
        verdict_without_errors=verdict(
            interval(complete, complete) if scores.has_error.any() else found
        ),
    )
    method = "Gaffke's bound" if math.isfinite(width) else "Student's t"
    finding.guarantee = Guarantee(
        kind="large-sample",
        method=f"{method} on paired differences",
        assumes=[LIKE_THE_SUITE, _ONE_LOOK],
    )
    return finding


def _check_slices(pairs: Sequence[Pair], names: Sequence[str]) -> None:
    known = {
        plain_name(column): column for pair in pairs for each in pair for column in each.columns
    }
    for name in names:
        if plain_name(name) not in known:
            raise InputError(
                f"There is no column {name!r} to slice by. {suggest(name, known.values())}"
            )


def _add_evidence(finding: Finding, paired: Paired, scores: Scores, slices: Sequence[str]) -> None:
    available = {k: v for side in paired.sides.values() for k, v in side.results.columns.items()}
    if slices:
        names = [name for name in available if plain_name(name) in map(plain_name, slices)]
    else:
        # A look at the first rows spares converting columns that have too many values anyway.
        names = [
            n
            for n, cells in available.items()
            if len(set(map(cell_text, cells[:500]))) <= MOST_SLICES
        ]
    cells = {name: list(map(cell_text, paired.cells(name) or ())) for name in names}
    finding.slices = slices_of(scores, cells, chosen=bool(slices))
    finding.examples = examples_of(scores, paired.example)
    finding.notes += paired.notes
    if paired.left_out:
        finding.details["rows left out"] = paired.left_out
        finding.notes.append(f"{counted(paired.left_out, 'missing or errored row')} left out.")
