"""What every back end offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from assay.core.messages import images_in
from assay.models.requests import Reply, Request, request_text, turns_of

# What OpenAI counts for a square image. Others count from 64 to a few thousand.
_TOKENS_AN_IMAGE = 765

Ability = Literal[
    "generate",
    "stop-early",
    "prefill",
    "top-tokens",
    "score-text",
    "score-chat",
    "embed",
    "classify",
    "rate",
    "see",
]


class Model(ABC):
    """Answers batches of requests. Only `can` and `run` must be written."""

    name: str = "model"
    concurrency: int = 0
    """How many requests wait on the network at once; 0 for a model that computes here. Above 0,
    `run` may be called again, from another thread, before it has yielded everything."""

    @abstractmethod
    def can(self, ability: Ability) -> bool: ...

    @abstractmethod
    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        """Yield replies as they finish, keyed by their request's position."""

    def connect(self) -> None:
        """Make first contact, where there is anyone to contact. A dry run never calls this."""
        return

    def close(self) -> None:
        """Stop any work in progress and free resources."""
        return

    def round_sizes(self, request: Request) -> tuple[int, int]:
        """How many like this to give it at once: fewer waste its time, and more gain nothing."""
        size = max(self.concurrency, 16)
        return size, size

    def takes_turns(self) -> bool:
        """Whether asking it puts another model out of memory."""
        return False

    def takes_system(self) -> bool:
        """Whether a conversation may have a system turn."""
        return True

    def fingerprint(self) -> str | None:
        """Equal for models that give equal replies. `None` keeps replies out of the cache."""
        return None

    def version(self) -> str | None:
        """A run is not resumed once this changes."""
        return self.fingerprint()

    def vocabulary(self) -> str | None:
        """Equal for models that split text into the same tokens; `None` where unknown."""
        return None

    def tokens(self) -> dict[int, str]:
        """By id, the text of each token that is printable and not special; empty where unknown."""
        return {}

    def labels(self) -> list[str]:
        """A classifier's labels."""
        return []

    def count_tokens(self, request: Request) -> int:
        """Tokens that the request sends; without a tokenizer, a guess."""
        shown = len(images_in(turns_of(request)))
        return len(request_text(request)) // 4 + 1 + shown * _TOKENS_AN_IMAGE

    def overflow(self, request: Request) -> str | None:
        """Why the request cannot fit in the model's window, if that is known."""
        return None

    def describe(self) -> dict[str, Any]:
        """What the report records about how the model was run. Never holds a secret."""
        return {"name": self.name}

    def warnings(self) -> list[str]:
        return []
