"""`privacy counts`, as a Python function."""

import logging
from collections.abc import Sequence
from pathlib import Path
from random import Random, SystemRandom
from typing import get_args

from assay.core.errors import InputError, suggest
from assay.core.files import write_text
from assay.core.report import Report
from assay.core.text import counted, shorten
from assay.data.numbers import DecimalMark
from assay.data.reader import TableSource, read_table
from assay.privacy.counts.findings import counts_csv, counts_finding, error_finding
from assay.privacy.counts.records import Mending, true_counts
from assay.privacy.counts.rules import read_rules
from assay.render.output import claimed, delivered
from assay.stats.posets.noise import PosetNoise
from assay.stats.secure import NOT_SECURE

COUNTS_FILE = "counts.csv"
_LEAST_EPSILON, _MOST_EPSILON = 1e-6, 100
_MENDED = {
    "drop": "was left out",
    "fill": "was taken to meet all that its answers imply",
    "clear": "was taken not to meet the conditions that lacked support",
}


def privacy_counts(
    table: TableSource,
    *,
    epsilon: float,
    rules: str | Path | None = None,
    rule: Sequence[str] = (),
    broken: Mending = "refuse",
    dry_run: bool = False,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    out: str | Path | None = None,
    generator: Random | None = None,
) -> Report:
    """Release how many rows meet each condition, with pure differential privacy.

    Rules between the conditions, such as a survey's skip logic, lessen the noise. The report and
    `out` depend on the rows only through the noisy counts. Errors and log messages are for the
    table's owner: they can quote a row, and are not private.

    Args:
        table: A file or rows, one for each person.
        epsilon: What this release spends. Releases from the same people add up.
        rules: A text file of lines such as `smokes daily -> smokes`, or a table with the columns
            `if` and `then`. Every condition in it is counted.
        rule: Such lines, given directly.
        broken: What to do with a row that breaks a rule or cannot be read: `refuse` the table,
            `drop` the row, `fill` in what its answers imply, or `clear` those that lack support.
        dry_run: Check the table and give the expected error, but release nothing.
        encoding: The table's text encoding, where it is not Unicode.
        decimal: Its decimal mark, where that is ambiguous.
        out: A folder for `counts.csv` and the report.
        generator: For tests only. A seeded generator gives no privacy.

    Raises:
        InputError: Something given cannot be used, or the noise cannot be drawn exactly.
    """
    if not _LEAST_EPSILON <= epsilon <= _MOST_EPSILON:
        raise InputError(
            f"epsilon must be from {_LEAST_EPSILON:g} to {_MOST_EPSILON}, got {epsilon!r}. Try 1."
        )
    if broken not in get_args(Mending):
        raise InputError(f"broken cannot be {broken!r}. {suggest(broken, get_args(Mending))}")
    order = read_rules(rules, [rule] if isinstance(rule, str) else rule)
    rows = read_table(table, {each.key for each in order.conditions}, encoding=encoding)
    exact = true_counts(rows, order, broken, decimal)
    names = [each.name for each in order.conditions]
    folder = claimed(out, COUNTS_FILE)
    noise = PosetNoise(order.below)
    forecast = noise.forecast()
    error = error_finding(forecast, epsilon)
    report = Report(
        command="privacy counts",
        findings=[error],
        settings={"epsilon": epsilon, "broken": broken},
    )
    if dry_run:
        report.summary = f"Nothing was released. A count would be off by about {error.value:,.1f}."
        unmet = [shorten(name) for name, count in zip(names, exact, strict=False) if not count]
        for note in [*rows.notes, *(f"No row meets {name!r}. Is it misspelt?" for name in unmet)]:
            logging.getLogger(__name__).warning("Not private: %s", note)
    else:
        random = generator or SystemRandom()
        # In whole numbers, so that no trace of a true count stays in a sum's last bits.
        draws = zip(exact.tolist(), noise.draw(epsilon, random).tolist(), strict=True)
        released = [count + round(drawn) for count, drawn in draws]
        report.findings.insert(0, counts_finding(names, released, forecast, epsilon))
        report.summary = (
            f"Released {counted(len(names), 'count')} at epsilon {epsilon:g}, each off by about "
            f"{error.value:,.1f}. Another release from the same people spends its epsilon again."
        )
        if broken != "refuse":
            report.findings[0].notes.append(
                f"Any row that broke a rule {_MENDED[broken]}. How many did is private."
            )
        if not isinstance(random, SystemRandom):
            report.findings[0].guarantee = None
            report.warnings.append(NOT_SECURE)
        if folder is not None:
            write_text(folder / COUNTS_FILE, counts_csv(report.findings[0]))
    return delivered(report, folder)
