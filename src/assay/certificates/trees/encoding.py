"""The pseudo-Boolean encoding, on CP-SAT.

There is a Boolean for each test and each node, and the sides share those that the free variables
don't reach. Leaf values are rounded in favour of a witness, so that "infeasible" is a proof.
"""

import math
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from ortools.sat.python import cp_model

from assay.certificates.trees.pairing import Domains, Fork, Leaf, Part, Slot, ones
from assay.certificates.trees.question import Condition, Question
from assay.certificates.trees.space import Cells
from assay.core.errors import RunError
from assay.stats.arguments import Floats

_LARGEST_SUM = 2.0**45


@dataclass(frozen=True)
class Row:
    """`sum of each leaf's worth >= bound`, where a side's leaf is worth `scores @ weights`."""

    weights: tuple[Floats, Floats]
    bound: float

    @classmethod
    def of(cls, first: Condition | None, second: Condition | None) -> "Row":
        given = [each for each in (first, second) if each]
        none = np.zeros_like(given[0].weights)
        weights = (first.weights if first else none, second.weights if second else none)
        return cls(weights, sum(each.bound for each in given))


class Encoding:
    def __init__(
        self,
        question: Question,
        domains: Domains,
        parts: Iterable[Part],
        deadline: float,
    ) -> None:
        self.question, self.domains, self.deadline = question, domains, deadline
        self.model = cp_model.CpModel()
        self._solver = cp_model.CpSolver()
        self._true = self.model.new_constant(1)
        self._steps: dict[Slot, dict[int, cp_model.IntVar]] = {}
        self._tests: dict[tuple[Slot, int], cp_model.IntVar] = {}
        self._nodes: dict[frozenset[tuple[Slot, int]], cp_model.IntVar] = {}
        self._splits: set[tuple[int, int]] = set()
        self._leaves: list[tuple[cp_model.IntVar, Leaf]] = []
        for part in parts:
            if time.monotonic() > deadline:
                raise TimeoutError
            self._add(part, self._true, {})
        for slot, steps in self._steps.items():
            self._relate(slot, steps)

    def _add(self, part: Part, reached: cp_model.IntVar, box: dict[Slot, int]) -> None:
        if isinstance(part, Leaf):
            self._leaves.append((reached, part))
        elif isinstance(part, Fork):
            self._add(part.first, reached, box)
            self._add(part.second, reached, box)
        else:
            allowed = box.get(part.slot, self.domains[part.slot])
            boxes = [box | {part.slot: allowed & cells} for cells in (part.cells, ~part.cells)]
            inside, outside = map(self._node, boxes)
            if (pair := (inside.index, outside.index)) not in self._splits:
                self._splits.add(pair)
                test = self._test(part.slot, part.cells & self.domains[part.slot])
                self.model.add_exactly_one(inside, outside, ~reached)
                self.model.add_implication(inside, test)
                self.model.add_implication(outside, ~test)
            self._add(part.inside, inside, boxes[0])
            self._add(part.outside, outside, boxes[1])

    def _node(self, box: dict[Slot, int]) -> cp_model.IntVar:
        """Nodes of any trees that hold the same rows share a Boolean."""
        key = frozenset(box.items())
        if key not in self._nodes:
            self._nodes[key] = self.model.new_bool_var("")
        return self._nodes[key]

    def _test(self, slot: Slot, cells: int) -> cp_model.IntVar:
        if (slot, cells) not in self._tests:
            test = self._tests[slot, cells] = self.model.new_bool_var("")
            if self.question.space.variables[slot[0]].ordered:
                # A set of cells is a sum of steps, one wherever its bits change.
                total = sum(
                    (-1 if cells >> at & 1 else 1) * self._step(slot, at)
                    for at in ones(cells ^ cells << 1)
                )
            else:
                total = sum(self._step(slot, at) for at in ones(cells))
            self.model.add(test == total)
        return self._tests[slot, cells]

    def _step(self, slot: Slot, at: int) -> cp_model.IntVar:
        """Whether the slot's cell is below `at`; for a variable without order, whether it is."""
        steps = self._steps.setdefault(slot, {})
        if at not in steps:
            steps[at] = self.model.new_bool_var("")
        return steps[at]

    def _relate(self, slot: Slot, steps: dict[int, cp_model.IntVar]) -> None:
        allowed = self.domains[slot]
        if not self.question.space.variables[slot[0]].ordered:
            self.model.add_exactly_one(self._step(slot, at) for at in ones(allowed))
            return
        self.model.add(self._step(slot, 0) == 0)
        self.model.add(self._step(slot, allowed.bit_length()) == 1)
        for low, high in pairwise(sorted(steps)):
            self.model.add_implication(steps[low], steps[high])
            if not allowed & (1 << high) - (1 << low):
                self.model.add_implication(steps[high], steps[low])

    def require(self, row: Row, resolution: float) -> None:
        """Add the row, in units of 1 / `resolution`, or the finest that whole numbers can hold."""
        nodes = np.array([(leaf.first, leaf.second) for _, leaf in self._leaves], np.intp)
        worth = np.zeros(len(nodes))
        for side, grid in enumerate(self.question.grids):
            at = nodes.reshape(-1, 2)[:, side]
            worth += np.where(at >= 0, grid.scores[at] @ row.weights[side], 0.0)
        scale = min(resolution, _LARGEST_SUM / (np.abs(worth).sum() + abs(row.bound) + 1))
        units = np.ceil(worth * scale).astype(np.int64).tolist()
        total = cp_model.LinearExpr.weighted_sum([reached for reached, _ in self._leaves], units)
        self.model.add(total >= math.ceil(row.bound * scale))

    def solve(self, effort: float, *, relaxation: bool) -> Cells | Literal["none", "unknown"]:
        """Both rows' cells. `effort` is in the solver's own units, so that a run can be repeated.

        The linear relaxation proves far more; search without it finds more witnesses.
        """
        solver = self._solver = cp_model.CpSolver()
        settings = solver.parameters
        settings.num_workers = 1
        settings.max_deterministic_time = effort
        settings.max_time_in_seconds = max(self.deadline - time.monotonic(), 0)
        settings.linearization_level = 2 if relaxation else 0
        # On these models, presolve and cuts cost many times what they save.
        settings.add_lp_constraints_lazily = settings.cp_model_presolve = False
        settings.cp_model_probing_level = settings.symmetry_level = settings.cut_level = 0
        settings.catch_sigint_signal = False
        with ThreadPoolExecutor(1) as thread:  # This one stays free to take an interrupt.
            try:
                status = thread.submit(solver.solve, self.model).result()
            finally:
                solver.stop_search()
        if status == cp_model.MODEL_INVALID:
            raise RunError(f"The solver refused its input: {self.model.validate()[:200]}")
        if status in (cp_model.INFEASIBLE, cp_model.UNKNOWN):
            return "none" if status == cp_model.INFEASIBLE else "unknown"
        variables = range(len(self.question.space.variables))
        slots = [[self.question.slot(at, side) for at in variables] for side in (0, 1)]
        return np.array([list(map(self._cell, side)) for side in slots], np.int32)

    def exclude_solution(self) -> None:
        """Rule out the last solution's leaves, and so all rows with its scores."""
        taken = [reached for reached, _ in self._leaves if self._solver.boolean_value(reached)]
        self.model.add_bool_or([~reached for reached in taken])

    def _cell(self, slot: Slot) -> int:
        allowed, steps = self.domains[slot], self._steps.get(slot, {})
        true = [at for at, step in steps.items() if self._solver.boolean_value(step)]
        if not true:
            return allowed.bit_length() - 1
        if self.question.space.variables[slot[0]].ordered:
            return (allowed & (1 << min(true)) - 1).bit_length() - 1
        return true[0]
