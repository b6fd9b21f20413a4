"""The errors that users see. Each message gives the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class AssayError(Exception):
    """Base of every error that assay raises on purpose."""


class InputError(AssayError, ValueError):
    """Something that the user gave cannot be used. The command exits with 2."""


class RunError(AssayError):
    """The run broke for a reason outside the input. The command exits with 4."""


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them."""
    names = list(known)
    if close := get_close_matches(wrong, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names[:30])}."


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse, naming the extra, unless all `modules` are installed."""
    for module in modules:
        if find_spec(module) is None:
            raise InputError(
                f"{purpose} needs {module}, which is not installed. "
                f"In assay's folder, run: pip install '.[{extra}]'"
            )


def require_format(found: object, supported: int, what: str) -> None:
    """Refuse a stored format that this release cannot read."""
    if type(found) is not int or found < 1:
        raise InputError(f"{what} has no valid format version, so assay did not write it.")
    if found > supported:
        raise InputError(
            f"{what} has format {found}, and this assay reads up to {supported}. Upgrade assay."
        )
