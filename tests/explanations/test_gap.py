from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import assay
from assay import InputError
from assay.stats import modality
from tests.support.commands import findings
from tests.support.pictures import COLOURS, plain


def offset_pairs(c=0.6, count=10):
    shared = np.sqrt(1 - c**2) * np.eye(count)
    return [np.column_stack([shared, np.full(count, each)]) for each in (c, -c)]


@given(st.floats(0.05, 0.95))
def test_a_planted_offset_has_its_closed_form(c):
    images, texts = offset_pairs(c)
    assert modality.mean_distance(images, texts) == pytest.approx(2 * c)
    assert modality.relative_gap(images, texts) == pytest.approx(2 * c**2 / (1 + c**2))
    assert modality.gap_order(images, texts)[0] == 10


def test_object_bias_matches_a_loop_over_pairs_and_has_its_sign():
    objects, attributes = np.divmod(np.arange(24) % 12, 4)
    vectors = modality.unit(np.random.default_rng(0).normal(size=(24, 5)))

    def mean(labels, same):
        pairs = [(a, b) for a, b in permutations(range(24), 2) if (labels[a] == labels[b]) == same]
        return np.mean([vectors[a] @ vectors[b] for a, b in pairs])

    wanted = [mean(each, True) - mean(each, False) for each in (objects, attributes)]
    assert modality.object_bias(vectors, objects, attributes) == pytest.approx(
        wanted[0] - wanted[1]
    )
    assert modality.object_bias(np.eye(4)[objects], objects, attributes) > 1
    assert modality.object_bias(np.eye(4)[attributes], objects, attributes) < -1


def test_embeddings_give_one_result_however_they_were_saved():
    images, texts = offset_pairs()
    np.save("t.npy", texts)
    np.savez("a.npz", images)
    np.savetxt("b.txt", images)
    np.savetxt("c.csv", images, delimiter=",", header=",".join(map(str, range(11))), comments="")
    Path("d.csv").write_text(Path("b.txt").read_text().replace(" ", ";").replace(".", ","))
    Path("e.json").write_text(str(images.tolist()))
    Path("f.tsv").write_text(Path("d.csv").read_text().replace(";", "\t"))
    np.savetxt("g.csv", np.column_stack([range(10), images]), delimiter=",")
    named = {"delimiter": ",", "header": ",".join(["image_id", *"abcdefghijk"]), "comments": ""}
    np.savetxt("h.csv", np.column_stack([range(70, 0, -7), images]), **named)
    for name in ("a.npz", "b.txt", "c.csv", "d.csv", "e.json", "f.tsv", "g.csv", "h.csv"):
        found = findings("explain", "gap", "--images", name, "--texts", "t.npy")
        assert (found["gap"]["value"], found["gap"]["items"]) == (pytest.approx(1.2), 10)
        assert found["gap dimensions"]["details"]["largest"] == 10


def test_a_clip_model_gives_the_gap_of_its_own_embeddings(tiny):
    tokenizer = tiny.tokenizer()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 1}
    config = transformers.CLIPConfig(
        text_config=sizes | {"vocab_size": len(tokenizer), "max_position_embeddings": 16},
        vision_config=sizes | {"image_size": 8, "patch_size": 4},
    )
    config.text_config.eos_token_id = 2
    module = transformers.CLIPModel(config).eval()
    eyes = transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8)
    for part in (module, transformers.CLIPProcessor(eyes, tokenizer)):
        part.save_pretrained("clip")
    rows = [
        {"image": plain(x).data_url, "caption": f"{x} {y}", "object": y, "attribute": x}
        for x in COLOURS
        for y in ("ball", "foot")
    ]
    pixels = eyes([plain(x["attribute"]).pixels() for x in rows], return_tensors="pt")
    tokenizer = transformers.AutoProcessor.from_pretrained("clip").tokenizer
    with torch.no_grad():
        own = module(
            **tokenizer([x["caption"] for x in rows], padding=True, return_tensors="pt"), **pixels
        )
    gap, _, bias = assay.explain_gap("clip", pairs=rows).findings
    wanted = (own.image_embeds.mean(0) - own.text_embeds.mean(0)).norm().item()
    assert gap.value == pytest.approx(wanted, abs=1e-4)
    assert bias.value < 0
    with pytest.raises(InputError, match="one space"):
        assay.explain_gap(tiny.llama, pairs=rows)


def test_unrelated_embeddings_are_flagged_and_bad_ones_named():
    images, texts = np.random.default_rng(0).normal(size=(2, 50, 8))
    assert "shuffled" in assay.explain_gap(images=images, texts=texts).findings[0].notes[0]
    for other, message in ((texts[:40], "40 by 8"), (texts * np.nan, "finite"), ("x.pt", "pickle")):
        with pytest.raises(InputError, match=message):
            assay.explain_gap(images=images, texts=other)


def test_any_caption_of_an_image_is_a_right_one_to_retrieve():
    images = np.eye(4).repeat(5, 0)
    texts = images + np.random.default_rng(0).normal(0, 0.01, images.shape)
    assert assay.explain_gap(images=images, texts=texts).findings[0].details["retrieval"] == 1
    assert assay.explain_gap(images=images, texts=-texts).findings[0].details["retrieval"] == 0
