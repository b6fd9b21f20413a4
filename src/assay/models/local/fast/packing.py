"""Weights laid out once for the CPU's matrix products, which otherwise do that on every call."""

from typing import Any

import torch
from torch import Tensor

from assay.models.local.hooks import shape_of, weight_of

_FEWEST_WEIGHTS = 2**16
_USUAL_ROWS = 256


def pack_linear_layers(module: Any) -> None:
    """This takes as much memory again as the layers. Only float32 on x86 is touched."""
    operators = ("_reorder_linear_weight", "_linear_pointwise")
    if not (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and all(hasattr(torch.ops.mkldnn, name) for name in operators)
    ):
        return
    for layer in module.modules():
        # A subclass, such as a quantised layer, computes something else.
        ordinary = type(layer).__name__ in ("Linear", "Conv1D") and shape_of(layer)
        if ordinary and "forward" not in vars(layer):
            weight = layer.weight
            suits = weight.is_cpu and weight.dtype == torch.float32
            if suits and weight.numel() >= _FEWEST_WEIGHTS:
                layer.forward = _Packed(weight_of(layer), layer.bias)


class _Packed:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight, self._bias = weight, bias

    def __call__(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():
            return inputs.new_empty((*inputs.shape[:-1], len(self._weight)))
        if not self._weight.is_mkldnn:  # Late, as a block that is shared may never run.
            dense = self._weight.detach().contiguous()
            self._weight = torch.ops.mkldnn._reorder_linear_weight(dense, _USUAL_ROWS)
        product = torch.ops.mkldnn._linear_pointwise
        outputs: Tensor = product(inputs, self._weight, self._bias, "none", [], "")
        return outputs
