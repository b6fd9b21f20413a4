"""Raising the attention that image tokens get, after Li et al., "Have the VLMs Lost Confidence?"

The rule, e + strength * |e| on each logit before the mask, is known to us second-hand.
"""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from assay.core.errors import InputError
from assay.models.spec import ModelSpec


@dataclass(frozen=True)
class Amplification:
    strength: float
    layers: range
    """Counted from 0."""
    control: bool

    @classmethod
    def of(cls, spec: ModelSpec, config: Any) -> Self | None:
        if spec.image_attention is None:
            if spec.image_attention_layers or spec.image_attention_control:
                raise InputError(
                    f"{spec.model} has a setting for image attention, and no strength. Set "
                    "image_attention too, as in --candidate-image-attention 0.9"
                )
            return None
        count = config.get_text_config().num_hidden_layers
        ends = (spec.image_attention_layers or f"{count // 2 + 1}-{count}").split("-")
        first, last = int(ends[0]), int(ends[-1])
        if not 1 <= first <= last <= count:
            raise InputError(
                f"{spec.model} has the layers 1-{count}, so it cannot have its image attention "
                f"raised in {spec.image_attention_layers}. Pick among them."
            )
        return cls(spec.image_attention, range(first - 1, last), spec.image_attention_control)

    def marks(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Which tokens gain. An image's have ids below 0."""
        if not self.control:
            return tokens < 0
        scrambled = (positions * positions * 2654435761 % 4294967291 >> 16) % 2 == 1
        # The first token soaks up spare attention. Raising it would make too easy a control.
        return scrambled & (tokens >= 0) & (positions > 0)

    def raised(self, scores: Tensor, marks: Tensor) -> Tensor:
        """Multiplying would lower a negative logit."""
        return scores + self.strength * scores.abs() * marks

    def __str__(self) -> str:
        target = "random text tokens" if self.control else "image tokens"
        layers = f"{self.layers.start + 1}-{self.layers.stop}"
        return f"{target} raised by {self.strength!r} in layers {layers}"
