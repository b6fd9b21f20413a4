"""`explain gap`, as a Python function."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from assay.core.errors import InputError, require_extra
from assay.core.progress import Progress, teller
from assay.core.report import Report
from assay.core.text import loosely
from assay.data.images import IMAGE_NAMES, ImageReader
from assay.data.prompts import require_enough
from assay.data.reader import TableSource, read_table, source_folder
from assay.data.table import Table, cell_text, is_blank
from assay.explanations.gap import findings
from assay.explanations.gap.embeddings import read_embeddings
from assay.gate.asking import Settings
from assay.models.spec import ModelLike, ModelSpec
from assay.render.output import claimed, delivered
from assay.stats.modality import Labels, unit

_ROLES = {
    "image": [*IMAGE_NAMES, "file_name", "path"],
    "text": ["caption", "prompt", "sentence"],
    "object": [],
    "attribute": [],
}
_FEWEST, _MOST = 8, 5000


def explain_gap(
    model: ModelLike | None = None,
    *,
    pairs: TableSource | None = None,
    images: str | Path | ArrayLike | None = None,
    texts: str | Path | ArrayLike | None = None,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Unpack[Settings],
) -> Report:
    """Measure the gap between image and text embeddings, and their bias towards objects.

    Args:
        model: A CLIP-style Hugging Face model. Or give `images` and `texts`.
        pairs: A table with an `image` and its `text`. Columns `object` and `attribute` add the
            bias. Beside embeddings it needs only those two.
        images: Image embeddings, a row for each pair: a file or an array.
        texts: Text embeddings, in the same order.
        seed: Draws 5,000 pairs, where there are more.
        columns: The table's column for a role.
        encoding: The files' text encoding, where it is not Unicode.
        out: A folder for the report.
        progress: Called after each batch with one `Finding`.
        settings: How to run the model, such as `device`.

    Raises:
        InputError: Something given cannot be used.
        RunError: The work broke.
    """
    given = [each is not None for each in (model, images, texts)]
    if given != [False, True, True] and (given != [True, False, False] or pairs is None):
        raise InputError("Give a model and --pairs, or else embeddings as --images and --texts.")
    table, roles, notes = None, dict[str, str](), list[str]()
    if pairs is not None:
        names = {*_ROLES, *(name for each in _ROLES.values() for name in each)}
        table = read_table(pairs, names, encoding=encoding)
        roles, notes = table.assign(_ROLES, columns or {}), table.notes
        wanted = ["image", "text"] * given[0]
        if not given[0] or roles.keys() & {"object", "attribute"}:
            wanted += ["object", "attribute"]
        for role in (each for each in wanted if each not in roles):
            raise InputError(f"{table.source} has no {role} column. Name it: --column {role}=NAME")
    own = {"images": images, "texts": texts} if model is None else {}
    vectors = [read_embeddings(each, role, encoding) for role, each in own.items()]
    counts = [*map(len, vectors), *([len(table)] if table else [])]
    if len(set(counts)) > 1 or len({each.shape for each in vectors}) > 1:
        shapes = " and ".join(f"{len(x):,} by {x.shape[1]:,}" for x in vectors)
        rows = f", for {len(table):,} pairs" if table else ""
        raise InputError(
            f"The embeddings are {shapes}{rows}. Give a row for each pair, of one model."
        )
    require_enough(counts[0], _FEWEST, "pairs")
    kept = np.sort(np.random.default_rng(abs(seed)).permutation(counts[0])[:_MOST]).tolist()
    notes += [f"{_MOST:,} of the {counts[0]:,} pairs were drawn."] * (counts[0] > _MOST)
    cells = {
        x: _cells(table, y, kept) for x, y in roles.items() if table and (x != "image" or not own)
    }
    facts, scale, vectors = {}, None, [each[kept] for each in vectors]
    if model is not None and table is not None and pairs is not None:
        require_extra("vision", "Embedding images", "torch", "transformers", "PIL")
        from assay.explanations.gap.contrastive import Contrastive

        reader = ImageReader(source_folder(pairs))
        shown = [
            reader.read(x, table.where(at)) for x, at in zip(cells["image"], kept, strict=True)
        ]
        embedder = Contrastive(ModelSpec.of(model, "model", dict(settings)))
        folder, facts = claimed(out), {"model": embedder.facts}
        *vectors, scale = embedder.embed(shown, [*map(cell_text, cells["text"])], teller(progress))
    else:
        folder = claimed(out)
    seen, said = map(unit, vectors)
    found = [findings.gap(seen, said, scale), findings.dimensions(seen, said)]
    if "object" in cells:
        found.append(
            findings.bias(seen, said, {x: _labels(cells[x]) for x in ("object", "attribute")})
        )
    report = Report(
        command="explain gap",
        summary=found[0].summary,
        warnings=notes,
        findings=found,
        models=facts,
    )
    return delivered(report, folder)


def _cells(table: Table, column: str, kept: list[int]) -> list[Any]:
    for at in (at for at in kept if is_blank(table.columns[column][at])):
        raise InputError(f"{table.where(at)} has no {column!r}. Fill it in, or remove the row.")
    return [table.columns[column][at] for at in kept]


def _labels(cells: list[Any]) -> Labels:
    return np.unique([loosely(cell_text(each)) for each in cells], return_inverse=True)[1]
