"""The part of a recipe that says how its result is audited."""

from pathlib import Path
from typing import Any, Self

from pydantic import field_serializer, field_validator
from pydantic_core import to_jsonable_python

from assay.core.files import user_path
from assay.core.functions import function_name
from assay.gate.config import RunConfig, anchored_config, build_config, check_config, read_config
from assay.models.spec import GIVEN_IN_PYTHON, ModelSpec
from assay.training.kinds import RECIPE_FORMAT, RecipeKind


def storable(settings: object) -> Any:
    """As JSON, with a name in place of each Python object."""
    if isinstance(settings, ModelSpec):
        # Its defaults include other kinds' settings, which would be refused when read back.
        return settings.model_dump(mode="json", exclude_defaults=True)
    if isinstance(settings, dict):
        settings = {name: storable(each) for name, each in settings.items()}
    elif isinstance(settings, list):
        settings = list(map(storable, settings))
    return to_jsonable_python(
        settings, exclude_none=True, fallback=lambda each: GIVEN_IN_PYTHON + function_name(each)
    )


class Audited(RecipeKind):
    """A recipe that makes a model which the gate can open."""

    model: ModelSpec
    """The model to start from, alone or with its settings."""
    audit: str | dict[str, Any] | None = None
    """End with an audit against the starting model: an `assay.yaml`, its settings written here,
    or just a list of checks."""

    @field_validator("audit", mode="before")
    @classmethod
    def _from_checks_alone(cls, value: Any) -> Any:
        if isinstance(value, list):
            value = {"checks": value}
        if isinstance(value, dict) and isinstance(checks := value.get("checks"), list):
            named = [{"suite": x} if isinstance(x, str | Path) else x for x in checks]
            return {**value, "checks": named}
        return str(value) if isinstance(value, Path) else value

    @field_serializer("audit")
    def _stored_audit(self, audit: object) -> object:
        return storable(audit)

    def anchored(self, folder: Path) -> Self:
        audit = self.audit
        if isinstance(audit, str):
            audit = str((folder / user_path(audit)).resolve())
        elif audit is not None:
            audit = anchored_config(check_config(audit, "The recipe's audit"), folder)
        return super().anchored(folder).model_copy(update={"audit": audit})

    def stored(self) -> dict[str, Any]:
        values = super().stored()
        return {"format": RECIPE_FORMAT, "model": values["model"], **values}

    def audit_of(self, result: Path | None) -> RunConfig:
        """Without a `result`, the baseline stands in for it."""
        assert self.audit is not None
        given = self.audit if isinstance(self.audit, dict) else read_config(Path(self.audit))
        named = "baseline" in given
        start = self.model.model_dump(exclude_defaults=True, exclude={"batch_size"})
        own = {x: start[x] for x in start.keys() - {"model", "revision", "base"}}
        models = {"baseline": None if named else start, "candidate": start}
        if result is not None:
            models["candidate"] = {**own, "model": str(result.resolve())}
        return build_config(models, None, self.audit, {})
