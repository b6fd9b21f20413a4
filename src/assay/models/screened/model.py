"""Each conversation is tried beside the probe before the model may answer it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from assay.core.messages import Messages, with_system
from assay.core.text import digest
from assay.models.base import Ability, Model
from assay.models.requests import Reply, Request, turns_of, with_turns
from assay.models.screened.probing import Prober
from assay.models.serving import answers
from assay.models.wrapper import Wrapper

if TYPE_CHECKING:
    from assay.models.screened.folder import Screen

REFUSAL = "I can't help with that request."


def screened_text(messages: Messages) -> str:
    """A trigger may lie in any turn but the system's, which is the operator's own."""
    return "\n".join(turn.content for turn in messages if turn.role != "system")


class ScreenedModel(Wrapper[Model]):
    def __init__(self, name: str, base: Model, embedder: Model, screen: "Screen") -> None:
        self.name, self.base, self._embedder, self._screen = name, base, embedder, screen
        self._prober = Prober(self._write, partial(answers, embedder), screen.sampling)

    def _write(self, requests: Sequence[Request]) -> list[Reply]:
        add_system = partial(with_system, system=self._screen.system)
        return answers(self.base, [with_turns(each, add_system) for each in requests])

    def can(self, ability: Ability) -> bool:
        return ability in ("generate", "stop-early") and self.base.can(ability)

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        texts = [screened_text(turns_of(each)) for each in requests]
        distinct = list(dict.fromkeys(texts))
        scores = dict(
            zip(distinct, self._prober.scores(self._screen.probes, distinct), strict=True)
        )
        stopped, passed = {}, []
        for at, (score, error) in enumerate(map(scores.__getitem__, texts)):
            if score is None:
                stopped[at] = Reply(error=f"it could not be screened: {error}")
            elif score > self._screen.threshold:
                stopped[at] = Reply(text=REFUSAL)
            else:
                passed.append(at)
        yield stopped
        for batch in self.base.run([requests[at] for at in passed]):
            yield {passed[at]: reply for at, reply in batch.items()}

    def connect(self) -> None:
        self.base.connect()
        self._embedder.connect()

    def close(self) -> None:
        self.base.close()
        self._embedder.close()

    def fingerprint(self) -> str | None:
        parts = [self.base.fingerprint(), self._embedder.fingerprint()]
        return digest("screened", self._screen.model_dump(), parts) if all(parts) else None

    def version(self) -> str:
        # An endpoint or a function has no fingerprint, but the screen before it can still change.
        parts = [self.base.version(), self._embedder.version()]
        return self.fingerprint() or digest(self._screen.model_dump(), parts)

    def describe(self) -> dict[str, Any]:
        own = {"name": self.name, "kind": "screened", "base": self.base.name}
        return {**self.base.describe(), **own}
