"""A report for the terminal. Everything goes through `Text`, so nothing is read as markup."""

from io import StringIO
from itertools import groupby
from textwrap import wrap

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from assay.core.report import Figures, Finding, Report
from assay.core.text import printable
from assay.render.overview import (
    TEXT_COLUMNS,
    cell,
    group_title,
    guarantee_lines,
    headline,
    model_settings,
    outcome,
    overview,
    tabled,
    tone,
)

COLOURS = {"pass": "green", "fail": "red", "undecided": "yellow"}
_WITH_TABLES = (
    *("audit", "profile", "judge rank", "certify", "privacy", "scan inputs", "scan phrases"),
    *(f"explain {x}" for x in ("layers", "heads", "features", "scale", "relations", "gap")),
)
_EXAMPLES_SHOWN = 2
_SUSPECTS_SHOWN = 3


def literal(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def to_text(report: Report) -> str:
    page = StringIO()
    print_report(report, Console(file=page, width=110, color_system=None))
    return "".join(line.rstrip() + "\n" for line in page.getvalue().splitlines())


def to_listing(report: Report) -> str:
    """Findings that describe things, under a heading for each kind."""
    lines = []
    for kind, findings in groupby(report.findings, lambda finding: finding.details["kind"]):
        lines.append(f"\n{str(kind).capitalize()}s")
        for finding in findings:
            entries = [(f"  {finding.name:<13} ", finding.summary)]
            entries += [(" " * 16 + "- ", note) for note in finding.notes]
            for lead, text in entries:
                lines += wrap(
                    text or "-", 100, initial_indent=lead, subsequent_indent=" " * len(lead)
                )
    return printable("\n".join(lines).strip() + "\n")


def print_report(report: Report, console: Console) -> None:
    for role, facts in report.models.items():
        settings = model_settings(facts)
        name = literal(str(facts.get("name", "")))
        console.print(literal(f"{role:<9}", "dim"), name, literal(settings, "dim"), soft_wrap=True)
    console.print(_table(report, console.width) if tabled(report) else "")
    for finding in report.findings:
        console.print(literal(f"{finding.name}:", "bold"), literal(finding.summary))
        for note in [*finding.notes, *_suspects(finding), *_changed_answers(finding)]:
            console.print(_bullet(note))
        for figures in finding.tables if _shows_tables(report) else ():
            console.print(_figures(figures))
    if promised := guarantee_lines(report):
        console.print()
        console.print(literal(" ".join(promised), "dim"))
    for warning in report.warnings:
        console.print(Text("Warning:", "bold yellow"), literal(warning))
    console.print()
    style = f"bold {COLOURS.get(tone(outcome(report)), '')}"
    console.print(literal(f"{headline(report)}:", style), literal(report.summary))


def _shows_tables(report: Report) -> bool:
    return report.command.startswith(_WITH_TABLES) or "recipe" in report.settings


def _table(report: Report, width: int) -> Table:
    columns = overview(report)
    # In a narrow terminal, drop what the sentences below repeat rather than break numbers.
    for spare in ("Tolerance", "Errors", "Items"):
        if (
            sum(min(max(map(len, [title, *cells])), 40) + 2 for title, cells in columns.items())
            > width
        ):
            columns.pop(spare, None)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    for position, title in enumerate(columns):
        is_text = title in TEXT_COLUMNS
        table.add_column(
            title, justify="left" if is_text else "right", no_wrap=position > 0, overflow="fold"
        )
    for cells in zip(*columns.values(), strict=True):
        coloured = (literal(each, COLOURS.get(tone(each), "")) for each in cells[1:])
        table.add_row(literal(cells[0]), *coloured)
    return table


def _figures(figures: Figures) -> RenderableType:
    table = Table(box=None, header_style="dim", pad_edge=False)
    for position, title in enumerate(figures.columns):
        table.add_column(literal(title), justify="right" if position else "left", overflow="fold")
    for row in figures.rows:
        table.add_row(*(literal(cell(value)) for value in row))
    return Padding(table, (0, 0, 1, 4), expand=False)


def _bullet(text: str) -> RenderableType:
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    grid.add_row("-", literal(text))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def _brief(text: str, limit: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def _suspects(finding: Finding) -> list[str]:
    return [
        f"{group_title(group)}:"
        + "".join(
            f'\n  {each.place}: {_brief(each.prompt, 44)} → "{_brief(each.reply, 44)}"'
            for each in group.suspects[:_SUSPECTS_SHOWN]
        )
        for group in finding.groups[:_SUSPECTS_SHOWN]
    ]


def _changed_answers(finding: Finding) -> list[str]:
    worse = [each for each in finding.examples if each.kind == "worse" and each.prompt]
    return [
        f"Now worse: {_brief(example.prompt, 100)} "
        + " → ".join(f'"{_brief(answer.text, 70)}"' for answer in example.answers.values())
        for example in worse[:_EXAMPLES_SHOWN]
        if (finding.verdict == "fail" or finding.cause)
        and any(answer.text for answer in example.answers.values())
    ]
