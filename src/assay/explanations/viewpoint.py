"""Where gradients are taken, and through which directions they are seen.

The directions are those that the fine-tune moved: LoRA's factors, or the leading singular vectors
of each weight's change. The other side of each layer is shrunk at random.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from assay.core.errors import InputError
from assay.models.local.hooks import block_layers, block_number, blocks, weight_of
from assay.models.local.randomness import own_randomness
from assay.models.spec import ModelSpec
from assay.training.gradients import View, random_side, random_views
from assay.training.learner import Learner

RANK = 8
_HEADS = ("score.", "classifier.", "pooler.")


class Viewpoint:
    """A loaded candidate, with the model that it was trained from where that is known."""

    def __init__(self, learner: Learner, origins: list[ModelSpec]) -> None:
        """`origins` are models that the candidate may have been trained from, likeliest first."""
        self.learner = learner
        learner.load()
        self._origin_precision = learner.precision
        local = [spec for spec in origins if spec.kind == "local"]
        if learner.adapter is None:
            learner.anchor = next(filter(None, map(self._weights_of, local)), None)
        elif local:
            learner.anchor = self._earlier_adapter(local[0])
        self.knows_origin = learner.adapter is not None or learner.anchor is not None
        self._factors = dict(self._lora_factors() if learner.adapter else self._change_factors())

    def _weights_of(self, spec: ModelSpec) -> dict[str, Tensor] | None:
        """Its weights that differ from the candidate's, if it has the same layers."""
        learner = self.learner
        plain = spec.model_copy(update={"quantize": None, "precision": "auto"})
        try:
            origin = Learner(plain, rewards=learner.gives_rewards)
        except InputError:
            return None
        configs = [each.network.checkpoint.config.get_text_config() for each in (origin, learner)]
        sizes = ("model_type", "hidden_size", "num_hidden_layers")
        if len({tuple(getattr(each, name, None) for name in sizes) for each in configs}) > 1:
            return None
        origin.load()
        module = origin.module.merge_and_unload() if origin.adapter else origin.module
        own = dict(learner.module.named_parameters())
        weights = {
            name: weight.detach().to(own[name])
            for name, weight in module.named_parameters()
            if name in own
            and weight.shape == own[name].shape
            and not (origin.needs_head and any(head in name for head in _HEADS))
        }
        self._origin_precision = origin.precision
        return {name: each for name, each in weights.items() if not torch.equal(each, own[name])}

    def _earlier_adapter(self, spec: ModelSpec) -> dict[str, Tensor] | None:
        """Its weights, if it is an adapter that the candidate could have been trained on from."""
        learner = self.learner
        try:
            origin = Learner(spec, rewards=learner.gives_rewards)
        except InputError:
            return None
        bases = {each.network.checkpoint.location for each in (origin, learner)}
        if origin.adapter is None or len(bases) > 1:
            return None
        origin.load()
        own, theirs = (dict(each.module.named_parameters()) for each in (learner, origin))
        if own.keys() != theirs.keys() or any(own[n].shape != theirs[n].shape for n in own):
            return None
        adapted = {n: theirs[n].detach().to(own[n]) for n in own if "default" in n.split(".")}
        return {n: each for n, each in adapted.items() if not torch.equal(each, own[n])} or None

    def _lora_factors(self) -> Iterator[tuple[nn.Module, tuple[Tensor, Tensor]]]:
        anchor = self.learner.anchor or {}
        for name, layer in self.learner.module.named_modules():
            if "default" in getattr(layer, "lora_A", ()):
                if not isinstance(layer.lora_A["default"], nn.Linear):
                    continue
                down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
                if (old_up := anchor.get(f"{name}.lora_B.default.weight")) is not None:
                    old_down = anchor.get(f"{name}.lora_A.default.weight", down)
                    up, down = torch.cat([up, -old_up], 1), torch.cat([down, old_down])
                if up.any():
                    yield layer, _leading(up.float(), down.float())

    def _change_factors(self) -> Iterator[tuple[nn.Module, tuple[Tensor, Tensor]]]:
        anchor = self.learner.anchor or {}
        for name, layer in block_layers(self.learner.module).items():
            if (before := anchor.get(f"{name}.weight")) is not None:
                before = before if isinstance(layer, nn.Linear) else before.T
                change = weight_of(layer).float() - before.float()
                with own_randomness(change.device, seed=0):
                    left, _, right = torch.svd_lowrank(change, min(2 * RANK, *change.shape))
                yield layer, (left[:, :RANK], right[:, :RANK])

    def _keep_new_head(self) -> None:
        """Taking an adapter off leaves the base's own head, which is random if it had none."""
        base, size = self.learner.network.checkpoint, self.learner.network.head_size
        if size and not (base.classifies_text and base.config.num_labels == size):
            for name, layer in list(self.learner.module.named_modules()):
                if f"{name}.".endswith(_HEADS) and hasattr(layer, "original_module"):
                    layer.original_module = layer.modules_to_save["default"]

    def rewind(self) -> None:
        """Put the weights back to where training began. A head that it added stays as trained."""
        learner = self.learner
        if learner.adapter is not None and learner.anchor is None:
            self._factors = {
                layer.get_submodule("base_layer"): each for layer, each in self._factors.items()
            }
            self._keep_new_head()
            module = learner.module
            learner.module = module.unload() if hasattr(module, "unload") else module.base_model
            if learner.adapter.rewrites_base:
                base = {"model": str(learner.adapter.base.folder), "revision": None, "base": None}
                learner.anchor = self._weights_of(learner.spec.model_copy(update=base))
        for name, parameter in learner.module.named_parameters():
            parameter.data = (learner.anchor or {}).get(name, parameter.data)
        if self._origin_precision == "bfloat16" and learner.precision != "bfloat16":
            learner.precision = "bfloat16"
            for parameter in learner.module.parameters():
                parameter.data = parameter.data.bfloat16()
        learner.module.requires_grad_(False)
        learner.anchor, learner.is_reference = {}, True

    def views(self, projection: int | None, layers: int | None) -> list[View]:
        """Of the last `layers` blocks: by default the upper half, if training changed any."""
        module = self.learner.module
        names = {layer: name for name, layer in module.named_modules()}
        stack = list(blocks(module))
        last = layers or -(-len(stack) // 2)
        if not self._factors:
            found = block_layers(module, last).items()
            whole = {name: layer for name, layer in found if "lora_" not in name}
            return random_views(whole, projection)
        upper = [x for x in self._factors if block_number(names[x], stack[-last:]) is not None]
        views = []
        for layer in upper or self._factors:
            name, (left, right) = names[layer], self._factors[layer]
            views += [
                View(name, layer, left, random_side(f"{name}/in", len(right), projection)),
                View(name, layer, random_side(f"{name}/out", len(left), projection), right),
            ]
        return views


def _leading(up: Tensor, down: Tensor) -> tuple[Tensor, Tensor]:
    """The leading singular vectors of `up @ down`, without forming it."""
    (left, one), (right, other) = torch.linalg.qr(up), torch.linalg.qr(down.T)
    inner: Any = torch.linalg.svd(one @ other.T)
    return left @ inner.U[:, :RANK], right @ inner.Vh[:RANK].T
