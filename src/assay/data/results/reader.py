"""Tell from its content which tool wrote a set of results."""

from pathlib import Path
from typing import Any

from assay.core.errors import InputError
from assay.core.files import user_path
from assay.data.binary_tables import is_saved_dataset
from assay.data.decoding import decode, evident_encoding, read_bytes
from assay.data.json_tables import json_values
from assay.data.reader import TableSource, read_table
from assay.data.results import inspect_ai, lm_eval, promptfoo
from assay.data.results.base import Reading, Results, understood_as
from assay.data.results.tables import expected_names, table_results


def read_results(source: TableSource, reading: Reading) -> list[Results]:
    is_named = isinstance(source, str | Path)
    results = _read_log(user_path(str(source)), reading.encoding) if is_named else None
    if results is None:
        table = read_table(source, expected_names(reading), encoding=reading.encoding)
        return table_results(table, reading)
    for each in results:
        each.apply_columns(reading.columns)
    return results


def _read_log(path: Path, encoding: str | None) -> list[Results] | None:
    if files := lm_eval.sample_files(path):
        return lm_eval.read_lm_eval(path, files)
    if path.is_dir():
        if logs := sorted(path.glob("*.eval")):
            return [each for log in logs for each in inspect_ai.read_archive(log)]
        if not is_saved_dataset(path):
            raise InputError(
                f"{path} holds no assay run, lm-eval samples or Inspect logs. Give a file of "
                "results; for lm-eval, run it with --log_samples."
            )
    if not path.is_file():
        return None
    if inspect_ai.is_archive(path):
        return inspect_ai.read_archive(path)
    document = _first_json_value(path, encoding)
    if lm_eval.is_sample(document):
        return lm_eval.read_lm_eval(path, [path])
    if inspect_ai.is_log(document):
        with understood_as(path, "an Inspect log"):
            return inspect_ai.read_log(path, document, document.get("samples") or [])
    if promptfoo.is_output(document):
        with understood_as(path, "promptfoo output"):
            return promptfoo.read_promptfoo(path, document)
    return None


def _first_json_value(path: Path, encoding: str | None) -> Any:
    content = read_bytes(path)
    head = content[:400].decode(evident_encoding(content) or "utf-8", "ignore").lstrip()
    if head.startswith("<?xml"):
        raise InputError(
            f"{path} is XML, which holds no scores to pair. Give the tool's JSON output."
        )
    if not head.startswith("{"):
        return None
    return next(json_values(decode(content, str(path), encoding, []), str(path)), (0, None))[1]
