"""A model that stands in front of another."""

from typing import Generic, TypeVar

from assay.models.base import Model
from assay.models.requests import Request

Wrapped = TypeVar("Wrapped", bound=Model)


class Wrapper(Model, Generic[Wrapped]):
    """It has the tokens and limits of its `base`."""

    base: Wrapped

    def close(self) -> None:
        self.base.close()

    def round_sizes(self, request: Request) -> tuple[int, int]:
        return self.base.round_sizes(request)

    def takes_system(self) -> bool:
        return self.base.takes_system()

    def vocabulary(self) -> str | None:
        return self.base.vocabulary()

    def tokens(self) -> dict[int, str]:
        return self.base.tokens()

    def count_tokens(self, request: Request) -> int:
        return self.base.count_tokens(request)

    def overflow(self, request: Request) -> str | None:
        return self.base.overflow(request)

    def warnings(self) -> list[str]:
        return self.base.warnings()
