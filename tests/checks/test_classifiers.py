import random
from io import BytesIO
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss

import assay
from assay import InputError
from assay.checks.classifying import perturbing
from assay.checks.classifying.scorers import reliability
from assay.core.images import Image
from assay.models.class_scores import ScoreReader
from claims.toy import toy_encoder
from tests.support.commands import findings
from tests.support.shapes import CLASSES, hub_classifier, shades, write_folder

TEXTS = [{"sentence": f"item {n} is {'ab'[n % 2]}", "class": "ab"[n % 2]} for n in range(200)]


def brightness(images):
    return -50 * (images.mean((1, 2, 3))[:, None] - torch.tensor([0.2, 0.8, 0.5])).abs()


def by_eye(image):
    return min(CLASSES, key=lambda x: abs(np.mean(image) / 255 - CLASSES[x]))


def test_two_hub_models_are_matched_by_name_and_equal_the_librarys_own_answers():
    folder = write_folder("photos", 12)
    one, other = hub_classifier("one"), hub_classifier("other", ["Light", "mid", "dark"], seed=1)
    found = findings("audit", one, other, "--suite", folder, "--out=run", "--tolerance=0.9")
    assert [*found] == ["photos", "photos-calibration", "photos-perturbed"]
    files = sorted(Path(folder).glob("*/*"))
    for role, name in (("baseline", one), ("candidate", other)):
        said = transformers.pipeline("image-classification", name)(list(map(str, files)))
        chances = [{x["label"].lower(): x["score"] for x in each} for each in said]
        truth, table = [x.parent.name for x in files], [[x[y] for y in CLASSES] for x in chances]
        right = [max(x, key=x.get) == y for x, y in zip(chances, truth, strict=True)]
        assert found["photos"][role] == pytest.approx(np.mean(right))
        wanted = brier_score_loss(truth, table, labels=[*CLASSES]) / 2
        assert found["photos-calibration"][role] == pytest.approx(wanted, abs=1e-5)
    assert findings("audit", "--resume", "run") == found


def test_a_batch_function_and_a_function_of_one_image_pass_on_a_folder():
    report = assay.audit(brightness, by_eye, suite=write_folder("photos", 70), tolerance=0.1)
    assert [each.verdict for each in report.findings[:2]] == ["pass", "pass"]
    assert "sorted order" in report.findings[0].notes[-1]
    assert "always certain" in report.findings[1].notes[-1]
    dimmed = {row[0]: row[1] for row in report.findings[2].tables[0].rows}
    assert dimmed["after dim"] < 0.7 < dimmed["after blur"]


def test_a_rare_class_that_collapses_fails_the_audit():
    rows = [{"text": f"{x} {n}", "label": x} for x, k in (("a", 900), ("b", 20)) for n in range(k)]
    report = assay.audit(lambda x: x[0], lambda x: "a", suite=rows, scorer="accuracy")
    (found,) = report.findings
    assert (report.verdict, found.interval[0] > -0.05) == ("fail", True)
    assert found.summary.startswith("1 class fell beyond the tolerance: 'b'.")
    assert found.tables[0].rows[0] == ["b", 20, 1, 0, -1, "fail"]


def test_classes_at_the_tolerance_seldom_fail():
    rows = [{"text": f"{n % 4} {n}", "label": n % 4} for n in range(80)]

    def failed(seed):
        def candidate(text):
            return int(text[0]) + (random.Random(f"{seed} {text}").random() < 0.3)

        usual = {"suite": rows, "scorer": "accuracy", "tolerance": 0.3, "alpha": 0.2}
        return assay.audit(lambda x: int(x[0]), candidate, **usual).verdict == "fail"

    assert sum(map(failed, range(40))) <= 10


def test_an_overconfident_model_fails_only_on_calibration():
    def model(sure):
        def guesses(texts):
            wrong = [int(x.split()[1]) % 10 < 4 for x in texts]
            return [
                [sure, 1 - sure][:: 1 if (x[-1] == "a") != y else -1]
                for x, y in zip(texts, wrong, strict=True)
            ]

        return guesses

    rows = [
        {"sentence": f"{x['sentence']} {y} {x['class']}", "class": x["class"]}
        for x in TEXTS
        for y in "xy"
    ]
    accuracy, calibration, _ = assay.audit(model(0.6), model(0.99), suite=rows).findings
    assert (accuracy.verdict, calibration.verdict) == ("pass", "fail")
    assert calibration.details["baseline calibration error"] == pytest.approx(0, abs=1e-9)
    assert calibration.details["candidate calibration error"] == pytest.approx(0.39)


