from pathlib import Path

import pytest

import assay
from assay import InputError
from assay.gate.config import RunOptions, Settings, build_config
from tests.support.suites import sums, write_jsonl

CONFIG = """
baseline: python:mine.py:model
candidate: {model: "python:mine.py:model", system: no}
alpha: 0.1
tolerance: 0.2
checks:
  - suite: sums.jsonl
  - {name: strict, suite: sums.jsonl, scorer: "python:mine.py:scorer", tolerance: 0.01}
  - {suite: sums.jsonl, scorer: regex, scorer_options: {pattern: "1"}}
"""
SIDES = {"baseline": None, "candidate": None}


@pytest.fixture
def config():
    Path("project").mkdir()
    write_jsonl("project/sums.jsonl", sums(30))
    Path("project/mine.py").write_text("model = lambda prompt: '1'\nscorer = lambda reply: 0.5\n")
    Path("project/assay.yaml").write_text(CONFIG)
    return "project/assay.yaml"


def test_each_check_has_its_own_scorer_and_tolerance_with_paths_from_the_file(config):
    report = assay.audit(config=config)
    found = [(each.name, each.details["scorer"], each.tolerance) for each in report.findings]
    assert found == [("sums", "number", 0.2), ("strict", "python", 0.01), ("sums-2", "regex", 0.2)]
    assert (report.alpha, report.verdict) == (0.1, "undecided")
    assert report.models["candidate"]["system"] == "no"


def test_arguments_override_the_file_and_a_name_picks_a_check(config):
    built = build_config(SIDES, "strict", config, {"tolerance": 0.3, "system": "both"})
    assert [(check.name, check.tolerance) for check in built.checks] == [("strict", 0.3)]
    assert [spec.system for spec in built.models.values()] == ["both", "no"]
    built = build_config(SIDES, None, config, {"scorer": "exact"})
    assert built.checks[2].scorer_options == {}


def test_the_file_in_the_current_folder_is_the_default(config, monkeypatch):
    monkeypatch.chdir("project")
    assert len(assay.audit().findings) == 3
    assert [finding.name for finding in assay.audit(suite="strict").findings] == ["strict"]


def test_a_key_in_the_file_does_not_follow_an_argument_to_another_server():
    Path("assay.yaml").write_text(
        "key_env: SHARED\ncandidate: {model: 'openai:m@http://127.0.0.1:1/v1', key_env: OWN}\n"
        "checks: [{suite: s.csv}]"
    )
    built = build_config({"candidate": "openai:m@http://127.0.0.1:2/v1"}, None, None, {})
    assert built.models["candidate"].key_env is None
    assert build_config({"candidate": None}, None, None, {}).models["candidate"].key_env == "OWN"


def test_every_keyword_argument_reaches_a_setting():
    fields = {*assay.CheckSpec.model_fields, *assay.ModelSpec.model_fields}
    assert Settings.__annotations__.keys() - fields == RunOptions.model_fields.keys()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("checks: [", "not valid YAML"),
        ("", "must hold `checks:`"),
        ("checks: [a.csv]", "must hold `checks:`"),
        ("tolerence: 1", "Did you mean 'tolerance'"),
        ("checks: [{suite: a, scorrer: x}]", "Check 1 .* Did you mean 'scorer'"),
        ("checks: [{name: a}]", "'suite' is required"),
        ("checks: [{suite: a, samples: 0}]", "samples should be greater than or equal to 1, got 0"),
        ("checks: [{suite: a, name: x}, {suite: b, name: x}]", "Two checks"),
        ("seed: 1\nseed: 2", "set twice"),
        ("format: 2", "Upgrade assay"),
        ("alpha: 5", "between 0 and 0.5"),
        ("candidate: {precision: half}", "precision should be 'auto'"),
        ("candidate: {quantize: int4}", "not a kind of model that has"),
        ("checks: &a [{suite: *a}]", "the limit"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    Path("assay.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        assay.audit(str, str)
