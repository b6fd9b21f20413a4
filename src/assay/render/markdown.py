"""A report for a pull request."""

import re

from assay.core.report import Finding, Report
from assay.core.text import printable, shorten
from assay.render.overview import cell, group_title, guarantee_lines, headline, overview

_MARKS = {"pass": "✅", "fail": "❌", "undecided": "❔"}
_EXAMPLES_SHOWN = 5
_LONGEST_COMMENT = 60_000


def _text(text: str) -> str:
    """One line in which nothing is markup, a link or a mention."""
    line = re.sub(r"([\\`*_\[\]|~$#!])", r"\\\1", " ".join(printable(text).split()))
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Hosts link these even when escaped; a zero-width space stops that.
    return re.sub(r"(@|\\#(?=\d)|:(?=//)|\bwww(?=\.))", r"\1&#8203;", line)


def _table(titles: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [titles, ["---"] * len(titles), *rows])


def to_markdown(report: Report) -> str:
    columns = overview(report)
    rows = [list(map(_text, cells)) for cells in zip(*columns.values(), strict=True)]
    mark = _MARKS.get(report.verdict or "", "")
    parts = [
        f"## {mark} assay: {_text(headline(report).lower())}".replace("  ", " "),
        _text(report.summary),
        "\n".join(
            f"- **{_text(role.capitalize())}:** {_text(str(facts.get('name', '')))}"
            for role, facts in report.models.items()
        ),
        _table(list(columns), rows) if rows else "",
        *(f"> **Warning:** {_text(warning)}" for warning in report.warnings),
    ]
    room = _LONGEST_COMMENT - sum(map(len, parts))
    for finding in report.findings:
        section = _section(finding)
        if (room := room - len(section)) < 0:
            parts.append("The other checks are in report.html.")
            break
        parts.append(section)
    parts.append(f"<sub>{_text(' '.join(guarantee_lines(report)))}</sub>")
    return "\n\n".join(filter(None, parts)) + "\n"


def _section(finding: Finding) -> str:
    parts = [
        f"**{_text(finding.name)}:** {_text(finding.summary)}",
        "\n".join(f"- {_text(note)}" for note in finding.notes),
    ]
    for figures in finding.tables:
        cells = [[_text(cell(value)) for value in row] for row in figures.rows]
        table = _table(list(map(_text, figures.columns)), cells)
        parts.append(f"<details><summary>{_text(figures.title)}</summary>\n\n{table}\n\n</details>")
    for group in finding.groups:
        rows = [
            [_text(shorten(text, 200)) for text in (each.place, each.prompt, each.reply)]
            for each in group.suspects[:_EXAMPLES_SHOWN]
        ]
        parts += [f"{_text(group_title(group))}:", _table(["Where", "Prompt", "Reply"], rows)]
    if worse := [each for each in finding.examples if each.kind == "worse"][:_EXAMPLES_SHOWN]:
        rows = [
            [
                _text(shorten(example.prompt or example.id, 200)),
                *(_text(shorten(a.text, 200) or f"{a.score:g}") for a in example.answers.values()),
            ]
            for example in worse
        ]
        table = _table(["Item", *(_text(role.capitalize()) for role in worse[0].answers)], rows)
        parts.append(f"<details><summary>Answers that got worse</summary>\n\n{table}\n\n</details>")
    return "\n\n".join(filter(None, parts))
