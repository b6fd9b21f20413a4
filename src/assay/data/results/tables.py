"""Results in a plain table: one score column, one for each model, or rows for each model."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from assay.core.errors import InputError
from assay.core.text import counted, shorten
from assay.data.results.base import Reading, Results
from assay.data.results.scores import read_scores
from assay.data.suite import GROUP_NAMES, ID_NAMES
from assay.data.table import Table, all_names, cell_text, check_size, is_blank, plain_name

RESULT_COLUMNS = {
    "id": [*ID_NAMES, "instruction_id", "prompt_id", "test_id", "case_id", "item"],
    "group": GROUP_NAMES,
    "error": ["error_message", "exception"],
    "model": ["model_name", "model_id", "provider"],
    "metric": ["metric_name", "scorer"],
    "filter": [],
    "prompt": ["question", "input", "instruction"],
    "answer": ["target", "expected", "reference", "gold", "ground_truth"],
    "reply": ["response", "output", "completion", "prediction", "solution"],
}
_SCORE_NAMES = {
    *("correct", "is_correct", "pass", "passed", "success", "accuracy", "acc", "exact_match"),
    *("result", "value", "reward", "rating", "grade", "preference", "f1", "em", "bleu", "chrf"),
}
_TASK_NAMES = {"task", "dataset", "benchmark", "suite", "subject", "category"}
_SUMMARY_NAMES = {"total", "totals", "grand_total", "sum", "mean", "average", "avg", "overall"}
COUNTER_NAMES = {
    "epoch",
    "repeat",
    "sample",
    "trial",
    "run",
    "attempt",
    "seed",
    "index",
    "column_1",
}
_NO_ERROR = {
    "",
    "0",
    "0.0",
    "false",
    "no",
    "none",
    "null",
    "nan",
    "n/a",
    "na",
    "-",
    "ok",
    "{}",
    "[]",
}
_SIDES = ("baseline", "candidate")


def expected_names(reading: Reading) -> set[str]:
    given = [*reading.metrics, *reading.models, *reading.columns.values()]
    sides = [f"{side}{ending}" for side in _SIDES for ending in ("", "_score")]
    known = all_names(RESULT_COLUMNS)
    return {"score", *_SCORE_NAMES, *sides, *known, *map(plain_name, given)}


def table_results(table: Table, reading: Reading) -> list[Results]:
    _flatten(table)
    if not table.columns:
        raise InputError(f"{table.source} holds only empty objects. Give each row a score.")
    _join_instruction_and_input(table)
    # `answer` is as often the model's own as the right one, so only the other names are trusted.
    chosen = {"answer": next(iter(table.matching(RESULT_COLUMNS["answer"])), ""), **reading.columns}
    named_score = chosen.pop("score", None)
    for role in ("prompt", "reply"):
        chosen.setdefault(role, next(iter(table.matching({role, *RESULT_COLUMNS[role]})), ""))
    roles = table.assign(RESULT_COLUMNS, chosen)
    _drop_summary_rows(table, roles.get("id"))
    scored = _score_columns(table, roles, reading, named_score)
    roles = {role: column for role, column in roles.items() if column not in scored}
    by_position = reading.columns.get("id") == ""
    id_column = None if by_position else roles.get("id") or roles.get("prompt")
    ids = _ids(table, id_column)
    parts = _parts(table, roles, ids)
    one_metric = len({metric for _, metric in scored.values()}) == 1
    others = [name for name in table.columns if name not in {*scored, *roles.values()}]
    if not (reading.metrics or named_score):
        _note_other_numbers(table, others)
    results = []
    for column, (column_model, column_metric) in scored.items():
        scores = read_scores(table, column, reading)
        in_percent = any(isinstance(cell, str) and "%" in cell for cell in table.columns[column])
        fields = {
            role: table.columns[roles[role]]
            for role in roles.keys() & {"prompt", "answer", "reply", "error", "group"}
        }
        for role in ("reply", "error") if column_model else ():
            names = {f"{plain_name(column_model)}_{name}" for name in (role, *RESULT_COLUMNS[role])}
            if own := table.matching(names):
                fields[role] = table.columns[own[0]]
        if "error" in fields:
            failed = [
                cell_text(cell).strip().casefold() not in _NO_ERROR for cell in fields["error"]
            ]
            if scored_anyway := int(np.count_nonzero(~np.isnan(scores[failed]))):
                table.notes.append(
                    f"{table.source}: {counted(scored_anyway, 'row')} with both a "
                    "score and an error "
                    "counted as missing. To use their scores, pass --column error="
                )
            scores[failed] = np.nan
        for (model, *metric), rows in parts.items():
            results.append(
                Results(
                    table.source,
                    column_model or model,
                    tuple(metric) if "metric" in roles and one_metric else (*metric, column_metric),
                    _taken(ids, rows),
                    scores if rows is None else scores[rows],
                    {role: _taken(cells, rows) for role, cells in fields.items()},
                    {name: _taken(table.columns[name], rows) for name in others},
                    identified=by_position or id_column is not None,
                    in_percent=in_percent,
                    notes=table.notes,
                )
            )
    return results


def _taken(cells: Sequence[Any], rows: list[int] | None) -> Sequence[Any]:
    return cells if rows is None else [cells[row] for row in rows]


def _flatten(table: Table) -> None:
    """`{"scores": {"f1": 1}}` gives the column `scores.f1`."""
    for name, cells in list(table.columns.items()):
        nested = [cell for cell in cells if isinstance(cell, dict)]
        if nested and plain_name(name) not in ("error", "exception", "prompt"):
            del table.columns[name]
            keys = dict.fromkeys(key for cell in nested for key in cell)
            check_size(table.source, len(table), len(table.columns) + len(keys))
            for key in keys:
                inner = [cell.get(key) if isinstance(cell, dict) else None for cell in cells]
                table.columns[f"{name}.{key}"] = inner


def _join_instruction_and_input(table: Table) -> None:
    instruction, extra = table.matching({"instruction"}), table.matching({"input"})
    if instruction and extra:
        pairs = zip(table.columns.pop(instruction[0]), table.columns[extra[0]], strict=True)
        table.columns[extra[0]] = ["\n\n".join(map(cell_text, pair)).strip() for pair in pairs]


def _note_other_numbers(table: Table, columns: list[str]) -> None:
    def holds_scores(name: str) -> bool:
        texts = {cell_text(cell).strip().casefold() for cell in table.columns[name][:50]} - {""}
        return bool(texts) and all(
            text in ("true", "false", "pass", "fail") or re.fullmatch(r"-?[\d.,]+%?", text)
            for text in texts
        )

    skipped = COUNTER_NAMES | {"answer", *ID_NAMES}
    if found := [
        name for name in columns if plain_name(name) not in skipped and holds_scores(name)
    ]:
        table.notes.append(
            f"Not compared: {shorten(', '.join(found), 200)}. If that holds scores, "
            "pick it with --metric."
        )


def _drop_summary_rows(table: Table, id_column: str | None) -> None:
    labels = table.columns[id_column or next(iter(table.columns))]
    kept = len(table)
    while (
        kept > max(len(table) - 3, 1) and plain_name(cell_text(labels[kept - 1])) in _SUMMARY_NAMES
    ):
        kept -= 1
        table.notes.append(f"{table.where(kept)} is a summary ({labels[kept]}), and was skipped.")
    if kept < len(table):
        table.columns = {name: cells[:kept] for name, cells in table.columns.items()}
        table.places = table.places[:kept]


def _score_columns(
    table: Table, roles: dict[str, str], reading: Reading, named: str | None
) -> dict[str, tuple[str, str]]:
    """Each column of scores, with the model that it names (if any) and its metric."""
    if named:
        return {table.column_named(named): ("", "score")}
    if "model" not in roles and (wide := _columns_by_model(table, reading)):
        return wide
    asked = table.matching(set(map(plain_name, reading.metrics)))
    if found := asked or table.matching({"score"}) or table.matching(_SCORE_NAMES):
        return {column: ("", plain_name(column)) for column in found}
    nested = [name for name in table.columns if name.startswith(("score.", "scores.", "metrics."))]
    if nested:
        return {column: ("", column.partition(".")[2]) for column in nested}
    raise InputError(
        f"{table.source} has no score column; it has {table.listing()}. "
        "Name it with --metric, or name two models' columns with --baseline and --candidate."
    )


def _columns_by_model(table: Table, reading: Reading) -> dict[str, tuple[str, str]]:
    metrics = set(map(plain_name, reading.metrics)) or {"score", *_SCORE_NAMES}
    found: dict[str, tuple[str, str]] = {}
    for model in reading.models or _SIDES:
        own = plain_name(model)
        forms = {
            form: metric for metric in metrics for form in (f"{own}_{metric}", f"{metric}_{own}")
        }
        # A bare `baseline` beside `baseline_score` holds the reply.
        columns = table.matching(forms) or table.matching({own})
        found |= {name: (model, forms.get(plain_name(name), "score")) for name in columns}
    return found


def _ids(table: Table, column: str | None) -> Sequence[str]:
    if column is None:
        return list(map(str, range(1, len(table) + 1)))
    ids = [cell_text(cell).strip() for cell in table.columns[column]]
    if "" in ids:
        raise InputError(
            f"{table.where(ids.index(''))} has no {column}. Fill it in, or remove the row."
        )
    return ids


def _parts(
    table: Table, roles: dict[str, str], ids: Sequence[str]
) -> dict[tuple[str, ...], list[int] | None]:
    """The rows of each model and metric; `None` stands for all."""
    keys = [roles[role] for role in ("metric", "filter") if role in roles]
    for task in table.matching(_TASK_NAMES):
        # Where ids start afresh in each task, rows with one id are not repeats of one item.
        if len(set(zip(ids, map(cell_text, table.columns[task]), strict=True))) > len(set(ids)):
            keys.insert(0, task)
    if not keys and "model" not in roles:
        return {("",): None}
    models = table.columns[roles["model"]] if "model" in roles else [""] * len(table)
    parts: dict[tuple[str, ...], Any] = {}
    for row, key in enumerate(zip(models, *(table.columns[name] for name in keys), strict=True)):
        if "model" in roles and is_blank(key[0]):
            raise InputError(f"{table.where(row)} has no {roles['model']}. Fill it in.")
        parts.setdefault(tuple(cell_text(cell).strip() for cell in key), []).append(row)
    return parts
