"""Settings files, read strictly."""

import re
from pathlib import Path
from typing import Any

import yaml

from assay.core.errors import InputError
from assay.core.text import shorten
from assay.data.decoding import decode, read_bytes

_MOST_BYTES = 1_000_000
_MOST_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and reads only `true` and `false` as such (not `no` or `on`)."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        if len(set(keys)) < len(keys):
            repeated = next(key for at, key in enumerate(keys) if key in keys[:at])
            raise yaml.MarkedYAMLError(None, None, f"{repeated!r} is set twice", node.start_mark)
        return super().construct_mapping(node, deep)

    def construct_word(self, node: Any) -> bool | str:
        return {"true": True, "false": False}.get(node.value.lower(), str(node.value))


_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_word)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_word)


def read_yaml(path: Path) -> Any:
    content = read_bytes(path)
    if len(content) > _MOST_BYTES:
        raise InputError(f"{path} is over 1 MB, the limit. Put rows in a file of their own.")
    try:
        file = yaml.load(decode(content, str(path), None, []), _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        reason = shorten(re.sub(r'\s+(in "<unicode string>",)?', " ", str(error)), 300)
        raise InputError(f"{path} is not valid YAML: {reason}") from None
    _refuse_endless(file, path)
    return file


def _refuse_endless(file: Any, path: Path) -> None:
    """Aliases can make a short file stand for an enormous or circular value."""
    waiting = [file]
    for _ in range(_MOST_VALUES):
        if not waiting:
            return
        value = waiting.pop()
        if isinstance(value, dict | list):
            waiting.extend(value.values() if isinstance(value, dict) else value)
        if len(waiting) > _MOST_VALUES:
            break
    raise InputError(f"{path} holds over {_MOST_VALUES:,} values, the limit. Simplify it.")
