"""Whatever a tool's log or `assay.yaml` holds, reading it gives a result or an `InputError`.

For a long run under caps on time and memory: `python -m tests.fuzz.test_logs FIRST_SEED COUNT`.
"""

import gzip
import json
from functools import cache
from pathlib import Path

import pytest
import yaml

from assay.core.errors import InputError
from assay.core.report import Report
from assay.gate.comparing.command import compare
from assay.gate.config import build_config
from assay.render import render
from tests.fuzz.test_tables import campaign, mutated_bytes, mutated_value, try_seed, zipped

LOGS = Path(__file__).parents[1] / "fixtures" / "logs"
SAMPLES, SUMMARY = "samples_toy_mc_2026-01-01T00.jsonl", "results_2026-01-01T00.json"
CONFIG = {
    "format": 1,
    "alpha": 0.05,
    "scorer": "exact",
    "baseline": "old",
    "candidate": {"model": "new", "base": "old", "template": "auto"},
    "checks": [
        {"suite": "a.csv", "name": "a", "columns": {"prompt": "q"}, "stop": ["."]},
        {"suite": "b.csv#x", "scorer": "python:f.py:f", "scorer_options": {"file": "x"}},
    ],
}
TAGS = [
    "!!int",
    "!!float",
    "!!bool",
    "!!set",
    "!!map",
    "!!omap",
    "!!binary",
    "&a",
    "*a",
    "?",
    "<<:",
]


@cache
def document(pattern):
    """A fixture, cut to two items."""
    path = next(LOGS.glob(pattern))
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if ".jsonl" in path.name:
        return list(map(json.loads, text.splitlines()[:2]))
    value = json.loads(text)
    if "inspect" in pattern:
        del value["samples"][2:]
    if "promptfoo" in pattern:
        del value["results"]["results"][2:]
    return value


def write(path, value):
    lines = value if path.suffix == ".jsonl" and isinstance(value, list) else [value]
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def damage(path, value, rng):
    if rng.random() < 0.15:
        path.write_bytes(mutated_bytes(write(path, value).read_bytes(), rng))
    else:
        write(path, mutated_value(mutated_value(value, rng) if rng.random() < 0.3 else value, rng))


def against_itself(path):
    render(compare(path, path), "markdown").encode()


def any_json_log(folder, rng):
    value = document(rng.choice(["inspect/baseline.json.gz", "promptfoo/baseline.json.gz"]))
    damage(folder / "log.json", value, rng)
    against_itself(folder / "log.json")


def any_lm_eval(folder, rng):
    files = {
        SAMPLES: document(f"lm-eval/baseline/samples_toy_{rng.choice(['mc', 'sums'])}*"),
        SUMMARY: document("lm-eval/baseline/results*"),
    }
    for name, value in files.items():
        write(folder / name, value)
    name = rng.choice(list(files))
    damage(folder / name, files[name], rng)
    against_itself(folder)


def any_archive(folder, rng):
    if rng.random() < 0.5:
        content = (LOGS / "inspect" / "baseline-epochs2.eval").read_bytes()
        at = content.index(b"PK\x01\x02") * rng.randint(0, 1)  # The archive's directory.
        content = content[:at] + mutated_bytes(content[at:], rng)
    else:
        log = document("inspect/baseline.json.gz")
        header = {"status": "error", "eval": log["eval"]}
        members = {"header.json": header, "samples/1.json": log["samples"][0]}
        name = rng.choice(list(members))
        members[name] = mutated_value(members[name], rng)
        content = zipped({name: json.dumps(each) for name, each in members.items()})
    (folder / "log.eval").write_bytes(content)
    against_itself(folder / "log.eval")


def read_settings(path):
    return build_config({"baseline": None, "candidate": None}, None, path, {})


def any_config(folder, rng):
    chance = rng.random()
    content = yaml.safe_dump(mutated_value(CONFIG, rng) if chance < 0.6 else CONFIG).encode()
    if chance > 0.8:
        content = mutated_bytes(content, rng)
    elif chance > 0.6:
        words = content.split(b" ")
        words.insert(rng.randrange(len(words)), rng.choice(TAGS).encode())
        content = b" ".join(words)
    (folder / "assay.yaml").write_bytes(content)
    read_settings(folder / "assay.yaml").stored()


CASES = [any_json_log, any_json_log, any_lm_eval, any_archive, any_config, any_config]


def test_mutated_logs_and_settings_are_read_or_refused():
    for seed in range(60):
        try_seed(CASES, seed)


def promptfoo_with(**fields):
    log = document("promptfoo/baseline.json.gz")
    rows = [row | fields for row in log["results"]["results"]]
    return write(Path("log.json"), {"results": log["results"] | {"results": rows}})


@pytest.mark.parametrize(("score", "message"), [([1, 0], "changed shape"), (1e999, "infinite")])
def test_a_score_that_is_no_number_is_refused(score, message):
    path = promptfoo_with(score=score)
    with pytest.raises(InputError, match=message):
        compare(path, path, tolerance=0.1)


def test_a_name_that_is_no_text_becomes_text():
    log = document("inspect/baseline.json.gz")
    path = write(Path("log.json"), log | {"eval": log["eval"] | {"task": 7, "model": 8}})
    report = compare(path, path)
    assert report.findings[0].name.startswith("7/")
    assert report.models["baseline"]["name"] == "8"


def test_an_archive_that_lacks_its_start_is_refused():
    Path("log.eval").write_bytes(zipped({"header.json": "{}"})[5:])
    with pytest.raises(InputError, match="is damaged"):
        compare("log.eval", "log.eval")


MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{at + 1}: &a{at + 1} {{<<: [*a{at}, *a{at}]}}\n" for at in range(40)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("baseline: ~nobody-/x", "unusable path"),
        ("baseline: " + "x" * 300, "unusable path"),
        ('baseline: "python:a\\0.py:f"', "unusable path"),
        ('seed: !!int ""', "not valid YAML"),
        ("cache: !!bool [a]", "not valid YAML"),
        ("stop: !!set [a]", "not valid YAML"),
        ("alpha: 0x" + "f" * 4000, "number is too long"),
        ("stop: &a !!pairs [a: *a]", "100,000 values"),
        (MERGES, "100,000 values"),
        ("format: 2\nchecks: {a: b}", "Upgrade assay"),
    ],
    ids=lambda text: text[:20],
)
def test_odd_settings_are_refused(text, message):
    Path("assay.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_settings("assay.yaml")


def test_a_merge_may_override_what_it_takes():
    Path("assay.yaml").write_text(
        "baseline: &a {model: old, window: 9}\ncandidate: {<<: *a, model: new}"
    )
    candidate = read_settings("assay.yaml").models["candidate"]
    assert (candidate.model, candidate.window) == ("new", 9)


def test_a_report_with_an_endless_number_is_refused():
    Path("report.json").write_text(f'{{"format": {"9" * 5000}}}')
    with pytest.raises(InputError, match="is damaged"):
        Report.load("report.json")


if __name__ == "__main__":
    campaign(CASES)
