"""The headline and the table of findings, which every format shows."""

from collections.abc import Callable
from typing import Any

from assay.core.report import Finding, Report, SuspectGroup
from assay.core.text import counted, figure

_SIDES = ("Baseline", "Candidate")
TEXT_COLUMNS = ("Check", "Model", "Verdict", "Cause")


def number(value: float | None, *, signed: bool = False) -> str:
    return "" if value is None else figure(value, signed=signed)


def span(finding: Finding) -> str:
    signed = finding.tolerance is not None
    return " to ".join(figure(end, signed=signed) for end in finding.interval or ())


def level(finding: Finding) -> str:
    return "" if finding.level is None else f"{100 * finding.level:.4g}%"


def detail(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def outcome(report: Report) -> str | None:
    """The verdict, or what retraining showed where that is the same for every finding."""
    causes = {finding.cause for finding in report.findings}
    return report.verdict or (causes.pop() if len(causes) == 1 else None)


def tone(word: str | None) -> str:
    """Which of the verdicts' colours a verdict or a cause is shown in."""
    causes = {"confirmed": "pass", "not these rows": "fail", "unconfirmed": "neutral"}
    return causes.get(word or "unconfirmed", word or "")


def cell(value: int | float | str | None) -> str:
    return number(value) if value is None or isinstance(value, float) else str(value)


def group_title(group: SuspectGroup) -> str:
    if not group.alike:
        return counted(group.size, "other row")
    words = f" that share the words {', '.join(group.shared_words)}" if group.shared_words else ""
    return counted(group.size, "row", "similar rows") + words


def headline(report: Report) -> str:
    return (outcome(report) or report.command.replace("-", " ")).upper()


def model_settings(facts: dict[str, Any]) -> str:
    """How a model was run, without its name."""
    shown = ("precision", "quantization", "device", "image_attention")
    return ", ".join(str(facts[name]) for name in shown if name in facts)


def tabled(report: Report) -> list[Finding]:
    """The findings that the table has a line for. Accounts of training have none."""
    if report.command == "judge rank":
        return [finding for finding in report.findings if finding.value is not None]
    if report.command.startswith(("explain ", "scan ")):
        figures = ("items", "value", "cause", "change")
        return [x for x in report.findings if any(getattr(x, y) is not None for y in figures)]
    if report.command not in ("train", "repair"):
        return report.findings
    return [finding for finding in report.findings if finding.items is not None]


def overview(report: Report) -> dict[str, list[str]]:
    """Columns by their titles, leaving out those that no finding fills."""
    levels = {level(finding) for finding in report.findings if finding.interval}
    before, after = ("Reference", "Repaired") if report.command == "repair" else _SIDES
    columns: dict[str, Callable[[Finding], str]] = {
        "Model" if report.command == "judge rank" else "Check": lambda finding: finding.name,
        "Verdict": lambda finding: finding.verdict or "",
        "Cause": lambda finding: finding.cause or "",
        "Suspects": lambda finding: detail(finding.details["suspects"]) if finding.cause else "",
        before: lambda finding: number(finding.baseline),
        after: lambda finding: number(finding.candidate),
        "Change": lambda finding: number(finding.change, signed=True),
        "Value": lambda finding: number(finding.value),
        f"{levels.pop()} interval" if len(levels) == 1 and any(levels) else "Interval": span,
        "Tolerance": lambda finding: "" if finding.tolerance is None else f"{finding.tolerance:g}",
        "Items": lambda finding: "" if finding.items is None else f"{finding.items:,}",
        "Errors": lambda finding: f"{finding.errors:,}" if finding.errors else "",
    }
    filled = {title: list(map(fill, tabled(report))) for title, fill in columns.items()}
    return {title: cells for title, cells in filled.items() if any(cells)}


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")


def guarantee_lines(report: Report) -> list[str]:
    """What the findings promise, then each assumption once."""
    guarantees = [finding.guarantee for finding in report.findings if finding.guarantee]
    holders: dict[str, list[str]] = {}
    for finding in report.findings:
        if own := finding.guarantee:
            kind = f"{own.kind} ({own.method})" if own.method else own.kind
            holders.setdefault(kind, []).append(finding.name)
    lines = [
        f"Guarantee{f' for {_first_few(names)}' if len(holders) > 1 else ''}: {kind}."
        for kind, names in holders.items()
    ]
    if report.alpha is not None and any(each.verdict and each.level for each in report.findings):
        deciding = [each.guarantee for each in report.findings if each.verdict and each.guarantee]
        exact = all(each.kind == "finite-sample" for each in deciding)
        lines.append(
            f"A wrong pass and a wrong fail each have a chance of at most "
            f"{'' if exact else 'about '}{100 * report.alpha:.3g}%."
        )
    if report.alpha is not None and any(each.alarm_at is not None for each in report.findings):
        lines.append(
            f"The chance of ever raising a false alarm is at most {100 * report.alpha:.3g}%."
        )
    return list(dict.fromkeys([*lines, *(line for each in guarantees for line in each.assumes)]))
