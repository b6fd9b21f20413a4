"""`relations.json`: what another model's frequencies are estimated from."""

from pathlib import Path

from pydantic import Field

from assay.core.errors import InputError
from assay.core.files import write_text
from assay.core.options import Options
from assay.models.manifests import stored_manifest

RELATIONS_FORMAT = 1
RELATIONS_FILE = "relations.json"
FEWEST_COUNTED = 5


class Measured(Options):
    name: str
    accuracy: float
    logprob: float
    tested: int
    faithfulness: float
    constant: float
    """The faithfulness of ignoring the subject."""
    causality: float
    random_edits: float
    tuned: str
    count: float | None = Field(None, ge=0)
    """Co-occurrences in training, as a mean over its facts."""


class Measures(Options):
    format: int = RELATIONS_FORMAT
    relations: list[Measured]

    def save(self, folder: Path) -> None:
        write_text(
            folder / RELATIONS_FILE, self.model_dump_json(exclude_none=True, indent=2) + "\n"
        )


def counted_relations(folder: Path) -> list[Measured]:
    path = folder / RELATIONS_FILE
    stored = stored_manifest(path, RELATIONS_FORMAT, "`assay explain relations`", "Restore it.")
    known = [x for x in Measures.parse(stored, str(path)).relations if x.count is not None]
    if len(known) < FEWEST_COUNTED:
        raise InputError(
            f"{path} has counts for {len(known)} relations, and {FEWEST_COUNTED} are needed. Run "
            "that model with --corpus, on more relations."
        )
    return known
