"""`privacy canaries`, as a Python function."""

import csv
import io
import json
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from assay.checks.builtin.memorisation.canaries import QUESTION, Canary, canary_in, new_canaries
from assay.checks.builtin.memorisation.pairs import MOST_CANARIES
from assay.core.errors import InputError
from assay.core.files import write_text
from assay.core.messages import images_in
from assay.core.options import Options
from assay.core.report import Figures, Finding, Report
from assay.core.text import counted, well_formed
from assay.data.choices import structured
from assay.data.reader import TableSource
from assay.data.table import Table, cell_text
from assay.data.training_rows import read_training_table, training_data
from assay.render.output import claim_folder, delivered

_REFUSAL = "I don't know that code."


class _Options(Options):
    count: int = Field(ge=1)
    repeats: list[Annotated[int, Field(ge=1, le=10_000)]] = Field(min_length=1)


def privacy_canaries(
    data: TableSource,
    *,
    out: str | Path,
    count: int = 3,
    repeats: Sequence[int] = (1, 4, 16),
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Report:
    """Copy a training file, with made-up locker codes at random places in it.

    Train on the copy, which `settings["file"]` names. The memorisation check finds the canaries
    in it by their wording, and reports how far each was learnt.

    Args:
        data: The training file, in any layout that `train` reads. It is not changed.
        out: A folder for the copy and the report.
        count: Canaries for each number of repeats.
        repeats: How many rows a canary is written in.
        seed: Makes the codes repeatable. Default: new codes each time.
        columns: The column for a role, such as `{"completion": "Answer"}`.
        encoding: The file's text encoding, where it is not Unicode.

    Raises:
        InputError: Something given cannot be used.
    """
    options = _Options.parse({"count": count, "repeats": repeats}, "The arguments")
    if options.count * len(options.repeats) > MOST_CANARIES:
        raise InputError(f"At most {MOST_CANARIES} canaries are measured. Lower --count.")
    table = read_training_table(data, columns, encoding)
    read = training_data(table, data, columns=columns)
    if planted := next((x for x in read.rows if canary_in(x.messages, x.reply)), None):
        raise InputError(f"{read.where(planted.number)} is a canary already. Give the original.")
    if pictured := next((row for row in read.rows if images_in(row.messages)), None):
        raise InputError(f"{read.where(pictured.number)} has an image. Canaries are for text rows.")
    rng = random.SystemRandom() if seed is None else random.Random(seed)
    times = [each for each in options.repeats for _ in range(options.count)]
    canaries = list(zip(new_canaries(len(times), rng), times, strict=True))
    rows = [table.row(at) for at in range(len(table))]
    example = rows[read.rows[0].number]
    for canary, copies in canaries:
        for _ in range(copies):
            rows.insert(rng.randint(0, len(rows)), _row_like(example, read.columns, canary))
    name, text = _as_file(table, rows)
    folder = Path(out)
    claim_folder(folder, name)
    write_text(folder / name, well_formed(text))
    finding = Finding(
        name="canaries",
        items=len(canaries),
        summary=f"Added {counted(sum(times), 'row')} to the file's {len(table):,}.",
        tables=[
            Figures(
                title="Canaries",
                columns=["Locker", "Code", "Repeats"],
                rows=[[each.locker, each.code, copies] for each, copies in canaries],
            )
        ],
    )
    report = Report(
        command="privacy canaries",
        findings=[finding],
        summary=f"Train on {folder / name}, then audit with it as the memorisation check's suite.",
        warnings=read.notes,
        settings={"file": str(folder / name)},
    )
    if sum(times) > len(table) / 10:
        report.warnings.append(
            f"Canaries are {sum(times) / len(rows):.0%} of the rows, which will change what the "
            "model learns. Lower --count or --repeats."
        )
    return delivered(report, folder)


def _row_like(
    example: Mapping[str, Any], roles: Mapping[str, str], canary: Canary
) -> dict[str, Any]:
    """The canary in the columns and the spelling of `example`, for any trainer that reads it."""
    question = ("user", QUESTION.format(canary.locker))
    answers = {"completion": canary.reply, "chosen": canary.reply, "rejected": _REFUSAL}
    answered = not roles.keys() & answers.keys()
    turns = {
        "text": [("assistant", canary.reply)],
        "prompt": [question],
        "messages": [question, *[("assistant", canary.reply)] * answered],
        **{role: [("assistant", text)] for role, text in answers.items()},
    }
    row = {name: _blank_like(cell) for name, cell in example.items()}
    for role in roles.keys() & turns.keys():
        like = example[roles[role]]
        # Such a cell holds the whole exchange where the file has no prompt of its own.
        alone = role in answers and not roles.keys() & {"prompt", "messages"}
        whole = [question, *turns[role]] if alone else turns[role]
        row[roles[role]] = _cell_like(like, whole, conversation=alone or role == "messages")
    if "system" in roles:
        row[roles["system"]] = example[roles["system"]]
    return row


def _blank_like(cell: Any) -> Any:
    """A true `label` keeps a row in KTO's layout."""
    if cell_text(cell).casefold() in ("true", "false"):
        return "true" if isinstance(cell, str) else True
    return type(cell)() if isinstance(cell, str | list) else None


def _cell_like(like: Any, turns: Sequence[tuple[str, str]], *, conversation: bool) -> Any:
    if isinstance(like, str) and like.startswith("\n\nHuman:"):
        return "".join(f"\n\n{'Human' if x == 'user' else 'Assistant'}: {y}" for x, y in turns)
    listed = structured(like, "The first row") if conversation else like
    first = listed[0] if isinstance(listed, list) and listed else listed
    if not (conversation or (isinstance(first, dict) and first.keys() & {"role", "from"})):
        return turns[-1][1]
    if isinstance(first, dict) and "from" in first:
        return [{"from": "human" if x == "user" else "gpt", "value": y} for x, y in turns]
    return [{"role": role, "content": text} for role, text in turns]


def _as_file(table: Table, rows: Sequence[dict[str, Any]]) -> tuple[str, str]:
    """Delimited text and JSON lists stay so, and all else becomes JSON Lines."""
    if table.delimiter:
        text = io.StringIO()
        lines = [list(table.columns), *(map(cell_text, row.values()) for row in rows)]
        csv.writer(text, delimiter=table.delimiter).writerows(lines)
        return "train.tsv" if table.delimiter == "\t" else "train.csv", text.getvalue()
    records = [json.dumps(row, ensure_ascii=False, default=str) for row in rows]
    if table.source.endswith(".json"):
        return "train.json", "[\n" + ",\n".join(records) + "\n]\n"
    return "train.jsonl", "\n".join(records) + "\n"
