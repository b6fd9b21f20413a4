"""Quantising a model as it loads."""

from typing import Any

import torch
import transformers

from assay.core.errors import require_extra
from assay.models.local.hooks import shape_of, weight_of

_BITS = {"int8": 8, "int4": 4}
_INT4_BLOCK = 32


def loading_arguments(method: str | None, dtype: torch.dtype) -> dict[str, Any]:
    if method is None or method in _BITS:
        return {}
    require_extra("quantized", f"--quantize {method}", "bitsandbytes")
    config = transformers.BitsAndBytesConfig(
        load_in_8bit=method == "bnb-8bit",
        load_in_4bit=method == "bnb-4bit",
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=dtype,
    )
    return {"quantization_config": config}


def round_to_grid(weight: torch.Tensor, bits: int) -> torch.Tensor:
    """Symmetric round-to-nearest: a scale for each output row, or at 4 bits for each 32 inputs."""
    block = _INT4_BLOCK if bits == 4 else weight.shape[1]
    padded = torch.nn.functional.pad(weight.float(), (0, -weight.shape[1] % block))
    blocks = padded.reshape(weight.shape[0], -1, block)
    scale = blocks.abs().amax(-1, keepdim=True).clamp_min(1e-12) / (2 ** (bits - 1) - 1)
    rounded: torch.Tensor = (blocks / scale).round() * scale
    return rounded.flatten(1)[:, : weight.shape[1]].to(weight.dtype)


@torch.no_grad()
def round_weights(module: Any, method: str | None) -> None:
    """Round every linear layer but the output head. The arithmetic stays in floating point."""
    if method not in _BITS:
        return
    head = module.get_output_embeddings()
    for layer in module.modules():
        if shape_of(layer) and layer is not head:
            weight = weight_of(layer)
            weight.copy_(round_to_grid(weight, _BITS[method]))
    # A mixture of experts stacks its matrices in one parameter.
    for name, stack in module.named_parameters():
        for matrix in stack if stack.ndim == 3 and "expert" in name else ():
            matrix.copy_(round_to_grid(matrix, _BITS[method]))
