"""An online run's rows: any suite's prompts, with the answers that a scorer may need."""

from dataclasses import dataclass, field

from assay.core.errors import InputError
from assay.core.messages import images_in
from assay.core.text import digest
from assay.data.item import Item
from assay.data.suite import read_suite
from assay.data.training_rows import TrainingData, TrainingRow
from assay.training.recipe import Rows
from assay.training.rewarding import Rewarder


@dataclass
class Prompts(TrainingData):
    items: list[Item] = field(default_factory=list)


def read_prompts(rows: Rows, rewarder: Rewarder) -> Prompts:
    suite = read_suite(rows.data, columns=rows.columns, encoding=rows.encoding, as_choices=False)
    for item in suite.items:
        if images_in(item.messages):
            raise InputError(f"{item.place} has an image, and this takes only text. Remove it.")
    items = rewarder.usable(suite)
    # A scorer may read any column, so all of them identify the row.
    found = [TrainingRow(at, x.messages, digest(dict(x.row))) for at, x in enumerate(items)]
    places = [each.place.removeprefix(f"{suite.source}, ") for each in items]
    return Prompts(suite.source, found, places, {}, list(suite.notes), items=items)
