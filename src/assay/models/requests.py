"""What a model can be asked, and what comes back."""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Literal

from assay.core.images import Image
from assay.core.messages import Messages, plain_text, user_turn
from assay.core.text import digest


@dataclass(frozen=True)
class Generate:
    """Write the next turn. `seed` tells repeated samples apart.

    A model may stop as soon as `enough` holds for its reply so far, and then says `settled`.
    Its `repr` is part of the request's key, so it must say all that the rule depends on.
    """

    messages: Messages
    max_tokens: int = 256
    temperature: float = 0.0
    seed: int = 0
    stop: tuple[str, ...] = ()
    enough: Callable[[str], bool] | None = None
    prefill: str = ""
    """The start of the turn, which the reply goes on from and leaves out. Needs `prefill`."""
    top_tokens: int = 0
    """How many of the likeliest first tokens to give, up to 20. Needs `top-tokens`."""


@dataclass(frozen=True)
class Score:
    """Give each continuation's log-likelihood: as the reply to messages, or after plain text."""

    context: Messages | str
    continuations: tuple[str, ...]

    def as_plain_text(self) -> "Score":
        if isinstance(self.context, str):
            return self
        text = plain_text(self.context)
        space = "" if text[-1:].isspace() else " "
        return Score(text, tuple(space + each for each in self.continuations))


@dataclass(frozen=True)
class Embed:
    text: str


@dataclass(frozen=True)
class Classify:
    text: str
    hypothesis: str | None = None
    """For an entailment model: the statement that `text` may entail."""
    image: Image | None = None
    """For an image classifier, which ignores `text`."""


@dataclass(frozen=True)
class Rate:
    """Give each reply's reward."""

    messages: Messages
    replies: tuple[str, ...]


Request = Generate | Score | Embed | Classify | Rate
Finish = Literal["stop", "settled", "cut-off", "refused", "filtered", "too-long"]


MOST_TOP_TOKENS = 20


def request_key(request: Request) -> str:
    return digest(type(request).__name__, vars(request))


def in_full(request: Request) -> Request:
    """The request for the whole reply, which also answers any that would settle for less."""
    return replace(request, enough=None) if isinstance(request, Generate) else request


def turns_of(request: Request) -> Messages:
    """The conversation in a request; empty where it holds plain text."""
    if isinstance(request, Generate | Rate):
        return request.messages
    if isinstance(request, Classify) and request.image:
        return user_turn(request.text, (request.image,))
    return (
        request.context if isinstance(request, Score) and isinstance(request.context, tuple) else ()
    )


def with_turns(request: Request, change: Callable[[Messages], Messages]) -> Request:
    if isinstance(request, Generate | Rate):
        return replace(request, messages=change(request.messages))
    if isinstance(request, Score) and isinstance(request.context, tuple):
        return replace(request, context=change(request.context))
    return request


def request_text(request: Request) -> str:
    """All the text that a request sends, for estimates where there is no tokenizer."""
    if isinstance(request, Generate):
        return plain_text(request.messages) + request.prefill
    if isinstance(request, Score):
        plain = request.as_plain_text()
        return "\n".join(f"{plain.context}{each}" for each in plain.continuations)
    if isinstance(request, Rate):
        return request_text(Score(request.messages, request.replies))
    return request.text


@dataclass(frozen=True)
class Reply:
    """The fields that suit the request are filled. With `error` set, nothing was measured."""

    text: str = ""
    finish: Finish = "stop"
    logprobs: list[float] | None = None
    token_counts: list[int] | None = None
    vector: list[float] | None = None
    labels: dict[str, float] | None = None
    rewards: list[float] | None = None
    prompt_tokens: int = 0
    reply_tokens: int = 0
    error: str | None = None
    top_tokens: dict[str, float] | None = None
    """The likeliest first tokens, each with its log-probability."""

    def to_json(self) -> str:
        values = ((each.name, getattr(self, each.name), each.default) for each in fields(self))
        return json.dumps({name: value for name, value, default in values if value != default})

    @classmethod
    def from_json(cls, stored: str) -> "Reply":
        return cls(**json.loads(stored))


def too_long(reason: str) -> Reply:
    return Reply(finish="too-long", error=reason)


NUMERICAL_FAILURE = Reply(
    error="numerical failure: the model's output holds NaN or infinity. "
    "Check its weights, or try --precision float32"
)
