"""What local models of every kind have in common."""

import logging
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import torch
import transformers

from assay.core.errors import RunError
from assay.core.text import digest
from assay.models.base import Model
from assay.models.local.adapter import Adapter
from assay.models.local.common_blocks import Member
from assay.models.local.company import Company
from assay.models.local.memory import is_out_of_memory
from assay.models.local.network import Network
from assay.models.requests import Generate, Reply, Request
from assay.models.spec import ModelSpec

# Raise this whenever a change here alters a reply, so that cached ones are not reused.
_ENGINE_VERSION = 2
_WINDOW_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length")


class LocalModel(Model):
    reads_text = True

    def __init__(self, spec: ModelSpec, member: Member, company: Company) -> None:
        network, adapter = member.network, member.adapter
        self.name = str(spec.model)
        self.spec = spec
        self._network = network
        self._adapter = adapter
        self._company = company
        self._checkpoints = [network.checkpoint, *([adapter.checkpoint] if adapter else [])]
        self._config = network.checkpoint.config
        self._batch_size = spec.batch_size or (16 if network.device.type == "cpu" else 64)
        own_tokenizer = adapter is not None and adapter.checkpoint.has_tokenizer
        source = self._checkpoints[-1 if own_tokenizer else 0]
        tokenizer: Any = self.reads_text and source.load_tokenizer()
        self._tokenizer = tokenizer
        if own_tokenizer and not self._tokenizer.chat_template and network.checkpoint.has_tokenizer:
            self._tokenizer.chat_template = network.checkpoint.load_tokenizer().chat_template
        limits = (getattr(self._config.get_text_config(), key, None) for key in _WINDOW_KEYS)
        self._window: int | None = spec.window or next((n for n in limits if n and n > 0), None)
        if self._window and adapter:
            self._window -= adapter.virtual_tokens

    def parts(self) -> tuple[Network, Adapter | None, Any, int | None]:
        """The network, adapter, tokenizer and window, for code that takes gradients."""
        return self._network, self._adapter, self._tokenizer, self._window

    def forget(self) -> None:
        """Drop every kept prefix, as after a change to the weights."""
        self._company.forget()

    def close(self) -> None:
        self._network.release()
        self._company.forget()

    def takes_turns(self) -> bool:
        return self._company.takes_turns

    def round_sizes(self, request: Request) -> tuple[int, int]:
        if self.takes_turns():
            return 256, 2048  # Each round pays for loading a model.
        if self._network.device.type != "cpu":
            return 64, 1024
        return (16, 256) if isinstance(request, Generate) else (8, 128)

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        left = dict(enumerate(requests))
        while left:
            try:
                for batch in self._answer(dict(left)):
                    for position in batch:
                        del left[position]
                    yield batch
                return
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self._make_do(error)
            # Only out here has the traceback let go of the tensors.
            self._company.forget()

    @abstractmethod
    def _answer(self, requests: dict[int, Request]) -> Iterator[dict[int, Reply]]: ...

    def _using(self) -> AbstractContextManager[Any]:
        self._company.make_room(self._network)
        return self._network.using(self._adapter)

    def _make_do(self, error: Exception) -> None:
        """Prepare another try, after running out of memory."""
        if not (self._network.is_loaded and self._use_less_memory()):
            self._take_turns_or_stop(error)

    def _use_less_memory(self) -> bool:
        """Whether there was anything left to cut."""
        if self._batch_size == 1:
            return False
        logging.getLogger(__name__).info("%s ran out of memory. Trying smaller batches.", self.name)
        self._batch_size //= 2
        return True

    def _take_turns_or_stop(self, error: Exception) -> None:
        if not self._company.start_taking_turns():
            raise RunError(
                f"{self.name} does not fit in memory, even alone and one request at a time. Free "
                "some and resume, or start anew with a lower --precision or --max-tokens."
            ) from error

    @cached_property
    def _content(self) -> str:
        network = self._network
        return digest(
            [checkpoint.fingerprint for checkpoint in self._checkpoints],
            [network.precision, network.quantize, network.device.type, self._window],
            [_ENGINE_VERSION, torch.__version__, transformers.__version__],
        )

    def fingerprint(self) -> str:
        return self._content

    def describe(self) -> dict[str, Any]:
        network = self._network
        saved = getattr(self._config, "quantization_config", None) or {}
        return {
            "name": self.name,
            "kind": "adapter" if self._adapter else "local",
            "base": network.checkpoint.name if self._adapter else None,
            "revision": self._checkpoints[-1].commit,
            "precision": network.precision,
            "quantization": network.quantize or saved.get("quant_method"),
            "device": network.device.type,
            "batch_size": self.spec.batch_size,
        }
