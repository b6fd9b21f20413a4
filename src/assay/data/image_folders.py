"""A folder with a subfolder of images for each class, as a table."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from assay.core.errors import InputError, suggest
from assay.core.text import counted
from assay.data.table import Table, check_size

# Those that cannot be read are listed too, so that they are named and not silently left out.
_IMAGES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".avif"}
_TABLES = {".csv", ".tsv", ".jsonl", ".xlsx"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


def _shown(path: Path) -> list[Path]:
    return sorted(x for x in path.glob("[!.]*") if x.name not in ("__MACOSX", "Thumbs.db"))


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Through links too, but not in hidden folders, where notebooks keep copies of images."""
    above = (*above, folder.resolve())
    for each in _shown(folder):
        if not each.is_dir():
            yield each
        elif each.resolve() not in above:
            yield from _files(each, above)


def _are_splits(folders: Mapping[str, Path]) -> bool:
    """Such as `train` and `test`, or `seg_train` and `seg_test` with classes inside them."""
    if folders and {name.lower() for name in folders} <= _SPLITS:
        return True
    alike = [x for name, x in folders.items() if _SPLITS & {*re.split("[^a-z]+", name.lower())}]
    return len(alike) > 1 and any(each.is_dir() for own in alike for each in _shown(own))


def read_image_folder(folder: Path, part: str | None) -> Table | None:
    """With the columns `image` and `label`; `None` for any other kind of folder."""
    classes = {each.name: each for each in _shown(folder) if each.is_dir()}
    near = (x for each in (folder, *classes.values()) for x in _shown(each))
    if any(each.suffix in (".arrow", ".parquet") or each.stem == "metadata" for each in near):
        return None
    if not any(each.suffix.lower() in _IMAGES for each in _files(folder)):
        return None
    if part is not None:
        if part not in classes:
            raise InputError(f"{folder} has no folder {part!r}. {suggest(part, classes)}")
        folder, classes = classes[part], {x.name: x for x in _shown(classes[part]) if x.is_dir()}
    if _are_splits(classes):
        raise InputError(f"{folder} holds splits. Name one, such as {max(classes.values())}")
    files = [(name, each) for name, own in classes.items() for each in _files(own)]
    rows = [(name, each) for name, each in files if each.suffix.lower() in _IMAGES]
    loose = [each for each in _shown(folder) if each.suffix.lower() in _IMAGES]
    tables = [each for each in _shown(folder) if each.suffix.lower() in _TABLES]
    if tables and len(classes) < 2:
        raise InputError(f"{folder} has no folders of classes. Give a table, as {tables[0]}")
    rows = rows or [("", each) for each in loose]
    check_size(str(folder), len(rows), 2)
    paths = [str(each.absolute()) for _, each in rows]
    columns = {
        "image": paths,
        "id": [each.relative_to(folder).as_posix() for _, each in rows],
        "label": [name for name, _ in rows],
    }
    table = Table(str(folder), columns, range(1, len(rows) + 1), "image")
    if classes and (others := len(files) + len(loose) - len(rows)) > 0:
        what = counted(others, "file")
        table.notes.append(f"{folder}: left out {what}, being no image or in no class's folder.")
    return table
