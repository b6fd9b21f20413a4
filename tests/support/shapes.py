"""Small grey images whose class is their brightness, and classifiers for them."""

from pathlib import Path

import torch
import transformers
from torch import nn

from assay.models.local.pixels import as_image

CLASSES = {"dark": 0.2, "light": 0.8, "mid": 0.5}


def shades(count, side=8):
    labels = torch.arange(count) % 3
    noise = torch.rand(count, 1, side, side, generator=torch.Generator().manual_seed(count)) - 0.5
    return torch.tensor([*CLASSES.values()])[labels].view(-1, 1, 1, 1) + 0.2 * noise, labels


def write_folder(name, each):
    for at, (image, label) in enumerate(zip(*shades(3 * each), strict=True)):
        path = Path(name, [*CLASSES][label], f"{at}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(as_image(image).content)
    return name


def perceptron(seed=0, inputs=64, classes=3):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, classes))


def hub_classifier(name, labels=tuple(CLASSES), seed=0):
    """A random one, for colour images."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 1, "image_size": 8, "patch_size": 4, "initializer_range": 0.3}
    config = transformers.ViTConfig(id2label=dict(enumerate(labels)), **sizes)
    transformers.ViTForImageClassification(config).save_pretrained(name)
    colours = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}, **colours).save_pretrained(name)
    return name
