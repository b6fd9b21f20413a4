"""A Python function as a model."""

import inspect
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from assay.core.errors import AssayError, InputError
from assay.core.functions import function_name, read_parameters
from assay.core.messages import as_json, plain_text, user_turn
from assay.core.text import digest, shorten, well_formed
from assay.models.base import Ability, Model
from assay.models.class_scores import ScoreReader
from assay.models.classifying import function_of, takes
from assay.models.function_classifier import FunctionClassifier
from assay.models.replies import text_reply
from assay.models.requests import Classify, Generate, Rate, Reply, Request, request_text, turns_of
from assay.models.spec import ModelSpec

_DECODING = ("max_tokens", "temperature", "seed")
# Each batch is written to disk, which takes far longer than a quick function does.
_SECONDS_A_BATCH = 0.05


class FunctionModel(Model):
    """Calls `function(prompt)`, or `function(messages)` if that is its first parameter's name.

    It also gets `max_tokens`, `temperature` and `seed`, where it has such parameters.
    One that requires `reply` is a reward model, and returns a number.
    """

    def __init__(self, function: Callable[..., Any], name: str, revision: str | None) -> None:
        self.name = name
        self._function = function
        self._revision = revision
        self._scores = ScoreReader(name)
        if inspect.iscoroutinefunction(function):
            raise InputError(f"{name} is async. Wrap it in a plain function that waits for it.")
        if hasattr(function, "save_pretrained"):
            raise InputError(
                f"{name} is a Hugging Face model or pipeline. Save it with its tokenizer or image "
                "processor, and give the folder."
            )
        self._parameters = read_parameters(function, name, "prompt", (*_DECODING, "reply"))
        reply = "reply" in self._parameters[1:] and inspect.signature(function).parameters["reply"]
        self._rates = bool(reply and reply.default is reply.empty)

    def can(self, ability: Ability) -> bool:
        if ability == "see":
            return self._parameters[:1] == ["messages"]
        return ability in (("rate",) if self._rates else ("generate", "classify"))

    def fingerprint(self) -> str | None:
        if self._revision is None:
            return None
        return digest("function", self.name, self._revision, self._source)

    def version(self) -> str | None:
        return digest(self._revision, self._source if self.name.startswith("python:") else None)

    @cached_property
    def _source(self) -> str | None:
        try:
            return inspect.getsource(self._function)
        except (OSError, TypeError):
            return None

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "kind": "function", "revision": self._revision}

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        batch: dict[int, Reply] = {}
        began = time.monotonic()
        for position, request in enumerate(requests):
            assert isinstance(request, Generate | Rate | Classify)
            try:
                batch[position] = self._call(request)
            except BaseException:
                yield batch
                raise
            if time.monotonic() - began > _SECONDS_A_BATCH:
                yield batch
                batch, began = {}, time.monotonic()
        yield batch

    def _call(self, request: Generate | Rate | Classify) -> Reply:
        turns = turns_of(request) or user_turn(request_text(request))
        prompt = as_json(turns) if self._parameters[:1] == ["messages"] else plain_text(turns)
        try:
            if isinstance(request, Classify):
                return self._scores.replies([self._function(prompt)])[0]
            if isinstance(request, Rate):
                return self._rewards([self._function(prompt, reply=x) for x in request.replies])
            decoding = {
                name: getattr(request, name) for name in self._parameters[1:] if name in _DECODING
            }
            text = self._function(prompt, **decoding)
        except AssayError:
            raise
        except (Exception, SystemExit) as error:
            return Reply(error=well_formed(shorten(f"{type(error).__name__}: {error}", 300)))
        if not isinstance(text, str | int | float | None):
            raise InputError(
                f"{self.name} returned {shorten(repr(text))}. It must return the reply's text."
            )
        return text_reply("" if text is None else str(text), request.stop)

    def _rewards(self, values: list[Any]) -> Reply:
        for value in values:
            if not hasattr(value, "__float__"):
                raise InputError(
                    f"{self.name} returned {shorten(repr(value))}. It takes a reply, so it must "
                    "return the reward as a number."
                )
        rewards = list(map(float, values))
        if not all(map(math.isfinite, rewards)):
            return Reply(error="the reward is NaN or infinite")
        return Reply(rewards=rewards)


def open_functions(specs: Sequence[ModelSpec]) -> list[Model]:
    """`python:FILE.py:FUNCTION` or `python:MODULE:FUNCTION`: a function from prompt to reply."""
    models: list[Model] = []
    for spec in specs:
        given = spec.model
        if isinstance(given, Model):
            models.append(given)
            continue
        function, name = (
            function_of(spec),
            given if isinstance(given, str) else function_name(given),
        )
        if takes(function):
            models.append(FunctionClassifier(function, name))
        else:
            models.append(FunctionModel(function, name, spec.revision))
    owners: dict[str | None, object] = {}
    for spec, model in zip(specs, models, strict=True):
        if (
            spec.revision
            and model.fingerprint()
            and owners.setdefault(model.fingerprint(), spec.model) != spec.model
        ):
            raise InputError(
                f"Two different functions are named {model.name} with the revision "
                f"{spec.revision}, "
                "so the cache could not tell them apart. Give each its own revision."
            )
    return models
