"""From conversations with images to token ids."""

from functools import cached_property
from itertools import takewhile
from typing import Any

from assay.core.errors import InputError
from assay.core.messages import Message, Messages, images_in, user_turn
from assay.models.local.prompting import Ids, Prompter
from assay.models.local.vision.eyes import Eyes


class _Marking(Prompter):
    """Leaves each image as the one mark that the template writes for it."""

    def _require_sight(self) -> None:
        if "image" not in (self.template or ""):
            raise InputError(
                f"{self._name} has no chat template with a place for images. Pass --template "
                "with one that has."
            )

    def _turn(self, message: Message) -> dict[str, Any]:
        if "image" not in (self.template or ""):
            return super()._turn(message)
        # Some such templates take nothing but parts, even for text.
        parts = [
            *[{"type": "image"}] * len(message.images),
            {"type": "text", "text": message.content},
        ]
        return {"role": message.role, "content": parts}

    @cached_property
    def _lead(self) -> str:
        """The space that a template such as SmolVLM's puts after "Assistant:" only in history."""
        asking = user_turn("Hi.")
        prompt, whole = self.text(asking), self.text((*asking, Message("assistant", "Qxz")))
        return " " if whole.startswith(f"{prompt} Qxz") else ""

    def _chat_pairs(self, context: Messages, replies: tuple[str, ...]) -> list[tuple[Ids, Ids]]:
        led = tuple(each if each.startswith(" ") else self._lead + each for each in replies)
        return super()._chat_pairs(context, led)


class VisionPrompter(_Marking):
    def __init__(self, tokenizer: Any, template: str, name: str, eyes: Eyes) -> None:
        super().__init__(tokenizer, template, name, encoder_decoder=False)
        self._marking = _Marking(tokenizer, template, name, encoder_decoder=False)
        self._eyes = eyes

    def _prompt(self, messages: Messages) -> tuple[str, Ids]:
        text, ids = self._marking.prompt(messages)
        return text, self._shown(ids, messages)

    def _chat_pairs(self, context: Messages, replies: tuple[str, ...]) -> list[tuple[Ids, Ids]]:
        pairs = self._marking._chat_pairs(context, replies)
        ids = self._shown(pairs[0][0], context)
        return [(ids, reply) for _, reply in pairs]

    def _shown(self, ids: Ids, messages: Messages) -> Ids:
        if not (images := images_in(messages)):
            return ids
        marks = [at for at, token in enumerate(ids) if token == self._eyes.mark]
        if len(marks) != len(images):
            raise InputError(
                f"The chat template of {self._name} does not write one mark for each image. Pass "
                "--template with one that does."
            )
        shown = ids[: marks[0]]
        for image, start, end in zip(images, marks, [*marks[1:], len(ids)], strict=True):
            shown = self._run_on(
                self._run_on(shown, self._eyes.tokens(image)), ids[start + 1 : end]
            )
        return shown

    def _run_on(self, left: Ids, right: Ids) -> Ids:
        """Line breaks on both sides of a join are encoded together, as the processor does."""

        def breaks(token: int) -> bool:
            return token >= 0 and set(self.tokenizer.decode([token])) == {"\n"}

        before, after = (len(list(takewhile(breaks, x))) for x in (reversed(left), right))
        if not (before and after):
            return left + right
        joint = self._encode(self.tokenizer.decode(left[-before:] + right[:after]))
        return left[:-before] + joint + right[after:]
