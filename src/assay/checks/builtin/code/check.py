"""The check `code`: its options, its scores and its figures."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from assay.checks.base import Check, Decoding, Outcome, Panel, Scorer, Trial, WritingCheck
from assay.checks.builtin import ITEMS
from assay.checks.builtin.code.efficiency import best_of
from assay.checks.builtin.code.examiner import Examiner, to_mark
from assay.checks.builtin.code.extraction import program_in
from assay.checks.builtin.code.marking import Mark, Rules
from assay.checks.builtin.code.problems import COLUMNS, Problem, read_problem
from assay.checks.builtin.code.workers import Fault
from assay.core.errors import InputError
from assay.core.messages import last_text, with_last_text
from assay.core.text import counted, digest
from assay.data.item import Item
from assay.data.suite import Suite
from assay.models.requests import Reply, Request
from assay.models.spec import ModelSpec
from assay.sandbox.box import require_sandbox
from assay.sandbox.limits import Limits

_FAULT_NAMES: dict[Fault, str] = {
    "wrong": "Gave a wrong answer",
    "error": "Raised an error",
    "time": "Met the time limit",
    "memory": "Met the memory limit",
    "output": "Met the output limit",
    "exit": "Exited early",
}
_METRICS = ("pass", "eff")
_USUAL_KS = (1, 10, 100)


class Code(Scorer):
    """Whether the model's Python is right, and how fast: pass@k and eff@k, run in a sandbox. Reads
    ENAMEL's and HumanEval's files.

    It departs from the paper so that a busy machine changes less: times are CPU times, the
    reference runs beside each case, it takes two slow calls of the six to censor a level, and
    level 0 has the fixed limit `cpu_seconds`.
    """

    own_items = ITEMS / "code-v1.csv"
    decoding_defaults: ClassVar = {"max_tokens": 1024}
    known_columns: ClassVar = [name for names in COLUMNS.values() for name in names]

    metric: Literal["auto", "efficiency", "correctness"] = "auto"
    """What the verdict is on: `efficiency`, capped at 1, or `correctness`. Default: efficiency,
    if every problem has levels."""
    k: PositiveInt | list[PositiveInt] = Field(default_factory=list)
    """The k of pass@k and eff@k. Default: 1, 10 and 100 as `--samples` allows, and that number."""
    weights: list[PositiveFloat] = Field([3, 3, 4], min_length=1)
    """The weight of each level after the first. Default: 3, 3 and 4."""
    timeout_factor: float = Field(2, gt=1)
    """A level scores 0 from this multiple of the reference's longest time."""
    repeats: int = Field(6, ge=1, le=100)
    """How often each case is timed."""
    cpu_seconds: float = Field(3, gt=0, le=600)
    """The limit on a call that is not timed."""
    memory_mb: int = Field(2048, ge=64)
    """The limit on a program's memory."""
    instruction: str = (
        "Use only the standard library. Reply with the whole function in one code block."
    )
    """Ends each prompt. If empty, prompts go as they are, for a base model to continue."""

    def check(self, suite: Suite, decoding: Decoding) -> Check:
        check = CodeCheck(self, suite, decoding)
        require_sandbox()
        return check


