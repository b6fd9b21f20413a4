import numpy as np
import pytest
from scipy.special import softmax

import assay
from assay import InputError
from assay.stats import watermarks
from claims.watermark_probe import scripted
from tests.support.commands import findings
from tests.support.server import chat


def scanned(model, family, **settings):
    return assay.scan_watermark(model, family=family, **settings).findings[0].details


@pytest.mark.parametrize("width", [1, 2])
def test_a_green_list_is_found_with_its_boost_and_context(width):
    found = scanned(scripted(boost=2, width=width, taste=0.1), "red-green", samples=40)
    assert (found["detected"], found["context"]) == ("yes", width)
    assert found["boost"] == pytest.approx(2, abs=0.5)


@pytest.mark.parametrize("taste", [watermarks.NATURAL_SPREAD, 0.7])
def test_a_taste_in_digits_seldom_raises_an_alarm(taste, monkeypatch):
    monkeypatch.setattr(watermarks, "_SIMULATIONS", 39)
    rng, alarms = np.random.default_rng(0), 0
    for at in range(60):
        logits = rng.normal(0, taste, (6, 1, 10, 5)) + 4 * np.eye(4, 5)[:, None] + [0, 0, 0, 0, 3]
        lists = list(map(watermarks.context_effects, rng.multinomial(40, softmax(logits, -1))))
        alarms += watermarks.red_green(lists, at).p_value <= 0.05
    assert alarms <= 7


def test_context_effects_are_those_of_the_logits():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(10, 5))
    counts = 1e6 * softmax(effects + rng.normal(size=(3, 1, 5)), -1)
    effects = effects[:, :4]
    effects -= effects.mean(0) + effects.mean(1, keepdims=True) - effects.mean()
    assert watermarks.context_effects(counts).values == pytest.approx(effects, abs=1e-3)


def test_fixed_keys_are_counted_and_a_model_with_few_openings_is_not_accused():
    found = scanned(scripted(keys=256), "fixed-sampling")
    assert found["key length"] == pytest.approx(256, rel=0.15)

    def dull(prompt, seed):
        return f"opening{seed % 3} " * 30 + f"ending{seed % 11} " * 10

    assert scanned(dull, "fixed-sampling")["detected"] == "no"


def test_a_cache_is_seen_only_once_it_has_been_emptied():
    assert scanned(scripted(remembers=3), "cache")["detected"] == "yes"
    assert scanned(scripted(remembers=50), "cache")["detected"] == "no"


def test_the_cost_is_stated_without_a_query_and_is_kept_to(server):
    cost = findings("scan", "watermark", server.model(), "--dry-run", "--samples=12")["cost"]
    assert not server.requests
    asked, model = [], scripted()
    report = assay.scan_watermark(lambda x, seed: asked.append(x) or model(x, seed), samples=12)
    assert report.summary.startswith("No watermark")
    assert 0.5 < len(asked) / cost["details"]["queries"] <= 1


def test_an_endpoint_is_scanned_from_its_text_alone(server):
    model = scripted(keys=12)
    server.on_item = lambda prompt, body: chat(model(prompt, len(server.requests)))
    found = findings("scan", "watermark", server.model(), "--family=fixed-sampling", "--samples=10")
    assert found["fixed-sampling"]["details"]["key length"] == 12
    assert not any("logprobs" in body for body in server.items_asked)


def test_a_model_that_ignores_the_task_gives_no_figure():
    with pytest.raises(InputError, match=r"follows instructions.*only 1 different"):
        assay.scan_watermark(lambda _: "the same " * 20, samples=10)


def test_failed_replies_are_counted_and_only_a_run_of_them_ends_the_scan():
    model, failed = scripted(), []

    def flaky(prompt, seed, every=2):
        if seed % every == 0:
            failed.append(seed)
            raise RuntimeError("overloaded")
        return model(prompt, seed)

    (found,) = assay.scan_watermark(flaky, family="cache", samples=40, clear_queries=2).findings
    assert (found.details["detected"], found.errors) == ("no", len(failed))
    with pytest.raises(assay.RunError, match="overloaded"):
        assay.scan_watermark(lambda prompt, seed: flaky(prompt, seed, 1), family="cache")


def test_the_cost_includes_the_waiting():
    assert "200 min" in assay.scan_watermark(scripted(), clear_seconds=60, dry_run=True).summary
