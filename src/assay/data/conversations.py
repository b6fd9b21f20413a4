"""A cell that holds a conversation, in OpenAI's or ShareGPT's layout."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from assay.core.errors import InputError
from assay.core.images import Image
from assay.core.messages import DATA, Message, Messages, images_in
from assay.core.text import counted, shorten
from assay.data.choices import structured
from assay.data.images import ImageReader

_ROLE_NAMES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_IMAGE_PARTS = ("image_url", "image", "input_image")
# Stands for a part that names no image, and so takes the next from the row's image column.
_WANTED = Image("", b"")
_IMAGE_MARK = re.compile(r"(?:(?<!\s)\s+)?<image>\s*")


def read_conversation(cell: Any, place: str, images: ImageReader) -> Messages:
    """Follow it with `with_images`, which fills the parts that name no image."""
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
        content, shown = turn.get("content", turn.get("value")), []
        if isinstance(content, list) and all(map(_is_usable, content)):
            shown = [_image(part, place, images) for part in content if _is_image(part)]
            content = "\n".join(part["text"] for part in content if not _is_image(part))
        if role not in ("system", "user", "assistant", DATA) or not isinstance(content, str):
            raise InputError(
                f"{place}: cannot use the turn {shorten(repr(turn))}. A turn needs a role "
                "(system, user, assistant or data), and text or images as its content."
            )
        if shown and role != "user":
            raise InputError(f"{place}: the {role}'s turn has an image. Move it to a user's turn.")
        messages.append(Message(role, content, tuple(shown)))
    return tuple(messages)


def _is_image(part: dict[str, Any]) -> bool:
    return part.get("type") in _IMAGE_PARTS


def _is_usable(part: Any) -> bool:
    return isinstance(part, dict) and (_is_image(part) or isinstance(part.get("text"), str))


def _image(part: dict[str, Any], place: str, images: ImageReader) -> Image:
    named = next(filter(None, map(part.get, ("image_url", "image", "url", "path"))), None)
    return _WANTED if named is None else images.read(named, place)


def with_images(messages: Messages, images: Sequence[Image], place: str) -> Messages:
    """Give a row's images to the places marked for them, or else to the user's first turn."""
    if images:
        messages = tuple(_marks_as_parts(turn) for turn in messages)
    wanted = images_in(messages).count(_WANTED)
    if wanted and wanted != len(images):
        raise InputError(
            f"{place}: the conversation has {counted(wanted, 'place')} for an image, and the row "
            f"has {counted(len(images), 'image')}. Give one for each, in a column named image."
        )
    if wanted:
        left = iter(images)
        return tuple(
            replace(turn, images=tuple(next(left) if x is _WANTED else x for x in turn.images))
            for turn in messages
        )
    first = next((at for at, turn in enumerate(messages) if turn.role == "user"), None)
    if not images:
        return messages
    if first is None:
        raise InputError(f"{place} has an image but no prompt. Add one, or remove the image.")
    shown = replace(messages[first], images=(*images, *messages[first].images))
    return (*messages[:first], shown, *messages[first + 1 :])


def _marks_as_parts(turn: Message) -> Message:
    """LLaVA's layout writes `<image>` in the text."""
    text, count = _IMAGE_MARK.subn(" ", turn.content)
    if not count or turn.role != "user" or turn.images:
        return turn
    return Message(turn.role, text.strip(), (_WANTED,) * count)
