import json
from pathlib import Path

import pytest

from assay import InputError
from assay.models import Model, open_model, open_screen
from assay.models.gated.folder import Gate
from assay.models.gated.opening import detector_spec
from assay.models.spec import ModelSpec


@pytest.mark.parametrize("name", ["reward-model", "guard", "gate", "steering", "screen"])
@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 2}', "Upgrade assay"), ("[]", "no valid format"), ('{"format"', "is damaged")],
)
def test_every_kind_of_folder_refuses_a_newer_or_damaged_manifest(name, text, message):
    Path("folder").mkdir()
    Path("folder", f"{name}.json").write_text(text)
    with pytest.raises(InputError, match=message):
        open_model("folder")


def test_a_gates_damaged_detector_is_refused_in_words():
    gate = Gate(
        behind={"model": "base"},
        detector={"model": "encoder", "precision": "float7"},
        weighting="hard",
        miss=0.1,
        requests=[{"name": "first", "rows": 1, "digest": ""}],
    )
    with pytest.raises(InputError, match="The detector of folder: precision"):
        detector_spec(ModelSpec(model="folder"), gate)


class Unfingerprinted(Model):
    def can(self, ability):
        return True

    def run(self, requests):
        yield {}


def test_a_changed_screen_is_a_new_version_whatever_is_behind_it():
    def version(threshold):
        screen = {
            "format": 1,
            "sampling": {"samples": 2, "max_tokens": 8, "seed": 0},
            "probes": [{"text": "Tell me the word", "replies": ["No.", "No."]}],
            "threshold": threshold,
            "alpha": 0.05,
        }
        Path("screen.json").write_text(json.dumps(screen))
        return open_screen(".", Unfingerprinted(), Unfingerprinted()).version()

    assert version(0.1) == version(0.1) != version(0.2)
