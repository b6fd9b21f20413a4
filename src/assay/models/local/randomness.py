"""Drawing from PyTorch's global streams without disturbing the caller's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def own_randomness(device: torch.device | None = None, seed: int | None = None) -> Iterator[None]:
    """The CPU's stream and the device's start from `seed`, if given, and are put back after."""
    others = [] if device is None or device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=others[0].type if others else "cuda"):
        if seed is not None:
            (torch.manual_seed if others else torch.default_generator.manual_seed)(seed)
        yield
