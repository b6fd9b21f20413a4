"""One item of a suite."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from assay.core.images import Image
from assay.core.messages import Message, Messages
from assay.core.text import digest


@dataclass(frozen=True)
class Item:
    """One row of a suite."""

    id: str
    place: str
    messages: Messages
    answers: tuple[str, ...] = ()
    """Every acceptable answer."""
    answer_cell: str = ""
    """The answer as the file has it."""
    choices: tuple[str, ...] = ()
    right: tuple[int, ...] = ()
    listed: bool = False
    """Whether the suite's own prompt listed the choices."""
    group: str | None = None
    row: Mapping[str, str] = field(default_factory=dict)

    @property
    def input_key(self) -> str:
        return digest(self.messages, sorted(self.choices))

    @classmethod
    def from_stored(cls, stored: dict[str, Any], image: Callable[[str], Image]) -> "Item":
        """`image` finds an image by its key."""
        sequences = {name: tuple(stored[name]) for name in ("answers", "choices", "right")}
        messages = tuple(
            Message(role, content, tuple(map(image, keys)))
            for role, content, *keys in stored["messages"]
        )
        return cls(**{**stored, **sequences, "messages": messages})
