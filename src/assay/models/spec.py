"""How a user names a model, and says how to run it."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, InstanceOf, field_serializer, model_validator

from assay.core.errors import InputError
from assay.core.functions import anchor_function, function_name
from assay.core.options import Options
from assay.models.base import Model

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Engine = Literal["auto", "plain"]
Quantization = Literal["int8", "int4", "bnb-8bit", "bnb-4bit"]

GIVEN_IN_PYTHON = "given-in-python:"
LOCAL_SETTINGS = {
    *("precision", "quantize", "template", "device", "batch_size", "window", "base"),
    *("trust_remote_code", "allow_pickle", "engine", "memory", "whole_images"),
    *("image_attention", "image_attention_layers", "image_attention_control"),
}
ENDPOINT_SETTINGS = {"key_env", "concurrency", "timeout", "retries", "patience"}
EMBEDDER_SETTINGS = {
    *("device", "batch_size", "memory", "trust_remote_code", "allow_pickle"),
    *ENDPOINT_SETTINGS,
}
"""Those that a fitted reward model hands on to its embedder."""
FITTED_FILE = "reward-model.json"
GUARD_FILE = "guard.json"
GATE_FILE = "gate.json"
STEERING_FILE = "steering.json"
SCREEN_FILE = "screen.json"
_KINDS_OF_FOLDER = {
    "fitted": FITTED_FILE,
    "guarded": GUARD_FILE,
    "gated": GATE_FILE,
    "steered": STEERING_FILE,
    "screened": SCREEN_FILE,
}


class ModelSpec(Options):
    """A model with its settings. Wherever one is taken, its `model` alone will do."""

    model: str | InstanceOf[Model] | Callable[..., Any]
    """A Hugging Face name or folder, a PEFT adapter, a `.gguf` file, `openai:MODEL[@BASE_URL]`
    or `python:FILE.py:FUNCTION`. In Python, also a function or a `Model`."""
    revision: str | None = None
    """A Hugging Face branch, tag or commit. For an endpoint or function, your own name for its
    current version, under which replies are reused across runs."""
    system: str | None = None
    """A system prompt, put before any that an item has."""
    precision: Precision = "auto"
    """The number type of a local model."""
    quantize: Quantization | None = None
    """Quantise a local model as it loads."""
    template: str = "auto"
    """`auto` for the model's own chat template, `none` for plain text, or a Jinja file."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1`, `mps`, or `auto` for the best one present."""
    batch_size: int | None = Field(None, ge=1)
    """The most sequences computed at once. Default: as the device and its memory allow."""
    memory: float | None = Field(None, gt=0)
    """Gigabytes that local models should keep to on their device. Default: what is free."""
    engine: Engine = "auto"
    """`plain` computes every sequence whole, in padded batches."""
    window: int | None = Field(None, ge=2)
    """The model's limit in tokens, where its configuration understates or omits it."""
    base: str | None = None
    """An adapter's base model, a fitted reward model's embedder, or the model behind a folder
    that guards, gates, screens or steers one, if not the one it names."""
    whole_images: bool = False
    """Don't split an image into tiles, which is several times faster and loses fine detail."""
    image_attention: float | None = Field(None, ge=0, le=100)
    """Raise each attention logit of an image token by this times its size, such as 0.9."""
    image_attention_layers: str | None = Field(None, pattern=r"^[0-9]{1,4}(-[0-9]{1,4})?$")
    """Where to raise it, as `16-30`, counted from 1. Default: the upper half."""
    image_attention_control: bool = False
    """Raise a random half of the text's tokens instead, to see whether the image matters."""
    trust_remote_code: bool = False
    """Run the Python code that comes with a model."""
    allow_pickle: bool = False
    """Load weights stored as a pickle (`.bin`)."""
    key_env: str | None = None
    """The environment variable that holds an endpoint's key."""
    concurrency: int = Field(8, ge=1, le=1024)
    """Requests in flight to an endpoint."""
    timeout: float = Field(120, gt=0)
    """Seconds to wait for one reply from an endpoint."""
    retries: int = Field(4, ge=0, le=100)
    """Further tries at a request that meets a passing fault."""
    patience: float = Field(300, ge=0)
    """Seconds to wait out an outage or a rate limit before stopping, resumably."""

    @model_validator(mode="before")
    @classmethod
    def _from_model_alone(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else cls.settings_in(value)

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        if self.key_env and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", self.key_env):
            raise ValueError("key_env takes the name of an environment variable, not the key.")
        return self

    @field_serializer("model")
    def _stored_name(self, model: object) -> str:
        return model if isinstance(model, str) else GIVEN_IN_PYTHON + function_name(model)

    @classmethod
    def settings_in(cls, value: Any) -> dict[str, Any]:
        if isinstance(value, cls):
            return value.given()
        if isinstance(value, dict):
            return value
        return {"model": str(value) if isinstance(value, Path) else value}

    @classmethod
    def of(cls, value: Any, role: str, shared: dict[str, Any] | None = None) -> Self:
        """Build a spec; of the `shared` settings it takes those that suit its kind of model."""
        own = cls.settings_in(value)
        spec = cls.parse(own, f"The {role}")
        unsuited = {
            "local": ENDPOINT_SETTINGS,
            "guarded": ENDPOINT_SETTINGS,
            "gated": ENDPOINT_SETTINGS,
            "steered": ENDPOINT_SETTINGS,
            "screened": set(),
            "openai": LOCAL_SETTINGS,
            "fitted": LOCAL_SETTINGS - EMBEDDER_SETTINGS - {"base"},
        }.get(spec.kind, ENDPOINT_SETTINGS | LOCAL_SETTINGS)
        for name in sorted(own.keys() & unsuited):
            raise InputError(
                f"The {role}, {spec.model_dump()['model']}, is not a kind of model that has the "
                f"setting {name!r}. Remove it."
            )
        suited = {name: each for name, each in (shared or {}).items() if name not in unsuited}
        return cls.parse({**suited, **own}, f"The {role}")

    @property
    def kind(self) -> str:
        """The name of the loader that opens this model."""
        if not isinstance(self.model, str):
            return "python"
        with suppress(OSError, RuntimeError, ValueError):
            for kind, marker in _KINDS_OF_FOLDER.items():
                if self.model and (Path(self.model).expanduser() / marker).is_file():
                    return kind
        prefix = re.match(r"([a-z][a-z0-9-]+):", self.model)
        return prefix[1] if prefix and not Path(self.model).exists() else "local"

    def anchored(self, folder: Path) -> Self:
        """The same spec, with relative paths taken from `folder`."""
        changes = {}
        for name in ("model", "base", "template"):
            value = getattr(self, name)
            if not isinstance(value, str) or (name == "template" and value in ("auto", "none")):
                continue
            kind, _, rest = value.partition(":")
            if kind in _KINDS_OF_FOLDER and rest:
                changes[name] = f"{kind}:{(folder / Path(rest).expanduser()).resolve()}"
            elif value.startswith("python:"):
                changes[name] = "python:" + anchor_function(value[7:], folder)
            elif value and (path := folder / Path(value).expanduser()).exists():
                changes[name] = str(path.resolve())
        return self.model_copy(update=changes)


ModelLike = str | Path | Model | ModelSpec | dict[str, Any] | Callable[..., Any]
