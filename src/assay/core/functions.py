"""Load a function that the user names as `FILE.py:NAME` or `MODULE:NAME`."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any

from assay.core.errors import AssayError, InputError, suggest
from assay.core.text import digest, shorten


def load_function(reference: str) -> Callable[..., Any]:
    source, _, name = reference.rpartition(":")
    if not source:
        raise InputError(f"Name a function as FILE.py:NAME or MODULE:NAME, got {reference!r}.")
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"There is no file {source}. Check the path.")
    try:
        module = _run_file(Path(source)) if source.endswith(".py") else import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Importing {source} raised {type(error).__name__}: {error}. Fix it and run again."
        ) from error
    function: Callable[..., Any] | None = getattr(module, name, None)
    if function is None or not callable(function):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{source} has no function {name!r}. {suggest(name, known)}")
    return function


def anchor_function(reference: str, folder: Path) -> str:
    """The same reference, with a relative file taken from `folder`."""
    source, _, name = reference.rpartition(":")
    return f"{(folder / source).resolve()}:{name}" if source.endswith(".py") else reference


def function_name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def read_parameters(
    function: Callable[..., Any], title: str, first: str, offered: Collection[str]
) -> list[str]:
    """The function's parameters, once it is known to take `first` and then only those `offered`."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions have no signature.
        return []
    names = list(signature.parameters)
    try:
        signature.bind("", **{name: None for name in names[1:] if name in offered})
    except TypeError as error:
        raise InputError(
            f"{title} cannot be called ({error}). It takes the {first} first, then any of these "
            f"by name: {', '.join(offered)}."
        ) from None
    return names


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Report a fault in the user's code as theirs to mend."""
    try:
        yield
    except (AssayError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{what} raised {type(error).__name__}: {shorten(str(error), 300)} "
            "Fix it and run again."
        ) from error


def call_factory(factory: Callable[..., Any], offered: dict[str, int]) -> Any:
    names = inspect.signature(factory).parameters
    with blamed(f"The factory, which may take {', '.join(offered)} by name,"):
        return factory(**{name: each for name, each in offered.items() if name in names})


def _run_file(path: Path) -> ModuleType:
    path = path.resolve()
    source = path.read_bytes()
    name = f"assay_user_{digest(str(path), source)}"
    if name not in sys.modules:
        spec = util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = util.module_from_spec(spec)
        # As when the file is run as a script, it may import its neighbours.
        sys.path.insert(0, str(path.parent))
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(path.parent))
    return sys.modules[name]
