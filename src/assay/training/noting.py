"""Plot what a preference or online loss says of its rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import TYPE_CHECKING

import torch

from assay.core.report import Curve, Finding
from assay.core.text import figure
from assay.training.parts import Observer
from assay.training.reporting import first_and_last, thinned

if TYPE_CHECKING:
    from assay.training.loop import Trainer
    from assay.training.schedule import Step

CHOSEN, REJECTED, RANKED, CLIPPED = "chosen", "rejected", "ranked rightly", "clipped"
_CHART = "noted"


class Noting(Observer):
    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer

    @contextmanager
    def during_backward(self, step: "Step") -> Iterator[None]:
        learner = self._trainer.learner
        noted: dict[str, list[torch.Tensor]] = {}
        learner.noted = noted
        try:
            yield
        finally:
            learner.noted = None
        for name, values in noted.items():
            self._trainer.record(_CHART, name, step.number, torch.cat(values).mean().item())

    def finish(self) -> list[Finding]:
        lines = self._trainer.history.get(_CHART, {})
        late = {x: first_and_last([v for _, v in p])[1] for x, p in lines.items()}
        finding, said = Finding(name="preferences" if RANKED in lines else "clipping"), []
        if RANKED in lines:
            said.append(
                f"In the last tenth of the steps, {late[RANKED]:.0%} of pairs were ranked rightly, "
                f"by a mean margin of {figure(late[CHOSEN] - late[REJECTED])}."
            )
            caption = "Beta times the rise in a training reply's log-probability."
            rewards = {name: thinned(lines[name]) for name in (CHOSEN, REJECTED)}
            finding.curves.append(Curve(title="Implied reward", caption=caption, lines=rewards))
        if CLIPPED in lines:
            share = finding.details["clipped share"] = fmean(v for _, v in lines[CLIPPED])
            said.append(f"Over the run, clipping took the gradient of {share:.1%} of the terms.")
        if shares := {name: thinned(lines[name]) for name in (RANKED, CLIPPED) if name in lines}:
            finding.curves.append(Curve(title="Share " + " and ".join(shares), lines=shares))
        finding.summary = " ".join(said)
        return [finding] if said else []
