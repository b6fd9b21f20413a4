"""A model's files, from a folder or the Hugging Face Hub."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers

from assay.core.errors import AssayError, InputError, RunError, require_extra
from assay.core.files import user_path
from assay.core.text import digest, shorten
from assay.models.cache import file_digest
from assay.models.local.hub import download
from assay.models.local.memory import is_out_of_memory
from assay.models.spec import ModelSpec

_SETTINGS = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.spm")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.*")


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    logs = transformers.utils.logging
    shown = logs.is_progress_bar_enabled()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logs.enable_progress_bar()


@contextmanager
def quietly() -> Iterator[None]:
    logs = transformers.utils.logging
    verbosity = logs.get_verbosity()
    logs.set_verbosity_error()
    try:
        with warnings.catch_warnings(), _without_progress_bars():
            warnings.simplefilter("ignore")
            yield
    finally:
        logs.set_verbosity(verbosity)


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Quieten the libraries, and turn their many kinds of error into one message."""
    try:
        with quietly():
            yield
    except AssayError:
        raise
    except Exception as error:
        reason = shorten(" ".join(str(error).split()), 400)
        if is_out_of_memory(error):
            raise RunError(f"{what} does not fit in memory. Try --precision bfloat16.") from error
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{what} comes with Python code. If you trust it, pass --trust-remote-code."
            ) from error
        fix = "Install what it names." if isinstance(error, ImportError) else "Check its files."
        raise InputError(f"Cannot load {what}: {reason} {fix}") from error


class Checkpoint:
    """Settings and tokenizer files are fetched at once; weights only when they are needed."""

    def __init__(self, name: str, revision: str | None, spec: ModelSpec) -> None:
        self.name = name
        self._spec = spec
        path = user_path(name)
        self._on_hub = not path.exists()
        self._gguf = path.name if path.suffix == ".gguf" and path.is_file() else None
        self._patterns = [*_SETTINGS, *(["*.py"] if spec.trust_remote_code else [])]
        if self._on_hub:
            self.folder = self._download(self._patterns, revision)
        elif revision is not None:
            raise InputError(
                f"{name} is on this disk, so it has no revisions. Remove the revision."
            )
        else:
            self.folder = (path.parent if self._gguf else path).resolve()
        self.commit = self.folder.name if self._on_hub else None
        self.is_adapter = not self._gguf and (self.folder / "adapter_config.json").is_file()
        if self._gguf:
            require_extra("quantized", "Reading a GGUF file", "gguf")
        elif not self.is_adapter and not (self.folder / "config.json").is_file():
            raise InputError(
                f"{name} holds no config.json or adapter_config.json, so it is not a model. "
                "Give the folder that save_pretrained wrote."
            )

    @property
    def location(self) -> tuple[Path, str | None]:
        return self.folder, self._gguf

    @property
    def arguments(self) -> dict[str, Any]:
        """For `from_pretrained`."""
        gguf = {"gguf_file": self._gguf} if self._gguf else {}
        return {"trust_remote_code": self._spec.trust_remote_code, **gguf}

    @cached_property
    def config(self) -> Any:
        with loading(self.name):
            return transformers.AutoConfig.from_pretrained(self.folder, **self.arguments)

    @property
    def classifies_text(self) -> bool:
        """Whether its own weights include a head that labels or rates a text."""
        return str((self.config.architectures or [""])[0]).endswith("ForSequenceClassification")

    @property
    def has_tokenizer(self) -> bool:
        return bool(self._gguf) or any(any(self.folder.glob(name)) for name in _TOKENIZER_FILES)

    def load_tokenizer(self) -> Any:
        if not self.has_tokenizer:
            raise InputError(
                f"{self.name} has no tokenizer. Save one there with tokenizer.save_pretrained."
            )
        with loading(f"the tokenizer of {self.name}"):
            return transformers.AutoTokenizer.from_pretrained(self.folder, **self.arguments)

    @cached_property
    def weights(self) -> list[Path]:
        if self._gguf:
            return [self.folder / self._gguf]
        pickles = "adapter_model*.bin" if self.is_adapter else "pytorch_model*.bin"
        for pattern in ["*.safetensors", *([pickles] if self._spec.allow_pickle else [])]:
            if self._on_hub:
                if not any(self.folder.glob(pattern)):
                    logging.getLogger(__name__).info("Downloading %s.", self.name)
                self._download([pattern], self.commit)
            if found := sorted(self.folder.glob(pattern)):
                return found
        raise InputError(
            f"{self.name} has no safetensors weights. If it has .bin weights, which are pickles "
            "and can run code, and you trust them, pass --allow-pickle."
        )

    @property
    def files(self) -> list[Path]:
        """Those that decide what the model does."""
        patterns = [] if self._gguf else self._patterns
        settings = sorted(path for pattern in patterns for path in self.folder.glob(pattern))
        # A report about the model may be written beside it.
        return [path for path in [*self.weights, *settings] if path.name != "report.json"]

    @cached_property
    def fingerprint(self) -> str:
        return digest([(path.name, file_digest(path)) for path in self.files])

    def _download(self, patterns: list[str], revision: str | None) -> Path:
        with _without_progress_bars():
            return download(self.name, patterns, revision)
