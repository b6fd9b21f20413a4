"""A row of a suite as a programming problem, in our layout, ENAMEL's or HumanEval's."""

import ast
import re
from dataclasses import dataclass

from assay.checks.base import filled_cells
from assay.checks.builtin.code.extraction import (
    Parts,
    defined_names,
    parsed,
    program_in,
    runnable,
    syntax_error,
)
from assay.core.errors import InputError
from assay.core.messages import last_text
from assay.core.text import shorten
from assay.data.choices import structured
from assay.data.item import Item

COLUMNS = {
    "entry_point": ("entry_point", "function"),
    "test": ("test", "tests"),
    "reference": ("reference", "reference_solution", "canonical_solution", "solution"),
    "inputs": ("inputs", "input_generator"),
    "levels": ("levels", "input_levels"),
    "checker": ("checker",),
}


@dataclass(frozen=True)
class Problem:
    place: str
    entry_point: str
    stub: str
    """The prompt, where that is Python for the model to complete."""
    test: str
    reference: Parts | None
    inputs: str
    levels: tuple[int, ...]
    """Each level's size of input. The first is for correctness alone."""
    checker: str


def read_problem(item: Item) -> Problem:
    row = filled_cells(item)
    cells = {
        role: next((row[name] for name in names if name in row), "")
        for role, names in COLUMNS.items()
    }
    place, prompt = item.place, last_text(item.messages)
    if isinstance(lines := structured(cells["test"], place), list):
        cells["test"] = "\n".join(map(str, lines))
    in_prompt = defined_names(runnable(prompt))
    known = in_prompt or defined_names(cells["reference"])
    name = cells["entry_point"].strip() or (known[-1] if known else "")
    if not name.isidentifier():
        raise InputError(f"{place} does not name the function to write. Put it in 'entry_point'.")
    stub = prompt if name in in_prompt else ""
    reference = program_in(cells["reference"], stub, name)
    if cells["reference"] and reference is None:
        raise InputError(
            f"{place}: the reference is not valid Python that defines {name}, or that completes "
            "the prompt. Mend it."
        )
    levels = _levels(cells["levels"], place)
    timing = {"inputs": cells["inputs"], "levels": levels, "reference": reference}
    if (cells["inputs"] or levels) and (absent := [key for key in timing if not timing[key]]):
        raise InputError(
            f"{place} has no {absent[0]!r}. To be timed, a problem needs 'inputs', 'levels' and "
            "'reference'."
        )
    if not (levels or cells["test"]):
        raise InputError(
            f"{place} has no way to tell right code from wrong. Add a 'test', such as "
            f"`assert {name}(2) == 4`, or 'inputs', 'levels' and 'reference'."
        )
    for role, needed in (
        ("test", ()),
        ("inputs", ("generate_input",)),
        ("checker", ("check", "__check")),
    ):
        if error := syntax_error(cells[role]):
            raise InputError(f"{place}: the {role} is not valid Python: {error}. Mend it.")
        if cells[role] and needed and set(needed).isdisjoint(defined_names(cells[role])):
            raise InputError(f"{place}: the {role} must define a function named {needed[0]}.")
    for node in ast.walk(parsed(cells["test"])):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Compare):
            raise InputError(
                f"{place}: line {node.lineno} of the test compares and asserts nothing, so wrong "
                "code would pass. Start it with `assert`."
            )
    return Problem(
        place, name, stub, cells["test"], reference, cells["inputs"], levels, cells["checker"]
    )


def _levels(cell: str, place: str) -> tuple[int, ...]:
    # Where spaces part the sizes, a comma within one marks thousands.
    plain = re.sub(r"(?<=\d),(?=\d{3}\b)", "", cell) if len(cell.split()) > 1 else cell
    sizes = re.findall(r"[^\s,\[\]]+", plain)
    if not all(size.isdecimal() for size in sizes):
        raise InputError(
            f"{place}: the levels are {shorten(cell)!r}. Write whole numbers, such as "
            "10 100 1000 10000."
        )
    return tuple(map(int, sizes))
