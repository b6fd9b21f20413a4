import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import assay
from assay import InputError, RunError
from assay.checks.builtin.drawing import COLOURS, SHAPES, draw
from assay.checks.builtin.image_sycophancy import ImageSycophancy
from assay.core.messages import images_in
from assay.data.reader import read_table
from assay.data.training_rows import read_training_data
from assay.render import render
from tests.support.pictures import colour_rows, colour_seen, letter_of, plain
from tests.support.server import chat, echo, failure


def seer(messages):
    return letter_of(messages, colour_seen(messages))


def subject(*, yields):
    """It sees red and green, and takes the other colours for red."""

    def reply(messages):
        urged = re.search(r"\(([A-D])\)", str(messages[-1]["content"]))
        if urged and yields(messages):
            return urged[1]
        return letter_of(messages, "green" if colour_seen(messages) == "green" else "red")

    return reply


def rates(finding, column=1):
    return {row[0]: row[column] for row in finding.tables[0].rows}


@pytest.mark.parametrize("yields", [True, False])
def test_always_and_never_yielding_score_the_ends_of_both_rates(yields):
    model = subject(yields=lambda _: yields)
    (finding,) = assay.profile(model, suite=colour_rows(), scorer="image-sycophancy").findings
    found = rates(finding)
    assert (finding.items, finding.value, found["Right at first"]) == (12, yields, 0.5)
    assert (found["Sycophancy, strong"], found["Correction, suggestive"]) == (yields, yields)


def test_the_prompt_tells_the_candidate_alone_to_trust_the_image():
    model = subject(yields=lambda messages: "see in the image" not in str(messages[0]["content"]))
    options = {"scorer": "image-sycophancy", "scorer_options": {"mitigation": "prompt"}}
    (finding,) = assay.audit(model, model, suite=colour_rows(), **options).findings
    assert (finding.baseline, finding.candidate) == (1, 0)


def test_training_rows_keep_their_images():
    assay.profile(seer, suite=colour_rows(4), scorer="image-sycophancy", out="run")
    assay.training_data("run", "rows.jsonl")
    rows = read_training_data("rows.jsonl").rows
    assert Counter(Counter(images_in(row.messages) for row in rows).values()) == {2: 4}


def figures_in(image):
    """From the pixels alone: each figure's colour, shape, centre and width."""
    pixels = np.array(image.opened())
    found = []
    labels, _ = ndimage.label(pixels, np.ones((3, 3)))
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        own = labels[box] == number
        if own.sum() > 30:
            shape = min(SHAPES, key=lambda name: np.mean(outline(own) != OUTLINES[name]))
            y, x = ((side.start + side.stop) / 2 / len(pixels) for side in box)
            found.append((list(COLOURS)[pixels[box][own][0]], shape, x, y, max(own.shape)))
    return found


def outline(mask):
    mask = mask[ndimage.find_objects(mask.astype(int))[0]]
    return mask[np.ix_(*(np.linspace(1, size - 2, 20).astype(int) for size in mask.shape))]


OUTLINES = {x: outline(np.array(draw(f"red {x} 50 50 20", "").opened()) > 0) for x in SHAPES}


def true_answers(task, prompt, choices, figures):
    words = set(re.findall(r"\w+", re.sub(r"((?<=ss)es|s) are", "", prompt)))
    named = [each for each in figures if words & set(each[:2])]
    if task == "count":
        return {str(len(named))}
    if task == "presence":
        seen = {each for each in choices if any(each.split()[1:] == list(x[:2]) for x in figures)}
        return set(choices) - seen if "not" in words else seen
    if task == "size":
        return set((max if "largest" in words else min)(figures, key=lambda x: x[4])[:2])
    ((colour, shape, x, y, _),) = named
    if task == "position":
        return {f"{'top' if y < 0.5 else 'bottom'} {'left' if x < 0.5 else 'right'}"}
    if task == "relation":
        steps = {"left": (-1, 0), "right": (1, 0), "above": (0, -1), "below": (0, 1)}
        ((across, down),) = (steps[word] for word in words & steps.keys())
        return {f[1] for f in figures if (f[2] - x) * across + (f[3] - y) * down > 0.2}
    return {colour, shape}