def test_a_hub_text_classifier_is_recognised():
    name = str(toy_encoder("bert", ["a", "b"], transformers.BertForSequenceClassification))
    report = assay.profile(name, suite=TEXTS[:20])
    assert [x.details["scorer"] for x in report.findings] == [
        "accuracy",
        "calibration",
        "perturbed",
    ]
    assert {row[0] for row in report.findings[0].tables[0].rows} == {"a", "b"}


def test_labels_that_differ_are_named_or_can_be_given():
    folder, one = write_folder("photos", 2), hub_classifier("one")
    with pytest.raises(InputError, match="has no label 'mid'"):
        assay.audit(one, hub_classifier("two", ["dark", "light", "grey"]), suite=folder)
    turned = hub_classifier("turned", ["mid", "dark", "light"])
    numbered = [{"file_name": str(x), "label": 0} for x in Path(folder).glob("dark/*")]
    for baseline, suite in ((one, numbered), (brightness, folder)):
        with pytest.raises(InputError, match="ambiguous"):
            assay.audit(baseline, turned, suite=suite)
    with pytest.raises(InputError, match="2 outputs without names"):
        assay.profile(lambda images: brightness(images)[:, :2], suite=folder)
    options = {"labels": ["mid", "light", "dark"]}
    assert (
        assay.profile(brightness, suite=folder, scorer_options=options).findings[0].value == 1 / 3
    )


def test_a_folder_as_people_keep_it_gives_the_same_result_or_names_the_file():
    folder = Path(write_folder("photos", 3))
    grey = (65535 * shades(1)[0][0, 0].numpy()).astype(np.uint16)
    PIL.Image.fromarray(grey).save(folder / "dark/deep.png")
    PIL.Image.new("RGBA", (5, 9), (204, 204, 204, 255)).save(folder / "light/other size.PNG")
    for name in ("dark/.DS_Store", "dark/notes.txt", "README.md"):
        (folder / name).write_text("x")
    found = assay.profile(brightness, suite=folder).findings[0]
    assert (found.value, found.items) == (1, 11)
    assert "left out 1 file" in found.notes[0]
    (folder / "mid/cut.png").write_bytes((folder / "dark/deep.png").read_bytes()[:50])
    with pytest.raises(InputError, match=r"cut\.png.*damaged"):
        assay.profile(brightness, suite=folder)
    write_folder("split/train", 1)
    with pytest.raises(InputError, match="holds splits"):
        assay.profile(brightness, suite="split")


def test_a_data_sets_numbers_are_matched_by_their_names():
    import datasets

    folder, names = write_folder("photos", 5), ["mid", "dark", "light"]
    files = sorted(Path(folder).resolve().glob("*/*"))
    columns = {"image": list(map(str, files)), "label": [names.index(x.parent.name) for x in files]}
    data = datasets.Dataset.from_dict(columns).cast_column(
        "label", datasets.ClassLabel(names=names)
    )
    data.to_parquet("d.parquet")
    data.save_to_disk("saved")
    models = hub_classifier("one"), hub_classifier("other", names, seed=1)
    found = [
        assay.audit(*models, suite=each, scorer="calibration").findings[0]
        for each in (folder, data, "d.parquet", "saved")
    ]
    assert len({(round(x.baseline, 5), round(x.candidate, 5)) for x in found}) == 1


@pytest.mark.parametrize("scorer", ["accuracy", "perturbed"])
def test_without_pillow_the_extra_is_named(scorer, monkeypatch):
    folder, model = write_folder("photos", 1), hub_classifier("one")
    for module in ("errors", "images"):
        monkeypatch.setattr(f"assay.core.{module}.find_spec", lambda name: name != "PIL" or None)
    with pytest.raises(InputError, match=r"\[vision\]"):
        assay.profile(model, suite=folder, scorer=scorer)


def test_nan_is_an_error_and_never_a_figure():
    def broken(images):
        return brightness(images) / (images.mean((1, 2, 3)) > 0.3)[:, None] * 0

    report = assay.audit(brightness, broken, suite=write_folder("photos", 4))
    assert report.findings[0].errors == 4
    assert ": NaN" not in report.to_json()


@pytest.mark.parametrize(
    ("given", "chances"),
    [
        ([0.25, 0.75], {"0": 0.25, "1": 0.75}),
        (np.log([1, 3]) + 5, {"0": 0.25, "1": 0.75}),
        (0.75, {"0": 0.25, "1": 0.75}),
        ([{"label": "a", "score": 0.9}], {"a": 0.9}),
        (np.int64(3), {"3": 1}),
    ],
)
def test_each_form_of_answer_is_read(given, chances):
    assert ScoreReader("f").replies([given])[0].labels == pytest.approx(chances)


