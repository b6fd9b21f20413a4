"""Marks programs from a helper model's seat, so that a run stores the marks with its replies.

Timings never repeat exactly. Stored, they let a resumed run reach the same verdict, and give a
program that both models wrote one mark.
"""

import json
from collections.abc import Iterator, Mapping, Sequence

from assay.checks.builtin.code.extraction import Parts
from assay.checks.builtin.code.marking import FaultyProblem, Marking, Rules
from assay.checks.builtin.code.problems import Problem
from assay.core.text import well_formed
from assay.models.base import Ability, Model
from assay.models.requests import Classify, Reply, Request


def to_mark(place: str, seed: str, parts: Parts) -> Request:
    return Classify(json.dumps([place, seed, parts]))


class Examiner(Model):
    name = "The sandbox"

    def __init__(self, problems: Mapping[str, Problem], rules: Rules) -> None:
        self._problems = problems
        self._rules = rules

    def can(self, ability: Ability) -> bool:
        return ability == "classify"

    def count_tokens(self, request: Request) -> int:
        return 0

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        """One at a time: programs that are timed side by side slow each other."""
        by_problem: dict[tuple[str, str], dict[int, Parts]] = {}
        for at, request in enumerate(requests):
            assert isinstance(request, Classify)
            place, seed, parts = json.loads(request.text)
            by_problem.setdefault((place, seed), {})[at] = tuple(parts)
        for (place, seed), programs in by_problem.items():
            try:
                with Marking(self._problems[place], self._rules, seed) as marking:
                    marks = {
                        at: json.dumps(vars(marking.mark(each))) for at, each in programs.items()
                    }
            except FaultyProblem as fault:
                yield dict.fromkeys(programs, Reply(error=well_formed(str(fault))))
            else:
                yield {at: Reply(mark, reply_tokens=1) for at, mark in marks.items()}
