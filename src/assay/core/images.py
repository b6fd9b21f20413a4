"""An image, as a conversation holds it. It is known by its content, never by its place."""

import base64
import hashlib
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from io import BytesIO
from typing import TYPE_CHECKING, Self

from assay.core.errors import require_extra

if TYPE_CHECKING:
    import PIL.Image

_PNG = b"\x89PNG\r\n\x1a\n"
_THUMBNAIL_PIXELS = 112
_SMALL_ENOUGH_TO_SHOW = 8 * 1024


def media_type(content: bytes) -> str | None:
    """For the formats that endpoints take; `None` for anything else."""
    if content.startswith(b"RIFF") and content[8:12] == b"WEBP":
        return "image/webp"
    marks = {_PNG: "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
    return next((kind for mark, kind in marks.items() if content.startswith(mark)), None)


def has_pillow() -> bool:
    return find_spec("PIL") is not None


@dataclass(frozen=True, slots=True)
class Image:
    key: str
    content: bytes = field(compare=False, repr=False)
    """A PNG, JPEG, GIF or WebP file."""

    def identity(self) -> str:
        return self.key

    @classmethod
    def of(cls, content: bytes) -> Self:
        return cls(hashlib.sha256(content).hexdigest()[:32], content)

    @classmethod
    def painted(cls, rows: Sequence[bytes], palette: Sequence[Sequence[int]]) -> Self:
        """A PNG whose pixels are positions in `palette`. It needs no imaging library."""

        def chunk(kind: bytes, data: bytes) -> bytes:
            checksum = zlib.crc32(kind + data)
            return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

        return cls.of(
            _PNG
            + chunk(b"IHDR", struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 3, 0, 0, 0))
            + chunk(b"PLTE", bytes(part for colour in palette for part in colour))
            + chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
            + chunk(b"IEND", b"")
        )

    @property
    def data_url(self) -> str:
        return f"data:{media_type(self.content)};base64,{base64.b64encode(self.content).decode()}"

    def opened(self) -> "PIL.Image.Image":
        """With only its header read."""
        require_extra("vision", "Reading an image", "PIL")
        import PIL.Image

        return PIL.Image.open(BytesIO(self.content), formats=["PNG", "JPEG", "GIF", "WEBP"])

    @property
    def is_grey(self) -> bool:
        return self.opened().mode[0] in "L1I"

    def pixels(self) -> "PIL.Image.Image":
        """As a viewer shows it: upright, in RGB, and with white behind what is transparent."""
        opened = self.opened()
        import PIL.Image
        import PIL.ImageOps

        upright = PIL.ImageOps.exif_transpose(opened)
        if upright.mode.startswith("I"):  # Sixteen bits of grey, which converting would clip.
            upright = upright.convert("I").point(lambda value: value / 257)
        upright = upright.convert("RGBA")
        white = PIL.Image.new("RGBA", upright.size, "white")
        return PIL.Image.alpha_composite(white, upright).convert("RGB")

    def thumbnail(self) -> str | None:
        """A small data URL. Without Pillow, only an image that is small already has one."""
        if not has_pillow():
            return self.data_url if len(self.content) <= _SMALL_ENOUGH_TO_SHOW else None
        small, file = self.pixels(), BytesIO()
        small.thumbnail((_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS))
        small.save(file, "JPEG", quality=80)
        return self.of(file.getvalue()).data_url
