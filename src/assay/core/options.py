"""Validated settings, with errors that a person can act on."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from assay.core.errors import InputError, suggest
from assay.core.text import shorten


class Options(BaseModel):
    """Immutable settings that refuse unknown names."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        validate_by_name=True,
        # So that a default of 0 and a stored 0.0 hash alike.
        validate_default=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str) -> Self:
        """Validate `values`; `where` says whose settings they are."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            name = ".".join(str(part) for part in problem["loc"][:2] if "[" not in str(part))
            if problem["type"] == "extra_forbidden":
                known = [field.alias or key for key, field in cls.model_fields.items()]
                advice = suggest(name, known) if known else "It takes none."
                raise InputError(f"{where}: unknown setting {name!r}. {advice}") from None
            if problem["type"] == "missing":
                raise InputError(f"{where}: the setting {name!r} is required. Add it.") from None
            rule = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if not name:
                raise InputError(f"{where}: {rule}") from None
            given = shorten(repr(problem["input"]))
            raise InputError(f"{where}: {name} {rule}, got {given}.") from None

    def given(self) -> dict[str, Any]:
        """The settings that were set, as opposed to defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set}


def without_none(**values: Any) -> dict[str, Any]:
    """The arguments that the caller gave."""
    return {name: value for name, value in values.items() if value is not None}
