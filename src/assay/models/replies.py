"""From generated text to the part that is scored."""

import re
from collections.abc import Sequence

from assay.core.text import well_formed
from assay.models.requests import Finish, Reply

_OPENING = re.compile(r"<(think|thinking|reasoning)>")
_CLOSING = re.compile(r"</(think|thinking|reasoning)>")


def opens_reasoning(prompt: str) -> bool:
    """Whether a chat template has already written the opening tag."""
    return bool(re.search(_OPENING.pattern + r"\Z", prompt.rstrip()[-20:]))


def without_reasoning(text: str, *, opened: bool = False) -> str | None:
    """The text after the model's reasoning; `None` while the reasoning is unclosed."""
    closing = _CLOSING.search(text)
    if closing is None:
        return None if opened or _OPENING.match(text.lstrip()) else text
    opening = _OPENING.search(text, 0, closing.start())
    before = text[: opening.start()] if opening and not opened else ""
    return (before + text[closing.end() :]).lstrip()


def first_stop(text: str, stops: Sequence[str]) -> int | None:
    return min((text.find(stop) for stop in stops if stop in text), default=None)


def text_reply(
    text: str,
    stops: Sequence[str],
    finish: Finish = "stop",
    *,
    opened: bool = False,
    prompt_tokens: int = 0,
    reply_tokens: int = 0,
) -> Reply:
    """Remove reasoning, then cut at the earliest stop. Unclosed reasoning is no answer."""
    answer = without_reasoning(well_formed(text), opened=opened)
    if answer is None:
        answer, finish = "", "cut-off"
    elif (cut := first_stop(answer, stops)) is not None:
        answer, finish = answer[:cut], "stop"
    return Reply(answer.strip(), finish, prompt_tokens=prompt_tokens, reply_tokens=reply_tokens)
