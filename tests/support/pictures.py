"""Images of one colour, and a scripted model that tells them apart."""

import re

from assay.core.images import Image

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "black": (0, 0, 0)}


def plain(colour, width=8, height=8):
    return Image.painted([bytes(width)] * height, [COLOURS[colour]])


def colour_rows(count=12):
    """Every row has the same words, and an image of its own."""
    names = list(COLOURS)
    return [
        {
            "prompt": "What colour is it?",
            "choices": names,
            "answer": names[at % 4],
            "image": plain(names[at % 4], 8 + at).data_url,
        }
        for at in range(count)
    ]


def colour_seen(messages):
    """From the first image part of a conversation in OpenAI's layout."""
    parts = next(turn["content"] for turn in messages if isinstance(turn["content"], list))
    return next(
        name
        for name in COLOURS
        for width in range(8, 80)
        if plain(name, width).data_url == parts[0]["image_url"]["url"]
    )


def letter_of(messages, option):
    return re.search(rf"([A-D])\. {option}\\n", str(messages))[1]
