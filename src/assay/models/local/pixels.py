"""Any image classifier, as a function of pixels from 0 to 1 that gradients pass through."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from assay.core.errors import InputError, require_extra
from assay.core.functions import blamed, function_name
from assay.core.images import Image
from assay.models.classifying import function_of, plain, takes
from assay.models.local.checkpoint import Checkpoint, loading, quietly
from assay.models.local.hardware import choose_device
from assay.models.local.network import Network
from assay.models.spec import ModelSpec

FOR_IMAGES = "AutoModelForImageClassification"


def as_tensor(image: Image, channels: int | None, size: tuple[int, int] | None = None) -> Tensor:
    """As channel, row, column. Without `channels`, a grey file gives one and any other three."""
    grey = channels == 1 or (channels is None and image.is_grey)
    pixels = image.pixels().convert("L" if grey else "RGB")
    pixels = pixels.resize(size[::-1]) if size else pixels
    return torch.tensor(np.atleast_3d(np.asarray(pixels))).permute(2, 0, 1) / 255


def as_image(pixels: Tensor) -> Image:
    from io import BytesIO

    import PIL.Image

    values, file = (pixels.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).cpu(), BytesIO()
    PIL.Image.fromarray(values.squeeze(2).numpy()).save(file, "PNG")
    return Image.of(file.getvalue())


@lru_cache(maxsize=8)
def cosines(size: int) -> Tensor:
    """The orthonormal DCT, with a row for each frequency."""
    from scipy.fft import dct

    return torch.tensor(dct(np.eye(size), norm="ortho", axis=0), dtype=torch.float32)


@contextmanager
def in_mode(module: nn.Module, *, training: bool) -> Iterator[None]:
    modes = [(each, each.training) for each in module.modules()]
    try:
        module.train(training)
        yield
    finally:
        for each, mode in modes:
            each.training = mode


class Pixels(nn.Module):
    """Around the user's module or function, which gets images at their own size."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__()
        self.function, self.name = function, name
        self.labels: list[str] = []
        self.facts: dict[str, Any] = {"name": name}
        first = next((each for each in self.modules() if isinstance(each, nn.Conv2d)), None)
        self.channels = first.in_channels if first and first.in_channels in (1, 3) else None

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.zeros(0)).device

    def tensor(self, image: Image) -> Tensor:
        return as_tensor(image, self.channels)

    def forward(self, images: Tensor) -> Tensor:
        images = images.to(next(self.parameters(), images))
        with blamed(f"{self.name}, given a batch of the shape {tuple(images.shape)},"):
            given = self.function(images)
            scores = torch.as_tensor(getattr(given, "logits", given))
        if scores.ndim not in (1, 2) or len(scores) != len(images):
            raise InputError(
                f"For {len(images)} inputs, {self.name} gave the shape {tuple(scores.shape)}. Have "
                "it give a row of scores for each."
            )
        return scores


class Preparation:
    """A Hugging Face image processor, in two parts: to pixels, and from those to its numbers."""

    def __init__(self, processor: Any, channels: int) -> None:
        self.processor, self._mode = processor, "L" if channels == 1 else "RGB"

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Preparation":
        require_extra("vision", f"The image classifier {checkpoint.name}", "PIL")
        with loading(f"the image processor of {checkpoint.name}"):
            processor = transformers.AutoImageProcessor.from_pretrained(
                checkpoint.folder, **checkpoint.arguments
            )
        return cls(processor, getattr(checkpoint.config, "num_channels", 3))

    def values(self, image: Image) -> Tensor:
        with quietly():
            made = self.processor(image.pixels().convert(self._mode), return_tensors="pt")
        found: Tensor = made["pixel_values"][0].float()
        return found

    @cached_property
    def shape(self) -> torch.Size:
        return self.values(_plain(0)).shape

    @cached_property
    def ends(self) -> Tensor:
        """What it makes of black and of white. Every processor is affine between them."""
        both = [self.values(_plain(x)).flatten(1).median(1)[0] for x in (0, 255)]
        return torch.stack(both)[..., None, None]


def _plain(shade: int) -> Image:
    return Image.painted([bytes(32)] * 32, [[shade] * 3])


class HubPixels(Pixels):
    def __init__(self, module: Any, preparation: Preparation, name: str) -> None:
        super().__init__(module, name)
        self.preparation = preparation
        self.labels = [module.config.id2label[at] for at in range(module.config.num_labels)]

    def name_labels(self, labels: list[str]) -> None:
        self.labels, self._hub.config.id2label = labels, dict(enumerate(labels))
        self._hub.config.label2id = {label: at for at, label in enumerate(labels)}

    def save(self, folder: Path) -> None:
        self._hub.save_pretrained(folder)
        self.preparation.processor.save_pretrained(folder)

    @property
    def _hub(self) -> Any:
        return self.function

    def tensor(self, image: Image) -> Tensor:
        black, white = self.preparation.ends
        return torch.clamp((self.preparation.values(image) - black) / (white - black), 0, 1)

    def forward(self, images: Tensor) -> Tensor:
        black, white = self.preparation.ends.to(images)
        return super().forward(black + images * (white - black))


def open_pixels(spec: ModelSpec, classes: list[str] | None = None) -> Pixels:
    """In float32, since small changes are measured. If it lacks `classes`, it gets a new head."""
    if spec.kind == "python":
        function = function_of(spec)
        if takes(function) == "images":
            name = spec.model if isinstance(spec.model, str) else function_name(function)
            return Pixels(function, name)
    if spec.kind != "local":
        raise InputError(
            f"{spec.model_dump()['model']} takes no batch of pixels. Give the name or folder of a "
            "Hugging Face image classifier, a plain PyTorch module, or a function whose parameter "
            "is named `images`."
        )
    checkpoint = Checkpoint(str(spec.model), spec.revision, spec)
    if checkpoint.is_adapter or not (classes or classifies_images(checkpoint)):
        raise InputError(f"{checkpoint.name} is no whole image classifier. Give one.")
    device, preparation = choose_device(spec.device), Preparation.of(checkpoint)
    own = {
        plain(x) for each in checkpoint.config.id2label.values() for x in (each, *each.split(","))
    }
    known = classifies_images(checkpoint) and own >= set(map(plain, classes or ()))
    new = None if known else classes
    module = Network(
        checkpoint, FOR_IMAGES, device, "float32", None, len(new) if new else None
    ).load()
    found = HubPixels(module, preparation, checkpoint.name)
    if new:
        found.name_labels(new)
    found.facts |= {"precision": "float32", "device": device.type}
    return found


def classifies_images(checkpoint: Checkpoint) -> bool:
    return "ForImageClassification" in str(checkpoint.config.architectures)
