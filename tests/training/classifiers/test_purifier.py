from pathlib import Path

import diffusers
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import assay
from assay import InputError
from assay.models.local.pixels import Pixels
from assay.training.classifiers.purified_attacks import KNOWN_NOISE, WHITE_BOX, Defended
from assay.training.classifiers.purifier import Purifier
from assay.training.classifiers.purifying import denoising_loss, gaussian_by_rank
from assay.training.classifiers.robust import slope_of
from assay.training.classifiers.settings import Attack, Chain, Purifying
from claims.addt import Denoiser
from tests.support.commands import findings
from tests.support.recipes import assert_resumes
from tests.support.shapes import hub_classifier, perceptron, shades, write_folder


def defended(**chain):
    classifier = Pixels(perceptron().double(), "m")
    return Defended(Purifier(Denoiser(64, 8).double(), None, Chain(**chain)), classifier)


@given(st.integers(0, 1000))
def test_the_mapping_keeps_ranks_and_gives_the_very_draws(seed):
    values = torch.rand(2, 3, 4, 5, generator=torch.manual_seed(seed + 1)) ** 4
    drawn = torch.randn(2, 3, 20, generator=torch.manual_seed(seed))
    torch.manual_seed(seed)
    found = gaussian_by_rank(values).flatten(2)
    assert torch.equal(found.argsort(), values.flatten(2).argsort())
    assert torch.equal(found.sort()[0], drawn.sort()[0])


@pytest.mark.parametrize("kind", ["epsilon", "v_prediction", "sample"])
def test_the_chain_equals_the_ddpm_schedulers_own_steps(kind, monkeypatch):
    scheduler, images = diffusers.DDPMScheduler(prediction_type=kind), shades(2)[0]
    purifier = Purifier(Denoiser(64, 8), scheduler, Chain())
    noise, times = purifier.noise_for(images), [99, 79, 59, 39, 19]
    draws = iter(noise.unbind(1)[1:])
    monkeypatch.setattr(
        "diffusers.schedulers.scheduling_ddpm.randn_tensor", lambda *_, **__: next(draws)
    )
    scheduler.set_timesteps(timesteps=times)
    state = start = scheduler.add_noise(2 * images - 1, noise[:, 0], torch.tensor(99))
    for time in scheduler.timesteps:
        state = scheduler.step(purifier.denoiser(state, time.expand(2)), time, state).prev_sample
    assert torch.allclose(purifier(images, noise), (state + 1) / 2, atol=1e-4)
    first = torch.tensor([99, 99])
    monkeypatch.setattr(
        purifier, "output", lambda *_: purifier.wanted(2 * images - 1, noise[:, 0], first)
    )
    assert torch.allclose(purifier.at_once(start, first), 2 * images - 1, atol=1e-5)


def test_locked_noise_ignores_batching_and_its_gradient_matches_finite_differences():
    own, (images, labels) = defended(), shades(3)
    images = images.double()
    noise, way = own.locked(images, 0), 1e-6 * torch.randn_like(images)
    assert torch.equal(noise[1:], own.locked(images[1:], 0))
    assert not torch.equal(noise, own.locked(images, 1))
    slope = slope_of(lambda x: own.loss(labels, noise, x), images)
    rise = (own.loss(labels, noise, images + way) - own.loss(labels, noise, images - way)).sum() / 2
    assert (slope * way).sum().item() == pytest.approx(rise.item(), rel=1e-4)


def test_without_noise_both_attacks_agree_and_with_it_the_known_one_is_stronger(monkeypatch):
    own, images = defended(noising=0.3), shades(60)[0].double()
    own.classifier.function[1].weight.data *= 30
    labels = own.logits(images, own.locked(images, 0)).argmax(1)
    right = own.trial(images, labels, Attack(radius=0.02, attack_steps=8), 1, 0)[0]
    assert right[KNOWN_NOISE].sum() < right[WHITE_BOX].sum()
    usual = own.purifier.noise_for
    monkeypatch.setattr(own.purifier, "noise_for", lambda x: 0 * usual(x))
    monkeypatch.setattr(torch, "rand_like", lambda x: 0 * x)
    paths = own.trial(images, labels, Attack(attack_steps=3), 2, 0)[1]
    assert torch.equal(paths[KNOWN_NOISE], paths[WHITE_BOX])


def test_addt_teaches_the_whole_noise_which_misleads_the_classifier(monkeypatch):
    torch.manual_seed(0)
    classifier = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    harm, images = classifier[1].weight.diff(dim=0)[0].detach(), shades(400)[0]
    purifier, seen = Purifier(Denoiser(64, 8), None, Chain()), []
    monkeypatch.setattr(
        purifier, "output", lambda noisy, times: seen.append((noisy, times)) or 0 * noisy
    )
    for method, least, most in (("addt", 0.15, 0.31), ("random", -0.03, 0.03)):
        plan = Purifying(method=method, strength=1, searches=1)
        loss = denoising_loss(
            purifier, Pixels(classifier, "m"), images, torch.zeros(400).long(), plan
        )
        signal, spread = purifier.shares(seen[-1][1], images)
        noise = (seen[-1][0] - signal * (2 * images - 1)) / spread
        assert loss.item() == pytest.approx(noise.square().mean().item(), rel=1e-3)
        assert least < torch.cosine_similarity(noise.flatten(1), harm).mean() < most


def test_recipes_make_a_pipeline_that_is_tuned_and_scanned():
    recipe = {"kind": "purifier", "data": write_folder("photos", 7), "epochs": 2}
    assert_resumes(recipe | {"method": "plain"}, 1)
    diffusers.DDPMPipeline.from_pretrained("broken")
    quick = {"attack_steps": 1, "reverse_steps": 1, "searches": 1, "epochs": 1}
    report = assay.train(
        recipe | quick | {"model": "broken", "classifier": hub_classifier("vit")}, out="tuned"
    )
    assert report.findings[0].tables[0].columns == ["Setting", "Before", "After"]
    flags = ["--attack-steps=2", "--draws=1", "--reverse-steps=2", "--items=5", "--out=run"]
    found = findings("scan", "purifier", "vit", "--purifier=tuned", "--suite=photos", *flags)
    assert found[KNOWN_NOISE]["items"] == 5
    assert "paths" in Path("run/report.html").read_text()


def test_what_cannot_be_attacked_or_tuned_is_named():
    model, rows = perceptron(), shades(30)
    for classifier, purifier, message in [
        (lambda images: model(images).detach(), Denoiser(64, 8), "No gradient"),
        (model, Denoiser(9, 8), "The denoiser, given"),
        (model, "./nowhere", "no purifier at"),
        (model, (Denoiser(64, 8), object()), "no DDPM schedule"),
    ]:
        with pytest.raises(InputError, match=message):
            assay.scan_purifier(classifier, purifier=purifier, suite=rows, attack_steps=1)
    with pytest.raises(InputError, match="needs the `classifier`"):
        assay.train_purifier(Denoiser(64, 8), rows)


def test_classes_that_do_not_fit_unnamed_outputs_are_refused():
    folder = write_folder("photos", 1)
    with pytest.raises(InputError, match="5 outputs without names"):
        assay.scan_purifier(perceptron(classes=5), purifier=Denoiser(64, 8), suite=folder)
