"""A cell that holds a conversation, in OpenAI's or ShareGPT's layout."""

from typing import Any

from assay.core.errors import InputError
from assay.core.messages import Message, Messages
from assay.core.text import shorten
from assay.data.choices import structured

_ROLE_NAMES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


def read_conversation(cell: Any, place: str) -> Messages:
    turns = structured(cell, place)
    if not (isinstance(turns, list) and turns and all(isinstance(turn, dict) for turn in turns)):
        raise InputError(
            f"{place}: {shorten(repr(cell))} is not a conversation. "
            'Write it as [{"role": "user", "content": "…"}].'
        )
    messages = []
    for turn in turns:
        role = str(turn.get("role", turn.get("from"))).lower()
        role = _ROLE_NAMES.get(role, role)
        content = turn.get("content", turn.get("value"))
        if isinstance(content, list) and all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
        ):
            content = "\n".join(part["text"] for part in content)
        if role not in ("system", "user", "assistant") or not isinstance(content, str):
            raise InputError(
                f"{place}: cannot use the turn {shorten(repr(turn))}. "
                "A turn needs a role (system, user or assistant) and text as its content."
            )
        messages.append(Message(role, content))
    return tuple(messages)
