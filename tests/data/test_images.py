import json
import os
from pathlib import Path

import datasets
import PIL.Image
import pyarrow
import pytest
from pyarrow import parquet

from assay import InputError
from assay.core.images import Image
from assay.core.messages import Message, as_json, fold_system, images_in, user_turn
from assay.core.text import digest
from assay.data.suite import read_suite
from assay.data.training_rows import read_training_data
from tests.support.pictures import plain

RED, BLUE = plain("red"), plain("blue")
TEXT, BARE = {"type": "text", "text": "q"}, {"type": "image"}


def asked(row, **options):
    return read_suite([row], **options).items[0].messages


def part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def test_paths_start_at_the_files_folder_and_equal_content_is_one_input():
    Path("set/in").mkdir(parents=True)
    for name, image in (("a.png", RED), ("copy.jpg", RED), ("b.png", BLUE)):
        Path("set/in", name).write_bytes(image.content)
    Path("set/s.csv").write_text("question,image\nq,in/a.png\nq,in/copy.jpg\nq,in/b.png\nq,\n")
    suite = read_suite("set/s.csv")
    assert [images_in(item.messages) for item in suite.items] == [(RED,), (RED,), (BLUE,), ()]
    assert len({item.input_key for item in suite.items}) == 3
    assert (suite.items[0].row["image"], suite.other_columns) == ("in/a.png", [])


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "q", "images": [RED.data_url, {"bytes": BLUE.content, "path": "gone.png"}]},
        {"prompt": "q", "image": json.dumps([RED.data_url, BLUE.data_url])},
        {"prompt": "q", "image_10": BLUE.content, "image_2": RED.content, "image_3": None},
        {
            "messages": [
                {"role": "user", "content": [part(RED.data_url), TEXT, part(BLUE.data_url)]}
            ]
        },
        {"messages": [{"role": "user", "content": [BARE, BARE, TEXT]}], "images": [RED, BLUE]},
        {"conversations": [{"from": "human", "value": "<image>\n<image>\nq"}], "img": [RED, BLUE]},
    ],
)
def test_each_layout_gives_the_same_turn_in_suites_and_training_rows(row):
    (item,) = read_suite([row]).items
    assert item.messages == user_turn("q", (RED, BLUE))
    assert len(str(item.row)) < 200
    assert read_training_data([{**row, "completion": "a"}]).rows[0].messages == item.messages


def test_parquet_data_sets_and_pillow_images():
    cells = {"prompt": ["q"], "image": [{"bytes": RED.content, "path": None}]}
    parquet.write_table(pyarrow.table(cells), "s.parquet")
    datasets.Dataset.from_dict(cells).cast_column("image", datasets.Image()).save_to_disk("saved")
    for source in ("s.parquet", "saved"):
        assert images_in(read_suite(source).items[0].messages) == (RED,)
    (given,) = images_in(asked({"prompt": "q", "image": PIL.Image.new("RGB", (3, 2), "blue")}))
    assert (given.pixels().size, given.pixels().getpixel((0, 0))) == ((3, 2), (0, 0, 255))


def test_a_column_goes_to_the_marked_turn_or_else_the_first():
    def turns(last):
        said = [("user", "hi"), ("assistant", "yes"), ("user", last)]
        row = {"messages": [{"role": r, "content": c} for r, c in said], "image": RED}
        return [len(turn.images) for turn in asked(row)]

    assert (turns("q"), turns([BARE, TEXT])) == ([1, 0, 0], [0, 0, 1])
    assert asked({"prompt": "Explain <image> tags."})[0].content == "Explain <image> tags."


def test_images_survive_listed_options_folding_and_a_round_trip():
    row = {"prompt": "q\n(A) x\n(B) y", "answer": "A", "system": "s", "image": RED}
    messages = asked(row)
    assert fold_system(messages) == user_turn("s\n\nq", (RED,))
    assert asked({"messages": json.dumps(as_json(messages))}) == messages


def test_text_is_hashed_as_stored_runs_and_recipes_expect():
    assert digest((Message("user", "q"),)) == digest([["user", "q"]])


def test_a_url_is_never_fetched(server):
    for row in (
        {"prompt": "q", "image": f"{server.url}/a.png"},
        {"messages": [{"role": "user", "content": [part(f"{server.url}/a.png"), TEXT]}]},
    ):
        with pytest.raises(InputError, match=r"row 1: the image .* is a URL.*Download it"):
            asked(row)
    assert asked({"prompt": "q", "image": server.url}, columns={"image": ""}) == user_turn("q")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("gone.png", "no image file 'gone.png'.*--column image="),
        ("pipe", "no image file"),
        ("A" * 9000, "no image file"),
        ("notes.txt", "notes.txt is not a PNG"),
        ("data:image/png;base64,@@", "not valid base64"),
        (RED.content[:-30], "is damaged"),
        (plain("red", 40, 40).content, "over 1,000 pixels"),
        (RED.content + bytes(500), "MiB, the limit"),
        (7, "7 is not an image"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_images_are_refused_by_row(cell, message, monkeypatch):
    monkeypatch.setattr("assay.data.images.MAX_IMAGE_PIXELS", 1000)
    monkeypatch.setattr("assay.data.images.MAX_IMAGE_BYTES", 400)
    Path("notes.txt").write_text("private")
    os.mkfifo("pipe")
    with pytest.raises(InputError, match=f"row 1.*{message}"):
        asked({"prompt": "q", "image": cell})


def test_images_that_have_no_place_are_refused():
    with pytest.raises(InputError, match="1 place for an image, and the row has 0 images"):
        asked({"messages": [{"role": "user", "content": [BARE, TEXT]}]})
    with pytest.raises(InputError, match="system's turn has an image"):
        asked({"messages": [{"role": "system", "content": [part(RED.data_url)]}]})
    with pytest.raises(InputError, match="an image but no prompt"):
        read_training_data([{"text": "A caption.", "image": RED}])


def test_training_on_one_image_does_not_cover_another():
    data = read_training_data([{"prompt": "q", "chosen": "a", "rejected": "b", "image": RED}])
    assert data.covers(user_turn("Q", (RED,)))
    assert not data.covers(user_turn("q", (BLUE,)))


def test_pixels_are_upright_and_on_white():
    picture, tags = PIL.Image.new("RGBA", (4, 2)), PIL.Image.Exif()
    tags[274] = 6
    picture.save("turned.png", exif=tags)
    pixels = Image.of(Path("turned.png").read_bytes()).pixels()
    assert (pixels.size, pixels.getpixel((0, 0))) == ((2, 4), (255, 255, 255))
