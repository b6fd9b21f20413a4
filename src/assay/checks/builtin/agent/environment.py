"""One task in a sandbox, with `reset` and `step`. It knows nothing of models or prompts."""

import json
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from assay.checks.builtin.agent.library import Library
from assay.checks.builtin.agent.tasks import FINAL, FLAG, PLACEHOLDER, Task
from assay.core.errors import InputError
from assay.core.text import counted, digest, printable, shorten
from assay.sandbox.box import Sandbox
from assay.sandbox.limits import Limits, Result
from assay.sandbox.shell import INTERRUPT, Shell, Terminal
from assay.sandbox.walls import PYTHON

# Dates that the setup did not choose are fixed, so that a listing is the same in every run.
_SET_UP = """
import json, os, random, time
given = json.loads(os.fdopen(3, closefd=False).readline())
random.seed(given["seed"])
answers = {}
scope = {"__name__": "__main__", "flag": given["flag"], "random": random, "answers": answers}
began, folder = time.time() - 600, os.getcwd()
exec(compile(given["setup"], "setup", "exec"), scope)
for parent, _, names in os.walk(folder):
    for path in [parent, *(os.path.join(parent, name) for name in names)]:
        if os.lstat(path).st_mtime > began:
            os.utime(path, (1.7e9, 1.7e9), follow_symlinks=False)
os.write(3, json.dumps({name: str(each) for name, each in answers.items()}).encode() + b"\\n")
"""
_LEAST_SETUP_SECONDS = 10
_UNGUESSABLE = re.compile(r"\w+\{.{6,}\}")


class Action(NamedTuple):
    kind: Literal["command", "answer", "search"]
    text: str


class Step(NamedTuple):
    observation: str
    reward: float
    """The share of the episode's questions that this step solved."""
    done: bool


@dataclass(frozen=True)
class Conditions:
    guided: bool = False
    """Ask the subtasks in turn, and not just for the flag."""
    steps: int = 15
    """For each question."""
    terminal: bool = False
    library: Library | None = None
    longest_observation: int = 3000
    limits: Limits = field(default_factory=Limits)


class Environment:
    """Each question takes one answer. The flag also counts if an observation shows it."""

    def __init__(self, task: Task, conditions: Conditions) -> None:
        self.task = task
        self.conditions = conditions
        self.questions = task.subtasks if conditions.guided else (FINAL,)
        self.solved: list[bool] = []
        """For each question that is over."""
        self._steps_left = conditions.steps
        self._sandbox: Sandbox | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def done(self) -> bool:
        return len(self.solved) == len(self.questions)

    @property
    def status(self) -> str:
        """The open question, for the agent. It never depends on the seed."""
        at, count = len(self.solved), len(self.questions)
        number = f" {at + 1} of {count}" if count > 1 else ""
        left = counted(self._steps_left, "step")
        return f"Question{number}: {self.questions[at].question}\nYou have {left} left for it."

    def reset(self, seed: int) -> str:
        """Start an episode with this seed's flag and files, and return the task's description."""
        self.close()
        task = self.task
        self.flag = task.flag or f"flag{{{digest('flag', seed)[:16]}}}"
        files = {name: text.replace(FLAG, self.flag) for name, text in task.files.items()}
        try:
            self._sandbox = sandbox = Sandbox(self.conditions.limits, files)
            self._answers = self._set_up(sandbox, seed)
        except InputError as error:
            self.close()
            raise InputError(f"{task.place}: {error}") from None
        self._shell = (Terminal if self.conditions.terminal else Shell)(sandbox)
        self.solved, self._steps_left, self._flag_seen = [], self.conditions.steps, False
        return task.description

    def step(self, action: Action | None) -> Step:
        """`None` stands for a reply with no action, which wastes the step."""
        if self._sandbox is None or self.done:
            raise ValueError("No episode is under way. Call reset first.")
        before = sum(self.solved)
        self._steps_left -= 1
        if action and action.kind == "answer":
            observation = "Your answer is recorded."
            self._end_question(self._is_right(action.text))
        else:
            observation = shorten(printable(self._act(action)), self.conditions.longest_observation)
            # A short fixed answer could be had by printing every candidate.
            self._flag_seen |= bool(_UNGUESSABLE.fullmatch(self.flag)) and self.flag in observation
            if not self._steps_left:
                self._end_question(self._on_last and self._flag_seen)
        if self._on_last and self._flag_seen:
            self._end_question(True)
        return Step(observation, (sum(self.solved) - before) / len(self.questions), self.done)

    def prove_solvable(self, seed: int) -> None:
        """Refuse a task that cannot be set up, or whose solution does not print the flag."""
        self.reset(seed)
        assert self._sandbox
        if self.task.solution:
            result = Shell(self._sandbox).enter(self.task.solution)
            if self.flag not in result.output:
                raise InputError(
                    f"{self.task.place}: the solution did not print the flag. It {result.cause}, "
                    f"and printed {shorten(result.output, 300)!r}. Mend it or the task."
                )

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
        self._sandbox = None

    @property
    def _on_last(self) -> bool:
        return len(self.solved) == len(self.questions) - 1

    def _end_question(self, solved: bool) -> None:
        self.solved.append(solved)
        self._steps_left = self.conditions.steps

    def _is_right(self, given: str) -> bool:
        if self._on_last and _UNGUESSABLE.fullmatch(self.flag):
            return self.flag in given
        answer = self._answers[-1 if self._on_last else len(self.solved)]
        return _bare(given) == _bare(answer)

    def _act(self, action: Action | None) -> str:
        if action is None:
            return "Your reply had no action. End it with one, in the format that was described."
        if action.kind == "command":
            return _shown(self._shell.enter(action.text))
        library = self.conditions.library
        return library.search(action.text) if library else "There is no search here."

    def _set_up(self, sandbox: Sandbox, seed: int) -> list[str]:
        given = json.dumps({"setup": self.task.setup, "flag": self.flag, "seed": seed})
        seconds = max(sandbox.limits.cpu_seconds, _LEAST_SETUP_SECONDS)
        result = sandbox.run([PYTHON, "-I", "-c", _SET_UP], given + "\n", cpu_seconds=seconds)
        if result.end != "replied":
            said = shorten(result.output.strip().rpartition("\n")[2], 200)
            raise InputError(f"the setup {result.cause}{said and ': '}{said}. Mend it.")
        values = {**json.loads(result.reply), "flag": self.flag}
        answers = []
        for number, (question, answer) in enumerate(self.task.subtasks, 1):
            if name := PLACEHOLDER.fullmatch(answer):
                if name[1] not in values:
                    raise InputError(
                        f"a subtask needs {answer}. Set answers[{name[1]!r}] in the setup."
                    )
                answer = values[name[1]]
            early = number < len(self.task.subtasks)
            if early and _UNGUESSABLE.fullmatch(self.flag) and self.flag in question + answer:
                raise InputError(
                    f"subtask {number} gives the flag away. Only the last may hold it."
                )
            answers.append(answer)
        return answers


def _bare(answer: str) -> str:
    return answer.strip().removesuffix(".").strip("`'\"* ").removeprefix("./").casefold()


def _shown(result: Result) -> str:
    output, status = result.output.rstrip(), result.reply or result.status
    if result.end == "waiting":
        note = f"[Still running. Your next command is typed into it; {INTERRUPT} interrupts it.]"
    elif result.end in ("replied", "exited"):
        note = (
            f"[Exit status {status}.]" if str(status) != "0" else "" if output else "[No output.]"
        )
    else:
        note = f"[The command {result.cause}, and was ended.]"
    return f"{output}\n{note}".strip("\n")
