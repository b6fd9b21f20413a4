"""Reward, KL and a held-out check over a run, so that over-optimisation shows."""

import math
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from pydantic import Field, field_validator

from assay.checks.base import Trial
from assay.checks.spec import CheckSpec
from assay.core.errors import InputError, RunError
from assay.core.messages import with_system
from assay.core.report import Curve, Finding, Guarantee
from assay.core.text import counted, figure
from assay.data.item import Item
from assay.gate.panel import passing_panel
from assay.models.local.batching import batches
from assay.models.local.sequences import Tokens
from assay.models.requests import Generate
from assay.models.spec import ModelSpec
from assay.stats.single_look import t_interval
from assay.training import losses
from assay.training.learner import Learner
from assay.training.loop import Trainer
from assay.training.parts import Callback, Observer
from assay.training.recipe import Recipe
from assay.training.rewarding import Rewarder
from assay.training.sampling import LiveModel, Sampler
from assay.training.schedule import Step
from assay.training.whole_gradients import spread

_CHART, _REWARD, _KL, _CHECK = "monitor", "reward", "KL", "held-out check"
_ALPHA = 0.05


def _as_check(value: Any) -> CheckSpec:
    if isinstance(value, CheckSpec):
        return value
    return CheckSpec.parse(value if isinstance(value, dict) else {"suite": value}, "The check")


def fall_from_peak(scores: Sequence[Sequence[float | None]]) -> int | None:
    """The best look that the last is clearly below, item by item. Higher scores are better."""
    table = np.array(scores, float)
    table = table[:, np.isfinite(table).all(0)]
    for at in np.argsort(-table[:-1].sum(1), kind="stable") if table.shape[1] > 1 else ():
        changes, alpha = table[-1] - table[at], _ALPHA / (len(table) - 1)
        ends = t_interval(changes, (alpha, alpha))
        # Equal changes have no spread to test by, so they get a sign test.
        if ends[1] < 0 if ends else changes[0] < 0 and 0.5 ** len(changes) <= alpha:
            return int(at)
    return None


class Monitor(Callback):
    """Plot a reward, the KL from the starting model and a held-out check, and warn of a fall."""

    needs_replies = False
    models = ("reward",)

    held_out: CheckSpec | None = None
    """A suite, a built-in check's name, or a check's settings as in `assay.yaml`."""
    reward: ModelSpec | None = None
    """A reward model or function, which rates the sampled replies."""
    rows: int = Field(32, ge=1, le=100_000)
    """How many items are used."""
    looks: int = Field(5, ge=1, le=1000)
    """How many times to look, besides the start."""
    max_tokens: int = Field(64, ge=1)
    """The longest sampled reply."""

    @field_validator("held_out", mode="before")
    @classmethod
    def _from_suite_alone(cls, value: Any) -> Any:
        return None if value is None else _as_check(value).with_defaults()

    @classmethod
    def anchored(cls, options: dict[str, Any], folder: Path) -> dict[str, Any]:
        found = super().anchored(options, folder)
        if found.get("held_out") is not None:
            found["held_out"] = _as_check(found["held_out"]).anchored(folder).given()
        return found

    def check(self, recipe: Recipe, learner: Learner) -> None:
        learner.require_sampling("The callback monitor")
        Rewarder(self.reward).check()
        if self.held_out is not None:
            self.held_out.build(self.held_out.read())

    def observer(self, trainer: Trainer) -> Observer:
        return _Monitor(trainer, self)


