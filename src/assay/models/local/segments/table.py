"""The four learned vectors, and token ids that name one of them.

A token of the model's own replies keeps its id. Any other gets a negative one, which says both the
token and its segment. So padding, truncation, batching and every cache carry the segments along,
and whatever the model writes is in the reply's segment.

Reference:
    Wu et al. (2025), Instructional Segment Embedding.
"""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from assay.core.errors import InputError
from assay.core.messages import DATA
from assay.models.local.adapter import Adapter
from assay.models.local.checkpoint import Checkpoint
from assay.models.manifests import stored_manifest

SEGMENTS_FILE, SEGMENTS_FORMAT = "segments.json", 1
ROLES = ("system", "user", DATA, "assistant")
REPLY = ROLES.index("assistant")


def marked(token: int, segment: int) -> int:
    return token if segment == REPLY else -1 - (token * REPLY + segment)


def unmarked(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The tokens, and their segments."""
    codes = -1 - ids
    return torch.where(ids < 0, codes // REPLY, ids), torch.where(ids < 0, codes % REPLY, REPLY)


def require_plain_decoder(writes_text: bool, checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    reads_ids_again = getattr(config.get_text_config(), "hidden_size_per_layer_input", None)
    if not writes_text or config.is_encoder_decoder or reads_ids_again:
        raise InputError(
            f"Segments are for causal language models of text alone, with one table of token "
            f"embeddings. {checkpoint.name} is not used as one. Remove them, or pick another."
        )


class SegmentTable(nn.Module):
    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(vectors, requires_grad=False)
        self._gain = 1.0
        # They have a file of their own, so that the other weights stay an ordinary model's.
        self.register_state_dict_post_hook(_leave_out)  # type: ignore[no-untyped-call]

    @classmethod
    def new(cls, width: int, seed: int) -> Self:
        generator = torch.Generator().manual_seed(seed)
        return cls(0.01 * torch.randn(len(ROLES), width, generator=generator))

    @classmethod
    def beside(cls, base: Checkpoint, adapter: Adapter | None) -> Self | None:
        """An adapter's own, or else its base's."""
        folders = [*([adapter.checkpoint.folder] if adapter else []), base.folder]
        path = next((x / SEGMENTS_FILE for x in folders if (x / SEGMENTS_FILE).is_file()), None)
        if path is None:
            return None
        remedy = "Restore it, or train the model again."
        stored = stored_manifest(path, SEGMENTS_FORMAT, "`assay train`", remedy)
        try:
            vectors = torch.tensor([stored[role] for role in ROLES], dtype=torch.float32)
        except (ValueError, KeyError, TypeError, OverflowError):
            vectors = torch.zeros(0)
        if vectors.ndim != 2 or not vectors.isfinite().all():
            raise InputError(f"{path} is damaged. {remedy}")
        return cls(vectors)

    @property
    def vectors(self) -> Tensor:
        return self.weight * self._gain

    def save(self, folder: Path) -> None:
        stored = {"format": SEGMENTS_FORMAT, **dict(zip(ROLES, self.vectors.tolist(), strict=True))}
        (folder / SEGMENTS_FILE).write_text(json.dumps(stored), encoding="utf-8")

    def train_at(self, speed: float | None) -> None:
        """Adam's steps have a set size, so weights that count for more learn faster."""
        self.weight.requires_grad_(speed is not None)
        self.weight.data = self.vectors.detach() / (speed or 1)
        self._gain = speed or 1

    def attach(self, module: Any) -> None:
        """Make it one of the module's weights, for good."""
        self.adding(module)
        module.get_input_embeddings().add_module("segments", self)

    def adding(self, module: Any) -> ExitStack:
        """Until the result is closed, the module takes marked ids."""
        table, asked, hooks = module.get_input_embeddings(), [], ExitStack()
        if table.weight.shape[1] != self.weight.shape[1]:
            raise InputError(f"{SEGMENTS_FILE} is for a model of another width. Check the base.")
        self.weight.data = self.weight.data.to(table.weight.device)

        def before(_: Any, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            tokens, segments = unmarked(arguments[0])
            asked.append(segments)
            return (tokens, *arguments[1:])

        def after(_: Any, __: Any, embedded: Tensor) -> Tensor:
            # Unlike indexing, this sums its gradient in a fixed order.
            added = nn.functional.embedding(asked.pop(), self.vectors)
            return (embedded + added).to(embedded.dtype)

        hooks.enter_context(table.register_forward_pre_hook(before))
        hooks.enter_context(table.register_forward_hook(after))
        return hooks


def _leave_out(_: nn.Module, state: dict[str, Any], prefix: str, __: Any) -> None:
    del state[f"{prefix}weight"]
