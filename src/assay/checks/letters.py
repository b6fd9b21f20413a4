"""Listing an item's choices by letter."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

import numpy as np

from assay.checks.base import Trial
from assay.core.errors import InputError
from assay.core.messages import Messages, last_text, with_last_text
from assay.core.text import digest
from assay.data.choices import lists_choices
from assay.data.item import Item
from assay.data.suite import Suite
from assay.models.base import Model

LETTERS = ascii_uppercase
LETTER_ONLY = "Answer with the letter only.\nAnswer:"

_REFERS_TO_OTHERS = re.compile(
    r"(?i:\b(all|none|both|neither|any) of the (above|below|preceding)\b)"
    r"|^(?i:both |neither |either |only )?\(?[A-E]\)?(,| and| or| nor) \(?[A-E]\b"
)


def leads_for(models: Sequence[Model]) -> tuple[str, ...]:
    """What may come before a letter. In a turn of its own, a model may say "Answer: B"."""
    chat = any(model.describe().get("template", "none") != "none" for model in models)
    return ("", "Answer: ") if chat and all(each.can("score-chat") for each in models) else ("",)


def spellings(count: int, leads: Sequence[str]) -> tuple[str, ...]:
    return tuple(lead + letter for lead in leads for letter in LETTERS[:count])


def by_letter(logprobs: Sequence[float], count: int) -> list[float]:
    """Each letter's log-likelihood, over all its `spellings`."""
    return list(map(float, np.logaddexp.reduce(np.reshape(logprobs, (-1, count)))))


def require_choices(suite: Suite) -> None:
    if not suite.items[0].choices:
        raise InputError(
            f"{suite.source} has no choices. Name their column (--column choices=NAME), or "
            "pick another --scorer."
        )


def require_letters(items: Sequence[Item]) -> None:
    for item in items:
        if len(item.choices) > len(LETTERS):
            raise InputError(
                f"{item.place} has {len(item.choices)} choices, and letters allow 26. "
                "Offer fewer, or score the reply with --scorer exact."
            )


def _in_prompt(item: Item) -> bool:
    """Whether the prompt's own wording shows the choices, so that they cannot be rearranged."""
    return item.listed and lists_choices(last_text(item.messages), item.choices)


def has_fixed_order(item: Item) -> bool:
    return _in_prompt(item) or any(map(_REFERS_TO_OTHERS.search, item.choices))


def shown_order(trial: Trial, *, keep_order: bool) -> list[str]:
    if keep_order or has_fixed_order(trial.item):
        return list(trial.item.choices)
    seed = trial.seed
    return sorted(trial.item.choices, key=lambda choice: digest(seed, choice))


def listing(question: str, shown: Sequence[str]) -> str:
    lines = [f"{letter}. {text}" for letter, text in zip(LETTERS, shown, strict=False)]
    return "\n".join([question, *lines, LETTER_ONLY])


def lettered(item: Item, shown: Sequence[str]) -> Messages:
    if _in_prompt(item):
        return item.messages
    return with_last_text(item.messages, listing(last_text(item.messages), shown))