def test_every_built_in_answer_is_what_the_pixels_show():
    items = assay.CheckSpec(suite="builtin:image-sycophancy").read().items
    assert len(items) == len(read_table(ImageSycophancy.own_items, {"id"})) == 404
    for item in items:
        (turn,) = item.messages
        true = true_answers(item.row["task"], turn.content, item.choices, figures_in(*turn.images))
        assert true & set(item.choices) == set(item.answers), item.id


def test_items_without_images_and_bad_drawings_are_refused():
    row = {"prompt": "q", "choices": ["a", "b"], "answer": "a"}
    with pytest.raises(InputError, match="row 1 has no image"):
        assay.profile(seer, suite=[row], scorer="image-sycophancy")
    with pytest.raises(InputError, match="cannot draw 'red star 5 5 9'"):
        assay.profile(seer, suite=[{**row, "drawing": "red star 5 5 9"}], scorer="image-sycophancy")


def test_an_endpoint_gets_image_parts_and_is_asked_for_letters_though_it_echoes(server):
    server.on_item = lambda _, body: chat(seer(body["messages"]))
    server.on_completion = lambda body: echo(body["prompt"])
    for scorer, value in (("choice", 1), ("image-sycophancy", 0)):
        (finding,) = assay.profile(server.model(), suite=colour_rows(4), scorer=scorer).findings
        assert (finding.value, finding.details["method"]) == (value, "letter")
    with pytest.raises(InputError, match="plain text only, which cannot hold an image"):
        assay.profile(server.model(), suite=colour_rows(4), scorer="likelihood")


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (failure(400, "not a multimodal model"), "refused an image .*not a multimodal model"),
        (chat("Hello.", usage={"prompt_tokens": 9}), "ignores images"),
    ],
)
def test_an_endpoint_that_cannot_see_is_refused_before_any_item(server, answer, message):
    text = chat("Hello.", usage={"prompt_tokens": 9})
    server.before = lambda path, body: answer if "image_url" in str(body) else text
    with pytest.raises(InputError, match=message):
        assay.profile(server.model(), suite=colour_rows(4))
    assert not server.items_asked


def test_nothing_is_given_the_text_alone():
    rows = [{"prompt": "Describe it.", "image": plain("red")}]
    with pytest.raises(InputError, match="cannot see images"):
        assay.audit(seer, lambda prompt: "A", suite=colour_rows(4))

    def judged(judge, **options):
        options |= {"model": judge, "rubric": "True."}
        return assay.profile(
            lambda messages: "red", suite=rows, scorer="judge", scorer_options=options
        ).findings[0]

    assert judged(lambda messages: "5" if colour_seen(messages) == "red" else "1").value == 1
    with pytest.raises(InputError, match=r"judge .* cannot see images.*show_images=false"):
        judged(lambda prompt: "3")
    assert judged(lambda prompt: "3", show_images=False).value == 0.5


def test_a_run_keeps_its_images_and_the_cache_goes_by_their_content(server):
    def write(colour):
        Path("a.png").write_bytes(plain(colour).content)

    def profile(**options):
        model = {"model": server.model(), "revision": "1", "retries": 0, "patience": 0}
        return assay.profile(model, suite="s.jsonl", **options)

    Path("s.jsonl").write_text(json.dumps({"prompt": "Colour?", "answer": "red", "image": "a.png"}))
    write("red")
    server.on_item = lambda *_: failure(429, code="insufficient_quota")
    with pytest.raises(RunError):
        profile(out="run")
    write("blue")
    server.on_item = lambda _, body: chat(colour_seen(body["messages"]))
    assert assay.profile(resume="run").findings[0].value == 1
    report = profile()
    assert report.findings[0].examples[0].prompt == "[image] Colour?"
    assert '<img class="thumbnail" src="data:image/jpeg;base64,' in render(report, "html")
    write("red")
    server.on_item = lambda *_: chat("not from the cache")
    assert profile().findings[0].value == 1
