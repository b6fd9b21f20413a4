"""The models of a run, behind its store and the cache."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

from assay.core.errors import InputError, RunError
from assay.core.messages import fold_system, with_system
from assay.core.text import digest
from assay.gate.config import RUNNING_SETTINGS
from assay.gate.store import RunStore
from assay.models.base import Model
from assay.models.cache import Cache
from assay.models.loading import open_models
from assay.models.requests import Reply, Request, Score, request_key, turns_of, with_turns
from assay.models.spec import ModelSpec
from assay.models.threads import as_they_finish

_ERRORS_BEFORE_GIVING_UP = 16


class _Seat:
    """One model in a run. It is asked only what neither the run nor the cache has."""

    def __init__(self, owner: str, model: Model, store: RunStore, cache: Cache | None) -> None:
        self.model = model
        self._owner = owner
        self._store = store
        self._cache = cache
        self._errors_in_a_row = 0

    @cached_property
    def _fingerprint(self) -> str | None:
        version, fact = self.model.version(), f"version:{self._owner}"
        if self._store.reply_count(self._owner) and self._store.fact(fact) != version:
            raise InputError(
                f"{self.model.name} is not what it was when this run began: its files, the "
                "device or the libraries have changed. Restore it, or start a new run."
            )
        self._store.set_fact(fact, version)
        return self.model.fingerprint()

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        keys = [request_key(request) for request in requests]
        wanted = dict(zip(keys, requests, strict=True))
        fingerprint = self._fingerprint
        known = self._store.replies(self._owner, wanted)
        if self._cache and fingerprint and (absent := wanted.keys() - known.keys()):
            cached = self._cache.replies(fingerprint, absent)
            self._store.add_replies(self._owner, cached)
            known |= cached
        missing = [key for key in wanted if key not in known]
        for batch in self.model.run([wanted[key] for key in missing]) if missing else ():
            fresh = {missing[position]: reply for position, reply in batch.items()}
            self._store.add_replies(self._owner, fresh)
            if self._cache and fingerprint:
                self._cache.keep(fingerprint, fresh)
            known |= fresh
        self._stop_if_nothing_works([known[key] for key in wanted])
        return [known[key] for key in keys]

    def _stop_if_nothing_works(self, replies: list[Reply]) -> None:
        errors = [each.error for each in replies if each.error and each.finish != "too-long"]
        worked = any(not each.error for each in replies)
        self._errors_in_a_row = 0 if worked else self._errors_in_a_row + len(errors)
        if self._errors_in_a_row >= _ERRORS_BEFORE_GIVING_UP:
            # The fault is the model's, not the items', so a resumed run asks them again.
            self._store.forget_errors(self._owner)
            raise RunError(
                f"{self.model.name} gave {self._errors_in_a_row} errors in a row, such as: "
                f"{errors[-1]}. Mend the cause."
            )


class RunPanel:
    """Implements `Panel`, and sees that all models under test are asked in the same way."""

    def __init__(
        self, specs: Mapping[str, ModelSpec], store: RunStore, *, cache: bool, connect: bool
    ) -> None:
        self._specs = specs
        self._store = store
        self._connect = connect
        self._cache = Cache() if cache else None
        self.models = dict(zip(specs, open_models(list(specs.values())), strict=True))
        self._seats = {
            role: _Seat(role, model, store, self._cache) for role, model in self.models.items()
        }
        self._helper_owners: dict[ModelSpec, str] = {}
        self._adjustments: dict[str, None] = {}

    def connect(self) -> None:
        for model in self.models.values() if self._connect else ():
            model.connect()

    def close(self) -> None:
        for seat in self._seats.values():
            seat.model.close()
        if self._cache:
            self._cache.close()

    def warnings(self) -> list[str]:
        found = [warning for seat in self._seats.values() for warning in seat.model.warnings()]
        cache_problem = [self._cache.problem] if self._cache and self._cache.problem else []
        templates = {role: model.describe().get("template") for role, model in self.models.items()}
        plain = [role for role, template in templates.items() if template == "none"]
        if 0 < len(plain) < len(list(filter(None, templates.values()))):
            found.append(f"Only the {plain[0]} was run without a chat template. See --template.")
        return [*self._adjustments, *dict.fromkeys(found), *cache_problem]

    @cached_property
    def _without_system_role(self) -> list[str]:
        return [model.name for model in self.models.values() if not model.takes_system()]

    @cached_property
    def _without_chat_scoring(self) -> list[str]:
        return [model.name for model in self.models.values() if not model.can("score-chat")]

    def adapted(self, role: str, request: Request) -> Request:
        """The request with the role's system prompt, in a form that every model can take."""
        request = with_turns(request, partial(with_system, system=self._specs[role].system))
        if not (turns := turns_of(request)):
            return request
        if isinstance(request, Score) and self._without_chat_scoring:
            self._adjust(
                f"{self._without_chat_scoring[0]} gives likelihoods of plain text only, so they "
                "were taken without a chat template throughout."
            )
            return request.as_plain_text()
        if any(turn.role == "system" for turn in turns) and self._without_system_role:
            self._adjust(
                f"{self._without_system_role[0]} has no system role, so system text was put in "
                "the user's turn throughout."
            )
            return with_turns(request, fold_system)
        return request

    def _adjust(self, warning: str) -> None:
        self._adjustments[warning] = None

    def ask(self, requests: Sequence[Request]) -> dict[str, list[Reply]]:
        own = {role: [self.adapted(role, each) for each in requests] for role in self.models}

        def answer(role: str) -> list[Reply]:
            return self._seats[role].ask(own[role])

        remote = [role for role, model in self.models.items() if model.concurrency]
        waiting = as_they_finish(answer, remote, len(remote))
        # The candidate is likelier to be broken, so it goes first.
        answers = {role: answer(role) for role in reversed(self.models) if role not in remote}
        for finished in waiting:
            answers |= {remote[at]: replies for at, replies in finished.items()}
        return {role: answers[role] for role in self.models}

    def helper(self, spec: ModelSpec) -> Model:
        return self._helper_seat(spec).model

    def consult(self, spec: ModelSpec, requests: Sequence[Request]) -> list[Reply]:
        add_system = partial(with_system, system=spec.system)
        return self._helper_seat(spec).ask([with_turns(each, add_system) for each in requests])

    def _helper_seat(self, spec: ModelSpec) -> _Seat:
        if spec not in self._helper_owners:
            # The count tells apart functions that have one name.
            described = spec.model_dump(exclude=RUNNING_SETTINGS)
            owner = f"helper:{digest(described, len(self._helper_owners))}"
            model = open_models([spec])[0]
            self._seats[owner] = _Seat(owner, model, self._store, self._cache)
            self._helper_owners[spec] = owner
            if self._connect:
                model.connect()
        return self._seats[self._helper_owners[spec]]
