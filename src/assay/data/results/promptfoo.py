"""promptfoo's JSON output."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from assay.core.text import digest
from assay.data.results.base import Collector, Results
from assay.data.table import cell_text

_ERROR = 2

Row = dict[str, Any]


def is_output(document: Any) -> bool:
    inner = document.get("results") if isinstance(document, dict) else None
    return isinstance(inner, dict) and isinstance(inner.get("results"), list) and "stats" in inner


def read_promptfoo(path: Path, document: dict[str, Any]) -> list[Results]:
    rows: list[Row] = document["results"]["results"]
    identify, models = _identifier(rows), _model_names(rows)
    named = list(dict.fromkeys(name for row in rows for name in row.get("namedScores") or {}))
    asserted = {name for row in rows for name in _asserted(row["testCase"])}
    collector = Collector(path, "promptfoo output")
    for row in rows:
        # `error` is set for a failed assertion too.
        failed = row.get("failureReason") == _ERROR or (
            row.get("error") and not row.get("gradingResult")
        )
        scores = {("success",): row["success"], ("score",): row["score"]}
        for name in named:
            applies = name in _asserted(row["testCase"]) or name not in asserted
            if name in (row.get("namedScores") or {}) or (failed and applies):
                label = f"named {name}" if name in ("success", "score") else name
                scores[label,] = (row.get("namedScores") or {}).get(name)
        fields = {
            "prompt": row["prompt"]["raw"],
            "reply": cell_text((row.get("response") or {}).get("output")),
            "error": row.get("error") if failed else None,
            "content": _content(row),
            "input": digest(row.get("vars")),
        }
        facts = {**(row.get("vars") or {}), **(row["testCase"].get("metadata") or {})}
        for metric, score in scores.items():
            model = models[row["promptIdx"]]
            collector.add(model, metric, identify(row), None if failed else score, facts, **fields)
    return collector.results()


def _asserted(test: dict[str, Any]) -> set[str]:
    checks = [each for each in test.get("assert") or [] if isinstance(each, dict)]
    return {name for each in checks for name in (each.get("metric"), *_asserted(each)) if name}


def _content(row: Row) -> str:
    return digest(row.get("vars"), row["testCase"].get("assert"))


def _identifier(rows: list[Row]) -> Callable[[Row], str]:
    """A row's own id is random and its index a position, so use what tells tests apart."""
    ways: list[Callable[[Row], str]] = [
        lambda row: row["testCase"].get("description") or "",
        lambda row: digest(row.get("vars"))[:12],
    ]
    for way in ways:
        pairs = {(way(row), _content(row)) for row in rows}
        if len(pairs) == len({id for id, _ in pairs if id}):
            return way
    return lambda row: _content(row)[:12]


def _model_names(rows: list[Row]) -> dict[int, str]:
    """Each provider, and each prompt where a provider has several."""
    providers = {
        row["promptIdx"]: row["provider"].get("label") or row["provider"]["id"] for row in rows
    }
    totals, seen = Counter(providers.values()), Counter[str]()
    names = {}
    for index, provider in sorted(providers.items()):
        seen[provider] += 1
        names[index] = provider if totals[provider] == 1 else f"{provider} prompt {seen[provider]}"
    return names
