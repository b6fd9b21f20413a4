"""Settings files, read strictly."""

import re
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from assay.core.errors import InputError
from assay.core.text import shorten
from assay.data.decoding import decode, read_bytes

_MOST_BYTES = 1_000_000
_MOST_VALUES = 100_000
_MOST_DIGITS = 1_000


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and reads only `true` and `false` as such (not `no` or `on`)."""

    def construct_document(self, node: Any) -> Any:
        # Aliases can make a short file stand for an enormous or circular value, so count first.
        nodes = [node]
        for each in nodes:
            if isinstance(each, yaml.MappingNode):
                keys = Counter(x.value for x, _ in each.value if isinstance(x, yaml.ScalarNode))
                for key in (key for key, times in keys.items() if times > 1):
                    raise yaml.MarkedYAMLError(None, None, f"{key!r} is set twice", each.start_mark)
                nodes += chain.from_iterable(each.value)
            elif isinstance(each, yaml.SequenceNode):
                nodes += each.value
            elif each.tag.endswith(":int") and len(each.value) > _MOST_DIGITS:
                raise yaml.MarkedYAMLError(None, None, "a number is too long", each.start_mark)
            if len(nodes) > _MOST_VALUES:
                raise InputError(f"holds over {_MOST_VALUES:,} values, the limit. Simplify it.")
        return super().construct_document(node)

    def construct_word(self, node: Any) -> bool | str:
        return {"true": True, "false": False}.get(node.value.lower(), str(node.value))


_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_word)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_word)


def read_yaml(path: Path) -> Any:
    content = read_bytes(path)
    if len(content) > _MOST_BYTES:
        raise InputError(f"{path} is over 1 MB, the limit. Put rows in a file of their own.")
    text = decode(content, str(path), None, [])
    try:
        return yaml.load(text, _Loader)
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except Exception as error:  # A tag on the wrong kind of value raises nearly anything.
        reason = shorten(re.sub(r'\s+(in "<unicode string>",)?', " ", str(error)), 300)
        raise InputError(f"{path} is not valid YAML: {reason}") from None
