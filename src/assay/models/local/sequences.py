"""Exchanges as token ids, with the positions that a loss is taken over."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import jinja2

from assay.core.errors import InputError
from assay.core.messages import Message, Messages, as_json, images_in, plain_text
from assay.models.local.prompting import Prompter


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: Sequence[int]
    scored: Sequence[int] = ()
    """Positions in `ids` of the replies' tokens."""
    source: Sequence[int] = ()
    """The encoder's input, where the model has one."""
    segments: Sequence[int] = ()
    """Token type ids, where the model takes them."""
    cut: bool = False
    """Whether it was shortened to fit."""
    row: int = 0
    """Per-row gradients sum the sequences that have the same `row`."""

    def __len__(self) -> int:
        return len(self.ids) + len(self.source)


class ReplyEncoder:
    """For a language model. The prompt is encoded exactly as the gate encodes it."""

    def __init__(self, prompter: Prompter, limit: int | None, start: Sequence[int] = ()) -> None:
        """`start` is what an encoder-decoder model's decoder is given first."""
        self.prompter = prompter
        self.limit = limit
        self._start = list(start)

    def encode(
        self,
        context: Messages | str,
        reply: str,
        *,
        row: int = 0,
        whole: bool = True,
        every_turn: bool = False,
        muted: Collection[str] = (),
    ) -> Tokens:
        """A `whole` reply is followed by its end token. `every_turn` scores earlier replies too."""
        prompt, answer = self.prompter.exchange(context or "", reply)
        answer = answer + self.prompter.closing if whole else answer
        source, prompt = (prompt, self._start) if self._start else ([], prompt)
        ids = prompt + answer
        scored = list(range(len(prompt), len(ids)))
        if every_turn and not source and not isinstance(context, str):
            scored[:0] = self._earlier_replies(context, ids, muted)
        limit = self.limit or len(ids) + len(source)
        cut = max(len(ids), len(source)) > limit
        scored = [at for at in scored if at < limit]
        return Tokens(ids[:limit], scored, source[:limit], cut=cut, row=row)

    def _earlier_replies(
        self, context: Messages, ids: list[int], muted: Collection[str]
    ) -> list[int]:
        scored: list[int] = []
        for at, turn in enumerate(context):
            answers = turn.role == "assistant" and any(x.role == "user" for x in context[:at])
            if answers and turn.content not in muted:
                prompt, answer = self.prompter.exchange(context[:at], turn.content)
                end = len(prompt) + len(answer)
                # Some templates rewrite earlier turns, which are then not what the model wrote.
                if ids[:end] == prompt + answer:
                    closed = ids[end : end + 1] == self.prompter.closing
                    scored += range(len(prompt), end + closed)
        return scored


class RewardEncoder:
    """For a reward model: the chat template around the whole exchange, or else a pair of texts."""

    def __init__(self, prompter: Prompter, limit: int | None) -> None:
        self.prompter = prompter
        self.limit = min(limit or 10**9, prompter.tokenizer.model_max_length)

    def encode(self, context: Messages | str, reply: str, *, row: int = 0, **_: object) -> Tokens:
        if not isinstance(context, str) and images_in(context):
            raise InputError("A reward model cannot see images. Use rows without them.")
        tokenizer, segments = self.prompter.tokenizer, []
        if self.prompter.template is None or isinstance(context, str):
            prompt = context if isinstance(context, str) else plain_text(context)
            texts = (prompt, reply) if tokenizer.sep_token else (f"{prompt} {reply}",)
            encoded = tokenizer(*texts, split_special_tokens=True, verbose=False)
            ids, segments = encoded["input_ids"], encoded.get("token_type_ids", [])
        else:
            turns = as_json((*context, Message("assistant", reply)))
            try:
                ids = tokenizer.apply_chat_template(
                    turns,
                    chat_template=self.prompter.template,
                    return_dict=False,
                    sanitize_control_tokens=True,
                    tokenizer_kwargs={"verbose": False},
                )
            except (jinja2.TemplateError, ValueError, TypeError) as error:
                raise InputError(
                    f"The reward model's chat template refuses a conversation ({error}). "
                    "Change the row, or pass --template."
                ) from None
        kept = list(ids[: self.limit])
        cut = len(ids) > self.limit
        # A reward is read at the end, so a shortened exchange has none.
        scored = [] if cut else [len(kept) - 1]
        return Tokens(kept, scored, segments=segments[: self.limit], cut=cut, row=row)
