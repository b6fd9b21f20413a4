import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support.server import Server

settings.register_profile(
    "assay",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("assay")

# The oracles need float32, and an accelerator would be chosen with half precision.
if not os.environ.get("ASSAY_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if sys.platform == "darwin":
        import torch

        torch.backends.mps.is_available = lambda: False


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own folder and cache, and nobody's real key."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASSAY_CACHE", str(tmp_path / "cache"))
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "ASSAY_DEBUG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Makes small random Hugging Face models, and returns their folders."""
    from tests.support.tiny import TinyModels

    return TinyModels(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def story(tiny, tmp_path_factory):
    """A tiny baseline, and a fine-tune of it with a planted regression."""
    from tests.support.planting import Story

    return Story(tiny, tmp_path_factory.mktemp("story"))
