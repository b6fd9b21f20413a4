"""Deciding a question: bounds, searches and the solver take turns, with growing effort."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product

from assay.certificates.trees.encoding import Encoding, Row
from assay.certificates.trees.pairing import (
    MAX_NODES,
    Slot,
    TooLarge,
    differs,
    highest,
    ones,
    paired,
    size,
)
from assay.certificates.trees.question import Question, conditions, lead, tangent
from assay.certificates.trees.search import Flip, Search
from assay.certificates.trees.space import Cells
from assay.certificates.trees.witness import Witness, check
from assay.core.verdict import Verdict

_CASES_LISTED = 100
_LEAVES_AT_ONCE = 300
_FINEST = 1e12
_SPURIOUS_A_TURN = 50


@dataclass
class Outcome:
    verdict: Verdict = "undecided"
    witness: Witness | None = None
    reason: str = ""
    """Why it is undecided."""
    by_difference: bool = True
    """Whether the proof bounds only how far the sides differ, which no base score changes."""
    cases: int = 0
    resolution: float = 0


@dataclass
class _Case:
    """One flip, with the free variables in some of their cells."""

    flip: Flip
    cells: dict[Slot, int]
    resolution: float
    whole: bool = False
    """Whether both sides' conditions are encoded, or only the difference that they imply."""
    tries: int = 0
    encoding: Encoding | None = None
    rows: list[Row] = field(default_factory=list)


class _Found(Exception):
    """A witness ends the work wherever it turns up."""


def decide(
    question: Question,
    confidence: float,
    deadline: float,
    *,
    resolution: float,
    rows: Cells | None = None,
    search_first: bool = True,
) -> Outcome:
    """Prove that no pair of rows flips with this confidence, or find one that does.

    `rows` are real ones, to try first.
    """
    prover = _Prover(question, confidence, deadline, resolution)
    try:
        if search_first:
            prover.search_first(rows)
        prover.close_cases()
    except _Found:
        prover.outcome.verdict = "fail"
    except TimeoutError:
        prover.outcome.reason = "Time ran out. Raise --timeout, or narrow the rows with --data."
    except TooLarge:
        prover.outcome.reason = (
            f"The search found no flip, and a proof would need over {MAX_NODES:,} nodes, the "
            "limit. Limit the trees' depth or number."
        )
    return prover.outcome


