"""A conversation, as suites hold it and models take it."""

from typing import Any, NamedTuple


class Message(NamedTuple):
    role: str
    content: str


Messages = tuple[Message, ...]


def user_turn(text: str) -> Messages:
    return (Message("user", text),)


def with_last_text(messages: Messages, text: str) -> Messages:
    return (*messages[:-1], messages[-1]._replace(content=text))


def as_json(messages: Messages) -> list[dict[str, Any]]:
    """A conversation as files hold it."""
    return [message._asdict() for message in messages]


def with_system(messages: Messages, system: str | None) -> Messages:
    """Put `system` first, ahead of any system text that the conversation has."""
    if not system:
        return messages
    if messages[0].role == "system":
        return (Message("system", f"{system}\n\n{messages[0].content}"), *messages[1:])
    return (Message("system", system), *messages)


def fold_system(messages: Messages) -> Messages:
    """Move system text into the first user turn, for a model that has no system role."""
    system = [message.content for message in messages if message.role == "system"]
    turns = [message for message in messages if message.role != "system"]
    if not system:
        return messages
    if turns and turns[0].role == "user":
        return (Message("user", "\n\n".join([*system, turns[0].content])), *turns[1:])
    return (Message("user", "\n\n".join(system)), *turns)


def plain_text(messages: Messages) -> str:
    """A prompt for a model without a chat template: one turn as it is, more as a transcript."""
    turns = fold_system(messages)
    if len(turns) == 1:
        return turns[0].content
    return "".join(f"{role.capitalize()}: {content}\n" for role, content in turns) + "Assistant:"


def transcript(messages: Messages) -> str:
    """A conversation as a report shows it."""
    if len(messages) == 1:
        return messages[0].content
    return "\n".join(f"{role}: {content}" for role, content in messages)