class CodeCheck(WritingCheck):
    def __init__(self, options: Code, suite: Suite, decoding: Decoding) -> None:
        self._options = options
        self._problems = {item.place: read_problem(item) for item in suite.items}
        self._ks = _ks(options.k, decoding.samples)
        self._on_efficiency = _on_efficiency(options, list(self._problems.values()))
        super().__init__([self._worded(item) for item in suite.items], decoding)
        self.method = f"{'efficiency' if self._on_efficiency else 'correctness'} in a sandbox"
        limits = Limits(options.cpu_seconds, memory_mb=options.memory_mb, processes=16)
        rules = Rules(limits, options.repeats, options.timeout_factor)
        self._examiner = ModelSpec(model=Examiner(self._problems, rules))

    def _worded(self, item: Item) -> Item:
        problem, instruction = self._problems[item.place], self._options.instruction
        if not instruction:
            return item
        if problem.stub:
            text = f"Complete this Python function.\n\n```python\n{problem.stub.strip()}\n```\n\n"
        else:
            asked = last_text(item.messages).strip()
            text = f"{asked}\n\nName the Python function `{problem.entry_point}`. "
        return replace(item, messages=with_last_text(item.messages, text + instruction))

    def prepare(self, panel: Panel) -> None:
        super().prepare(panel)
        panel.helper(self._examiner)

    def score(self, trials: Sequence[Trial], panel: Panel) -> dict[str, list[Outcome]]:
        replies = panel.ask([self.opening_request(trial) for trial in trials])
        programs = {
            (role, at): request
            for role, own in replies.items()
            for at, reply in enumerate(own)
            if (request := self._to_mark(trials[at], reply))
        }
        marks = dict(
            zip(programs, panel.consult(self._examiner, [*programs.values()]), strict=True)
        )
        return {
            role: [
                self._outcome(trials[at].item, reply, marks.get((role, at)))
                for at, reply in enumerate(own)
            ]
            for role, own in replies.items()
        }

    def _to_mark(self, trial: Trial, reply: Reply) -> Request | None:
        problem = self._problems[trial.item.place]
        parts = None if reply.error else program_in(reply.text, problem.stub, problem.entry_point)
        seed = digest(trial.run_seed, trial.item.input_key)
        return to_mark(problem.place, seed, parts) if parts else None

    def _outcome(self, item: Item, reply: Reply, marked: Reply | None) -> Outcome:
        if reply.error or (marked and marked.error):
            return Outcome.of(reply, None, note=marked.error if marked else None)
        mark = Mark(**json.loads(marked.text)) if marked else Mark(False)
        figures = {"pass": float(mark.passed)}
        if self._problems[item.place].levels:
            weights = self._options.weights
            levels = mark.levels or [0.0] * len(weights)
            figures["eff"] = fmean(levels, weights)
            figures |= {f"Score on level {at}": each for at, each in enumerate(levels, 1)}
        figures |= {name: float(fault == mark.fault) for fault, name in _FAULT_NAMES.items()}
        value = figures["eff" if self._on_efficiency else "pass"]
        raw = value if value > 1 else None
        outcome = Outcome.of(reply, min(value, 1.0), unparsed=not marked, note=mark.note, raw=raw)
        return replace(outcome, figures=figures)

    def means(self, results: Sequence[tuple[Item, Outcome]]) -> dict[str, tuple[float, int]]:
        figures = {}
        for metric in _METRICS:
            by_problem: dict[str, list[float]] = {}
            for item, outcome in results:
                if metric in outcome.figures:
                    by_problem.setdefault(item.place, []).append(outcome.figures[metric])
            for k in self._ks:
                if best := [best_of(each, k) for each in by_problem.values() if len(each) >= k]:
                    figures[f"{metric}@{k}"] = (fmean(best), len(best))
        others = super().means(results)
        return figures | {name: each for name, each in others.items() if name not in _METRICS}

    def remarks(self, means: Mapping[str, float]) -> list[str]:
        if self._on_efficiency and means.get("pass@1", 0) > 2 * means.get("eff@1", 1):
            return [
                "wrote code that was right but slow, which scores little more than wrong code. "
                "For a verdict on that difference, pass --scorer-option metric=correctness."
            ]
        return []


def _ks(given: int | list[int], samples: int) -> list[int]:
    ks = [given] if isinstance(given, int) else given
    if ks and max(ks) > samples:
        raise InputError(
            f"pass@{max(ks)} needs that many replies to each problem. Pass --samples {max(ks)}, "
            "with a --temperature above 0."
        )
    return sorted(set(ks) or {samples, *(k for k in _USUAL_KS if k <= samples)})


def _on_efficiency(options: Code, problems: Sequence[Problem]) -> bool:
    for problem in problems:
        if not problem.levels and options.metric == "efficiency":
            raise InputError(
                f"{problem.place} has no levels, so it cannot be timed. Add 'inputs', 'levels' and "
                "'reference', or pass --scorer-option metric=correctness."
            )
        if problem.levels and len(problem.levels) != len(options.weights) + 1:
            raise InputError(
                f"{problem.place} has {counted(len(problem.levels), 'level')}. Give it "
                f"{len(options.weights) + 1}, or set the option weights: one for each level after "
                "the first."
            )
    return options.metric != "correctness" and all(problem.levels for problem in problems)
