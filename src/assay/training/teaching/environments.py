"""Text environments in Gymnasium's manner, and the ones that come with assay."""

import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from assay.checks.builtin.agent.environment import Action, Conditions, Environment
from assay.checks.builtin.agent.tasks import read_task
from assay.checks.spec import CheckSpec
from assay.core.errors import InputError, suggest
from assay.core.functions import function_name, load_function
from assay.core.text import shorten
from assay.sandbox.box import require_sandbox

Info = Mapping[str, Any]
HELD_OUT_EVERY = 4
"""Seeds that are multiples of this are never trained on."""


class TextEnvironment(Protocol):
    """Observations and actions are text. It may also have `close`.

    `info` may hold `privileged`, text that only the teacher sees; `actions`, the legal ones; and
    `secrets`, texts that a correction may not hold before the student has seen them.
    """

    def reset(self, *, seed: int) -> tuple[str, Info]: ...

    def step(self, action: str) -> tuple[str, float, bool, bool, Info]:
        """The observation, the reward, whether it is over, whether it was cut short, and info."""


class Boxes:
    """A prize is in one of four boxes, a note names it, and only one may be opened."""

    _COLOURS = ("red", "blue", "green", "white")

    def __init__(self, jams: float = 0.0) -> None:
        """`jams` is the share of games in which a lid must be oiled before it opens."""
        if not 0 <= jams <= 1:
            raise InputError(f"`jams` is a share, from 0 to 1; got {jams}.")
        self._jams = jams

    def reset(self, *, seed: int) -> tuple[str, Info]:
        rng = random.Random(seed)
        self._prize, self._jammed = rng.choice(self._COLOURS), rng.random() < self._jams
        return "One box holds a prize. You may open only one. There is a note.", self._info()

    def step(self, action: str) -> tuple[str, float, bool, bool, Info]:
        opens = action in self._info()["actions"] and action.startswith("open ")
        if opens and not self._jammed:
            won = action == f"open {self._prize}"
            return "You win." if won else "It is empty.", float(won), True, False, self._info()
        self._jammed &= action != "oil lid"
        said = {"read note": f"The note says: {self._prize}", "oil lid": "The lid is loose."}
        observation = "The lid is stuck." if opens else said.get(action, "Nothing happens.")
        return observation, 0.0, False, False, self._info()

    def _info(self) -> Info:
        hidden = f"The prize is in the {self._prize} box, as the note says."
        return {
            "privileged": hidden + " The lids are stuck until one is oiled." * self._jammed,
            "actions": ["read note", "oil lid", *(f"open {each}" for each in self._COLOURS)],
        }


class Puzzles:
    """The tasks of the check `agent`, in its sandbox. The last quarter of them are held out."""

    def __init__(self, tasks: str = "agent") -> None:
        require_sandbox()
        suite = CheckSpec(suite=tasks, scorer="agent").anchored(Path.cwd()).read()
        if len(suite.items) < 2:
            raise InputError(f"{suite.source} has one task, and some must be held out. Add more.")
        self._tasks = list(map(read_task, suite.items))
        self._running: Environment | None = None

    def reset(self, *, seed: int) -> tuple[str, Info]:
        self.close()
        kept = max(len(self._tasks) // HELD_OUT_EVERY, 1)
        pool = self._tasks[:-kept] if seed % HELD_OUT_EVERY else self._tasks[-kept:]
        task = random.Random(seed).choice(pool)
        self._running = Environment(task, Conditions(steps=10**6, longest_observation=600))
        description = self._running.reset(seed)
        known = {"The files were made by this Python": task.setup, "A solution": task.solution}
        self._info = {
            "privileged": "\n\n".join(f"{name}:\n{text}" for name, text in known.items() if text),
            "secrets": [self._running.flag],
        }
        rules = (
            'An action is a bash command, run in the puzzle\'s folder, or "answer" and the flag.'
        )
        return f"{description}\n{rules}", self._info

    def step(self, action: str) -> tuple[str, float, bool, bool, Info]:
        assert self._running is not None
        verb, _, rest = action.partition(" ")
        deed = Action("answer", rest) if verb.casefold() == "answer" else Action("command", action)
        observation, reward, done = self._running.step(deed if action else None)
        return observation, reward, done, False, self._info

    def close(self) -> None:
        if self._running is not None:
            self._running.close()


BUILT_IN: dict[str, Callable[..., TextEnvironment]] = {"boxes": Boxes, "puzzles": Puzzles}


def make_environment(given: str | Callable[..., Any], options: Info) -> TextEnvironment:
    if isinstance(given, str) and not given.startswith("python:") and given not in BUILT_IN:
        advice = suggest(given, [*BUILT_IN, "python:FILE.py:CLASS"])
        raise InputError(f"There is no environment {given!r}. {advice}")
    make = (BUILT_IN.get(given) or load_function(given[7:])) if isinstance(given, str) else given
    try:
        made: TextEnvironment = make(**options)
    except InputError:
        raise
    except Exception as error:
        cause = shorten(f"{type(error).__name__}: {error}", 300)
        raise InputError(
            f"Making the environment {function_name(make)} raised {cause}. Check it, and "
            "`environment_options`."
        ) from error
    if not all(callable(getattr(made, name, None)) for name in ("reset", "step")):
        raise InputError(f"The environment {function_name(make)} needs `reset` and `step`.")
    return made
