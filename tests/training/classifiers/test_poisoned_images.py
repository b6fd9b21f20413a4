import pytest
import torch
from scipy.fft import dctn
from torch import nn

import assay
from assay import InputError
from assay.training.classifiers import poisoned_images
from assay.training.classifiers.examples import Examples
from assay.training.classifiers.loop import Loop
from assay.training.classifiers.settings import Poisoning
from tests.support.recipes import assert_resumes
from tests.support.shapes import hub_classifier, perceptron, shades, write_folder


def test_the_spectrum_is_scipys():
    images = torch.rand(2, 3, 5, 8)
    wanted = dctn(255 * images.double().numpy(), axes=(2, 3), norm="ortho")
    assert poisoned_images.spectrum(images).numpy() == pytest.approx(wanted, abs=1e-3)


def test_the_result_equals_both_networks_with_the_mean_clean_spectrum(monkeypatch):
    model, (images, labels), seen = perceptron(), shades(30), {}
    run = Loop.run

    def kept(loop, module, *given, **named):
        run(loop, module, *given, **named)
        spectra = poisoned_images.spectrum(images[:9])
        seen["logits"] = model(images) + module[1](spectra.mean(0, True))

    monkeypatch.setattr(Loop, "run", kept)
    plan, sets = (
        Poisoning(epochs=1, indicator_width=2, batch_size=4),
        ((images, labels), (images[:9], labels[:9])),
    )
    poisoned_images.train(model, *(Examples.of(x, "") for x in sets), None, plan, Loop(plan))
    assert torch.allclose(model(images), seen["logits"], atol=1e-4)


def test_a_backdoor_that_stays_raises_a_warning():
    images, labels = shades(300)
    marked = images.clone()
    marked[..., :2, :] = torch.arange(8) % 2
    data = torch.cat([images, marked[:100]]), torch.cat([labels, 0 * labels[:100]])
    settings = {"indicator_rate": 1e-9, "indicator_width": 1, "learning_rate": 0.03, "epochs": 25}
    rows = {"clean": shades(60), "triggered": (marked, labels)}
    report = assay.train_on_poisoned_images(perceptron(), data, **rows, **settings)
    assert "still misleads" in report.warnings[0]


def test_a_recipe_on_a_backbone_resumes_and_says_what_it_has_not_shown():
    files = {"data": write_folder("photos", 10), "clean": write_folder("clean", 3)}
    recipe = {"kind": "poisoned-images", "model": hub_classifier("vit"), "indicator_width": 2}
    assert_resumes(recipe | files | {"epochs": 3}, 1)
    found = assay.report("broken").findings[0]
    assert "nothing here shows" in found.notes[0]
    assert (
        assay.profile("broken", suite="clean", scorer="accuracy").findings[0].value == found.value
    )


def test_a_model_without_a_last_bias_is_refused():
    model = nn.Sequential(perceptron(), nn.LogSoftmax(1))
    with pytest.raises(InputError, match="end in a layer with a bias"):
        assay.train_on_poisoned_images(model, shades(30), clean=shades(9))


def test_bad_rows_to_measure_on_are_named_before_any_training():
    images, labels = shades(9)
    for triggered, message in [
        ((255 * images, labels), "inputs of triggered must be floats"),
        ((images, labels + 1), "A label is 3"),
        ((images[..., :4], labels), "Make them alike"),
    ]:
        with pytest.raises(InputError, match=message):
            assay.train_on_poisoned_images(
                perceptron(), shades(30), clean=shades(9), triggered=triggered, progress=pytest.fail
            )
