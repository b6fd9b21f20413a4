"""What runs in a Ray worker: all of a run's local models, sharing as they would in one process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from assay.core.errors import AssayError
from assay.core.messages import user_turn
from assay.models.base import Model
from assay.models.loading import open_models
from assay.models.requests import Generate, Reply, Request, Score
from assay.models.spec import ModelSpec


@dataclass(frozen=True)
class Facts:
    """What depends on a worker's device and files, and so cannot be known where the run began."""

    fingerprint: str | None
    description: dict[str, Any]
    writing_rounds: tuple[int, int]
    scoring_rounds: tuple[int, int]


class Replica:
    """Errors meant for the user are returned, since Ray would wrap them in a traceback."""

    def __init__(self) -> None:
        self._models: list[Model] = []

    def open(self, specs: Sequence[ModelSpec]) -> list[Facts] | AssayError:
        try:
            self._models = open_models(specs)
            return [
                Facts(
                    model.fingerprint(),
                    model.describe(),
                    model.round_sizes(Generate(user_turn(""))),
                    model.round_sizes(Score("", ())),
                )
                for model in self._models
            ]
        except AssayError as error:
            return type(error)(f"On a Ray worker: {error}")

    def answer(
        self, number: int, requests: Sequence[Request]
    ) -> tuple[dict[int, Reply], list[str]] | AssayError:
        """The replies by position, and the model's warnings."""
        model = self._models[number]
        try:
            replies = {at: reply for batch in model.run(requests) for at, reply in batch.items()}
        except AssayError as error:
            return error
        return replies, model.warnings()
