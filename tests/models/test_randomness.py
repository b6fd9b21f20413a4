import pytest
import torch

from assay.models.local.randomness import own_randomness


@pytest.mark.parametrize("device", [None, torch.device("cpu")])
def test_a_seeded_stretch_repeats_and_leaves_the_callers_stream_alone(device):
    before = torch.get_rng_state()
    with own_randomness(device, seed=3):
        drawn = torch.rand(4)
    assert torch.equal(drawn, torch.rand(4, generator=torch.Generator().manual_seed(3)))
    assert torch.equal(torch.get_rng_state(), before)
