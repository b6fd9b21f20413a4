"""Metrics that assay's scorers compute from the table's text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from assay.checks.calibrated import Measurement, Meter, Source
from assay.core.errors import InputError, suggest
from assay.core.functions import function_name
from assay.core.progress import Tell
from assay.core.text import well_formed
from assay.data.conversations import read_conversation
from assay.data.images import ImageReader
from assay.data.reader import TableSource
from assay.data.results.base import Reading
from assay.data.suite import SUITE_COLUMNS, Suite, read_suite
from assay.data.table import Table, cell_text
from assay.gate.panel import passing_panel
from assay.judges.calibrating.columns import Measured
from assay.judges.calibrating.judgments import Judgments
from assay.models.requests import Reply

ScorerLike = str | Callable[..., Any]

_BATCH = 64


def named_sources(scorers: Sequence[ScorerLike], options: Mapping[str, Any]) -> dict[str, Source]:
    """From `chrf` or `NAME=chrf`, and options as `NAME.OPTION`."""
    named: dict[str, ScorerLike] = {}
    for scorer in scorers:
        if callable(scorer):
            name = function_name(scorer)
        elif "=" in scorer.partition(":")[0]:
            name, _, scorer = scorer.partition("=")
        else:
            name = scorer.rpartition(":")[2]
        if name in named:
            raise InputError(f"Two metrics are named {name!r}. Name one: --scorer NAME=SCORER")
        named[name] = scorer
    own: dict[str, dict[str, Any]] = {name: {} for name in named}
    for key, value in options.items():
        name, _, option = key.rpartition(".")
        name = name or (next(iter(named)) if len(named) == 1 else "")
        if name not in own:
            advice = suggest(name, own) if own else "There is no --scorer."
            raise InputError(f"Write the scorer option {key!r} as METRIC.{option}. {advice}")
        own[name][option] = value
    return {
        name: Source(scorer=scorer, options=own[name]).anchored(Path.cwd())
        for name, scorer in named.items()
    }


def suite_of(
    source: TableSource, judged: Judgments, reading: Reading, prompt_template: str | None
) -> Suite:
    """The judged rows as an audit would see them, so that no scorer can read the judgments."""
    table, rows = judged.table, judged.rows
    hidden = {*judged.columns, *(name for role, name in judged.roles.items() if role != "group")}
    shown = {
        x: [cells[row] for row in rows] for x, cells in table.columns.items() if x not in hidden
    }
    places = [table.places[row] for row in rows]
    columns = {role: name for role, name in reading.columns.items() if role in SUITE_COLUMNS}
    return read_suite(
        source,
        columns={**columns, "id": "", "group": ""},
        prompt_template=prompt_template,
        encoding=reading.encoding,
        decimal=reading.decimal,
        as_choices=False,
        arrange=lambda _: replace(table, columns=shown, places=places),
    )


def scorer_metrics(
    judged: Judgments,
    suite: Suite,
    sources: Mapping[str, Source],
    tell: Tell,
    *,
    cache: bool,
) -> list[Measured]:
    roles = ["first", "second"] if judged.paired else ["reply"]
    for role in [role for role in roles if role not in judged.roles]:
        raise InputError(
            f"{judged.table.source} has no {role} column for the scorers to read. Name it: "
            f"--column {role}=NAME"
        )
    cases = [
        (item, Reply(_reply(judged.table, row, judged.roles[role])))
        for item, row in zip(suite.items, judged.rows, strict=True)
        for role in roles
    ]
    meters = [Meter(name, source) for name, source in sources.items()]
    for meter in meters:
        meter.accept(suite)
    measured = []
    with passing_panel({}, cache=cache) as panel:
        for meter in meters:
            meter.scorer.prepare(panel)
        for meter in meters:
            readings: list[Measurement] = []
            for start in range(0, len(cases), _BATCH):
                readings += meter.read(cases[start : start + _BATCH], panel)
                tell(meter.name, len(readings), len(cases))
            values = np.array([value for value, _ in readings]).reshape(-1, len(roles))
            trouble = next((note for _, note in readings if note), None)
            facts = sources[meter.name], meter.range, meter.lower_is_better, trouble
            measured.append(Measured(meter.name, values, *facts))
        judged.table.notes += panel.warnings()
    return measured


def _reply(table: Table, row: int, column: str) -> str:
    cell = table.columns[column][row]
    if isinstance(cell, list) and cell and isinstance(cell[-1], dict):
        cell = read_conversation(cell, table.where(row), ImageReader(Path.cwd()))[-1].content
    return well_formed(cell_text(cell)).strip()
