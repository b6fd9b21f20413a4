"""A guard on disk: `guard.json`, and the guide in a folder beside it."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from assay.core.errors import InputError
from assay.core.files import write_text, writing
from assay.core.options import Options
from assay.core.text import digest
from assay.models.behind import Behind
from assay.models.cache import file_digest
from assay.models.guarded.bound import Rule
from assay.models.manifests import stored_manifest
from assay.models.spec import GUARD_FILE

if TYPE_CHECKING:
    from assay.models.guarded.guides import Guide

GUARD_FORMAT = 1
GUIDE_FOLDER = "guide"


class Manifest(Options):
    format: int = GUARD_FORMAT
    behind: Behind
    vocabulary: str
    rule: Rule
    temperature: float = Field(ge=0)
    max_tokens: int = Field(ge=1)
    system: str | None = None
    seal: str = ""
    """A hash of the rule and the guide, which are all that the certificates rest on."""


def _seal(folder: Path, rule: Rule) -> str:
    files = sorted(path for path in (folder / GUIDE_FOLDER).rglob("[!.]*") if path.is_file())
    contents = {path.relative_to(folder).as_posix(): file_digest(path) for path in files}
    return digest(rule.model_dump(), contents)


def save_guard(folder: Path, manifest: Manifest, guide: "Guide") -> None:
    with writing(folder):
        guide.save(folder / GUIDE_FOLDER)
        sealed = manifest.model_copy(update={"seal": _seal(folder, manifest.rule)})
    # The manifest comes last: its presence says that the guide is whole.
    write_text(folder / GUARD_FILE, sealed.model_dump_json(exclude_none=True, indent=2) + "\n")


def read_manifest(folder: Path) -> Manifest:
    path, remedy = folder / GUARD_FILE, "Restore the folder, or run `assay certify domain` again."
    stored = stored_manifest(path, GUARD_FORMAT, "`assay certify domain`", remedy)
    manifest = Manifest.parse(stored, str(path))
    try:
        seal = _seal(folder, manifest.rule)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. {remedy}") from None
    if seal != manifest.seal:
        raise InputError(
            f"The guide or the rule in {folder} is not the one that was certified. {remedy}"
        )
    return manifest
