"""What runs in a generator's process: its own copy of the model, and orders to write with it."""

import os
import pickle
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import torch
from safetensors.torch import load

from assay.core.errors import AssayError, RunError
from assay.core.text import shorten
from assay.models.requests import Generate
from assay.models.spec import ModelSpec
from assay.training.learner import Learner
from assay.training.parts import Adaptation
from assay.training.sampling import Sample, Sampler


@dataclass(frozen=True)
class Setup:
    model: ModelSpec
    adaptation: Adaptation
    max_length: int
    reference: bytes | None
    """The trained weights as they started, where a sampler needs them."""
    threads: int


@dataclass(frozen=True)
class Order:
    version: int
    weights: bytes | None
    """A copy, so that the learner may go on. `None` where the generator has this version."""
    requests: list[Generate]
    mixes: list[float]


@dataclass(frozen=True)
class Batch:
    version: int
    samples: list[Sample]
    seconds: float


class Generator:
    """Errors are returned, since neither a pipe nor Ray would pass them on as they are."""

    def __init__(self) -> None:
        self._version = -1

    def serve(self, message: Setup | Order) -> Batch | AssayError | None:
        try:
            if isinstance(message, Order):
                return self._write(message)
            self._open(message)
            return None
        except Exception as error:
            cause = error if isinstance(error, AssayError) else f"{type(error).__name__}: {error}"
            return RunError(f"A generator failed. {shorten(str(cause), 600)}")

    def _open(self, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        self._learner = learner = Learner(setup.model, max_length=setup.max_length)
        learner.load_to_train(setup.adaptation)
        learner.module.eval()
        if setup.reference is not None:
            self._take(setup.reference)
            learner.set_reference()
        self._sampler = Sampler(learner)

    def _take(self, weights: bytes) -> None:
        tensors = load(weights)
        for name, parameter in self._learner.trainable().items():
            parameter.data.copy_(tensors[name])

    def _write(self, order: Order) -> Batch:
        began = time.monotonic()
        if order.weights is not None:
            self._take(order.weights)
            self._version = order.version
        samples = self._sampler.samples(order.requests, order.mixes)
        return Batch(self._version, samples, time.monotonic() - began)


def main(pipe: int) -> None:
    """Serve the parent, over pipes that only it holds, until it goes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(pipe, "wb")
    generator = Generator()
    with suppress(EOFError):
        while True:
            pickle.dump(generator.serve(pickle.load(sys.stdin.buffer)), answers)
            answers.flush()
