"""The rounds of an online run: order replies ahead, rate them, and hand them to the trainer.

From "Asynchronous RLHF" (arXiv:2410.18252). A version of the weights is named for the round that
it opens. Round r is written with version (r − lag), rounded down to a multiple of `refresh`, so
nothing depends on which process is quicker.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import islice
from random import Random
from statistics import fmean
from typing import Any

import torch

from assay.core.errors import AssayError, RunError
from assay.core.messages import with_system
from assay.core.report import Finding
from assay.core.text import digest
from assay.models.requests import Generate
from assay.training.learner import Lesson
from assay.training.loop import Trainer
from assay.training.online import account
from assay.training.online.generators import Generators, Promise
from assay.training.online.objective import Group, Online, Rollout, groups_of
from assay.training.online.prompts import Prompts
from assay.training.online.worker import Batch
from assay.training.parts import Observer
from assay.training.sampling import Sample
from assay.training.schedule import Step, endless_batches

# Not far above this, the square of a gradient overflows float32.
_LARGEST_REWARD = 1e15


class Rounds(Observer):
    def __init__(self, trainer: Trainer, options: Online) -> None:
        assert isinstance(trainer.data, Prompts)
        self._trainer, self._options, self._items = trainer, options, trainer.data.items
        self._generators, self._rewarder = Generators(trainer, options), options.rewarder()
        self._lessons = {each.row.number: each for each in trainer.lessons}
        self._count = math.ceil(trainer.schedule.total / options.updates)
        recipe = trainer.recipe
        self._upcoming = enumerate(endless_batches(trainer.lessons, recipe.batch_size, recipe.seed))
        self._prompts: dict[int, list[Lesson]] = {}
        self._ordered: dict[int, Promise] = {}
        self._round = -1
        self._groups: list[Group] = []
        self._figures: dict[str, float] = {}
        self._memory: list[float] = []
        self._extremes: list[float] = []
        self._counts: Counter[str] = Counter()
        self._clock = account.Clock()

    def before_step(self, step: Step) -> Step:
        number = step.number // self._options.updates
        if number != self._round:
            self._open(number)
        return replace(step, lessons=self._rollouts(self._groups))

    def _rollouts(self, groups: Sequence[Group]) -> list[Lesson]:
        own = self._lessons
        return [Rollout(own[x.row].row, own[x.row].reply, group=x) for x in groups]

    def _open(self, number: int) -> None:
        options, began = self._options, time.monotonic()
        end = min((number // options.refresh + 1) * options.refresh + options.lag, self._count)
        while end - 1 not in self._prompts:
            at, batch = next(self._upcoming)
            if at >= number:
                self._prompts[at] = batch
        for at in (at for at in range(number, end) if at not in self._ordered):
            self._ordered[at] = self._order(at, number)
        written = self._ordered[number]()
        self._clock.round(began, written.seconds)
        self._groups = self._rated(number, written.samples)
        self._figures[account.STALENESS] = number - written.version
        if self._groups:
            options.prepare(self._trainer.learner, self._rollouts(self._groups), self._memory)
        self._round = number
        del self._ordered[number], self._prompts[number]

    def _order(self, number: int, version: int) -> Promise:
        options, trainer = self._options, self._trainer
        rng = Random(digest(trainer.recipe.seed, "write", number))
        if listed := [x for each in self._prompts[number] for x in self._listed(each)]:
            return lambda: Batch(version, listed, 0)
        requests, mixes = [], []
        for lesson in self._prompts[number]:
            turns = with_system(lesson.row.messages, trainer.learner.spec.system)
            for mix in options.mixes(rng):
                seed = rng.getrandbits(62)
                requests.append(Generate(turns, options.max_tokens, options.temperature, seed))
                mixes.append(mix)
        return self._generators.order(version, requests, mixes)

    def _listed(self, lesson: Lesson) -> list[Sample]:
        found = []
        for text in self._options.listed(self._trainer.data, lesson.row.number):
            tokens = self._trainer.learner.encode(replace(lesson.row, reply=text)).reply
            if own := list(tokens.ids[len(lesson.reply.ids) :]):
                found.append(Sample(own, [], text, ended=True))
        return found

    def _rated(self, number: int, samples: Sequence[Sample]) -> list[Group]:
        options, prompts, stream = self._options, self._prompts[number], iter(samples)
        own = [list(islice(stream, len(self._listed(x)) or options.samples)) for x in prompts]
        given = self._rewards(prompts, own)
        known = [*self._extremes, *(each for each in given if each is not None)]
        least, most = self._extremes = [min(known), max(known)]
        if abs(largest := max(least, most, key=abs)) > _LARGEST_REWARD:
            raise RunError(
                f"A reward of {largest:g} is too large to train on. Scale the rewards to lie "
                f"within ±{_LARGEST_REWARD:g}, and best near 1."
            )
        rewards = iter(given)
        rng = Random(digest(self._trainer.recipe.seed, "pick", number))
        groups, witnesses, seen = [], [], []
        for lesson, replies in zip(prompts, own, strict=True):
            rated = [(x, r) for x, r in zip(replies, rewards, strict=False) if r is not None]
            self._counts[account.REPLIES] += len(replies)
            self._counts[account.UNRATED] += len(replies) - len(rated)
            self._counts[account.CUT_OFF] += sum(not each.ended for each in replies)
            self._counts[account.PROMPTS] += 1
            seen += [reward for _, reward in rated]
            # KL is taken from a reply that no reward has selected.
            if replies[0].mix == 1 and replies[0].logprobs:
                witnesses.append(_group(lesson, [(replies[0], 0.0)]))
            if len(rated) > options.needs_contrast:
                picked = options.pick([r for _, r in rated], [x.mix for x, _ in rated], rng)
                rated = [rated[at] for at in picked]
            distinct = min(len({r for _, r in rated}), len({tuple(x.tokens) for x, _ in rated}))
            # Until any two rewards differ, PPO would scale mere rounding up to advantages.
            if distinct > options.needs_contrast and least < most:
                groups.append(_group(lesson, rated))
            else:
                self._counts[account.TIED] += 1
        self._add_reference([*groups, *witnesses])
        self._figures = {}
        if samples[0].logprobs:
            self._figures[account.REWARD] = fmean(seen)
        if witnesses:
            self._figures[account.KL] = fmean(_kl(x.drawn[0], x.reference[0]) for x in witnesses)
        return groups

    def _rewards(
        self, prompts: Sequence[Lesson], own: Sequence[Sequence[Sample]]
    ) -> list[float | None]:
        penalty = self._options.cut_off_reward
        pairs = zip(prompts, own, strict=True)
        every = [(self._items[lesson.row.number], x) for lesson, replies in pairs for x in replies]
        wanted = [(item, x.text) for item, x in every if x.ended or penalty is None]
        rated = iter(self._rewarder.rate(wanted))
        return [next(rated) if x.ended or penalty is None else penalty for _, x in every]

    @torch.no_grad()
    def _add_reference(self, groups: Sequence[Group]) -> None:
        learner = self._trainer.learner
        # Side by side, a prompt's replies share it, and a reply that is there twice costs once.
        merged: dict[int, Group] = {}
        for group in groups:
            whole = merged.setdefault(group.row, replace(group, replies=[]))
            whole.replies += [x for x in group.replies if x not in whole.replies]
        found: dict[tuple[int, tuple[int, ...]], list[float]] = {}
        with learner.reference():
            for batch in map(groups_of, learner.batches(self._rollouts(list(merged.values())))):
                keys = [(each.row, tuple(x)) for each in batch for x in each.replies]
                parts = self._options.passed(learner, batch)[1].split([len(x) for _, x in keys])
                found |= {key: part.tolist() for key, part in zip(keys, parts, strict=True)}
        for group in groups:
            group.reference = [found[group.row, tuple(each)] for each in group.replies]

    def before_update(self, step: Step, shrink: float) -> bool:
        if not step.number % self._options.updates:
            for name, value in self._figures.items():
                self._trainer.record(account.CHART, name, step.number, value)
        return True

    def state(self) -> Any:
        """With the batches in flight, whose weights are gone. Lost ones are written anew."""
        arrived = {}
        for number, promise in self._ordered.items():
            with suppress(AssayError):
                arrived[number] = asdict(promise())
        return {
            "round": self._round,
            "groups": list(map(asdict, self._groups)),
            "figures": self._figures,
            "memory": self._memory,
            "extremes": self._extremes,
            "counts": dict(self._counts),
            "arrived": arrived,
        }

    def restore(self, state: Any) -> None:
        def promise(stored: dict[str, Any]) -> Promise:
            samples = [Sample(**each) for each in stored["samples"]]
            return lambda: Batch(stored["version"], samples, stored["seconds"])

        self._round, self._figures, self._memory, self._extremes = (
            state[x] for x in ("round", "figures", "memory", "extremes")
        )
        self._groups = [Group(**each) for each in state["groups"]]
        self._counts = Counter(state["counts"])
        self._ordered = {int(number): promise(x) for number, x in state["arrived"].items()}

    def finish(self) -> list[Finding]:
        lines = self._trainer.history.get(account.CHART, {})
        return [account.finding(lines, self._counts, self._clock, self._options.processes)]

    def close(self) -> None:
        self._generators.close()
        self._rewarder.close()


def _kl(drawn: Sequence[float], reference: Sequence[float]) -> float:
    """Each token adds its log-ratio and a term of mean zero, which keeps the sum from below 0."""
    gaps = (min(theirs - own, 30) for own, theirs in zip(drawn, reference, strict=True))
    return sum(math.expm1(gap) - gap for gap in gaps)


def _group(lesson: Lesson, rated: Sequence[tuple[Sample, float]]) -> Group:
    samples, rewards = [x for x, _ in rated], [reward for _, reward in rated]
    tokens, drawn = [x.tokens for x in samples], [x.logprobs for x in samples]
    return Group(lesson.row.number, list(lesson.reply.ids), tokens, rewards, drawn, [], [])