def test_a_calibrated_model_has_next_to_no_error():
    rng = np.random.default_rng(0)
    sure = rng.uniform(0.5, 1, 20_000)
    assert reliability(sure, rng.random(20_000) < sure)[1] < 0.015
    assert reliability(sure, rng.random(20_000) < sure - 0.2)[1] == pytest.approx(0.2, abs=0.01)


@given(
    st.sampled_from(perturbing.FOR_IMAGES),
    st.sampled_from(["L", "RGB", "P", "1"]),
    st.floats(0.01, 10),
)
def test_a_changed_image_keeps_its_size_and_its_greyness(kind, mode, strength):
    PIL.Image.linear_gradient("L").resize((9, 14)).convert(mode).save(file := BytesIO(), "PNG")
    image = Image.of(file.getvalue())
    one, other = (perturbing.changed_image(image, kind, strength, random.Random(0)) for _ in "ab")
    assert (one, one.opened().size, one.is_grey) == (other, (9, 14), image.is_grey)


def numbered_rows(labels):
    return [{"text": str(at), "label": each} for at, each in enumerate(labels)]


def accuracy_of(model, rows, **options):
    return assay.profile(model, suite=rows, scorer="accuracy", scorer_options=options).findings[0]


@pytest.mark.parametrize("count", [10, 102])
def test_classes_numbered_from_one_are_refused_until_the_outputs_are_named(count):
    def model(texts):
        return 50 * np.eye(count)[list(map(int, texts))]

    names = list(range(1, count + 1))
    with pytest.raises(InputError, match=f"A label is {count}, .* outputs 0 to {count - 1}"):
        accuracy_of(model, numbered_rows(names))
    assert accuracy_of(model, numbered_rows(names), labels=names).value == 1
    with pytest.raises(InputError, match=f"has {count} outputs, not {count + 1}"):
        accuracy_of(model, numbered_rows(names), labels=[0, *names])


def test_numbers_are_matched_however_a_table_or_a_pipeline_writes_them():
    rows = numbered_rows(f"{at}.0" for at in range(12))
    found = accuracy_of(lambda texts: [{"label": f"LABEL_{x}", "score": 0.9} for x in texts], rows)
    assert found.value == 1
    assert "10 before 2" in found.notes[0]
    cards = ["2", "10", "King"]
    assert accuracy_of(lambda text: cards[int(text)], numbered_rows(cards)).value == 1


def test_a_lone_logit_between_zero_and_one_is_no_probability():
    def model(texts):
        return [-2.0 if int(x) < 3 else 0.3 for x in texts]

    assert accuracy_of(model, numbered_rows([0, 0, 0, 1, 1, 1])).value == 1
    reader = ScoreReader("f")
    assert reader.replies([[0.9, 0.8]])[0].labels == {"0": 0.9, "1": 0.8}
    reader.replies([0.3])
    with pytest.raises(InputError, match="read as probabilities"):
        reader.replies([-2.0])


def test_names_for_one_model_leave_the_others_own_and_numbers_are_spelt_out():
    folder, name = write_folder("photos", 4), hub_classifier("vit", ["mid", "dark", "light"])
    usual = {"suite": folder, "scorer": "accuracy"}
    (both,) = assay.audit(brightness, name, scorer_options={"labels": [*CLASSES]}, **usual).findings
    (alone,) = assay.profile(name, **usual).findings
    by_class = {row[0]: row[3] for row in both.tables[0].rows}
    assert by_class == {row[0]: row[2] for row in alone.tables[0].rows}
    rows = [{"path": str(x), "answer": 0} for x in Path(folder).glob("dark/*")]
    assert "0 as 'mid'" in accuracy_of(name, rows).notes[0]


def test_linked_classes_are_read_hidden_copies_are_not_and_splits_are_no_classes():
    real, linked = Path(write_folder("photos", 2)).absolute(), Path("linked")
    write_folder("photos/dark/.ipynb_checkpoints", 1)
    linked.mkdir()
    for name in CLASSES:
        (linked / name).symlink_to(real / name)
    found = accuracy_of(brightness, linked)
    assert (found.value, found.items) == (1, 6)
    for name in ("training_set", "test_set", "unsorted"):
        write_folder(f"split/{name}", 1)
    with pytest.raises(InputError, match="holds splits"):
        accuracy_of(brightness, "split")
