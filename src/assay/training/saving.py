"""Trained models and checkpoints on disk."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import peft
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from assay.core.errors import InputError, RunError, require_format
from assay.core.files import writing
from assay.models.local.checkpoint import quietly
from assay.models.local.vision.eyes import PROCESSOR_FILES
from assay.models.spec import GATE_FILE
from assay.training.learner import Learner

CHECKPOINT_FORMAT = 1
CHECKPOINTS, TRAJECTORY = "checkpoints", "trajectory"
_TENSORS, _STATE = "state/tensors.safetensors", "state/state.json"
NODE_MODEL_FILE = "node-model.json"
_MARKERS = ("config.json", "adapter_config.json", "model_index.json", GATE_FILE, NODE_MODEL_FILE)


class Trained(Protocol):
    """The weights that a checkpoint holds."""

    @property
    def anchor(self) -> Mapping[str, torch.Tensor] | None: ...

    def trainable(self) -> Mapping[str, torch.Tensor]: ...


def holds_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in _MARKERS)


def marker_last(folder: Path) -> list[Path]:
    """Its files, ending with the one that makes it a model, so that half a copy is never one."""
    files = [path for path in folder.iterdir() if path.is_file()]
    return sorted(files, key=lambda path: path.name in _MARKERS)


@contextmanager
def writing_tensors(path: Path) -> Iterator[None]:
    with writing(path):
        try:
            yield
        except SafetensorError as error:
            raise RunError(f"Cannot write {path}: {error}. Check the disk's free space.") from error


def _write_model(learner: Learner, folder: Path, module: Any) -> None:
    base = learner.network.checkpoint
    for config in getattr(module, "peft_config", {}).values():
        config.base_model_name_or_path = base.name if base.commit else str(base.folder)
        config.revision = base.commit
    with quietly():
        if isinstance(module, peft.PeftModel):
            resized = module.get_input_embeddings().weight.shape[0] != (
                base.config.get_text_config().vocab_size
            )
            module.save_pretrained(folder, save_embedding_layers=resized)
            # PEFT's card is an empty form.
            (folder / "README.md").unlink(missing_ok=True)
        else:
            module.save_pretrained(folder)
            if learner.sampling_defaults is not None:
                learner.sampling_defaults.save_pretrained(folder)
        if learner.eyes:
            # Copied, so that `whole_images` doesn't become part of the model.
            for name in PROCESSOR_FILES:
                if (path := learner.eyes.source.folder / name).is_file():
                    shutil.copyfile(path, folder / name)
        if learner.spec.template != "auto":
            learner.tokenizer.chat_template = learner.encoder.prompter.template
        learner.tokenizer.save_pretrained(folder)
    if learner.segments is not None:
        learner.segments.save(folder)


@contextmanager
def in_one_move(folder: Path) -> Iterator[Path]:
    """A place to write a model, from which it is moved into `folder`."""
    partial = folder / ".partial"
    with writing_tensors(folder):
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        yield partial
        for part in (each for each in partial.iterdir() if each.is_dir()):
            shutil.copytree(part, folder / part.name, dirs_exist_ok=True)
        for path in marker_last(partial):
            path.replace(folder / path.name)
        shutil.rmtree(partial)


def save_model(learner: Learner, folder: Path, *, merge: bool) -> None:
    with in_one_move(folder) as partial:
        module = learner.module
        # In bfloat16, adding the factors would round most of them away.
        _write_model(learner, partial, module.float().merge_and_unload() if merge else module)


def latest_checkpoint(folder: Path) -> Path | None:
    found = [
        path for path in (folder / CHECKPOINTS).glob("*") if re.fullmatch(r"step-\d+", path.name)
    ]
    return max(found, key=lambda path: int(path.name[5:]), default=None)


def note_checkpoint(error: BaseException, folder: Path) -> None:
    if kept := latest_checkpoint(folder):
        error.add_note(f"{kept} is kept. To go on, repeat the command with --resume.")


def save_checkpoint(
    folder: Path, learner: Learner, optimizer: torch.optim.Optimizer, state: dict[str, Any]
) -> None:
    """A model that can be audited, with what a resume needs. It replaces the one before."""
    save_state(
        folder, learner, optimizer, state, lambda to: _write_model(learner, to, learner.module)
    )


def save_state(
    folder: Path,
    learner: Trained,
    optimizer: torch.optim.Optimizer,
    state: dict[str, Any],
    write_model: Callable[[Path], None] = lambda _: None,
) -> None:
    """What a resume needs, as a checkpoint that replaces the one before."""
    tensors = {f"weight/{name}": each.detach() for name, each in learner.trainable().items()}
    if state.get("keeps_reference"):
        tensors |= {f"reference/{name}": each for name, each in (learner.anchor or {}).items()}
    plain: dict[str, Any] = {}
    for number, values in optimizer.state_dict()["state"].items():
        for name, value in values.items():
            (tensors if torch.is_tensor(value) else plain)[f"optimizer/{number}/{name}"] = value
    previous, partial = latest_checkpoint(folder), folder / CHECKPOINTS / ".partial"
    target = folder / CHECKPOINTS / f"step-{state['step']}"
    if previous == target:
        return
    with writing_tensors(folder):
        shutil.rmtree(partial, ignore_errors=True)
        (partial / _STATE).parent.mkdir(parents=True)
        write_model(partial)
        save_file({name: each.contiguous() for name, each in tensors.items()}, partial / _TENSORS)
        stored = {"format": CHECKPOINT_FORMAT, **state, "optimizer": plain}
        (partial / _STATE).write_text(json.dumps(stored), encoding="utf-8")
        partial.rename(target)
        if previous is not None:
            shutil.rmtree(previous)


def load_checkpoint(
    checkpoint: Path, learner: Trained, optimizer: torch.optim.Optimizer
) -> dict[str, Any]:
    try:
        state: dict[str, Any] = json.loads((checkpoint / _STATE).read_bytes())
        require_format(state.get("format"), CHECKPOINT_FORMAT, str(checkpoint))
        tensors = load_file(checkpoint / _TENSORS)
        for name, parameter in learner.trainable().items():
            parameter.data.copy_(tensors[f"weight/{name}"])
            if learner.anchor is not None and f"reference/{name}" in tensors:
                learner.anchor[name].copy_(tensors[f"reference/{name}"])
    except (OSError, json.JSONDecodeError, SafetensorError, KeyError, RuntimeError) as error:
        raise InputError(
            f"The checkpoint {checkpoint} is damaged, or is of another model ({error}). "
            "Delete it to start again."
        ) from None
    by_parameter: dict[int, dict[str, Any]] = {}
    for key, value in {**tensors, **state["optimizer"]}.items():
        if key.startswith("optimizer/"):
            _, number, name = key.split("/", 2)
            by_parameter.setdefault(int(number), {})[name] = value
    optimizer.load_state_dict({**optimizer.state_dict(), "state": by_parameter})
    return state
