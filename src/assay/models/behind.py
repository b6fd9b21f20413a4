"""The local model that a folder of assay's names."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from assay.core.errors import InputError
from assay.core.options import Options
from assay.models.spec import ModelSpec


class Behind(Options):
    """How it was run. A folder cannot permit code to run."""

    model: str
    revision: str | None = None
    precision: str | None = None
    quantize: str | None = None
    template: str | None = None
    window: int | None = None
    base: str | None = None

    @classmethod
    def of(cls, spec: ModelSpec, facts: Mapping[str, Any]) -> Self:
        """With whole paths, and the commit that was used."""
        named = spec.anchored(Path.cwd()).model_dump(
            include=set(cls.model_fields), exclude_defaults=True
        )
        return cls(**named | {"revision": facts.get("revision")})

    def under(self, spec: ModelSpec) -> ModelSpec:
        """With the settings that the user gave for the folder."""
        named = self.model_dump(exclude_none=True)
        if spec.base:
            named = {key: each for key, each in named.items() if key not in ("revision", "base")}
            named["model"] = spec.base
        given = spec.model_dump(exclude_defaults=True, exclude={"model", "base", "system"})
        return ModelSpec.parse(named | given, f"The model behind {spec.model}")


@contextmanager
def opening_behind(name: str) -> Iterator[None]:
    """A model that cannot be opened was named by the folder `name`, and not by the user."""
    try:
        yield
    except InputError as error:
        raise InputError(
            f"Cannot open the model behind {name}. {error} If it has moved, name it with --base."
        ) from None
