"""Suites that are read for their prompts alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from assay.core.errors import InputError
from assay.core.text import counted
from assay.data.item import Item
from assay.data.reader import TableSource
from assay.data.suite import Suite, read_suite


@dataclass(frozen=True)
class Reading:
    """How a command reads its tables, and what it noted in them."""

    columns: Mapping[str, str] | None = None
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)

    def suite(self, source: TableSource, *, own: bool = False) -> Suite:
        """The user's columns are not those of assay's `own` files."""
        how = (None, None) if own else (self.columns, self.encoding)
        suite = read_suite(source, columns=how[0], encoding=how[1], as_choices=False)
        self.notes.extend(suite.notes)
        return suite

    def prompts(self, source: TableSource, *, own: bool = False) -> list[Item]:
        """Each prompt once."""
        suite, first = self.suite(source, own=own), dict[str, Item]()
        for item in suite.items:
            first.setdefault(item.input_key, item)
        if repeats := len(suite.items) - len(first):
            self.notes.append(f"{suite.source}: left out {counted(repeats, 'repeated prompt')}.")
        return list(first.values())


def require_enough(count: int, least: int, what: str, remedy: str = "Add more.") -> None:
    if count < least:
        raise InputError(f"At least {least:,} {what} are needed, and there are {count:,}. {remedy}")