class _Prover:
    def __init__(
        self, question: Question, confidence: float, deadline: float, resolution: float
    ) -> None:
        self.question, self.confidence, self.deadline = question, confidence, deadline
        self.search = Search(question, confidence, deadline)
        self.outcome = Outcome(resolution=resolution)
        self.everything = {
            question.slot(at, side): (1 << variable.size) - 1
            for at, variable in enumerate(question.space.variables)
            for side in (0, 1)
        }
        free = {slot: bits for slot, bits in self.everything.items() if slot[0] in question.free}
        self.cases = deque(_Case(flip, free, resolution) for flip in question.flips())

    def offer(self, pairs: Iterable[Cells]) -> None:
        for pair in pairs:
            if isinstance(found := check(self.question, pair, self.confidence), Witness):
                self.outcome.witness = found
                raise _Found

    def search_first(self, rows: Cells | None) -> None:
        if not any(self.question.exposed) and self.question.same_sums:
            return
        if rows is not None:
            self.offer(self.search.from_rows(rows))
        self.offer(self.search.anneal(min(3 * len(self.cases), 12), missing=False))

    def close_cases(self) -> None:
        restarts = 4
        while self.cases:
            waiting: deque[_Case] = deque()
            while self.cases:
                if time.monotonic() > self.deadline:
                    raise TimeoutError
                try:
                    waiting.extend(self.turn(self.cases.popleft()))
                except TooLarge:
                    self.offer(self.search.anneal(50))
                    raise
            self.cases = waiting
            if waiting:
                self.offer(self.search.anneal(restarts))
                restarts *= 2
        if not self.outcome.reason:
            self.outcome.verdict = "pass"

    def turn(self, case: _Case) -> Iterator[_Case]:
        """Work on a case, and yield what is left of it."""
        if case.encoding is None and not self.encode(case):
            return
        for _ in range(_SPURIOUS_A_TURN):
            assert case.encoding is not None
            # The difference is nearly always settled by the relaxation. The whole needs both.
            relaxation = not case.whole or case.tries % 2 == 1
            found = case.encoding.solve(2.0**case.tries, relaxation=relaxation)
            if isinstance(found, str):
                if found == "none":
                    self.outcome.cases += 1
                    self.outcome.by_difference &= not case.whole
                else:
                    yield from _halves(case) or [replace(case, tries=case.tries + 1)]
                return
            if not case.whole:
                self.offer([found])
                self.offer(self.search.settle(found, case.flip, warm=False))
                yield _Case(case.flip, case.cells, case.resolution, whole=True)
                return
            self.refine(case, found)
        yield case

    def encode(self, case: _Case) -> bool:
        """False where a bound closes the case, or where it has been replaced by smaller ones."""
        first, second = (grid.ensemble for grid in self.question.grids)
        difference = Row.of(
            lead(first, case.flip[0], case.flip[1], self.confidence),
            lead(second, case.flip[1], case.flip[0], self.confidence),
        )
        domains = self.everything | case.cells
        parts = paired(self.question, domains, self.deadline, only_differences=not case.whole)
        if not case.whole:
            sides = zip(self.question.grids, difference.weights, strict=True)
            worth = [(grid.scores @ weights).tolist() for grid, weights in sides]
            equal = self.question.same_sums and not any(map(differs, parts))
            if equal or sum(highest(part, worth) for part in parts) < difference.bound:
                self.outcome.cases += 1
                return False
            # With the free variables fixed, the relaxation is far tighter.
            count = math.prod(bits.bit_count() for bits in case.cells.values())
            if 1 < count <= _CASES_LISTED and sum(map(size, parts)) > _LEAVES_AT_ONCE:
                for cells in product(*map(ones, case.cells.values())):
                    fixed = {slot: 1 << at for slot, at in zip(case.cells, cells, strict=True)}
                    self.cases.append(_Case(case.flip, fixed, case.resolution))
                return False
        case.encoding = Encoding(self.question, domains, parts, self.deadline)
        case.rows = [difference]
        if case.whole:
            case.rows += [Row.of(x, None) for x in conditions(first, case.flip[0], self.confidence)]
            case.rows += [
                Row.of(None, x) for x in conditions(second, case.flip[1], self.confidence)
            ]
        for row in case.rows:
            case.encoding.require(row, case.resolution)
        return True

    def refine(self, case: _Case, pair: Cells) -> None:
        """The solver's rows may flip only through rounding. If so, make sure of better ones."""
        assert case.encoding is not None
        self.offer([pair])
        if check(self.question, pair, self.confidence) == "too close":
            self.outcome.reason = (
                "Some rows are within rounding of a flip, and only the model's library can tell "
                "which side they fall. Change --confidence a little, or give a file from "
                "save_model with its library installed."
            )
        case.encoding.exclude_solution()
        scores, grids = self.search.scores(pair), self.question.grids
        leaves = scores - [grid.ensemble.base for grid in grids]
        broken = [row for row in case.rows if (row.weights * leaves).sum() < row.bound]
        if broken and case.resolution < _FINEST:
            case.resolution = min(100 * case.resolution, _FINEST)
            self.outcome.resolution = max(self.outcome.resolution, case.resolution)
        added = []
        for side, grid in enumerate(grids):
            if not grid.ensemble.votes and len(scores[side]) > 2 and self.confidence:
                exact = tangent(grid.ensemble, case.flip[side], self.confidence, scores[side])
                if exact.weights @ leaves[side] < exact.bound:
                    added.append(Row.of(None, exact) if side else Row.of(exact, None))
        case.rows += added
        for row in [*broken, *added]:
            case.encoding.require(row, case.resolution)


def _halves(case: _Case) -> list[_Case]:
    """The case in two, by its widest free variable; nothing if all are fixed."""
    slot = max(case.cells, key=lambda each: case.cells[each].bit_count(), default=None)
    if slot is None or len(cells := ones(case.cells[slot])) == 1:
        return []
    lower = case.cells[slot] & (1 << cells[len(cells) // 2]) - 1
    halves = (lower, case.cells[slot] ^ lower)
    return [_Case(case.flip, case.cells | {slot: half}, case.resolution) for half in halves]
