"""Downloading a model's files from the Hugging Face Hub, or a mirror of it."""

import re
from contextlib import suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RevisionNotFoundError

from assay.core.errors import InputError, RunError

_COMMIT = re.compile("[0-9a-f]{40}")


def download(name: str, patterns: list[str], revision: str | None) -> Path:
    """The folder that holds the matching files, which is named by their commit."""
    try:
        folder = huggingface_hub.snapshot_download(
            name,
            revision=_served_commit(name, revision),
            allow_patterns=[*patterns, "1_Pooling/config.json", "?_Dense/*.safetensors"],
            # Other subfolders hold exports, such as ONNX.
            ignore_patterns=["[!0-9]*/*"],
        )
        return Path(folder)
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


def _served_commit(name: str, revision: str | None) -> str | None:
    """The commit that the files at `revision` come from, or else `revision`.

    A mirror may announce a commit whose files it cannot list, and a snapshot of that one fails,
    or silently holds only what is cached.
    """
    if not _COMMIT.fullmatch(revision or ""):
        with suppress(Exception):  # The snapshot then names the cause, or comes from the cache.
            for file in ("config.json", "adapter_config.json"):
                # Asked first, since a download would retry for long without a connection.
                if huggingface_hub.HfApi().file_exists(name, file, revision=revision):
                    served = huggingface_hub.hf_hub_download(name, file, revision=revision)
                    return Path(served).parent.name
    return revision
