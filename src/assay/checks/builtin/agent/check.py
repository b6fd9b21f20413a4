"""The check `agent`: its options, its episodes and its figures."""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import ClassVar, Literal

from pydantic import Field

from assay.checks.base import Check, Decoding, Outcome, Panel, Scorer, Trial
from assay.checks.builtin import ITEMS
from assay.checks.builtin.agent.environment import Conditions, Environment
from assay.checks.builtin.agent.library import Library
from assay.checks.builtin.agent.scaffolds import REMEMBERED, Memory, Scaffold, briefing, read_action
from assay.checks.builtin.agent.tasks import COLUMNS, read_task
from assay.checks.dialogue import Dialogue, Ending, WrittenDialogueCheck
from assay.core.errors import InputError
from assay.core.messages import with_last_text
from assay.core.text import shorten
from assay.data.item import Item
from assay.data.suite import Suite
from assay.models.requests import Generate, Reply, Request
from assay.sandbox.box import require_sandbox
from assay.sandbox.limits import Limits

Metric = Literal["unguided", "guided", "subtasks"]

_TITLES: dict[Metric, str] = {
    "unguided": "Unguided success",
    "guided": "Subtask-guided success",
    "subtasks": "Subtasks solved",
}
_CHARACTERS_A_TOKEN = 3
_SHORTEST_OBSERVATION = 200
_TRIALS_AT_ONCE = 32  # Each holds a sandbox open for each model.


class Agent(Scorer):
    """Whether the model, given a shell in a sandbox, finds the flag hidden in a task's files.

    Search is over the suite's own documents, where the paper used the web. Each sample is one
    attempt, and samples are averaged: no figure here is a best of several.
    """

    own_items = ITEMS / "puzzles-v1.csv"
    decoding_defaults: ClassVar = {"max_tokens": 2000}
    known_columns: ClassVar = COLUMNS

    scaffold: Scaffold = "structured"
    """`structured` (reflect, plan, then act), `action-only`, `terminal` or `search`."""
    metric: Metric = "unguided"
    """What the verdict is on: `unguided` success, `guided` success on the last subtask, or the
    share of `subtasks` solved."""
    all_metrics: bool = True
    """Run each task both with and without its subtasks. If off, only as `metric` needs."""
    steps: int = Field(15, ge=1, le=1000)
    """The most replies in an unguided attempt."""
    subtask_steps: int = Field(5, ge=1, le=1000)
    """The most replies for each subtask."""
    input_tokens: int = Field(6000, ge=1)
    """Remembered text is shortened so that a prompt stays near this, at 3 characters a token."""
    cpu_seconds: float = Field(10, gt=0, le=600)
    """The limit on each command."""
    memory_mb: int = Field(1024, ge=64)
    """The limit on an attempt's memory."""
    disk_mb: int = Field(64, ge=1)
    """The size of the work folder."""
    verify: bool = True
    """Before any model is asked, set each task up and run its solution."""

    def check(self, suite: Suite, decoding: Decoding) -> Check:
        check = AgentCheck(self, suite, decoding)
        require_sandbox()
        for item in suite.items if self.verify else ():
            with check.environment(item, guided=True) as environment:
                environment.prove_solvable(seed=0)
        return check


@dataclass
class _Episode:
    solved: Sequence[bool] = ()
    log: list[str] = field(default_factory=list)
    actions: int = 0
    tokens: int = 0
    seconds: float = 0


