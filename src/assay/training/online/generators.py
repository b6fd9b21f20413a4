"""Who writes the replies: the learner itself, processes on this machine, or Ray actors."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Protocol

import torch
from safetensors.torch import save

from assay.core.errors import AssayError, RunError
from assay.core.text import printable, shorten
from assay.models.requests import Generate
from assay.training.loop import Trainer
from assay.training.online.objective import Online
from assay.training.online.worker import Batch, Generator, Order, Setup
from assay.training.parts import ADAPTERS
from assay.training.sampling import Sampler

Promise = Callable[[], Batch]
"""Waits for a batch, for no longer than the patience."""


class _Link(Protocol):
    def call(self, message: Setup | Order) -> Any: ...

    def close(self) -> None: ...


class _Process:
    def __init__(self, held: ExitStack) -> None:
        self._log = held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # Not multiprocessing, which would run the user's script again. What a library prints,
        # even as it is imported, must not fall among the answers.
        program = (
            "import os; pipe = os.dup(1); os.dup2(2, 1); "
            f"from {Generator.__module__} import main; main(pipe)"
        )
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        held.callback(self._reap)

    def call(self, message: Setup | Order) -> Any:
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            pickle.dump(message, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            process.kill()
        status = process.wait()
        self._log.seek(0)
        said = printable(shorten(self._log.read().decode(errors="replace").strip()[-600:], 600))
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return RunError(f"A generator {how}. If memory ran out, use fewer. {said}".strip())

    def close(self) -> None:
        self._process.kill()

    def _reap(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


class _Actor:
    def __init__(self, cpus: float, gpus: float) -> None:
        import ray

        self._actor: Any = ray.remote(Generator).options(num_cpus=cpus, num_gpus=gpus).remote()

    def call(self, message: Setup | Order) -> Any:
        import ray

        try:
            return ray.get(self._actor.serve.remote(message))
        except ray.exceptions.RayError as error:
            return RunError(
                f"A generator on Ray died: {shorten(' '.join(str(error).split()), 400)}"
            )

    def close(self) -> None:
        import ray

        ray.kill(self._actor)


class Generators:
    def __init__(self, trainer: Trainer, options: Online) -> None:
        self._trainer, self._options, self._held = trainer, options, ExitStack()
        self._sampler = Sampler(trainer.learner)
        self._links: list[_Link] = []
        self._queues: list[ThreadPoolExecutor] = []
        self._openings: list[Future[Any]] = []
        self._sent = -1
        self._failure: AssayError | None = None

    def close(self) -> None:
        self._held.close()

    def _start(self) -> None:
        options, recipe, learner = self._options, self._trainer.recipe, self._trainer.learner
        device, threads = options.generator_device or recipe.model.device, torch.get_num_threads()
        make: Callable[[], _Link] = partial(_Process, self._held)
        if options.ray:
            import ray

            from assay.models.cluster.session import connected, placement

            self._held.enter_context(connected(None if options.ray is True else str(options.ray)))
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            place = placement(nodes, options.processes, on_gpus=device != "cpu")
            make, threads = partial(_Actor, place.cpus, place.gpus), max(int(place.cpus), 1)
        elif options.lag:
            self._held.callback(torch.set_num_threads, threads)
            threads = max(threads // (options.processes + 1), 1)
            torch.set_num_threads(threads)
        else:
            threads = max(threads // options.processes, 1)
        spec = recipe.model.model_copy(update={"device": device})
        mixing = getattr(options, "sampler", None) == "policy-guided"
        reference = save(dict(learner.anchor or {})) if mixing else None
        setup = Setup(spec, recipe.adapter.build(ADAPTERS), recipe.max_length, reference, threads)
        for _ in range(options.processes):
            link, queue = make(), ThreadPoolExecutor(1)
            # Last in, first out: the generator is ended, which frees the thread that waits on it.
            self._held.callback(queue.shutdown, cancel_futures=True)
            self._held.callback(link.close)
            self._links.append(link)
            self._queues.append(queue)
            self._openings.append(queue.submit(link.call, setup))

    def order(self, version: int, requests: Sequence[Generate], mixes: Sequence[float]) -> Promise:
        """Have replies written with the learner's present weights, which are called `version`."""
        if not self._options.processes:
            began = time.monotonic()
            samples = self._sampler.samples(requests, mixes)
            batch = Batch(version, samples, time.monotonic() - began)
            return lambda: batch
        if not self._links:
            self._start()
        weights = None
        if self._sent != version:
            trained = self._trainer.learner.trainable()
            weights = save({name: each.detach().contiguous() for name, each in trained.items()})
            self._sent = version
        futures, count = [], len(self._links)
        for at, (link, queue) in enumerate(zip(self._links, self._queues, strict=True)):
            span = slice(at * len(requests) // count, (at + 1) * len(requests) // count)
            order = Order(version, weights, list(requests[span]), list(mixes[span]))
            futures.append(queue.submit(link.call, order))
        return partial(self._gather, futures)

    def _gather(self, futures: Sequence[Future[Any]]) -> Batch:
        if self._failure is not None:
            raise self._failure
        found = []
        for future in (*self._openings, *futures):
            try:
                found.append(future.result(self._options.patience))
            except TimeoutError:
                found.append(
                    RunError(
                        f"A generator gave nothing for {self._options.patience:g} seconds. If it "
                        "is only slow, raise the objective's `patience`."
                    )
                )
            if isinstance(found[-1], AssayError):
                self._failure = found[-1]
                raise found[-1]
        parts: list[Batch] = found[len(self._openings) :]
        samples = [each for part in parts for each in part.samples]
        return Batch(min(x.version for x in parts), samples, max(x.seconds for x in parts))
