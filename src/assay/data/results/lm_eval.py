"""lm-evaluation-harness logs, as `--log_samples` writes them."""

import re
from pathlib import Path
from typing import Any

from assay.core.errors import InputError
from assay.core.text import digest
from assay.data.decoding import load_json, load_text
from assay.data.json_tables import json_values
from assay.data.results.base import Collector, Results, understood_as
from assay.data.table import cell_text

_SAMPLES = re.compile(
    r"samples_(?P<task>.+?)(?:_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+))?\.jsonl(?:\.gz)?"
)
_RESULTS = re.compile(r"results_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+)\.json")
# Their rows hold parts of a figure for the whole task, not scores.
_NOT_MEANS = {"perplexity", "word_perplexity", "byte_perplexity", "bits_per_byte"}
_FORMAT = "an lm-eval log"


def sample_files(path: Path) -> list[Path]:
    """The samples that a run's folder, results file or samples file stands for."""
    if path.is_dir():
        found = [file for pattern in ("samples_*", "*/samples_*") for file in path.glob(pattern)]
        return sorted(file for file in found if _SAMPLES.fullmatch(file.name))
    if match := _RESULTS.fullmatch(path.name):
        if files := sorted(path.parent.glob(f"samples_*_{match['time']}.jsonl*")):
            return files
        raise InputError(f"{path} has no samples beside it. Run lm-eval with --log_samples.")
    return []


def is_sample(record: Any) -> bool:
    return isinstance(record, dict) and {"doc_id", "doc", "filtered_resps"} <= record.keys()


def read_lm_eval(path: Path, files: list[Path]) -> list[Results]:
    collector = Collector(path, _FORMAT)
    directions: dict[tuple[str, ...], Any] = {}
    seen: dict[tuple[str, str], Path] = {}
    skipped: dict[str, None] = {}
    for file in files:
        match = _SAMPLES.fullmatch(file.name)
        task = match["task"] if match else "samples"
        summary_file = file.with_name(f"results_{match and match['time']}.json")
        with understood_as(file, _FORMAT):
            summary = load_json(summary_file) if summary_file.is_file() else {}
            model = summary.get("model_name") or file.resolve().parent.name
            if (other := seen.setdefault((model, task), file)) != file:
                raise InputError(
                    f"{path} holds two runs of {task}: {other.name} and {file.name}. "
                    "Give the results_….json of the one that you mean."
                )
            not_means = _NOT_MEANS | _otherwise_aggregated(summary, task)
            directions |= {
                (task, m): up for m, up in summary.get("higher_is_better", {}).get(task, {}).items()
            }
            for _, row in json_values(load_text(file), str(file)):
                fields = _fields(row)
                for metric in row["metrics"]:
                    if metric in not_means or not isinstance(row[metric], int | float | None):
                        skipped[f"{task}/{metric}"] = None
                        continue
                    name = (task, f"{metric},{row.get('filter', 'none')}")
                    collector.add(model, name, row["doc_id"], row[metric], row["doc"], **fields)
    note = f"Left out, as they are not means over items: {', '.join(skipped)}."
    try:
        results = collector.results()
    except InputError as error:
        raise InputError(f"{error} {note}" if skipped else str(error)) from None
    for each in results:
        higher = directions.get((each.metric[0], each.metric[1].partition(",")[0]))
        each.lower_is_better = None if higher is None else not higher
        each.notes = [note] if skipped else []
    return results


def _otherwise_aggregated(summary: dict[str, Any], task: str) -> set[str]:
    listed = summary.get("configs", {}).get(task, {}).get("metric_list") or []
    return {
        str(entry.get("metric"))
        for entry in listed
        if entry.get("aggregation", "mean") not in ("mean", "nanmean", None)
    }


def _fields(row: dict[str, Any]) -> dict[str, Any]:
    requests = [list(each.values()) for each in row["arguments"].values()]
    replies, answer = row["filtered_resps"], cell_text(row["target"])
    if len(requests) > 1 and all(isinstance(each, list) for each in replies):
        # Multiple choice: each request is a context and a choice, with its log-likelihood.
        choices = [cell_text(request[1]).strip() for request in requests]
        reply = max(zip(choices, replies, strict=True), key=lambda pair: float(pair[1][0]))[0]
        if answer.isdecimal() and int(answer) < len(choices):
            answer = choices[int(answer)]
    else:
        written = row["resps"][0][0]
        reply = cell_text(written)
    return {
        "prompt": cell_text(requests[0][0]),
        "answer": answer,
        "reply": reply,
        "content": digest(row.get("doc_hash") or row["doc"], row.get("target_hash"), row["target"]),
        "input": digest(requests),
    }