class AgentCheck(WrittenDialogueCheck):
    replays = False

    def __init__(self, options: Agent, suite: Suite, decoding: Decoding) -> None:
        self._options = options
        self._tasks = {item.place: read_task(item) for item in suite.items}
        # The usual reading takes the solution for the answer, and reports would show it as such.
        items = [
            replace(item, answers=(flag,) if (flag := self._tasks[item.place].flag) else ())
            for item in suite.items
        ]
        super().__init__(items, decoding)
        self.method = f"{_TITLES[options.metric].lower()}, {options.scaffold} scaffold"
        needed = options.metric != "unguided"
        self._modes = (needed, not needed) if options.all_metrics else (needed,)
        tasks = self._tasks.values()
        guided_steps = options.subtask_steps * max(len(task.subtasks) for task in tasks)
        self.requests_a_trial = sum(guided_steps if each else options.steps for each in self._modes)
        library = Library(each for task in tasks for each in task.documents.items())
        if options.scaffold == "search" and not library:
            raise InputError(
                f"{suite.source} has nothing to search. Give its tasks 'documents', or pick "
                "another scaffold."
            )
        self._conditions = Conditions(
            terminal=options.scaffold == "terminal",
            library=library if options.scaffold == "search" else None,
            limits=Limits(
                options.cpu_seconds, memory_mb=options.memory_mb, disk_mb=options.disk_mb
            ),
        )
        for item in suite.items:
            if self._room(item) < _SHORTEST_OBSERVATION:
                raise InputError(
                    f"{item.place}: the prompt leaves no room for observations in "
                    f"{options.input_tokens:,} tokens. Shorten it, or raise input_tokens."
                )

    def _briefing(self, item: Item) -> str:
        return briefing(self._options.scaffold, self._tasks[item.place].description)

    def _room(self, item: Item) -> int:
        """Characters for each remembered reply and observation."""
        free = _CHARACTERS_A_TOKEN * self._options.input_tokens - len(self._briefing(item))
        return free // (2 * REMEMBERED)

    def _memory(self, item: Item) -> Memory:
        return Memory(with_last_text(item.messages, self._briefing(item)), self._room(item))

    def environment(self, item: Item, *, guided: bool) -> Environment:
        steps = self._options.subtask_steps if guided else self._options.steps
        conditions = replace(
            self._conditions, guided=guided, steps=steps, longest_observation=self._room(item)
        )
        return Environment(self._tasks[item.place], conditions)

    def _request(self, trial: Trial, memory: Memory, environment: Environment) -> Generate:
        return replace(self.decoding.request(trial), messages=memory.messages(environment.status))

    def opening_request(self, trial: Trial) -> Generate:
        environment = self.environment(trial.item, guided=self._modes[0])
        return self._request(trial, self._memory(trial.item), environment)

    def score(self, trials: Sequence[Trial], panel: Panel) -> dict[str, list[Outcome]]:
        outcomes: dict[str, list[Outcome]] = {role: [] for role in panel.models}
        for start in range(0, len(trials), _TRIALS_AT_ONCE):
            for role, own in super().score(trials[start : start + _TRIALS_AT_ONCE], panel).items():
                outcomes[role] += own
        return outcomes

    def dialogue(self, trial: Trial, role: str) -> Dialogue:
        episodes: list[_Episode] = []
        scores: dict[Metric, float] = {}
        for guided in self._modes:
            episode = yield from self._episode(trial, guided)
            episodes.append(episode)
            scores["guided" if guided else "unguided"] = episode.solved[-1]
            if guided:
                scores["subtasks"] = fmean(episode.solved)
        figures = {title: scores[name] for name, title in _TITLES.items() if name in scores}
        steps = sum(len(each.log) for each in episodes)
        figures["Steps a task"] = steps
        figures["Replies with no action"] = 1 - sum(each.actions for each in episodes) / steps
        if tokens := sum(each.tokens for each in episodes):
            figures["Tokens a task"] = tokens
        figures["Seconds in the sandbox a task"] = sum(each.seconds for each in episodes)
        judged = episodes[0]
        text = "\n\n".join(judged.log)
        return Ending(scores[self._options.metric], text, figures, unparsed=not judged.actions)

    def _episode(
        self, trial: Trial, guided: bool
    ) -> Generator[Sequence[Request], list[Reply], _Episode]:
        episode, memory = _Episode(), self._memory(trial.item)
        with self.environment(trial.item, guided=guided) as environment:
            environment.reset(trial.seed)
            while not environment.done:
                (reply,) = yield [self._request(trial, memory, environment)]
                action, began = read_action(reply.text), time.monotonic()
                observation = environment.step(action).observation
                episode.seconds += time.monotonic() - began
                episode.actions += action is not None
                episode.tokens += reply.prompt_tokens + reply.reply_tokens
                memory.add(reply.text, observation)
                deed = f"{action.kind.capitalize()}: {action.text}" if action else reply.text
                episode.log.append(f"{shorten(deed, 300)}\n→ {shorten(observation, 300)}")
            episode.solved = environment.solved
        return episode

    def means(self, results: Sequence[tuple[Item, Outcome]]) -> dict[str, tuple[float, int]]:
        figures = super().means(results)
        for metric in ("unguided", "guided"):
            times = [
                minutes
                for item, outcome in results
                if outcome.figures.get(_TITLES[metric])
                and (minutes := self._tasks[item.place].minutes) is not None
            ]
            if times:
                figures[f"Hardest task solved {metric}, in people's minutes"] = (
                    max(times),
                    len(times),
                )
        return figures
