"""`certify distribution`, as a Python function."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from assay.certificates.distribution import findings as wording
from assay.certificates.distribution.identity import plan
from assay.certificates.distribution.messages import MAX_QUERIES, Silent
from assay.certificates.distribution.process import command_words, started
from assay.certificates.distribution.properties import quantiles_needed
from assay.certificates.distribution.prover import prove
from assay.certificates.distribution.reading import Domain, Reader, Source
from assay.certificates.distribution.sampling import Sampler, draw_samples
from assay.certificates.distribution.settings import Settings
from assay.certificates.distribution.tree import Integers, Rejected
from assay.certificates.distribution.verifier import verify
from assay.core.errors import InputError
from assay.core.files import writing
from assay.core.functions import function_name, load_function
from assay.core.report import Finding, Report
from assay.core.verdict import overall
from assay.data.numbers import DecimalMark
from assay.render.output import claimed, delivered

Predicate = Callable[[dict[Any, float]], bool]


def certify_distribution(
    samples: Source | Sampler,
    *,
    claim: Source | None = None,
    prover: str | Sequence[str] | None = None,
    domain: int | Source | None = None,
    other: str | None = None,
    epsilon: float = 0.1,
    alpha: float = 0.05,
    at_least: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    min_probability: float | None = None,
    predicate: str | Predicate | None = None,
    population: bool = False,
    timeout: float = 120.0,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    out: str | Path | None = None,
) -> Report:
    """Check an untrusted claim about a distribution on N elements, with about √N / ε² samples.

    A prover in another process commits to its claim with a hash tree, and opens it at the samples
    and at random quantiles. The first finding is the `claim`. If it passes, `distance` (from
    uniform), `entropy`, `support` and any `predicate` follow.

    Args:
        samples: Your own independent samples: a file, the elements, their counts, or a function
            (or its `FILE.py:NAME`) that draws a given number.
        claim: Elements and their weights, as a file or a mapping, for a prover on this machine.
        prover: Or the command that starts a prover, such as one behind `ssh`. No shell runs it.
        domain: N, for the whole numbers below it, or the elements. Default: the claim's.
        other: An element that stands for all that are outside the domain.
        epsilon: A claim further than this from the truth, in total variation, is rejected.
        alpha: The greatest chance of each kind of wrong verdict.
        at_least: Limits to decide, such as `{"entropy": 8}`.
        at_most: Likewise.
        min_probability: Your promise that no element is rarer, which bounds `support` from above.
        predicate: A function (or its `FILE.py:NAME`) from a mapping of every element to its
            claimed probability, to true or false. The whole claim is opened for it.
        population: `samples` is the whole population, to be drawn from with replacement.
        timeout: Seconds to wait for each of the prover's two messages.
        seed: Fixes the verifier's coins, for tests. A prover that knows it can cheat.
        columns: The column for `element` or `weight`.
        encoding: The files' text encoding, where it is not Unicode.
        decimal: The weights' decimal mark, where it is ambiguous.
        out: A folder for the report.

    Raises:
        InputError: Something given cannot be used, or the samples are too few.

    Reference:
        Herman and Rothblum, How to Verify Any (Reasonable) Distribution Property,
        arXiv:2409.06594. The identity test, the bounds and the encodings are not the paper's, and
        its succinct argument for arbitrary properties is not built.
    """
    settings = Settings.parse(
        {
            "epsilon": epsilon,
            "alpha": alpha,
            "at_least": at_least or {},
            "at_most": at_most or {},
            "min_probability": min_probability,
            "population": population,
            "timeout": timeout,
            "seed": seed,
        },
        "The arguments",
    )
    if (claim is None) == (prover is None):
        raise InputError("Give either a --claim, or the command of a --prover who holds one.")
    reader = Reader(columns or {}, encoding, decimal)
    elements, masses = _read_claim(claim, domain, other, reader)
    decide = load_function(predicate) if isinstance(predicate, str) else predicate
    test = plan(elements.size, settings.epsilon, settings.identity_alpha)
    band = None if decide else settings.band
    queries = test.rounds * test.draws + (
        quantiles_needed(band, settings.band_alpha) if band else 0
    )
    if queries > MAX_QUERIES:
        raise InputError(
            f"The test would take {queries:,} draws, and the limit is {MAX_QUERIES:,}. "
            "Raise --epsilon."
        )
    rng = np.random.default_rng(settings.seed)
    folder = claimed(out)
    drawn = draw_samples(samples, test.samples, elements, reader, settings, rng)
    with ExitStack() as stack:
        words = command_words(prover or "") if masses is None else _local(masses, elements, stack)
        pipes = stack.enter_context(started(words, settings.timeout))
        try:
            heard = verify(
                pipes, test, elements.fingerprint, drawn, rng, alpha=settings.band_alpha, band=band
            )
            findings = [wording.claim_finding(heard, test, settings)]
        except Rejected as error:
            findings = [wording.unheard("fail", str(error))]
        except Silent as error:
            findings = [wording.unheard("undecided", str(error))]
    if findings[0].verdict == "pass":
        findings += wording.property_findings(heard, settings)
        if decide is not None and heard.masses is not None:
            holds = _holds(decide, elements, heard.masses)
            findings.append(wording.predicate_finding(function_name(decide), holds, settings))
    if settings.seed is not None:
        reader.notes.append("--seed fixed the verifier's coins. A prover that knew it could cheat.")
    report = Report(
        command="certify distribution",
        verdict=overall(finding.verdict for finding in findings),
        alpha=settings.alpha,
        summary=_summary(findings),
        findings=findings,
        warnings=list(dict.fromkeys(reader.notes)),
        settings=settings.model_dump(exclude={"alpha"}, exclude_none=True),
    )
    return delivered(report, folder)


def serve_claim(
    claim: Source, domain: int | Source | None, other: str | None, reader: Reader
) -> None:
    """Be the prover, on standard input and output."""
    elements, masses = _read_claim(claim, domain, other, reader)
    assert masses is not None
    prove(masses, elements.fingerprint, sys.stdin.buffer, sys.stdout.buffer)


def _read_claim(
    claim: Source | None, domain: int | Source | None, other: str | None, reader: Reader
) -> tuple[Domain, Integers | None]:
    weights = None if claim is None else reader.weights(claim, "claim")
    if (given := weights if domain is None else domain) is None:
        raise InputError("Give the --domain: its size, or a file that lists its elements.")
    elements = Domain.of(given, other, reader)
    return elements, None if weights is None else elements.masses(weights)


def _local(masses: Integers, domain: Domain, stack: ExitStack) -> list[str]:
    """The command of a prover on this machine."""
    with writing("a temporary folder"):
        path = Path(stack.enter_context(TemporaryDirectory()), "masses")
        masses.tofile(path)
    return [sys.executable, "-P", "-m", prove.__module__, str(path), domain.fingerprint.hex()]


def _holds(predicate: Predicate, domain: Domain, masses: Integers) -> bool:
    chances = (masses / masses.sum()).tolist()
    name = function_name(predicate)
    try:
        holds = predicate(dict(zip(domain.names or range(domain.size), chances, strict=True)))
    except Exception as error:
        raise InputError(f"{name} raised {type(error).__name__}: {error}. Fix it.") from error
    if not isinstance(holds, bool | np.bool_):
        raise InputError(f"{name} returned a {type(holds).__name__}. Return true or false.")
    return bool(holds)


def _summary(findings: list[Finding]) -> str:
    worst = overall(finding.verdict for finding in findings)
    return " ".join(finding.summary for finding in findings if finding.verdict == worst)
