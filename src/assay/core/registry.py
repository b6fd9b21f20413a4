"""Named parts of assay, loaded on first use and extended through entry points."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Generic, TypeVar, cast

from assay.core.errors import InputError, suggest

Part = TypeVar("Part")


class Registry(Generic[Part]):
    """Parts of one kind. Plug-ins add to it through the entry point group `assay.<kind>s`."""

    def __init__(self, kind: str, built_in: dict[str, str]) -> None:
        self.kind = kind
        self._parts: dict[str, Part | str] = dict(built_in)
        self._has_plugins = False

    def register(self, name: str, part: Part | str) -> None:
        """Add a part, or its `module:attribute` path."""
        if name in self._parts:
            raise InputError(f"A {self.kind} named {name!r} exists already. Pick another name.")
        self._parts[name] = part

    def names(self) -> list[str]:
        if not self._has_plugins:
            self._has_plugins = True
            for plugin in entry_points(group=f"assay.{self.kind}s"):
                self._parts.setdefault(plugin.name, plugin.value)
        return list(self._parts)

    def get(self, name: str) -> Part:
        if name not in self._parts and name not in self.names():
            raise InputError(
                f"There is no {self.kind} named {name!r}. {suggest(name, self._parts)}"
            )
        part = self._parts[name]
        return cast(Part, resolve_name(part)) if isinstance(part, str) else part
