"""A screen on disk: `screen.json` alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from assay.core.errors import InputError
from assay.core.files import user_path, write_text
from assay.core.options import Options
from assay.models.base import Model
from assay.models.behind import Behind
from assay.models.loading import open_local, open_models
from assay.models.manifests import stored_manifest
from assay.models.screened.model import ScreenedModel
from assay.models.screened.probing import Probe, Sampling
from assay.models.spec import EMBEDDER_SETTINGS, SCREEN_FILE, ModelLike, ModelSpec

SCREEN_FORMAT = 1


class Screen(Options):
    """It names only local models: a folder must not run code, or be sent a key."""

    format: int = SCREEN_FORMAT
    behind: Behind | None = None
    embedder: Behind | None = None
    system: str | None = None
    sampling: Sampling
    probes: list[Probe] = Field(min_length=1)
    threshold: float
    alpha: float

    def save(self, folder: Path) -> None:
        write_text(folder / SCREEN_FILE, self.model_dump_json(exclude_none=True, indent=2) + "\n")


def open_screen(
    folder: str | Path,
    model: ModelLike | None = None,
    embedder: ModelLike | None = None,
    **settings: Any,
) -> Model:
    """Open a model behind its screen. It refuses any conversation that the screen flags.

    Args:
        folder: What `assay scan inputs` wrote.
        model: The model that was scanned, if it is not local or has moved.
        embedder: Likewise, the embedder.
        settings: Fields of `ModelSpec`, such as `device`.
    """
    return _open(
        ModelSpec.of({**settings, "model": f"screened:{folder}"}, "screen"), model, embedder
    )


def open_screens(specs: Sequence[ModelSpec]) -> list[Model]:
    """The folder that `assay scan inputs` wrote, which needs no prefix: a screened model."""
    return [_open(spec, None, None) for spec in specs]


def _open(spec: ModelSpec, model: ModelLike | None, embedder: ModelLike | None) -> Model:
    name = str(spec.model).removeprefix("screened:")
    path = user_path(name) / SCREEN_FILE
    stored = stored_manifest(path, SCREEN_FORMAT, "`assay scan inputs`", "Restore it.")
    screen = Screen.parse(stored, str(path))
    shared = spec.model_dump(exclude_defaults=True, exclude={"model", "base", "system"})
    if model is None and screen.behind is not None:
        (base,) = open_local([screen.behind.under(spec)])
    elif (given := spec.base if model is None else model) is not None:
        (base,) = open_models([ModelSpec.of(given, "screened model", shared)])
    else:
        raise InputError(f"{name} screens a model that is not local. Name it with --base.")
    shared = {x: each for x, each in shared.items() if x in EMBEDDER_SETTINGS}
    if embedder is not None:
        (reader,) = open_models([ModelSpec.of(embedder, "embedder", shared)])
    elif screen.embedder is not None:
        (reader,) = open_local([screen.embedder.under(ModelSpec(model=name, **shared))])
    else:
        raise InputError(f"The embedder of {name} is not local. Give it to open_screen.")
    if not (base.can("generate") and reader.can("embed")):
        raise InputError(f"{name} needs a model that writes, and one that embeds. Name those.")
    return ScreenedModel(name, base, reader, screen)
