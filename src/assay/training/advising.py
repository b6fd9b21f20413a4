"""An editor or teacher: a model that is prompted, or a function that is given the facts."""

import inspect
import json
import math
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
from assay.gate.panel import RunPanel, passing_panel
from assay.models.base import Model
from assay.models.requests import Generate, Reply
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
            spare = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if name not in offered and parameter.default is parameter.empty and not spare:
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
        distinct = list(dict(zip(keys, cases, strict=True)).items())
        # Batches are even, and the same after a resume, so that one refusal is never most of one.
        count = math.ceil(len(distinct) / _AT_ONCE)
        with passing_panel({}, cache=False) as panel:
            for number in range(count):
                start, end = (x * len(distinct) // count for x in (number, number + 1))
                left = {key: case for key, case in distinct[start:end] if key not in known}
                if self._function is not None:
                    for key, case in left.items():
                        known |= _noted(journal, {key: self._call(case)})
                elif left:
                    requests = [Generate(user_turn(prompt(x)), max_tokens) for x in left.values()]
                    replies = dict(zip(left, self._consult(panel, requests), strict=True))
                    errors = {k: x.error for k, x in replies.items() if _failed(x)}
                    found = {k: _whole(x) for k, x in replies.items() if k not in errors}
                    known |= _noted(journal, found)
                    if 2 * len(errors) > end - start:
                        cause = next(iter(errors.values()))
                        raise RunError(f"The {self._role} failed: {cause}. Mend the cause.")
                tell(end, len(distinct))
        # Failures are final only now. Until here, they may have been the start of an outage.
        known |= _noted(journal, {key: None for key in keys if key not in known})
        return [known[key] for key in keys]

    def _consult(self, panel: RunPanel, requests: Sequence[Generate]) -> list[Reply]:
        try:
            return panel.consult(self._spec, requests)
        except InputError as error:
            # Bad input would clear the folder, with the answers so far.
            raise RunError(f"The {self._role} failed. {error}") from error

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


def _failed(reply: Reply) -> bool:
    return bool(reply.error) and reply.finish != "too-long"


def _whole(reply: Reply) -> str | None:
    return reply.text if reply.finish == "stop" and not reply.error else None


def _noted(journal: Path, found: dict[str, str | None]) -> dict[str, str | None]:
    if found:
        with writing(journal), journal.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(found))
    return found


def _read(journal: Path) -> dict[str, str | None]:
    known: dict[str, str | None] = {}
    for line in journal.read_bytes().splitlines() if journal.is_file() else ():
        # A run that was killed may have left half a line.
        with suppress(ValueError):
            known |= json.loads(line)
    return known
