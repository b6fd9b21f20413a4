"""A PEFT adapter: its base, whether it can share that base, and attaching it."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from assay.core.errors import InputError
from assay.core.text import shorten
from assay.models.local.checkpoint import Checkpoint, loading
from assay.models.local.memory import is_out_of_memory
from assay.models.local.randomness import own_randomness
from assay.models.spec import ModelSpec

_SAVED_TWICE = re.compile(r"\.(modules_to_save|original_module)\.")


class Adapter:
    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec) -> None:
        self.checkpoint = checkpoint
        with loading(f"the adapter {checkpoint.name}"):
            self._config = dict(
                json.loads((checkpoint.folder / "adapter_config.json").read_bytes())
            )
        name = spec.base or self._config.get("base_model_name_or_path")
        fix = "Name its base with --base."
        if not name:
            raise InputError(f"The adapter {checkpoint.name} does not name its base model. {fix}")
        if not Path(name).exists():
            # Training often records a path that is relative to where it ran.
            near = (folder / name for folder in (checkpoint.folder, checkpoint.folder.parent))
            name = next((str(path) for path in near if path.exists()), name)
        revision = None if spec.base or Path(name).exists() else self._config.get("revision")
        try:
            self.base = Checkpoint(name, revision, spec)
        except InputError as error:
            raise InputError(f"The base of the adapter {checkpoint.name}: {error} {fix}") from None
        if self.base.is_adapter:
            raise InputError(
                f"The base of {checkpoint.name} is an adapter too. Merge that one first."
            )

    @cached_property
    def _shapes(self) -> dict[str, list[int]]:
        path = self.checkpoint.weights[0]
        with loading(f"the adapter {self.checkpoint.name}"):
            if path.suffix != ".safetensors":
                tensors = torch.load(path, map_location="cpu", weights_only=True)
                return {key: list(tensor.shape) for key, tensor in tensors.items()}
            with safe_open(path, "pt") as file:
                return {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118

    @property
    def weight_names(self) -> list[str]:
        return list(self._shapes)

    @property
    def head_size(self) -> int | None:
        """How many outputs it has, where it turns its base into a classifier or reward model."""
        if self._config.get("task_type") != "SEQ_CLS":
            return None
        heads = (".score.weight", ".classifier.weight", ".classifier.out_proj.weight")
        return next((shape[0] for key, shape in self._shapes.items() if key.endswith(heads)), None)

    @property
    def virtual_tokens(self) -> int:
        return int(self._config.get("num_virtual_tokens") or 0)

    @property
    def acts_in_layers_alone(self) -> bool:
        """Whether it needs nothing from PEFT's own forward pass, such as virtual tokens."""
        wrapped = self.virtual_tokens or self._config.get("alora_invocation_tokens")
        return not wrapped and self._config.get("peft_type") not in ("XLORA", "POLY")

    @property
    def rewrites_base(self) -> bool:
        """Whether attaching it changes the base's own weights, as PiSSA does."""
        return self._config.get("init_lora_weights", True) not in (True, False, "gaussian")

    @property
    def leaves_base_intact(self) -> bool:
        """Whether switching it off gives back exactly the base."""
        config = self._config
        return (
            config.get("peft_type") == "LORA"
            and not self.rewrites_base
            and not config.get("layer_replication")
            and all(re.search(r"\.lora_(A|B|magnitude)", key) for key in self._shapes)
        )

    def attach(self, module: Any, name: str) -> Any:
        """Add the adapter to `module` under `name`, and return the PEFT model."""
        import peft

        folder = str(self.checkpoint.folder)
        # PEFT draws new weights before it reads the saved ones.
        with loading(f"the adapter {self.checkpoint.name}"), own_randomness(module.device, seed=0):
            self._resize_vocabulary(module)
            try:
                if any(map(_SAVED_TWICE.search, self._shapes)):
                    return self._attach_with_spares(module, name)
                if isinstance(module, peft.PeftModel):
                    module.load_adapter(folder, name, strict_adapter_check="error")
                    return module.eval()
                return peft.PeftModel.from_pretrained(
                    module, folder, name, strict_adapter_check="error"
                ).eval()
            except (RuntimeError, ValueError, KeyError) as error:
                if is_out_of_memory(error):
                    raise
                raise InputError(
                    f"The adapter {self.checkpoint.name} does not fit {self.base.name}: "
                    f"{shorten(' '.join(str(error).split()), 300)} "
                    "Name the base that it was trained on with --base, or save it again."
                ) from error

    def _attach_with_spares(self, module: Any, name: str) -> Any:
        """PEFT saves resized `modules_to_save` twice, and its strict check refuses the spares."""
        import peft

        folder, lenient = str(self.checkpoint.folder), {"strict_adapter_check": "ignore"}
        model = peft.PeftModel.from_pretrained(module, folder, name, **lenient)
        outcome = model.load_adapter(folder, name, **lenient)
        strays = [key for key in outcome.unexpected_keys if not _SAVED_TWICE.search(key)]
        if faults := [*outcome.missing_keys, *strays]:
            raise ValueError(f"{len(faults)} keys are missing or unexpected, such as {faults[0]}.")
        return model.eval()

    def _resize_vocabulary(self, module: Any) -> None:
        """Size the embeddings by the saved tensors: tables are often padded past the tokenizer."""
        tables = (module.get_input_embeddings(), module.get_output_embeddings())
        layers = module.named_modules(remove_duplicate=False)
        paths = [path for path, layer in layers if any(layer is table for table in tables)]
        axes = {"weight": 0, "base_layer.weight": 0, "lora_embedding_A": 1, "lora_B.weight": 0}
        for path in paths:
            for ending, axis in axes.items():
                shape = self._shapes.get(f"base_model.model.{path}.{ending}")
                if shape and shape[axis] != tables[0].weight.shape[0]:
                    module.resize_token_embeddings(shape[axis], mean_resizing=False)
                    return
