"""`privacy budget`, as a Python function."""

from collections.abc import Mapping
from pathlib import Path

from assay.core.errors import InputError
from assay.core.report import Report
from assay.core.text import counted, figure
from assay.data.numbers import DecimalMark
from assay.data.reader import TableSource
from assay.data.results.base import Reading
from assay.models.accounting import check_budget, composition_finding, rounded_up
from assay.privacy.budget.canaries import lower_bound_finding, read_canaries
from assay.privacy.budget.findings import Training, estimate_findings, noise_findings
from assay.render.output import claimed, delivered
from assay.stats.arguments import check_alpha

_LARGE_DELTA = 0.001


def privacy_budget(
    *,
    steps: int,
    rate: float,
    noise: float | None = None,
    delta: float,
    epsilon: float | None = None,
    canaries: TableSource | None = None,
    independent: bool = False,
    lower_is_member: bool = False,
    alpha: float = 0.05,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    out: str | Path | None = None,
) -> Report:
    """Bound the epsilon of DP-SGD, and estimate what its final model alone leaks.

    The finding `composition` is the guarantee. `last-iterate` is an estimate, and never one. The
    report has a verdict only when canaries refute the guarantee, and then it is `fail`.

    Args:
        steps: The number of noisy updates.
        rate: The chance that a step draws a given record.
        noise: The noise's standard deviation over the clipping norm. Default: what `epsilon` needs.
        delta: The delta at which epsilon is given.
        epsilon: A target to find the noise for.
        canaries: A file or rows with `score` and `member`, for a lower bound on epsilon.
        independent: Each canary's score is from a training run of its own. By default they are
            from one run, which took each canary by a fair coin.
        lower_is_member: Low scores suggest membership. A column named `loss` implies this.
        alpha: The greatest chance that the lower bound is above the true epsilon.
        columns: The column for a role, such as `{"member": "Seen"}`.
        encoding: The file's text encoding, where it is not Unicode.
        decimal: The scores' decimal mark, where it is ambiguous.
        out: A folder for the report.

    Raises:
        InputError: Something given cannot be used.
    """
    check_budget(steps, rate, delta, noise, epsilon)
    check_alpha(alpha)
    training = Training(int(steps), float(rate), float(delta))
    scored = None
    if canaries is not None:
        if noise is None:
            raise InputError("Canaries test a run that was made. Give its noise, with --noise.")
        reading = Reading(columns=columns or {}, encoding=encoding, decimal=decimal)
        scored = read_canaries(
            canaries, reading, independent=independent, lower_is_member=lower_is_member
        )
    elif independent or lower_is_member or columns:
        raise InputError("Those options describe a file of canaries. Name it with --canaries.")
    folder = claimed(out)
    targets = [] if epsilon is None else noise_findings(training, epsilon)
    noise = float(noise or targets[0].value or 0)
    last, worst = estimate_findings(training, noise)
    composition = composition_finding(training.steps, training.rate, noise, training.delta)
    assert composition.value is not None
    assert last.value is not None
    report = Report(
        command="privacy budget",
        summary=f"With noise {noise:g}, epsilon is at most {rounded_up(composition.value)} at "
        f"delta {delta:g} after {counted(training.steps, 'step')}. For the final model alone the "
        f"estimate is {figure(last.value)}, which is no guarantee.",
        findings=[composition, last, worst, *targets],
        settings={**vars(training), "noise": noise},
    )
    if delta > _LARGE_DELTA:
        report.warnings.append(
            f"A delta of {delta:g} allows that share of the records to be published whole. Pick "
            "one well below one over their number."
        )
    if epsilon is not None and composition.value > epsilon:
        report.warnings.append(f"Noise {noise:g} does not guarantee the target of {epsilon:g}.")
    if scored is not None:
        report.alpha = alpha
        report.warnings += scored.notes
        report.findings.append(lower_bound_finding(scored, delta, alpha))
        _confront(report, composition.value, last.value)
    return delivered(report, folder)


def _confront(report: Report, bound: float, estimate: float) -> None:
    shown = report.findings[-1].value or 0.0
    if shown > bound:
        report.verdict = "fail"
        report.summary = (
            f"The canaries show an epsilon of at least {figure(shown)}, and these settings allow "
            f"at most {rounded_up(bound)}. The run was not as private as they say: check its "
            "clipping, noise and sampling, and that chance alone picked the members."
        )
        return
    report.summary += f" The canaries show at least {figure(shown)}."
    if shown > estimate:
        report.warnings.append(
            "The canaries leak more than the last-iterate estimate, so it does not describe this "
            "run. Rely on composition alone."
        )
