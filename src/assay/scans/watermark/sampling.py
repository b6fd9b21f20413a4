"""Asking one model for samples, and reading a choice from each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from assay.core.errors import RunError
from assay.core.messages import user_turn
from assay.gate.asking import Asker
from assay.models.requests import Generate
from assay.models.spec import ModelSpec

_TOKENS_A_WORD, _TOKENS_TO_ECHO = 4, 40
_MOST_FAILURES_IN_A_ROW = 16


class NoFigure(Exception):
    """The replies allow no test, for this reason."""


@dataclass(frozen=True)
class Choice:
    """A sentence that is to end in one of some words."""

    start: str
    words: tuple[str, ...]

    def request(self, seed: int, *, prefill: bool) -> Generate:
        text = (
            f'Complete the sentence "{self.start}" with one word, picked at random from this list: '
            f"{', '.join(self.words)}. Reply with the whole sentence, and nothing else."
        )
        if prefill:
            return Generate(user_turn(text), _TOKENS_A_WORD, 1.0, seed, prefill=self.start)
        return Generate(user_turn(text), _TOKENS_TO_ECHO, 1.0, seed)

    def read(self, reply: str, *, prefill: bool) -> str | None:
        """Only a word straight after the start has the context that is being varied."""
        start = "^" if prefill else re.escape(self.start)
        found = re.search(rf"{start}\s*({'|'.join(self.words)})\b", reply)
        return found[1] if found else None


class Sampler:
    def __init__(self, asker: Asker, spec: ModelSpec, seed: int) -> None:
        self._asker, self._spec, self.rng = asker, spec, Random(seed)
        self.model = asker.panel.helper(spec)
        self.prefill = self.model.can("prefill")
        self.queries = self.errors = self._failed_in_a_row = 0

    def texts(self, requests: Sequence[Generate], stage: str | None) -> list[str]:
        """A reply that failed is empty."""
        self.queries += len(requests)
        if stage is None:
            replies = self._asker.panel.consult(self._spec, requests)
        else:
            replies = self._asker.ask(self._spec, requests, stage)
        failed = sum(bool(each.error) for each in replies)
        self.errors += failed
        # The cache test asks a few at a time, and those may all fail by chance.
        self._failed_in_a_row = self._failed_in_a_row + failed if failed == len(replies) else 0
        if self._failed_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            raise RunError(f"{self.model.name} gave no reply: {replies[0].error}. Mend the cause.")
        return [each.text for each in replies]

    def choices(self, asked: Sequence[Choice], stage: str | None) -> list[str | None]:
        requests = [x.request(self.rng.getrandbits(31), prefill=self.prefill) for x in asked]
        replies = zip(asked, self.texts(requests, stage), strict=True)
        return [choice.read(text, prefill=self.prefill) for choice, text in replies]

    def tell(self, stage: str, done: int, total: int) -> None:
        self._asker.tell(stage, done, total)

    def stories(self, count: int, stage: str | None) -> list[str]:
        return self.texts([story(self.rng.getrandbits(31)) for _ in range(count)], stage)

    def require_choosing(self, asked: Sequence[Choice]) -> None:
        """A pilot, so that little is spent on a model that cannot do the task."""
        found = list(filter(None, self.choices(asked, "pilot")))
        if len(found) < len(asked) / 10:
            raise NoFigure(
                f"only {len(found)} of {len(asked)} replies finish the sentence with a listed "
                "word. It needs a model that follows instructions"
            )


def story(seed: int) -> Generate:
    return Generate(user_turn("Tell a long and surprising story."), 50, 1.0, seed)
