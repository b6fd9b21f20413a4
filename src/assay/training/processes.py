"""Data-parallel training under `accelerate launch` or `torchrun`."""

import os
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from assay.core.errors import InputError

Shared = TypeVar("Shared")
_BUCKET = 2**24


def _launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def refuse_launcher(what: str) -> None:
    if _launched():
        raise InputError(f"{what} runs in one process. Start it without a launcher.")


class Processes:
    """Each holds the whole model and takes its share of a step's rows."""

    def __init__(self, *, together: bool, on_cpu: bool = False) -> None:
        self.count, self.rank, self.device = 1, 0, None
        if not (together and _launched()):
            return
        for name in ("FSDP", "DEEPSPEED", "MEGATRON_LM"):
            if os.environ.get(f"ACCELERATE_USE_{name}", "").lower() == "true":
                raise InputError(
                    f"assay trains a whole model in each process, and cannot use {name}. "
                    "Launch with --multi_gpu instead."
                )
        from accelerate import PartialState

        state = PartialState(cpu=on_cpu or not torch.cuda.is_available())
        self.count, self.rank = state.num_processes, state.process_index
        self.device = "cpu" if state.device.type == "cpu" else str(state.device)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, values: Sequence[Shared]) -> Sequence[Shared]:
        return values[self.rank :: self.count]

    def wait(self) -> None:
        if self.count > 1:
            torch.distributed.barrier()

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the processes."""
        bucket: list[Tensor] = []
        for at, tensor in enumerate(tensors if self.count > 1 else (), 1):
            bucket.append(tensor)
            if at == len(tensors) or sum(each.numel() for each in bucket) >= _BUCKET:
                flat = torch.cat([each.flatten() for each in bucket])
                torch.distributed.all_reduce(flat)
                for each, total in zip(
                    bucket, flat.split([t.numel() for t in bucket]), strict=True
                ):
                    each.copy_(total.view_as(each))
                bucket = []
