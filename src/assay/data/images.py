"""From the cells and conversation parts that name images to the images themselves."""

import base64
import re
import warnings
from collections.abc import Collection, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

from assay.core.errors import InputError
from assay.core.images import Image, has_pillow, media_type
from assay.core.text import shorten
from assay.data.choices import structured
from assay.data.limits import MAX_BYTES, MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS
from assay.data.table import Table, is_blank, plain_name

IMAGE_NAMES = ["images", "image_path", "image_paths", "image_file", "image_url", "img"]

_DATA_URL = re.compile(r"data:[^,]{0,100};base64,", re.IGNORECASE)
_URL = re.compile(r"[a-z][a-z0-9+.-]+://|//|\\\\", re.IGNORECASE)
_NOT_IMAGES = "If these are not images, pass --column image="


def image_columns(table: Table, roles: Mapping[str, str], chosen: Collection[str]) -> list[str]:
    """The column that has the role, or else those named image_1, image_2 and so on."""
    if "image" in roles or "image" in chosen:
        return [roles["image"]] if "image" in roles else []
    numbered = {
        column: int(found[1])
        for column in table.columns
        if (found := re.fullmatch(r"image_?([0-9]{1,3})", plain_name(column)))
    }
    return sorted(numbered.keys() - roles.values(), key=lambda name: (numbered[name], name))


class ImageReader:
    """Reads one table's images. Each is held once, however many rows have it."""

    def __init__(self, folder: Path) -> None:
        """Relative paths are taken from `folder`."""
        self._folder = folder
        self._by_key: dict[str, Image] = {}
        self._by_path: dict[str, Image] = {}
        self._size = 0

    def in_cell(self, cell: Any, place: str) -> list[Image]:
        """A cell holds no image, one, or a list."""
        cell = structured(cell, place)
        if isinstance(cell, list | tuple):
            return [image for each in cell for image in self.in_cell(each, place)]
        return [] if is_blank(cell) else [self.read(cell, place)]

    def read(self, given: Any, place: str) -> Image:
        if isinstance(given, Image):
            return given
        if isinstance(given, Mapping):  # Hugging Face's cell, or OpenAI's `image_url`.
            given = given.get("bytes") or given.get("path") or given.get("url") or given
        if isinstance(given, bytes):
            return self._checked(given, place, "the image")
        if isinstance(given, str | Path):
            return self._named(str(given).strip(), place)
        if hasattr(given, "getbands"):  # Pillow's, from rows given in Python.
            file = BytesIO()
            (given.convert("RGB") if given.mode == "CMYK" else given).save(file, "PNG")
            return self._checked(file.getvalue(), place, "the image")
        raise InputError(
            f"{place}: {shorten(repr(given))} is not an image. Give a file's path or a data URL. "
            + _NOT_IMAGES
        )

    def _named(self, name: str, place: str) -> Image:
        if start := _DATA_URL.match(name):
            try:
                content = base64.b64decode("".join(name[start.end() :].split()), validate=True)
            except ValueError:
                raise InputError(
                    f"{place}: the image's data URL is not valid base64. Encode it again."
                ) from None
            return self._checked(content, place, "the data URL")
        if _URL.match(name):
            raise InputError(
                f"{place}: the image {shorten(name)} is a URL, and assay fetches nothing that a "
                "file names. Download it, and give its path."
            )
        if name not in self._by_path:
            self._by_path[name] = self._checked(self._file(name, place), place, shorten(name))
        return self._by_path[name]

    def _file(self, name: str, place: str) -> bytes:
        try:
            path = self._folder / Path(name).expanduser()
            if path.is_file():
                with path.open("rb") as file:
                    return file.read(MAX_IMAGE_BYTES + 1)
        except PermissionError as error:
            raise InputError(
                f"{place}: cannot read {name}: {error.strerror}. Give a readable file."
            ) from None
        except (OSError, RuntimeError, ValueError):
            pass  # It cannot be a path at all, as base64 without its `data:` prefix cannot.
        raise InputError(
            f"{place}: there is no image file {shorten(name)!r}. Give a path from {self._folder}, "
            f"or a data URL. {_NOT_IMAGES}"
        )

    def _checked(self, content: bytes, place: str, name: str) -> Image:
        image = Image.of(content)
        if image.key in self._by_key:
            return self._by_key[image.key]
        if media_type(content) is None:
            raise InputError(f"{place}: {name} is not a PNG, JPEG, GIF or WebP image. Convert it.")
        if len(content) > MAX_IMAGE_BYTES:
            raise InputError(
                f"{place}: {name} is over {MAX_IMAGE_BYTES / 1024**2:g} MiB, the limit. Shrink it."
            )
        self._size += len(content)
        if self._size > MAX_BYTES:
            raise InputError(
                f"{place}: the images so far are over {MAX_BYTES / 1024**3:g} GiB, the limit. "
                "Shrink them, or split the file."
            )
        if has_pillow():
            _require_readable(image, f"{place}: {name}")
        self._by_key[image.key] = image
        return image


def _require_readable(image: Image, subject: str) -> None:
    """Found now, a damaged image cannot stop a run halfway."""
    from PIL.Image import DecompressionBombError

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About size, which is checked here.
            opened = image.opened()
            if opened.width * opened.height <= MAX_IMAGE_PIXELS:
                opened.load()
                return
    except DecompressionBombError:
        pass
    except Exception:  # A damaged file raises nearly anything.
        raise InputError(f"{subject} is damaged. Save it again.") from None
    raise InputError(f"{subject} has over {MAX_IMAGE_PIXELS:,} pixels, the limit. Shrink it.")
