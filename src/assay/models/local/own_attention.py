"""Having a model's language decoder attend as we say, and telling whether it did."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
import transformers
from torch import Tensor

State = TypeVar("State")


@contextmanager
def using_attention(
    module: Any, function: Callable[..., Any], current: ContextVar[State], state: State
) -> Iterator[None]:
    """`function` is registered under the name of `current`, in which it finds `state`.

    A vision encoder has its own configuration, and is left alone.
    """
    transformers.AttentionInterface.register(current.name, function)
    config = module.config.get_text_config()
    own, token = config._attn_implementation, current.set(state)
    config._attn_implementation = current.name
    try:
        yield
    finally:
        config._attn_implementation = own
        current.reset(token)


def soft_capped(scores: Tensor, cap: float | None) -> Tensor:
    return scores if cap is None else (scores / cap).tanh() * cap


def penalty(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """An additive mask: the one kind that every kernel reads alike."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)


def unusual_layers(config: Any) -> set[str]:
    """The kinds of layer, such as recurrent ones, that no mask can steer."""
    return set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}


def reproduces(found: Tensor, expected: Tensor, *, exact: bool) -> bool:
    """Whether logits match a plain pass's. Rounding alone gives a few percent in bfloat16."""
    allowed = (1e-4 if exact else 0.15) * expected.std(-1).mean()
    return bool((found - expected).std(-1).max() <= allowed)
