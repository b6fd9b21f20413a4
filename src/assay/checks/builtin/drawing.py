"""Pictures of coloured shapes, drawn from a line of text. The items depend on every pixel."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from assay.core.errors import InputError
from assay.core.images import Image
from assay.core.text import shorten

SIDE = 384
COLOURS = {
    "white": (255, 255, 255),
    "red": (225, 20, 20),
    "green": (20, 160, 50),
    "blue": (20, 70, 230),
    "yellow": (250, 220, 0),
    "purple": (125, 30, 175),
    "orange": (255, 135, 0),
    "black": (0, 0, 0),
    "pink": (255, 150, 200),
}

Axis = NDArray[np.float64]
Inside = NDArray[np.bool_]


def _star(x: Axis, y: Axis) -> Inside:
    from_tip = np.abs((np.arctan2(x, y) + np.pi / 5) % (2 * np.pi / 5) - np.pi / 5)
    radius = np.hypot(x, y)
    return np.asarray(radius * (np.cos(from_tip) + 2.9 * np.sin(from_tip)) <= 1)


def _heart(x: Axis, y: Axis) -> Inside:
    x, y = 1.2 * x, 1.2 * y + 0.1
    return (x**2 + y**2 - 1) ** 3 <= x**2 * y**3


# Each fits within -1 to 1 on both axes, with y upwards.
SHAPES: dict[str, Callable[[Axis, Axis], Inside]] = {
    "circle": lambda x, y: x**2 + y**2 <= 0.9,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) <= 0.85,
    "triangle": lambda x, y: (y >= -0.8) & (abs(x) <= 0.56 * (0.9 - y)),
    "cross": lambda x, y: np.minimum(abs(x), abs(y)) <= 0.3,
    "crescent": lambda x, y: (x**2 + y**2 <= 1) & ((x - 0.5) ** 2 + y**2 > 0.7),
    "star": _star,
    "heart": _heart,
}
_FIGURE = re.compile(rf"({'|'.join(COLOURS)}) ({'|'.join(SHAPES)}) (\d\d?) (\d\d?) (\d\d?)")


def draw(drawing: str, place: str) -> Image:
    """`red star 25 70 12; …`: each figure's centre from the top left and radius, in percent."""
    canvas = np.zeros((SIDE, SIDE), np.uint8)
    for figure in drawing.split(";"):
        found = _FIGURE.fullmatch(figure.strip())
        x, y, radius = (
            (int(each) * SIDE // 100 for each in found.groups()[2:]) if found else [0] * 3
        )
        if not found or not 0 < radius <= min(x, y, SIDE - x, SIDE - y):
            raise InputError(
                f"{place}: cannot draw {shorten(figure)!r}. Write a colour, a shape, and a centre "
                "and radius that keep it in the picture, as in: red star 25 70 12"
            )
        steps = (np.arange(2 * radius) + 0.5) / radius - 1
        inside = SHAPES[found[2]](steps[None, :], -steps[:, None])
        box = canvas[y - radius : y + radius, x - radius : x + radius]
        box[inside] = list(COLOURS).index(found[1])
    return Image.painted([row.tobytes() for row in canvas], list(COLOURS.values()))
