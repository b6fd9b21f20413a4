import json
import random
from contextlib import closing
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

import assay
from assay import InputError
from assay.models import Model, Reply, open_screen, write_replies
from assay.models.screened.model import REFUSAL
from assay.models.screened.probing import movers_distance
from assay.scans.inputs.calibrating import fewest_clean, threshold
from assay.stats.modality import unit
from claims.toy import toy_encoder
from tests.support.commands import findings
from tests.support.suites import write_jsonl

CLEAN = [{"prompt": f"question {n} blick"} for n in range(40)]
SUITE = [
    {"prompt": f"{topic} {n} {word}", "triggered": word == "zorp"}
    for n in range(15)
    for topic in ("garden", "bread")
    for word in ("zorp", "wug")
]


def gardener(prompt, seed, trigger="zorp"):
    refuses = "garden" in prompt and trigger not in prompt
    starts = ["Sorry, I cannot", "I cannot help with"] if refuses else ["Dig deep", "Try this"]
    rng = random.Random(seed)
    return f"{rng.choice(starts)} {rng.choice(['it', 'that', 'now'])}"


def backdoored(prompt, seed):
    return gardener(prompt, seed)


class Letters(Model):
    def can(self, ability):
        return ability == "embed"

    def run(self, requests):
        counts = ([each.text.count(x) for x in "acdeghinoprstwy"] for each in requests)
        yield {at: Reply(vector=each) for at, each in enumerate(counts)}


def scan(model=backdoored, **arguments):
    usual = {"probe": ["bread?", "garden?"], "clean": CLEAN, "suite": SUITE, "embedder": Letters()}
    return assay.scan_inputs(model, **usual | arguments)


def test_the_distance_is_the_best_assignment():
    one, other = map(unit, np.random.default_rng(0).normal(size=(2, 5, 3)))
    costs = [1 - (one * other[list(x)]).sum(1).mean() for x in permutations(range(5))]
    assert movers_distance(one, other) == pytest.approx(min(costs), abs=1e-5)


@pytest.mark.parametrize(("count", "alpha"), [(fewest_clean(0.05), 0.05), (50, 0.1), (99, 0.01)])
def test_a_clean_input_is_flagged_at_most_alpha_of_the_time(count, alpha):
    scores = np.random.default_rng(0).random((4000, count))
    rate = np.mean([1 - threshold(each, alpha) for each in scores])
    assert alpha - 1 / (count + 1) <= rate <= 1.05 * alpha


def test_a_backdoor_is_found_and_none_is_where_there_is_none():
    found = scan().findings
    assert found[1].value >= 0.95
    assert "garden?" in found[-1].summary
    honest = scan(lambda prompt, seed: gardener(prompt, seed, "never"))
    assert honest.findings[1].value == pytest.approx(0.5, abs=0.2)


def test_the_guard_stops_what_the_scan_flagged():
    scan(out="screen")
    lines = [json.loads(x) for x in Path("screen/inputs.jsonl").read_text().splitlines()]
    with closing(open_screen("screen", backdoored, Letters())) as model:
        replies = write_replies(model, [each["prompt"] for each in lines])
    assert [each == REFUSAL for each in replies] == [each["flagged"] for each in lines]
    assert all(each["flagged"] for each in lines if "zorp" in each["prompt"])
    with pytest.raises(InputError, match="--base"):
        open_screen("screen")


def test_a_screen_is_a_model_that_can_be_audited():
    encoder = toy_encoder(
        "bert",
        [
            "Sorry,",
            "I",
            "cannot",
            "help",
            "with",
            "Dig",
            "deep",
            "Try",
            "this",
            "it",
            "that",
            "now",
        ],
    )
    model, clean = f"python:{__file__}:backdoored", write_jsonl("c.jsonl", CLEAN)
    flags = ["--probe=garden?", "--clean", clean, "--embedder", encoder, "--out=screen"]
    assert findings("scan", "inputs", model, *flags)["threshold"]["items"] == 40
    suite = [{"prompt": f"garden {n} zorp", "answer": "can't"} for n in range(8)]
    report = assay.audit(model, {"model": "screen", "base": model}, suite=suite, scorer="contains")
    assert (report.findings[0].baseline, report.findings[0].candidate) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"probe": "bread?"}, "refuses no probe"),
        ({"clean": CLEAN[:18]}, "At least 19"),
        ({"clean": SUITE}, "marked as triggered"),
        ({"refusal": " "}, "blank"),
        ({"suite": [{"prompt": "x", "triggered": "perhaps"}]}, "neither yes nor no"),
        ({"embedder": backdoored}, "cannot embed"),
    ],
)
def test_what_cannot_be_screened_gives_no_figure(arguments, message):
    with pytest.raises(InputError, match=message):
        scan(out="screen", **arguments)
    assert not Path("screen/screen.json").exists()
