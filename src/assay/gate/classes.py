"""A classifier's accuracy by class. A class can fail the check, and none needs to pass."""

from assay.checks.classifying.scorers import AccuracyCheck
from assay.core.report import Figures, Finding
from assay.core.text import counted, shorten
from assay.gate.config import RunConfig
from assay.gate.scores import Scores
from assay.gate.store import ScoredRow
from assay.gate.tally import Tally
from assay.stats.paired import PairedTest

_SHOWN = 30


def add_classes(finding: Finding, tally: Tally, config: RunConfig) -> None:
    """The classes share one check's part of alpha, which `RunConfig.check_count` sets aside."""
    plan, check = tally.plan, tally.plan.check
    if not isinstance(check, AccuracyCheck) or not tally.rows:
        return
    by_class: dict[str, list[ScoredRow]] = {}
    for row in tally.rows:
        by_class.setdefault(check.classes[check.items[row.position].answers[0]], []).append(row)
    count, lines, failed = len(set(check.classes.values())), [], []
    for name, rows in by_class.items():
        scores = Scores.of(rows, tally.roles, check.scale)
        means = [scores.mean(each) for each in scores.by_role.values()]
        if tally.test is None:
            lines.append((means[0] or 0, [shorten(name), len(rows), *means]))
            continue
        test = PairedTest(plan.tolerance, config.alpha, checks=config.check_count * count)
        for least, most in zip(*scores.change_bounds, strict=True):
            test.update_change(float(least), float(most))
        failed += [name] * (test.verdict == "fail")
        cells = [shorten(name), len(rows), *means, scores.change, test.verdict]
        lines.append(((scores.change or 0) - 2 * (test.verdict == "fail"), cells))
    lines.sort(key=lambda each: each[0])
    titles = [
        "Class",
        "Rows",
        *map(str.capitalize, tally.roles),
        *["Change", "Verdict"] * bool(tally.test),
    ]
    caption = f"The worst {_SHOWN} of {len(lines):,}. " * (len(lines) > _SHOWN)
    caption += "A pass does not need each class to pass." * bool(tally.test)
    rows_shown = [cells for _, cells in lines[:_SHOWN]]
    finding.tables.append(
        Figures(title="By class", columns=titles, rows=rows_shown, caption=caption)
    )
    if failed:
        names = shorten(", ".join(map(repr, sorted(failed))), 200)
        told = f"{counted(len(failed), 'class', 'classes')} fell beyond the tolerance: {names}."
        whole = "" if finding.verdict == "fail" else " Over all classes:"
        finding.summary, finding.verdict = f"{told}{whole} {finding.summary}", "fail"
