"""Universal Binary JSON, in which XGBoost saves by default."""

from typing import Any

import numpy as np

from assay.data.limits import MAX_NESTING

_NUMBERS = {
    ord(marker): np.dtype(">" + kind)
    for marker, kind in zip("iUIlLdD", ("i1", "u1", "i2", "i4", "i8", "f4", "f8"), strict=True)
}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}


def parse_ubjson(content: bytes) -> Any:
    """The value in `content`. Raises `ValueError` where it is cut short or malformed."""
    reader = _Reader(content)
    value = reader.value(0)
    if reader.position != len(content):
        raise ValueError("something follows its end")
    return value


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.position = 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.content) - self.position:
            raise ValueError("it is cut short")
        self.position += size
        return self.content[self.position - size : self.position]

    def skips(self, marker: bytes) -> bool:
        found = self.content.startswith(marker, self.position)
        self.position += found
        return found

    def numbers(self, marker: int, count: int) -> list[Any]:
        if marker not in _NUMBERS:
            raise ValueError(f"byte {self.position} is of no known type")
        kind = _NUMBERS[marker]
        with np.errstate(invalid="ignore"):
            return list(np.frombuffer(self.take(count * kind.itemsize), kind).tolist())

    def length(self) -> int:
        [number] = self.numbers(self.take(1)[0], 1)
        if not isinstance(number, int) or number < 0:
            raise ValueError(f"byte {self.position} is not a length")
        return number

    def text(self) -> str:
        return self.take(self.length()).decode()

    def value(self, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise ValueError("it is nested too deeply")
        if self.skips(b"{"):
            members = {}
            while not self.skips(b"}"):
                # XGBoost would keep the first, and so run on values that were never checked.
                if (name := self.text()) in members:
                    raise ValueError(f"the name before byte {self.position} is given twice")
                members[name] = self.value(depth + 1)
            return members
        if self.skips(b"["):
            return self.array(depth + 1)
        if self.skips(b"S"):
            return self.text()
        marker = self.take(1)[0]
        return _CONSTANTS[marker] if marker in _CONSTANTS else self.numbers(marker, 1)[0]

    def array(self, depth: int) -> list[Any]:
        if self.skips(b"$"):
            marker, _ = self.take(2)
            return self.numbers(marker, self.length())
        if self.skips(b"#"):
            return [self.value(depth) for _ in range(self.length())]
        members = []
        while not self.skips(b"]"):
            members.append(self.value(depth))
        return members
