import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import assay
from assay import InputError, ModelSpec
from assay.explanations.features import quality
from assay.explanations.features.autoencoder import Autoencoder, Shape
from assay.explanations.features.streaming import states_of
from assay.training.inside import Inside
from claims.topk_sae import Mixtures
from tests.support.commands import findings
from tests.support.suites import write_jsonl
from tests.support.tiny import load

SMALL = {"latents": 64, "k": 4, "tokens": 8192}


@pytest.fixture
def text():
    words = ["football", "What", "is", "12", "plus", "red", "<b>", "yes.", "No,", "green"]
    Path("text.txt").write_text(" ".join(random.Random(0).choices(words, k=2500)))
    return "text.txt"


def test_the_loss_and_its_gradient_equal_a_dense_one():
    states = torch.randn(32, 8, generator=torch.manual_seed(0), dtype=torch.float64)
    own = Autoencoder.begun(Shape(width=8, latents=40, k=3), states, 0)
    dead, x = torch.arange(10, 20), states / own.scale - own.centre
    before = x @ own.encoder.T + own.bias

    def error(wanted, k, latents=slice(None)):
        values = before[:, latents]
        made = (values * (values >= values.topk(k)[0][:, -1:])).relu() @ own.decoder[latents]
        spread = wanted.detach().var(0, correction=0).mean()
        return (wanted - made).square().mean() / spread, (wanted - made).detach()

    main, left = error(x, 3)
    dense = main + error(x, 12)[0] / 8 + error(left, 4, dead)[0] / 32
    loss = own.loss(states, dead, multi=True)[0]
    assert loss.item() == pytest.approx(dense.item())
    slopes = (torch.autograd.grad(each, list(own.parameters())) for each in (loss, dense))
    assert all(torch.allclose(*pair) for pair in zip(*slopes, strict=True))


def test_a_planted_dictionary_is_recovered_and_killed_latents_revive():
    source = Mixtures(0, atoms=48, width=24, active=2)
    own = source.fitted(500, 96).autoencoder
    assert (
        source.recovery(own.decoder)
        > 0.9
        > source.recovery(source.fitted(0, 96).autoencoder.decoder)
    )
    assert torch.allclose(own.decoder.norm(dim=1), torch.ones(96))
    dead = [len(source.fitted(500, 48, killed=24, revive=x).dead) for x in (True, False)]
    assert dead[0] < dead[1]


def test_states_are_the_models_own_and_splicing_them_changes_nothing(tiny):
    inside, rows = Inside(ModelSpec(model=tiny.gpt2), "A test"), [[1, 8, 9, 30], [1, 70, 5]]
    module = load(tiny.gpt2)[0]
    wanted = [module(torch.tensor([x]), output_hidden_states=True).hidden_states[1] for x in rows]
    assert torch.allclose(
        states_of(inside, rows, 0), torch.cat([x[0, 1:] for x in wanted]), atol=1e-4
    )
    assert quality.spliced(inside, rows, 0, lambda x: x) == (0, 0)
    assert quality.spliced(inside, rows, 0, torch.zeros_like)[0] > 0.01


def test_the_probe_matches_scikit_learn():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(600, 5))
    labels = columns[:, 3] + rng.normal(size=600) > 0.5
    fitted = LogisticRegression(C=1e6).fit(columns[:300, 3:4], labels[:300])
    wanted = log_loss(labels[300:], fitted.predict_proba(columns[300:, 3:4]))
    found = quality.best_probe(torch.tensor(columns), torch.tensor(labels))
    assert found == (3, pytest.approx(wanted, rel=0.01))


def test_patterns_and_spread_on_known_cases():
    tokens = np.arange(200) % 7
    assert quality.explained([tokens], tokens == 3) == (1, 1)
    assert quality.explained([tokens], np.arange(200) % 5 == 0)[1] == 0
    assert quality.spread_of(torch.eye(100)[:1]) == pytest.approx(0.01)
    assert quality.spread_of(torch.randn(10**5)) == pytest.approx(2 / np.pi, abs=0.01)


def test_the_command_reports_every_measure_and_its_autoencoder_opens_again(tiny, text):
    rows = [{"prompt": f"{x} {n}", "label": x} for x in ("yes", "no") for n in range(12)]
    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    flags += ["--scaling", "--multi", "--labelled", write_jsonl("l.jsonl", rows), "--out", "run"]
    found = findings("explain", "features", tiny.llama, "--text", text, *flags)
    assert found.keys() >= {"downstream KL", "probe loss", "explainability", "spread of effects"}
    assert found["scaling"]["details"]["power of k"] < 0
    assert found["probe loss"]["tables"][0]["rows"][0][0] == "your label"
    assert "<b>" not in Path("run/report.html").read_text().partition("Latent ")[2]
    again = assay.explain_features(tiny.llama, text=text, tokens=8192, autoencoder="run")
    assert again.findings[0].value == pytest.approx(found["unexplained variance"]["value"])
    with pytest.raises(InputError, match="another shape"):
        assay.explain_features(tiny.gpt2, text=text, autoencoder="run")
    stored = json.loads(Path("run/features.json").read_text())
    Path("run/features.json").write_text(json.dumps(stored | {"format": 2}))
    with pytest.raises(InputError, match="Upgrade assay"):
        assay.explain_features(tiny.llama, text=text, autoencoder="run")


def test_a_failed_audit_names_the_latents_that_changed(story, text):
    finding = assay.explain_features(story.audit(), text=text, **SMALL).findings[0]
    _, before, after, agreeing, elsewhere = finding.tables[0].rows[0]
    assert agreeing > 0.8
    assert abs(after - before) > abs(elsewhere)
    assert finding.exhibits[0].passages


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": 2}, "blocks 0 to 1"),
        ({"k": 32}, "a quarter"),
        ({"text": "short.txt"}, "At least"),
    ],
)
def test_bad_sizes_are_named(tiny, text, arguments, message):
    Path("short.txt").write_text("Too little.")
    with pytest.raises(InputError, match=message):
        assay.explain_features(tiny.llama, **{"text": text} | SMALL | arguments)
