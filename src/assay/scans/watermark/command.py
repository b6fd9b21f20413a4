"""`scan watermark`, as a Python function."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Unpack

from pydantic import Field

from assay.core.errors import InputError
from assay.core.options import Options
from assay.core.progress import Progress
from assay.core.report import Finding, Guarantee, Report
from assay.gate.asking import AnySettings, Asker
from assay.gate.panel import passing_panel
from assay.models.requests import Generate
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import claimed, delivered
from assay.scans.watermark import others, red_green
from assay.scans.watermark.sampling import NoFigure, Sampler, story
from assay.stats.watermarks import NATURAL_SPREAD

Family = Literal["red-green", "fixed-sampling", "cache"]
_GUARANTEES = {
    "red-green": Guarantee(
        kind="large-sample",
        method="simulation",
        assumes=[f"A model's own taste in digits is under {NATURAL_SPREAD} nats, or is smooth."],
    ),
    "fixed-sampling": Guarantee(
        kind="large-sample",
        method="a binomial test",
        assumes=["Left to itself, a model ends a story otherwise at least half of the time."],
    ),
    "cache": Guarantee(kind="finite-sample", method="Fisher's exact test"),
}


class _Plan(Options):
    family: list[Family]
    samples: int = Field(ge=4, le=10_000)
    clear_queries: int = Field(ge=0, le=10_000)
    clear_seconds: float = Field(ge=0, le=86_400)
    alpha: float = Field(ge=0.003, lt=1)
    seed: int

    def queries(self, *, prefill: bool) -> list[tuple[int, Generate]]:
        """The most that can be sent, by kind of request."""
        choice = others.CACHED[0].request(0, prefill=prefill)
        cells = len(red_green.PREFIXES) * len(red_green.CONTEXTS) * self.samples
        trials = len(others.CACHED) * self.samples
        kinds = {
            "red-green": [
                (red_green.PILOT + cells * (len(red_green.LISTS) + red_green.WIDEST), choice)
            ],
            "fixed-sampling": [(others.STORIES_A_SAMPLE * self.samples, story(0))],
            "cache": [
                (others.CACHE_PILOT + 2 * trials, choice),
                (trials * self.clear_queries, story(0)),
            ],
        }
        return [each for name in self.family for each in kinds[name]]


def scan_watermark(
    model: ModelLike,
    *,
    family: Family | Sequence[Family] = (),
    samples: int = 100,
    clear_queries: int = 4,
    clear_seconds: float = 0,
    alpha: float = 0.05,
    dry_run: bool = False,
    seed: int = 0,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[AnySettings],
) -> Report:
    """Test whether a model's text is watermarked, from samples alone.

    Each family has a finding. Its `value` is the p-value, and `details["detected"]` says `yes` or
    `no`. Neither is there where the replies allow no test.

    Args:
        model: Any model that writes.
        family: The kinds of watermark to test for. Default: all three.
        samples: Replies to each prompt of the red-green test. The other tests scale with it.
        clear_queries: How many other queries empty a watermark's cache of contexts.
        clear_seconds: How long that takes besides.
        alpha: The chance of a false alarm, over all the families.
        dry_run: Only say what it would cost.
        seed: Seeds the samples.
        out: A folder for the report.
        progress: Called now and then with a `Finding` for the work in hand.
        settings: How to run the model, such as `concurrency`.

    Raises:
        InputError: Something given cannot be used, or no test could be made.
        RunError: The scan broke.
    """
    names = [family] if isinstance(family, str) else list(dict.fromkeys(family or _GUARANTEES))
    clearing = {"clear_queries": clear_queries, "clear_seconds": clear_seconds}
    given = {"family": names, "samples": samples, "alpha": alpha, "seed": seed, **clearing}
    plan, spec = _Plan.parse(given, "The arguments"), ModelSpec.of(model, "model", dict(settings))
    with passing_panel({}, cache=False, connect=not dry_run) as panel:
        asker = Asker(panel, progress)
        asker.require(spec, "generate", "write replies", "Give a language model.")
        sampler, folder = Sampler(asker, spec, seed), claimed(out)
        found = [_cost(plan, sampler)]
        summary = found[0].summary
        if not dry_run:
            logging.getLogger(__name__).info(summary)
            found = [_test(name, plan, sampler) for name in plan.family]
            summary = f"{_outcome(found)} It took {sampler.queries:,} queries."
        report = Report(
            command="scan watermark",
            alpha=alpha,
            summary=summary,
            warnings=panel.warnings(),
            findings=found,
            models={"model": asker.facts(spec)},
            settings={"samples": samples, "seed": seed},
        )
    if spec.kind == "local":
        report.warnings.append(
            "assay samples a local model itself, so only a watermark that its weights have learnt "
            "can show. To test a service, scan its endpoint."
        )
    return delivered(report, folder)


def _cost(plan: _Plan, sampler: Sampler) -> Finding:
    kinds = plan.queries(prefill=sampler.prefill)
    queries = sum(count for count, _ in kinds)
    read = sum(count * sampler.model.count_tokens(request) for count, request in kinds)
    written = sum(count * request.max_tokens for count, request in kinds)
    pause = len(others.CACHED) * plan.samples * plan.clear_seconds * ("cache" in plan.family)
    return Finding(
        name="cost",
        summary=f"The scan sends up to {queries:,} queries, of about {read:,} tokens in all, and "
        f"gets up to {written:,} tokens back."
        + f" It also waits for {math.ceil(pause / 60):,} min."
        * (pause > 0),
        details={"queries": queries, "tokens read": read, "tokens written": written},
    )


def _test(name: str, plan: _Plan, sampler: Sampler) -> Finding:
    alpha, before = plan.alpha / len(plan.family), sampler.errors
    try:
        if name == "cache":
            chance, found = others.cache(
                sampler, plan.samples, plan.clear_queries, plan.clear_seconds
            )
        else:
            test = red_green.test if name == "red-green" else others.fixed_sampling
            chance, found = test(sampler, plan.samples, alpha)
    except NoFigure as reason:
        return Finding(name=name, summary=f"No figure: {reason}.", errors=sampler.errors - before)
    detected, found.errors = chance <= alpha, sampler.errors - before
    found.value, found.guarantee = chance, _GUARANTEES[name]
    found.details["detected"] = "yes" if detected else "no"
    found.summary = (
        f"{'Detected' if detected else 'Not detected'} (p = {chance:.2g}). {found.summary}"
    )
    return found


def _outcome(found: Sequence[Finding]) -> str:
    tested = [each for each in found if each.value is not None]
    if not tested:
        raise InputError(" ".join(f"{each.name}: {each.summary}" for each in found))
    if marked := [each.name for each in tested if each.details["detected"] == "yes"]:
        return f"A watermark was detected: {', '.join(marked)}."
    return (
        f"No watermark was detected by the tests for {', '.join(each.name for each in tested)}. "
        "That does not show that there is none."
    )
