"""One model in a run. It is asked only what neither the run nor the cache has."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from assay.core.errors import InputError, RunError
from assay.gate.store import RunStore
from assay.models.base import Model
from assay.models.cache import Cache
from assay.models.requests import Reply, Request, in_full, request_key

_ERRORS_BEFORE_GIVING_UP = 16


class Seat:
    def __init__(self, owner: str, model: Model, store: RunStore, cache: Cache | None) -> None:
        self.model = model
        self.tokens_spent = 0
        self._owner = owner
        self._store = store
        self._cache = cache
        self._errors_in_a_row = 0
        self._change = threading.Condition()
        self._sent: dict[str, Reply | BaseException | None] = {}
        """What was sent ahead and not yet asked for; `None` until its outcome is in."""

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
        known = self._known(self._not_sent(wanted))
        missing = {key: request for key, request in wanted.items() if key not in known}
        if self.model.concurrency:
            self._send(self._not_sent(missing))
            known |= self._receive(list(missing))
        elif missing:
            for batch in self.model.run(list(missing.values())):
                known |= self._keep(missing, batch)
        # Errors are stored only here, so that none arrives after they have been forgotten.
        errors = {key: known[key] for key in missing if known[key].error}
        if errors:
            self._store.add_replies(self._owner, errors)
        self._stop_if_nothing_works([known[key] for key in wanted])
        return [known[key] for key in keys]

    def send_ahead(self, requests: Sequence[Request]) -> None:
        """Have a remote model start on what will be asked soon."""
        wanted = self._not_sent({request_key(request): request for request in requests})
        known = self._known(wanted)
        self._send({key: request for key, request in wanted.items() if key not in known})

    def _not_sent(self, requests: Mapping[str, Request]) -> dict[str, Request]:
        return {key: request for key, request in requests.items() if key not in self._sent}

    def _known(self, wanted: Mapping[str, Request]) -> dict[str, Reply]:
        """Whole replies serve any request. A shortened one has only its own request's key."""
        fingerprint = self._fingerprint
        whole = {key: _whole_key(key, request) for key, request in wanted.items()}
        found = self._store.replies(self._owner, {*whole, *whole.values()})
        absent = {each for pair in whole.items() if found.keys().isdisjoint(pair) for each in pair}
        if self._cache and fingerprint and (cached := self._cache.replies(fingerprint, absent)):
            self._store.add_replies(self._owner, cached)
            found |= cached
        replies = {key: found.get(key) or found.get(other) for key, other in whole.items()}
        return {key: reply for key, reply in replies.items() if reply is not None}

    def _keep(self, asked: Mapping[str, Request], batch: Mapping[int, Reply]) -> dict[str, Reply]:
        keys = list(asked)
        fresh = {keys[position]: reply for position, reply in batch.items()}
        good = {
            key if reply.finish == "settled" else _whole_key(key, asked[key]): reply
            for key, reply in fresh.items()
            if not reply.error
        }
        self._store.add_replies(self._owner, good)
        if self._cache and self._fingerprint:
            self._cache.keep(self._fingerprint, good)
        spent = sum(
            (reply.prompt_tokens or self.model.count_tokens(asked[key]))
            + (reply.reply_tokens or len(reply.text) // 4)
            for key, reply in fresh.items()
        )
        with self._change:
            self.tokens_spent += spent
        return fresh

    def _send(self, requests: dict[str, Request]) -> None:
        if requests:
            batches = self.model.run(list(requests.values()))
            self._sent |= dict.fromkeys(requests)
            threading.Thread(target=self._listen, args=(requests, batches), daemon=True).start()

    def _listen(self, asked: dict[str, Request], batches: Iterator[dict[int, Reply]]) -> None:
        left = set(asked)
        failure: BaseException = RunError(f"{self.model.name} left a request unanswered.")
        try:
            for batch in batches:
                fresh = self._keep(asked, batch)
                left -= fresh.keys()
                self._announce(fresh)
        except BaseException as error:
            failure = error
        self._announce(dict.fromkeys(left, failure))

    def _announce(self, outcomes: Mapping[str, Reply | BaseException]) -> None:
        with self._change:
            self._sent.update(outcomes)
            self._change.notify_all()

    def _receive(self, keys: list[str]) -> dict[str, Reply]:
        replies = {}
        with self._change:
            for key in keys:
                while (outcome := self._sent[key]) is None:
                    self._change.wait()
                if isinstance(outcome, BaseException):
                    # What is in flight has been paid for, so it is stored first.
                    self._change.wait_for(lambda: None not in list(self._sent.values()))
                    self._sent.clear()
                    raise outcome
                replies[key] = outcome
                del self._sent[key]
        return replies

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


def _whole_key(key: str, request: Request) -> str:
    whole = in_full(request)
    return key if whole == request else request_key(whole)
