"""The models of a run, behind its store and the cache."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, partial

from assay.core.errors import InputError
from assay.core.messages import fold_system, images_in, with_system
from assay.core.text import digest
from assay.gate.config import RUNNING_SETTINGS
from assay.gate.seat import Seat
from assay.gate.store import RunStore
from assay.models.base import Model
from assay.models.cache import Cache
from assay.models.loading import Loader, open_models
from assay.models.requests import Generate, Reply, Request, Score, in_full, turns_of, with_turns
from assay.models.spec import ModelSpec
from assay.models.threads import Workers


class RunPanel:
    """Implements `Panel`, and sees that all models under test are asked in the same way."""

    def __init__(
        self,
        specs: Mapping[str, ModelSpec],
        store: RunStore,
        *,
        cache: bool,
        connect: bool,
        opener: Loader = open_models,
    ) -> None:
        self._specs = specs
        self._store = store
        self._connect = connect
        self._cache = Cache() if cache else None
        self.models = dict(zip(specs, opener(list(specs.values())), strict=True))
        self._seats = {
            role: Seat(role, model, store, self._cache) for role, model in self.models.items()
        }
        self._helper_owners: dict[ModelSpec, str] = {}
        self._adjustments: dict[str, None] = {}
        # The candidate is likelier to be broken, so it goes first.
        self._order = list(reversed(self.models))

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
        if not all(model.can("stop-early") for model in self.models.values()):
            request = in_full(request)
        if not (turns := turns_of(request)):
            return request
        _require_sight(self.models[role], request)
        if isinstance(request, Score) and self._without_chat_scoring:
            if images_in(turns):
                raise InputError(
                    f"{self._without_chat_scoring[0]} gives likelihoods of plain text only, which "
                    "cannot hold an image. Pick a scorer or method that reads written replies."
                )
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
        return self.ask_each(dict.fromkeys(self.models, requests))

    def ask_each(self, requests: Mapping[str, Sequence[Request]]) -> dict[str, list[Reply]]:
        own = {role: [self.adapted(role, each) for each in requests[role]] for role in self.models}

        def answer(role: str) -> list[Reply]:
            return self._seats[role].ask(own[role])

        remote = [role for role, model in self.models.items() if model.concurrency]
        waiting = Workers(len(remote)).as_they_finish(answer, remote)
        answers = {role: answer(role) for role in self._order if role not in remote}
        if any(model.takes_turns() for model in self.models.values()):
            self._order.reverse()  # Whichever is in memory now goes first next time.
        for finished in waiting:
            answers |= {remote[at]: replies for at, replies in finished.items()}
        return {role: answers[role] for role in self.models}

    def send_ahead(self, requests: Iterable[Request]) -> None:
        """Let the remote models start on these, so that they don't idle between rounds."""
        remote = [role for role, model in self.models.items() if model.concurrency]
        listed = list(requests) if remote else []
        for role in remote:
            self._seats[role].send_ahead([self.adapted(role, each) for each in listed])

    def round_sizes(self, request: Request) -> tuple[int, int]:
        least, most = zip(
            *(each.round_sizes(request) for each in self.models.values()), strict=True
        )
        return max(least), max(most)

    @property
    def tokens_spent(self) -> int:
        """Read and written since it opened, helpers included. Stored replies cost none."""
        return sum(seat.tokens_spent for seat in self._seats.values())

    def most_tokens(self, request: Request) -> int:
        """What a request could cost, over the models under test."""
        written = request.max_tokens if isinstance(request, Generate) else 0
        return sum(
            model.count_tokens(self.adapted(role, request)) + written
            for role, model in self.models.items()
        )

    def helper(self, spec: ModelSpec) -> Model:
        return self._helper_seat(spec).model

    def consult(self, spec: ModelSpec, requests: Sequence[Request]) -> list[Reply]:
        add_system = partial(with_system, system=spec.system)
        for request in requests:
            _require_sight(self.helper(spec), request)
        return self._helper_seat(spec).ask([with_turns(each, add_system) for each in requests])

    def _helper_seat(self, spec: ModelSpec) -> Seat:
        if spec not in self._helper_owners:
            # The count tells apart functions that have one name.
            described = spec.model_dump(exclude=RUNNING_SETTINGS)
            owner = f"helper:{digest(described, len(self._helper_owners))}"
            model = open_models([spec])[0]
            self._seats[owner] = Seat(owner, model, self._store, self._cache)
            self._helper_owners[spec] = owner
            if self._connect:
                model.connect()
        return self._seats[self._helper_owners[spec]]


@contextmanager
def passing_panel(
    specs: Mapping[str, ModelSpec], *, cache: bool, connect: bool = True
) -> Iterator[RunPanel]:
    """Models asked as an audit would ask them, by a command that stores no run.

    With no `specs`, it serves for `consult` alone.
    """
    with (
        closing(RunStore.create(None, {}, {})) as store,
        closing(RunPanel(specs, store, cache=cache, connect=connect)) as panel,
    ):
        yield panel


def _require_sight(model: Model, request: Request) -> None:
    if images_in(turns_of(request)) and not model.can("see"):
        raise InputError(
            f"{model.name} cannot see images. Use a vision-language model, or a function whose "
            "first parameter is `messages`. To leave the images out, pass --column image="
        )
