"""Captions that say less than their images cause both a modality gap and a bias towards objects.

A small CLIP learns digits with five attributes. Its captions name the digit and 1, 3 or all 5 of
them, drawn afresh each time. It is measured on held-out digits with whole captions, and the bias is
that of digits over colours. The control is the model before training. --data is a folder with
MNIST's t10k-images-idx3-ubyte.gz and t10k-labels-idx1-ubyte.gz.
"""

import torch
import transformers
from torch.nn.functional import interpolate, max_pool2d, pad

import assay
from claims.digits import digits
from claims.toy import summarise

COLOURS = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]])
VALUES = torch.tensor([len(COLOURS), 2, 2, 2, 2])
BLANK, END = 22, 23


def dressed(images):
    """In a colour, and perhaps thick, broken, small and underlined."""
    own = (torch.rand(len(images), 5) * VALUES).long()
    thick, broken, small, underlined = own[:, 1:].T[..., None, None, None].bool()
    images = torch.where(thick, max_pool2d(images, 3, 1, 1), images)
    images = torch.where(small, pad(interpolate(images, 18, mode="area"), (5,) * 4), images)
    row = torch.arange(28)[:, None]
    images = images * ~(broken & (abs(row - 14) < 2)) + (underlined & (row > 25))
    return images * COLOURS[own[:, 0], :, None, None], own


def captions(labels, attributes, named):
    words = 10 + VALUES.cumsum(0) - VALUES + attributes
    words = words.masked_fill(torch.rand(words.shape).argsort(1) >= named, BLANK)
    return torch.column_stack([labels, words, torch.full_like(labels, END)])


def small_clip(width=64):
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_attention_heads": 4}
    sizes |= {"num_hidden_layers": 2}
    text = {"vocab_size": END + 1, "eos_token_id": END, "bos_token_id": 0}
    return transformers.CLIPModel(
        transformers.CLIPConfig(
            text_config=sizes | text,
            vision_config=sizes | {"image_size": 28, "patch_size": 7},
            projection_dim=32,
        )
    )


def measured(images, labels, named, steps, seed):
    torch.manual_seed(seed)
    model, held = small_clip(), len(images) // 10
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3)
    for _ in range(steps):
        batch = torch.randint(held, len(images), (96,))
        shown, own = dressed(images[batch])
        optimiser.zero_grad()
        model(captions(labels[batch], own, named), shown, return_loss=True).loss.backward()
        optimiser.step()
    shown, own = dressed(images[:held])
    with torch.no_grad():
        found = model(captions(labels[:held], own, 5), shown)
    pairs = [
        {"object": x, "attribute": y}
        for x, y in zip(labels[:held].tolist(), own[:, 0].tolist(), strict=True)
    ]
    gap, _, bias = assay.explain_gap(
        images=found.image_embeds.numpy(), texts=found.text_embeds.numpy(), pairs=pairs
    ).findings
    return {"L2M": gap.value, "RMG": gap.details["relative gap"], "object bias": bias.value}


def trial(images, labels, seed, steps):
    found = {f"{x} attributes": measured(images, labels, x, steps, seed) for x in (1, 3, 5)}
    few, every = found["1 attributes"], found["5 attributes"]
    found["from 1 to 5"] = {name: every[name] - few[name] for name in few}
    return found | {"control": measured(images, labels, 5, 0, seed)}


def run(data, seed):
    images, labels = digits(data)
    seeds = range(seed, seed + (3 if data else 1))
    summarise([trial(images, labels, each, 400 if data else 1) for each in seeds])
