"""Requests and values, as they pass between sandboxes.

Only plain data crosses, so an answer cannot bring its own `__eq__` or run code where it is judged.
"""

import binascii
import json
import marshal
import os
import sys
from typing import Any

_CHANNEL = 3
_WITHOUT_SHARING = 2  # In this version of the format, equal values give equal bytes.
_lines = None


def receive() -> Any:
    global _lines
    _lines = _lines or os.fdopen(_CHANNEL, "rb")
    return json.loads(_lines.readline())


def send(**message: object) -> None:
    sys.stdout.flush()
    unsent = memoryview(json.dumps(message).encode() + b"\n")
    while unsent:
        unsent = unsent[os.write(_CHANNEL, unsent) :]


def pack(value: Any) -> str:
    try:
        data = marshal.dumps(value, _WITHOUT_SHARING)
    except ValueError:
        data = marshal.dumps(_plain(value), _WITHOUT_SHARING)
    return binascii.b2a_base64(data, newline=False).decode()


def unpack(text: str) -> Any:
    return marshal.loads(binascii.a2b_base64(text))


def _plain(value: Any) -> Any:
    """A `Counter` as a dict, a named tuple as a tuple, and so on."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    for container in (list, tuple, set, frozenset):
        if isinstance(value, container):
            return container(map(_plain, value))
    kinds: tuple[type, ...] = (int, float, complex, str, bytes)
    for kind in kinds:
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(f"a value of type {type(value).__name__} is not plain data")


def described(error: BaseException) -> dict[str, str]:
    nearest = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return {"raised": nearest.__name__, "message": str(error)[:300]}
