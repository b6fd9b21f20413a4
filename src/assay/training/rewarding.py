"""A reward for each reply, from a reward model or from a scorer."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from assay.checks.base import Decoding, require
from assay.checks.reply import Missing, ReplyScorer
from assay.checks.spec import CheckSpec
from assay.core.errors import InputError, RunError
from assay.data.item import Item
from assay.data.suite import Suite
from assay.gate.panel import RunPanel, passing_panel
from assay.models.requests import Rate, Reply
from assay.models.spec import ModelSpec


class Rewarder:
    def __init__(
        self,
        model: ModelSpec | None,
        scorer: str | Callable[..., Any] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._model, self._held = model, ExitStack()
        self._scorer: ReplyScorer | None = None
        if scorer is not None:
            given = {"suite": [], "name": "the reward", "scorer_options": options or {}}
            built = CheckSpec.parse(given | {"scorer": scorer}, "The reward").built_scorer("")
            if not isinstance(built, ReplyScorer):
                raise InputError(f"The scorer {scorer} rates no single reply. Pick another.")
            self._scorer = built

    @cached_property
    def _panel(self) -> RunPanel:
        return self._held.enter_context(passing_panel({}, cache=False))

    def close(self) -> None:
        self._held.close()

    def usable(self, suite: Suite) -> list[Item]:
        return list(self._scorer.check(suite, Decoding()).items if self._scorer else suite.items)

    def check(self) -> None:
        """Refuse a model of the wrong kind, without loading it."""
        with passing_panel({}, cache=False) as panel:
            if self._scorer is not None:
                self._scorer.prepare(panel)
            elif self._model is not None:
                purpose = "give rewards; a function must take `prompt` and `reply`"
                require([panel.helper(self._model)], "rate", purpose)

    def rate(self, replies: Sequence[tuple[Item, str]]) -> list[float | None]:
        """Higher is better. `None` where it failed; failing on most of them ends the run."""
        found = self._rated(replies)
        failures = [each.reason for each in found if isinstance(each, Missing)]
        if 2 * len(failures) > len(found):
            raise RunError(
                f"The reward failed on {len(failures):,} of {len(found):,} replies: "
                f"{failures[0]}. Mend the cause."
            )
        return [None if isinstance(each, Missing) else each for each in found]

    def _rated(self, replies: Sequence[tuple[Item, str]]) -> list[float | Missing]:
        if self._scorer is not None:
            sign = -1 if self._scorer.scale().lower_is_better else 1
            outcomes = self._scorer.outcomes([(x, Reply(y)) for x, y in replies], self._panel)
            return [Missing(str(x.note)) if x.score is None else sign * x.score for x in outcomes]
        assert self._model is not None
        rated = self._panel.consult(self._model, [Rate(x.messages, (y,)) for x, y in replies])
        return [
            x.rewards[0] if x.rewards and math.isfinite(x.rewards[0]) else Missing(str(x.error))
            for x in rated
        ]
