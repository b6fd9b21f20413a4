"""Ray workers that take whatever work is next, and are replaced when they die."""

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from queue import Empty, SimpleQueue
from typing import Any

import ray

from assay.core.errors import AssayError, InputError, RunError
from assay.core.text import counted, shorten
from assay.models.cluster.replica import Facts, Replica
from assay.models.cluster.session import connected, placement
from assay.models.requests import Reply, Request
from assay.models.spec import ModelSpec
from assay.models.threads import Workers

_TRIES = 3
_PATIENCE_SECONDS = 1800
_log = logging.getLogger(__name__)


class _Died(Exception):
    pass


class Pool:
    def __init__(self, specs: Sequence[ModelSpec], address: str | None, count: int | None) -> None:
        self._specs = specs
        self._idle: SimpleQueue[Any] = SimpleQueue()
        self._actors: list[Any] = []
        self._change = threading.Condition()
        self._calls = 0
        self._closed = False
        self._facts: list[Facts] | None = None
        self._closing = ExitStack()
        try:
            self._closing.enter_context(connected(address))
            self._closing.callback(self._end_workers)
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            self._place = placement(nodes, count, on_gpus=any(s.device != "cpu" for s in specs))
            self.count = self._place.count
            self.threads = Workers(self.count)
            _log.info("Starting %s.", counted(self.count, "Ray worker"))
            for _ in range(self.count):
                self._replace()
            self._idle.put(self._take())
        except BaseException:
            self.close()
            raise

    def facts(self, number: int) -> Facts:
        assert self._facts is not None
        return self._facts[number]

    def answer(
        self, number: int, requests: Sequence[Request]
    ) -> tuple[dict[int, Reply], list[str]]:
        """A call's replies come back whole or not at all, so asking again doubles none."""
        for _ in range(_TRIES):
            actor = self._take()
            try:
                replies, warnings = self._call(actor, "answer", number, requests)
            except _Died as death:
                _log.info("A Ray worker died. Its work goes to another.")
                self._replace()
                reason = str(death)
            except AssayError:
                self._idle.put(actor)
                raise
            else:
                self._idle.put(actor)
                return replies, warnings
        raise RunError(
            f"{_TRIES} Ray workers died on the same requests ({reason}). If they ran out of "
            "memory, resume with a lower --replicas or --memory."
        )

    def close(self) -> None:
        self._closing.close()

    def _take(self) -> Any:
        try:
            actor = self._idle.get(timeout=_PATIENCE_SECONDS)
        except Empty:
            raise RunError(
                f"No Ray worker was ready in {_PATIENCE_SECONDS // 60} minutes. See `ray status` "
                "for what the cluster lacks, then resume."
            ) from None
        if isinstance(actor, Exception):
            self._idle.put(actor)
            raise actor
        return actor

    def _replace(self) -> None:
        """A worker that finds no room in the cluster just waits, while the others go on."""

        def start() -> None:
            try:
                self._idle.put(self._started())
            except Exception as error:
                self._idle.put(error)

        threading.Thread(target=start, daemon=True).start()

    def _started(self) -> Any:
        share = {"num_cpus": self._place.cpus, "num_gpus": self._place.gpus}
        for _ in range(_TRIES):
            with self._change:
                self._refuse_if_closed()
                actor = ray.remote(Replica).options(**share).remote()
                self._actors.append(actor)
            try:
                facts: list[Facts] = self._call(actor, "open", self._specs)
            except _Died as death:
                reason = str(death)
                continue
            with self._change:
                first = self._facts = self._facts or facts
            if [each.fingerprint for each in facts] != [each.fingerprint for each in first]:
                raise InputError(
                    "The Ray workers differ in their model files, libraries or precision. "
                    "Install the same on every node, and pass --precision."
                )
            return actor
        raise RunError(
            f"A Ray worker cannot start ({reason}). Install assay with its local extra on every "
            "node."
        )

    def _call(self, actor: Any, method: str, *arguments: object) -> Any:
        with self._change:
            self._refuse_if_closed()
            self._calls += 1
        try:
            result = ray.get(getattr(actor, method).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            raise RunError(f"A Ray worker broke: {shorten(repr(error.cause), 400)}") from error
        except ray.exceptions.RayError as error:
            self._refuse_if_closed()
            ray.kill(actor)  # It may only have been out of reach.
            raise _Died(shorten(" ".join(str(error).split()), 300)) from error
        finally:
            with self._change:
                self._calls -= 1
                self._change.notify_all()
        if isinstance(result, AssayError):
            raise result
        return result

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise RunError("The Ray workers were stopped.")

    def _end_workers(self) -> None:
        with self._change:
            self._closed = True
            self._idle.put(RunError("The Ray workers were stopped."))
            for actor in self._actors:
                ray.kill(actor)
            # Ray ends the whole process if it is shut down under a waiting thread.
            self._change.wait_for(lambda: not self._calls, timeout=30)
