"""A loaded vision-language model that can be called as a language model is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from assay.models.local.amplification import Amplification
from assay.models.local.vision.attention import Shares, open_attention
from assay.models.local.vision.eyes import Eyes


@dataclass
class Sighted:
    """Takes ids with stand-ins for images. All else is the `bare` module's."""

    bare: Any
    eyes: Eyes
    amplification: Amplification | None
    shares: Shares | None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.bare, name)

    def __call__(self, **inputs: Any) -> Any:
        return self._run(self.bare, inputs)

    def generate(self, **inputs: Any) -> Any:
        return self._run(self.bare.generate, inputs)

    def _run(self, call: Callable[..., Any], inputs: dict[str, Any]) -> Any:
        ids, mask = inputs["input_ids"], inputs["attention_mask"]
        if not self.eyes.splices and (ids < 0).any():
            inputs |= self.eyes.own_inputs(self.bare, ids)
        if self.amplification is None and self.shares is None:
            return call(**inputs)
        with open_attention(self.bare, ids, mask, self.amplification, self.shares):
            return call(**inputs)


@contextmanager
def seeing(
    module: Any,
    eyes: Eyes,
    amplification: Amplification | None,
    *,
    remember: bool = True,
    shares: Shares | None = None,
) -> Iterator[Sighted]:
    """With `shares`, a forward pass fills it."""
    with eyes.splicing(module, remember=remember) if eyes.splices else nullcontext():
        yield Sighted(module, eyes, amplification, shares)