class _Monitor(Observer):
    def __init__(self, trainer: Trainer, options: Monitor) -> None:
        self._trainer, self._options = trainer, options
        self._every = math.ceil(trainer.schedule.total / options.looks)
        self._sampler, self._rewarder = Sampler(trainer.learner), Rewarder(options.reward)
        self._scores: dict[str, list[float | None]] = {}
        self._notes: list[str] = []
        if trainer.learner.anchor is None:
            trainer.learner.set_reference()
        self._start = trainer.learner.anchor
        if trainer.schedule.main_start:
            # A later stage has its own reference, which a resume writes over this one.
            self._start = deepcopy(self._start)
        asked = dict.fromkeys(each.row.messages for each in trainer.lessons if each.row.messages)
        items = [Item(str(at), trainer.data.source, each) for at, each in enumerate(asked)]
        self._check = None
        if (spec := options.held_out) is not None:
            self._check = spec.build(spec.read())
            items = [x for x in self._check.items if not trainer.data.covers(x.messages)]
            if trained := len(self._check.items) - len(items):
                self._notes.append(f"Left out {counted(trained, 'item')} in the training data.")
        if not items:
            raise InputError(
                "The monitor has no prompt to try. Give it `held_out` items of its own."
            )
        self._items = spread(items, options.rows)

    def before_step(self, step: Step) -> Step:
        if not step.number % self._every:
            self._look(step.number)
        return step

    @torch.no_grad()
    def _look(self, at: int) -> None:
        trainer, learner = self._trainer, self._trainer.learner
        if not trainer.processes.leads:
            return
        self._sample(at)
        if (check := self._check) is not None:
            live = ModelSpec(model=LiveModel(learner, self._sampler), system=learner.spec.system)
            with passing_panel({"model": live}, cache=False) as panel:
                check.prepare(panel)
                outcomes = check.score([Trial(each, 0, 0) for each in self._items], panel)["model"]
            self._scores[str(at)] = scores = [each.score for each in outcomes]
            if known := [each for each in scores if each is not None]:
                trainer.record(_CHART, _CHECK, at, fmean(known))
            elif not at:
                cause = outcomes[0].note or "its replies failed or did not fit in max_length"
                raise RunError(
                    f"The monitor's held-out check scored no item: {cause}. Mend the "
                    "cause, or change `held_out`."
                )

    def _sample(self, at: int) -> None:
        """Each look has the same seeds, so that changes stand out from chance."""
        learner, most = self._trainer.learner, self._options.max_tokens
        requests = {
            seed: Generate(with_system(each.messages, learner.spec.system), most, 1.0, seed)
            for seed, each in enumerate(self._items)
        }
        requests = {seed: x for seed, x in requests.items() if self._sampler.room(x) > 0}
        samples, total = self._sampler.samples(list(requests.values())), 0.0
        prompts = [learner.encoder.prompter.prompt(x.messages)[1] for x in requests.values()]
        sequences = [
            Tokens(ids + x.tokens, range(len(ids), len(ids) + len(x.tokens)))
            for ids, x in zip(prompts, samples, strict=True)
        ]
        for batch in batches(list(map(len, sequences)), 8):
            own = [sequences[number] for number in batch]
            reference, learner.anchor = learner.anchor, self._start
            try:
                with learner.reference():
                    start = learner.shared_replies(own).logits
            finally:
                learner.anchor = reference
            total += losses.divergence(learner.shared_replies(own).logits, start).sum().item()
        if samples:
            self._trainer.record(_CHART, _KL, at, total / len(samples))
        if samples and self._options.reward is not None:
            said = [(self._items[n], x.text) for n, x in zip(requests, samples, strict=True)]
            rated = [each for each in self._rewarder.rate(said) if each is not None]
            self._trainer.record(_CHART, _REWARD, at, fmean(rated))

    def state(self) -> Any:
        return self._scores

    def restore(self, state: Any) -> None:
        self._scores = state

    def close(self) -> None:
        self._rewarder.close()

    def finish(self) -> list[Finding]:
        self._look(self._trainer.done)
        lines = self._trainer.history.get(_CHART, {})
        whose = "training" if self._check is None else "held-out"
        sampled = f"a sampled reply to each of {counted(len(self._items), f'{whose} prompt')}."
        curves = {
            _REWARD: ("Reward on samples", f"The mean, over {sampled}"),
            _KL: ("KL on samples", f"From the starting model, in nats a reply, along {sampled}"),
            _CHECK: ("Held-out check", f"The mean score on {counted(len(self._items), 'item')}."),
        }
        finding = Finding(name=_CHART, notes=self._notes, guarantee=Guarantee(kind="estimate"))
        said = []
        for name, (title, caption) in curves.items():
            if points := lines.get(name):
                said.append(
                    f"The {name} went from {figure(points[0][1])} to {figure(points[-1][1])}."
                )
                finding.curves.append(Curve(title=title, caption=caption, lines={name: points}))
        finding.summary = " ".join(said)
        return [finding, *self._alarm(dict(lines.get(_CHECK, ())))] if said else []

    def _alarm(self, means: dict[float, float]) -> list[Finding]:
        if self._check is None:
            return []
        if self._trainer.done not in means:
            summary = (
                "The held-out check scored no item at the end, so a fall would not show. Audit "
                "the model on that check."
            )
            return [Finding(name="over-optimisation", summary=summary, details={"alarm": "raised"})]
        sign, steps = -1 if self._check.scale.lower_is_better else 1, sorted(means)
        table = [[x if x is None else sign * x for x in self._scores[f"{at:.0f}"]] for at in steps]
        finding = Finding(name="over-optimisation", details={"alarm": "silent"})
        finding.summary = "The held-out check ends no clearly worse than it was at any look."
        if (peak := fall_from_peak(table)) is not None:
            finding.details = {"alarm": "raised", "step": int(steps[peak])}
            finding.summary = (
                f"The held-out check was at {figure(means[steps[peak]])} at step "
                f"{steps[peak]:,.0f}, and ends clearly worse, at {figure(means[steps[-1]])}. Train "
                "for fewer steps, or hold the model more firmly, as by a higher beta."
            )
        return [finding]
