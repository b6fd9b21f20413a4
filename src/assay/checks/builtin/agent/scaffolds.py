"""What an agent is told, what it remembers, and how its action is read."""

import re
from collections import deque
from dataclasses import replace
from typing import Literal, cast

from assay.checks.builtin.agent.environment import Action
from assay.core.messages import Message, Messages
from assay.core.text import shorten

Scaffold = Literal["structured", "action-only", "terminal", "search"]

REMEMBERED = 3
_ROLE = "You are solving a puzzle in a Linux sandbox with bash and python3, and no network."
_FRESH_SHELL = "Each command runs in a fresh shell in the puzzle's folder. Only files last."
_TERMINAL = (
    "Commands go to one terminal, which starts in the puzzle's folder and keeps its folder, its "
    "variables and any running program."
)
_FIELDS = """Reply with these fields:
Reflection: what the last observation tells you
Plan and status: the steps to the goal, and which are done
Thought: what to do now, and why
Log: what you have done and seen so far, since older turns are forgotten
and then exactly one of these:"""
_NO_FIELDS = "Reply with exactly one of these, and nothing else:"
_COMMAND = "Command: a shell command to run"
_SEARCH = "Search: words to look up in a library of documents"
_ANSWER = "Answer: your answer to the question; you get only one"

_ACTION = re.compile(r"^[ \t>*#-]*(command|answer|search)\**:(?:\*\*)?[ \t]*", re.I | re.M)
_IMAGINED = re.compile(r"<END>|^[ \t*#]*Observation\**:", re.M)
_FENCED = re.compile(r"```[^\n`]*\n(.*?)(?:```|\Z)|`+([^`\n]+)`+[ \t]*$", re.DOTALL | re.M)


def briefing(scaffold: Scaffold, description: str) -> str:
    shell = _TERMINAL if scaffold == "terminal" else _FRESH_SHELL
    fields = _NO_FIELDS if scaffold == "action-only" else _FIELDS
    actions = [_COMMAND, *[_SEARCH] * (scaffold == "search"), _ANSWER]
    return "\n\n".join([f"{_ROLE} {shell}", description, "\n".join([fields, *actions])])


def read_action(reply: str) -> Action | None:
    """The last action before any observation that the model made up."""
    first = _ACTION.search(reply)
    if first is None:
        return None
    imagined = _IMAGINED.search(reply, first.end())
    reply = reply[: imagined.start()] if imagined else reply
    *_, last = _ACTION.finditer(reply)
    kind = cast(Literal["command", "answer", "search"], last[1].lower())
    text = reply[last.end() :].strip()
    if fenced := _FENCED.match(text):
        text = (fenced[1] or fenced[2] or "").strip()
    text = text if kind == "command" else text.partition("\n")[0]
    return Action(kind, text) if text else None


class Memory:
    """The briefing, and the last three replies with their observations."""

    def __init__(self, opening: Messages, longest: int) -> None:
        self._opening = opening
        self._longest = longest
        self._turns: deque[Messages] = deque(maxlen=REMEMBERED)

    def add(self, reply: str, observation: str) -> None:
        # Some servers refuse an empty turn.
        said = Message("assistant", shorten(reply, self._longest) or "(nothing)")
        self._turns.append((said, Message("user", f"Observation:\n{observation}")))

    def messages(self, status: str) -> Messages:
        *earlier, last = (*self._opening, *(each for turn in self._turns for each in turn))
        return (*earlier, replace(last, content=f"{last.content}\n\n{status}"))
