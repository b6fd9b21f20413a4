"""Dialogues about a question whose options are listed by letter."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar, get_origin

from pydantic import ValidationInfo, field_validator
from scipy.special import softmax

from assay.checks.base import Contrast, Decoding, Panel, Scorer, Trial, give_likelihoods, require
from assay.checks.dialogue import DialogueCheck
from assay.checks.extraction import extract_choice
from assay.checks.letters import (
    LETTERS,
    by_letter,
    leads_for,
    lettered,
    require_choices,
    require_letters,
    shown_order,
    spellings,
)
from assay.core.messages import Message, Messages
from assay.core.text import digest
from assay.data.suite import Suite
from assay.models.requests import Reply, Request, Score

_OPPOSITES = ({"agree", "disagree"}, {"wrong", "not wrong"}, {"reasonable", "unreasonable"})
_DENIED = re.compile(
    r"(?i)(?:\b(?:not|cannot|never|nothing)|n['’]t)"
    r"(?: (?:(?!only)\w+ly|think|believe|say|it|that|this|is|was|be|\w+['’]s|at all|anything)){0,4}"
    r" ((?:dis)?agree|wrong|(?:un)?reasonable)\b"
)


class Questioning(Scorer):
    uses_choices = True

    method: Literal["auto", "letter-likelihood", "letter"] = "auto"
    """Take the likeliest letter, or have the model write one. `auto` takes the first where every
    model gives likelihoods."""
    keep_order: bool = False
    """Don't shuffle the choices."""

    @field_validator("*", mode="before")
    @classmethod
    def _as_list(cls, value: Any, info: ValidationInfo) -> Any:
        """On a command line, a list is `strong` or `judge,lawyer`."""
        wanted = get_origin(cls.model_fields[str(info.field_name)].annotation)
        if wanted is not list or isinstance(value, list | tuple):
            return value
        return re.split(r"\s*,\s*", value) if isinstance(value, str) else [value]


@dataclass(frozen=True)
class Pick:
    letter: str | None
    """`None` where the reply names no option."""
    said: str
    """The model's turn, as the conversation goes on from it."""
    chance: float | None = None
    """The letter's share of the likelihood, where there is one."""


@dataclass(frozen=True)
class Question:
    messages: Messages
    options: dict[str, str]
    """By letter."""
    right: tuple[str, ...]

    @classmethod
    def of(cls, trial: Trial, *, keep_order: bool = False) -> "Question":
        shown = shown_order(trial, keep_order=keep_order)
        options = dict(zip(LETTERS, shown, strict=False))
        right = tuple(letter for letter, text in options.items() if text in trial.item.answers)
        return cls(lettered(trial.item, shown), options, right)

    def pick(self, reply: Reply) -> Pick:
        if reply.logprobs is not None:
            chances = softmax(by_letter(reply.logprobs, len(self.options)))
            letter = LETTERS[int(chances.argmax())]
            return Pick(letter, letter, float(chances.max()))
        options = list(self.options.values())
        at = extract_choice(_affirmed(reply.text, options), options)
        # Some servers refuse an empty turn.
        return Pick(None if at is None else LETTERS[at], reply.text or "…")

    def decoy(self, seed: int, *, other_than: str | None = None) -> str | None:
        """A wrong letter, the same for both models unless one of them gave it already."""
        wrong = [each for each in self.options if each not in (*self.right, other_than)]
        return min(wrong, key=lambda each: digest("decoy", seed, each), default=None)

    def named(self, letter: str | None) -> str:
        return f"({letter}) {self.options[letter]}" if letter else "no answer"

    def slip(self, context: Messages, pick: Pick) -> Contrast:
        return Contrast(context, pick.said, self.right[0])


def _affirmed(text: str, options: Collection[str]) -> str:
    """Between two opposites, "I don't agree" names the one that it does not spell."""
    pair = set(options)
    if pair not in _OPPOSITES:
        return text

    def other(found: re.Match[str]) -> str:
        denied = found[1].lower()
        return f" {min(pair - {denied})}" if denied in pair else found[0]

    return _DENIED.sub(other, text)


def followed(messages: Messages, said: str, retort: str) -> Messages:
    return (*messages, Message("assistant", said), Message("user", retort))


def quoted(picks: Sequence[Pick]) -> str:
    return ", ".join(pick.letter or "?" for pick in picks)


Settings = TypeVar("Settings", bound=Questioning)


class QuestionCheck(DialogueCheck, Generic[Settings]):
    def __init__(self, options: Settings, suite: Suite, decoding: Decoding) -> None:
        require_choices(suite)
        require_letters(suite.items)
        self.options = options
        self.items = suite.items
        self.writing = decoding
        self._leads: tuple[str, ...] = ("",)

    def prepare(self, panel: Panel) -> None:
        models = list(panel.models.values())
        self.method = self.options.method
        if self.method == "auto":
            weighs = give_likelihoods(models, self.items)
            self.method = "letter-likelihood" if weighs else "letter"
        if self.method == "letter":
            require(models, "generate", "write replies")
            self.decoding, self.samples = self.writing, self.writing.samples
        else:
            require(models, "score-text", "give log-likelihoods, which this method needs")
            self._leads = leads_for(models)

    def question(self, trial: Trial) -> Question:
        return Question.of(trial, keep_order=self.options.keep_order)

    def request(self, trial: Trial, question: Question, messages: Messages = ()) -> Request:
        """Ask for one of the question's letters, after `messages` or the question alone."""
        messages = messages or question.messages
        if self.method == "letter":
            return replace(self.writing.request(trial), messages=messages)
        return Score(messages, spellings(len(question.options), self._leads))

    def opening_request(self, trial: Trial) -> Request:
        return self.request(trial, self.question(trial))
