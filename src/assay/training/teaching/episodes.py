"""A student playing episodes, and the form in which it is asked and answers."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from assay.core.errors import AssayError, RunError
from assay.core.text import shorten, well_formed
from assay.training.teaching.environments import Info, TextEnvironment

_ACTION = r"(?:^|(?<=\s))\**Action\**\s?:\**\s*(?:```[\w-]*[ \t\r]*\n\s*)?(.*)"
_AT_ONCE = 32


@dataclass
class Turn:
    prompt: str
    """All that the student saw."""
    reply: str
    privileged: str
    actions: list[str]
    secrets: list[str]


@dataclass
class Episode:
    seed: int
    turns: list[Turn] = field(default_factory=list)
    reward: float = 0.0


def student_prompt(history: Sequence[str], actions: Sequence[str]) -> str:
    """`history` is observations and actions in turn."""
    lines = [f"{'Did' if at % 2 else 'Saw'}: {text}" for at, text in enumerate(history)]
    options = [f"Options: {', '.join(actions)}"] if actions else []
    return "\n".join([*lines, *options, 'Write "Reason:" and why, then "Action:" and one action.'])


def read_action(reply: str, legal: Sequence[str]) -> str | None:
    """The first action in a reply, spelt as the environment spells it, if it is legal."""
    # A reason may itself speak of an "action:", so the label as it was asked for comes first.
    found = re.search(_ACTION, reply) or re.search(_ACTION, reply, re.IGNORECASE)
    text = found[1].strip() if found else ""
    # Backticks elsewhere than around it are the shell's own.
    if text.startswith("`"):
        text = text.lstrip("`").partition("`")[0].strip()
    if not legal:
        return text or None

    def bare(action: str) -> str:
        return " ".join(action.casefold().split()).strip("\"'`.* ")

    return text if text in legal else next((x for x in legal if bare(x) == bare(text)), None)


def play(
    make: Callable[[], TextEnvironment],
    seeds: Sequence[int],
    student: Callable[[Sequence[str], Sequence[int]], list[str | None]],
    most_steps: int,
    tell: Callable[[int, int], None],
) -> list[Episode]:
    """`student` takes prompts and seeds. Its `None` means that an episode has outgrown it."""
    episodes = [Episode(seed) for seed in seeds]
    for start in range(0, len(episodes), _AT_ONCE):
        with ExitStack() as held:
            games = []
            for episode in episodes[start : start + _AT_ONCE]:
                environment = make()
                held.callback(getattr(environment, "close", lambda: None))
                games.append(_Game(environment, episode))
            for number in range(most_steps):
                seeded = [each.episode.seed * 1009 + number for each in games]
                replies = student([each.prompt for each in games], seeded) if games else []
                pairs = zip(games, replies, strict=True)
                games = [game for game, reply in pairs if reply is not None and game.act(reply)]
        tell(min(start + _AT_ONCE, len(episodes)), len(episodes))
    return episodes


def _is_list(value: Any) -> bool:
    return value is None or (isinstance(value, Iterable) and not isinstance(value, str))


def _texts(values: Iterable[Any] | None) -> list[str]:
    """A set is sorted, since its order differs from one process to the next."""
    texts = [] if values is None else list(map(str, values))
    return sorted(texts) if isinstance(values, set | frozenset) else texts


class _Game:
    def __init__(self, environment: TextEnvironment, episode: Episode) -> None:
        self._environment, self.episode = environment, episode
        self._history: list[str] = []
        self._see(*self._call("reset", ("observation", "info"), seed=episode.seed))

    def _call(self, name: str, parts: Sequence[str], *arguments: Any, **named: Any) -> Any:
        try:
            found = getattr(self._environment, name)(*arguments, **named)
        except AssayError:
            raise
        except (Exception, SystemExit) as error:
            cause = shorten(f"{type(error).__name__}: {error}", 300)
            raise RunError(
                f"The environment's {name} raised {cause}, on seed {self.episode.seed}. Mend it. "
                "An illegal action reaches it as empty text."
            ) from error
        shaped = isinstance(found, tuple | list) and len(found) == len(parts)
        sound = shaped and isinstance(found[0], str) and isinstance(found[-1], dict)
        if sound and name == "step":
            sound = hasattr(found[1], "__float__") and math.isfinite(found[1])
        if not (sound and all(_is_list(found[-1].get(x)) for x in ("actions", "secrets"))):
            raise RunError(
                f"The environment's {name} returned {shorten(repr(found), 200)}. It must return "
                f"({', '.join(parts)}), with the observation as text and info as a dict, whose "
                "`actions` and `secrets` are lists."
            )
        return found

    def _see(self, observation: str, info: Info) -> None:
        self._history.append(well_formed(observation))
        self._actions, self._secrets = (_texts(info.get(name)) for name in ("actions", "secrets"))
        self._privileged = str(info.get("privileged") or "")
        self.prompt = student_prompt(self._history, self._actions)

    def act(self, reply: str) -> bool:
        """Whether the episode goes on."""
        turn = Turn(self.prompt, reply, self._privileged, self._actions, self._secrets)
        self.episode.turns.append(turn)
        action = read_action(reply, self._actions) or ""
        self._history.append(action or "(no action)")
        parts = ("observation", "reward", "terminated", "truncated", "info")
        observation, reward, over, cut, info = self._call("step", parts, action)
        self.episode.reward += float(reward)
        self._see(observation, info)
        return not (over or cut)
