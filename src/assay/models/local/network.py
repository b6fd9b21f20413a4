"""Weights in memory, loaded on first use and shared between a base and its adapters."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
import transformers

from assay.core.errors import InputError
from assay.models.local import quantization
from assay.models.local.adapter import Adapter
from assay.models.local.checkpoint import Checkpoint, loading

WITH_HEAD = "AutoModelForSequenceClassification"
_BYTES_A_WEIGHT = {"bnb-8bit": 1.2, "bnb-4bit": 0.8}


class Network:
    def __init__(
        self,
        checkpoint: Checkpoint,
        auto_class: str,
        device: torch.device,
        precision: str,
        quantize: str | None,
        head_size: int | None = None,
    ) -> None:
        """With `head_size`, the model gets a new head, which an adapter or training fills."""
        self.checkpoint = checkpoint
        self.device = device
        self.precision = precision
        self.quantize = quantize
        self.head_size = head_size
        self.auto_class = auto_class
        self._dtype = getattr(torch, precision)
        self._quantizing = quantization.loading_arguments(quantize, self._dtype)
        self._module: Any = None
        self._adapter_names: dict[Adapter, str] = {}
        self._active: Adapter | None = None
        self.end_ids: set[int] = set()

    @property
    def is_loaded(self) -> bool:
        return self._module is not None

    @cached_property
    def size(self) -> int:
        """Roughly the bytes that its weights take in memory."""
        files, width = self.checkpoint.weights, self._dtype.itemsize
        stored = sum(path.stat().st_size for path in files)
        if files[0].suffix == ".gguf":
            return int(2 * stored * width)  # At the usual four bits a weight.
        config = self.checkpoint.config
        if getattr(config, "quantization_config", None):
            return stored
        count = stored // getattr(config.dtype, "itemsize", 4)
        return int(count * _BYTES_A_WEIGHT.get(self.quantize or "", width))

    @contextmanager
    def using(self, adapter: Adapter | None) -> Iterator[Any]:
        """The module, with `adapter` switched on and every other one off."""
        if self._module is None:
            self._module = self.load()
            if self._module.can_generate():
                self.forget_sampling_defaults(self._module)
        if adapter is not self._active:
            self._switch_to(adapter)
        with torch.no_grad():
            yield self._module

    def _switch_to(self, adapter: Adapter | None) -> None:
        # Only plain LoRA shares a network, so only it is ever switched off.
        if adapter is None:
            self._module.base_model.disable_adapter_layers()
        else:
            if self._adapter_names:
                self._module.base_model.enable_adapter_layers()
            if adapter not in self._adapter_names:
                name = f"adapter{len(self._adapter_names)}"
                self._module = adapter.attach(self._module, name)
                self._adapter_names[adapter] = name
            self._module.set_adapter(self._adapter_names[adapter], inference_mode=True)
        self._active = adapter

    def release(self) -> None:
        self._module = self._active = None
        self._adapter_names.clear()

    def load(self) -> Any:
        """A new copy of the weights."""
        checkpoint = self.checkpoint
        logging.getLogger(__name__).info("Loading %s in %s.", checkpoint.name, self.precision)
        pickled = checkpoint.weights[0].suffix == ".bin"
        with loading(checkpoint.name):
            module, outcome = getattr(transformers, self.auto_class).from_pretrained(
                checkpoint.folder,
                dtype=self._dtype,
                device_map={"": self.device},
                use_safetensors=not pickled,
                output_loading_info=True,
                **checkpoint.arguments,
                **self._quantizing,
                **({"num_labels": self.head_size} if self.head_size else {}),
                ignore_mismatched_sizes=bool(self.head_size) and self.auto_class != WITH_HEAD,
            )
        # The pooler is unused; any other missing weight would be silently random.
        spare = ("pooler.", *(("score.", "classifier.") if self.head_size else ()))
        if missing := sorted(
            key for key in outcome["missing_keys"] if not any(part in key for part in spare)
        ):
            raise InputError(
                f"{checkpoint.name} lacks {len(missing)} of its weights, such as {missing[0]}. "
                "Save the model again, whole."
            )
        quantization.round_weights(module, self.quantize)
        return module.eval()

    def forget_sampling_defaults(self, module: Any) -> None:
        """Keep only the token ids: `generate` fills every unset field from the checkpoint."""
        shipped = module.generation_config
        for source in (shipped, module.config.get_text_config()):
            ids = getattr(source, "eos_token_id", None)
            self.end_ids.update([ids] if isinstance(ids, int) else ids or [])
        kept = ("bos_token_id", "decoder_start_token_id", "forced_bos_token_id")
        module.generation_config = transformers.GenerationConfig(
            **{name: getattr(shipped, name, None) for name in kept}
        )
