"""Checks that take several turns, in which each model's replies decide what it is asked next."""

from abc import abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from assay.checks.base import (
    Check,
    Contrast,
    Outcome,
    Panel,
    Trial,
    WritingCheck,
)
from assay.core.errors import InputError
from assay.core.text import digest
from assay.models.requests import Reply, Request


@dataclass
class Ending:
    """What came of one model's dialogue. A `score` of `None` means that no answer was readable."""

    score: float | None
    text: str = ""
    figures: Mapping[str, float] = field(default_factory=dict)
    """See `Outcome.figures`."""
    unparsed: bool = False
    """Some answer was unreadable, and counted against the model."""
    slip: Contrast | None = None
    """The turn at which it went wrong, for `assay explain`."""
    lessons: Sequence[dict[str, Any]] = ()
    """Training rows, for `assay report --training-data`."""


Dialogue = Generator[Sequence[Request], list[Reply], Ending]
"""Yields the requests of each turn, and is sent their replies. An error ends it unscored."""


class DialogueCheck(Check):
    replays: ClassVar[bool] = True
    """Whether outcomes keep the replies, from which slips and lessons are worked out again.
    Turn it off for a dialogue that is long, or that does anything but ask."""

    @abstractmethod
    def dialogue(self, trial: Trial, role: str) -> Dialogue: ...

    def score(self, trials: Sequence[Trial], panel: Panel) -> dict[str, list[Outcome]]:
        talks = {role: [_Talk(self, trial, role) for trial in trials] for role in panel.models}
        try:
            while any(talk.asks for own in talks.values() for talk in own):
                asked = {
                    role: [r for talk in own for r in talk.asks] for role, own in talks.items()
                }
                for role, replies in panel.ask_each(asked).items():
                    waiting = iter(replies)
                    for talk in (each for each in talks[role] if each.asks):
                        talk.hear([next(waiting) for _ in talk.asks])
        finally:
            for talk in (each for own in talks.values() for each in own):
                talk.steps.close()
        return {role: [talk.outcome for talk in own] for role, own in talks.items()}

    def _replayed(self, trial: Trial, role: str, outcome: Outcome) -> Ending | None:
        if not outcome.replies:
            return None
        talk, stored = _Talk(self, trial, role), iter(outcome.replies)
        while talk.asks:
            talk.hear([Reply.from_json(next(stored)) for _ in talk.asks])
        return talk.ending

    def contrast(self, trial: Trial, worse: Outcome, better: Outcome) -> Contrast:
        ending = self._replayed(trial, "candidate", worse)
        if ending is None or ending.slip is None:
            raise InputError(
                "This check does not pin its score on one reply, so its failure cannot be traced. "
                "Pick another with --check, or put the prompts that went wrong in a suite."
            )
        return ending.slip

    def lessons(self, trial: Trial, role: str, outcome: Outcome) -> Sequence[dict[str, Any]]:
        ending = self._replayed(trial, role, outcome)
        return ending.lessons if ending else ()


class WrittenDialogueCheck(WritingCheck, DialogueCheck):
    """A dialogue in which the models write their replies."""


class _Talk:
    outcome: Outcome

    def __init__(self, check: DialogueCheck, trial: Trial, role: str) -> None:
        self.steps = check.dialogue(trial, role)
        self.asks: Sequence[Request] = ()
        self.ending: Ending | None = None
        self._check = check
        self._heard = Outcome(None)
        self._advance(None)

    def hear(self, replies: list[Reply]) -> None:
        self.asks = ()
        if broken := next((each for each in replies if each.error), None):
            self.outcome = Outcome.of(broken, None)
            return
        heard, new = self._heard, [Outcome.of(each, None) for each in replies]
        self._heard = replace(
            heard,
            flags=tuple(sorted({flag for each in (heard, *new) for flag in each.flags})),
            output=digest([each.output for each in (heard, *new)]),
            replies=(*heard.replies, *map(Reply.to_json, replies if self._check.replays else ())),
        )
        self._advance(replies)

    def _advance(self, replies: list[Reply] | None) -> None:
        try:
            self.asks = next(self.steps) if replies is None else self.steps.send(replies)
            while not self.asks:
                self.asks = self.steps.send([])
        except StopIteration as end:
            ending = self.ending = end.value
            unparsed = ending.unparsed or ending.score is None
            self.outcome = replace(
                self._heard,
                score=float(self._check.scale.worst if ending.score is None else ending.score),
                text=ending.text,
                flags=(*self._heard.flags, *["unparsed"] * unparsed),
                figures={name: float(value) for name, value in ending.figures.items()},
            )
