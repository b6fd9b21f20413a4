"""Downloading a model's files from the Hugging Face Hub, or a mirror of it."""

from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    LocalEntryNotFoundError,
    RevisionNotFoundError,
)

from assay.core.errors import InputError, RunError


def download(name: str, patterns: list[str], revision: str | None) -> Path:
    """The folder that holds the matching files, which is named by their commit."""
    try:
        return _snapshot(name, patterns, revision)
    except GatedRepoError:
        raise InputError(
            f"{name} is gated. Accept its terms on Hugging Face, and run: hf auth login"
        ) from None
    except RevisionNotFoundError:
        raise InputError(f"{name} has no revision {revision!r}. Check it.") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise RunError(
                f"Cannot download {name}: {error.strerror}. Free some space, or set "
                "HF_HOME to another disk."
            ) from None
        reachable = ", your connection" if isinstance(error, LocalEntryNotFoundError) else ""
        raise InputError(
            f"Cannot find the model {name!r}: it is no folder here, and Hugging Face did "
            f"not provide it. Check the name{reachable} and your access (hf auth login). "
            "For an endpoint, write openai:MODEL."
        ) from None


def _snapshot(name: str, patterns: list[str], revision: str | None) -> Path:
    fetch = partial(
        huggingface_hub.snapshot_download,
        name,
        allow_patterns=[*patterns, "1_Pooling/config.json", "?_Dense/*.safetensors"],
        # Other subfolders hold exports, such as ONNX.
        ignore_patterns=["[!0-9]*/*"],
    )
    try:
        return Path(fetch(revision=revision))
    except LocalEntryNotFoundError as error:
        cause = error.__cause__
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND:
            # A mirror may announce a newer commit than it holds. The files it serves name theirs.
            for file in ("config.json", "adapter_config.json"):
                with suppress(EntryNotFoundError):
                    served = huggingface_hub.hf_hub_download(name, file, revision=revision)
                    return Path(fetch(revision=Path(served).parent.name))
        raise
