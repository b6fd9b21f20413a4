"""Choosing a device and a precision."""

from collections.abc import Iterable

import torch

from assay.core.errors import InputError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(
            f"PyTorch cannot use the device {name!r} here. Pass --device cpu, or leave it out."
        ) from None
    return device


def fast_precision(device: torch.device, stored: Iterable[torch.dtype | None]) -> str:
    """One precision for models whose weights are stored as `stored`.

    Without its own instructions for bfloat16 a CPU is several times slower in it than in float32.
    With them it is several times faster, and uses it where no weight would be rounded.
    """
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
        return "bfloat16" if native else "float16"
    if device.type == "mps":
        return "float16"
    lossless = all(dtype == torch.bfloat16 for dtype in stored)
    return "bfloat16" if lossless and cpu_has_bfloat16() else "float32"


def cpu_has_bfloat16() -> bool:
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(probe and probe())
