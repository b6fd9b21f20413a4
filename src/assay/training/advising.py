"""An editor or teacher: a model that is prompted, or a function that is given the facts."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from assay.checks.base import require
from assay.core.errors import AssayError, InputError, RunError
from assay.core.files import writing
from assay.core.functions import function_name, load_function
from assay.core.messages import user_turn
from assay.core.text import digest, shorten, well_formed
from assay.gate.panel import passing_panel
from assay.models.base import Model
from assay.models.requests import Generate
from assay.models.spec import ModelSpec

Facts = Mapping[str, Any]
_AT_ONCE = 32


class Adviser:
    def __init__(self, spec: ModelSpec, role: str, offered: Sequence[str], telling: str) -> None:
        """A function gets the facts if it takes the one called `telling`, and else a prompt."""
        self._spec, self._role = spec, role
        self._function: Callable[..., Any] | None = None
        given = spec.model
        if spec.kind == "python" and not isinstance(given, Model):
            function = load_function(given[7:]) if isinstance(given, str) else given
            with suppress(ValueError):
                self._wanted = inspect.signature(function).parameters
                self._function = function if telling in self._wanted else None
        if self._function is None:
            with passing_panel({}, cache=False) as panel:
                require([panel.helper(spec)], "generate", f"write, as the {role} must")
            return
        for name, parameter in self._wanted.items():
            if name not in offered and parameter.default is parameter.empty:
                raise InputError(
                    f"The {role} {function_name(self._function)} takes {name!r}. It may take "
                    f"only these: {', '.join(offered)}."
                )

    def ask(
        self,
        cases: Sequence[Facts],
        prompt: Callable[[Facts], str],
        max_tokens: int,
        journal: Path,
        tell: Callable[[int, int], None],
    ) -> list[str | None]:
        """`None` where no whole answer came. The `journal` keeps answers, for a resume."""
        keys, known = [digest(each) for each in cases], _read(journal)
        left = list({k: x for k, x in zip(keys, cases, strict=True) if k not in known}.items())
        with passing_panel({}, cache=False) as panel:
            for start in range(0, len(left), _AT_ONCE):
                own = dict(left[start : start + _AT_ONCE])
                if self._function is not None:
                    found = dict(zip(own, map(self._call, own.values()), strict=True))
                else:
                    requests = [Generate(user_turn(prompt(x)), max_tokens) for x in own.values()]
                    replies = panel.consult(self._spec, requests)
                    errors = [x.error for x in replies if x.error and x.finish != "too-long"]
                    if 2 * len(errors) > len(replies):
                        raise RunError(f"The {self._role} failed: {errors[0]}. Mend the cause.")
                    texts = (
                        x.text if x.finish == "stop" and not x.error else None for x in replies
                    )
                    found = dict(zip(own, texts, strict=True))
                with writing(journal), journal.open("a", encoding="utf-8") as file:
                    file.write("\n" + json.dumps(found))
                known |= found
                tell(start + len(own), len(left))
        return [known[key] for key in keys]

    def _call(self, case: Facts) -> str | None:
        assert self._function is not None
        name = f"The {self._role} {function_name(self._function)}"
        try:
            text = self._function(**{x: case[x] for x in self._wanted if x in case})
        except AssayError:
            raise
        except (Exception, SystemExit) as error:
            cause = shorten(f"{type(error).__name__}: {error}", 300)
            raise RunError(f"{name} raised {cause}. Mend it.") from error
        if not isinstance(text, str | None):
            raise RunError(f"{name} returned {shorten(repr(text))}. Return text, or None.")
        return text and well_formed(text)


def _read(journal: Path) -> dict[str, str | None]:
    known: dict[str, str | None] = {}
    for line in journal.read_bytes().splitlines() if journal.is_file() else ():
        # A run that was killed may have left half a line.
        with suppress(ValueError):
            known |= json.loads(line)
    return known
