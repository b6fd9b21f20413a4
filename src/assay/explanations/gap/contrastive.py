"""Embeddings from a CLIP-style model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from assay.core.errors import InputError, RunError
from assay.core.images import Image
from assay.core.progress import Tell
from assay.models.local.checkpoint import Checkpoint, loading, quietly
from assay.models.local.hardware import choose_device
from assay.models.local.network import Network
from assay.models.spec import ModelSpec
from assay.stats.arguments import Floats


class Contrastive:
    def __init__(self, spec: ModelSpec) -> None:
        if spec.kind != "local":
            raise InputError(
                f"{spec.model_dump()['model']} is not a local model. Give its Hugging Face name or "
                "folder, or its embeddings as --images and --texts."
            )
        self._checkpoint = checkpoint = Checkpoint(str(spec.model), spec.revision, spec)
        config = checkpoint.config
        both = hasattr(config, "text_config") and hasattr(config, "vision_config")
        if not both or any("Generation" in each for each in config.architectures or ()):
            raise InputError(
                f"{checkpoint.name} is a {config.model_type} model, which does not embed images "
                "and texts in one space. Give one such as CLIP or SigLIP."
            )
        precision = "float32" if spec.precision == "auto" else spec.precision
        self._network = Network(
            checkpoint, "AutoModel", choose_device(spec.device), precision, None
        )
        self._size = spec.batch_size or 32
        device = self._network.device.type
        self.facts = {"name": checkpoint.name, "precision": precision, "device": device}

    @torch.no_grad()
    def embed(
        self, images: Sequence[Image], texts: Sequence[str], tell: Tell
    ) -> tuple[Floats, Floats, float | None]:
        """With the factor that the model puts on cosines, if it has one."""
        checkpoint, module = self._checkpoint, self._network.load()
        with loading(f"the processor of {checkpoint.name}"):
            processor = transformers.AutoProcessor.from_pretrained(
                checkpoint.folder, **checkpoint.arguments
            )
        # SigLIP reads the last position, so it must be padded as it was in training.
        length = min(checkpoint.config.text_config.max_position_embeddings, 512)
        how = {"padding": "max_length", "truncation": True, "max_length": length}
        found: list[Any] = []
        for start in range(0, len(texts), self._size):
            own = slice(start, start + self._size)
            pixels = [each.pixels() for each in images[own]]
            with quietly():
                inputs = processor(text=list(texts[own]), images=pixels, return_tensors="pt", **how)
            output = module(**inputs.to(module.device, module.dtype))
            if getattr(output, "text_embeds", None) is None:
                raise InputError(f"{checkpoint.name} gives no embeddings. Give one such as CLIP.")
            found.append(torch.stack([output.image_embeds, output.text_embeds]).float().cpu())
            tell("embedding", start + len(pixels), len(texts))
        vectors = np.concatenate(found, 1, dtype=float)
        if not np.isfinite(vectors).all():
            raise RunError(f"{checkpoint.name} gives NaN or infinity. Check its weights.")
        scale = getattr(module, "logit_scale", None)
        return vectors[0], vectors[1], None if scale is None else float(scale.exp())
