"""Everyday changes to an image or a text, which leave its class as it was."""

import re
from io import BytesIO
from random import Random
from typing import Literal

import numpy as np

from assay.core.images import Image

Kind = Literal["noise", "blur", "jpeg", "dim", "shift", "typos", "case"]
FOR_IMAGES: tuple[Kind, ...] = ("noise", "blur", "jpeg", "dim", "shift")
FOR_TEXTS: tuple[Kind, ...] = ("typos", "case")
_LONGEST_SIDE = 512


def changed_image(image: Image, kind: Kind, strength: float, rng: Random) -> Image:
    """A large image is shrunk first, since a model's own shrinking would undo the change."""
    import PIL.Image
    from PIL import ImageEnhance, ImageFilter

    pixels, file = image.pixels().convert("L" if image.is_grey else "RGB"), BytesIO()
    pixels.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    side = min(pixels.size)
    if kind == "noise":
        values = np.asarray(pixels)
        noise = np.random.default_rng(rng.getrandbits(32)).normal(0, 25 * strength, values.shape)
        pixels = PIL.Image.fromarray((values + noise).clip(0, 255).astype(np.uint8))
    elif kind == "blur":
        pixels = pixels.filter(ImageFilter.GaussianBlur(strength * max(side / 150, 0.7)))
    elif kind == "dim":
        pixels = ImageEnhance.Brightness(pixels).enhance(0.6**strength)
    elif kind == "shift":
        angle, *moves = (strength * rng.uniform(-x, x) for x in (10, side / 14, side / 14))
        pixels = pixels.rotate(
            angle, PIL.Image.Resampling.BILINEAR, translate=(round(moves[0]), round(moves[1]))
        )
    if kind == "jpeg":
        pixels.save(file, "JPEG", quality=min(max(round(20 / strength), 1), 95))
    else:
        pixels.save(file, "PNG", compress_level=1)
    return Image.of(file.getvalue())


def changed_text(text: str, kind: Kind, strength: float, rng: Random) -> str:
    def change(found: re.Match[str]) -> str:
        word = found[0]
        if rng.random() >= 0.15 * strength:
            return word
        if kind == "case":
            return word.lower() if word.isupper() else word.upper()
        at = rng.randrange(1, len(word) - 2)
        middle = rng.choice([word[at + 1] + word[at], word[at], word[at] + word[at : at + 2]])
        return word[:at] + middle + word[at + 2 :]

    return re.sub(r"[^\W\d_]{4,}", change, text)
