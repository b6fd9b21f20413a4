"""The numbers that a run is given."""

from pydantic import Field

from assay.core.options import Options


class Limits(Options):
    confidence: float = Field(ge=0, le=0.9999)
    timeout: float = Field(gt=0)
    resolution: float = Field(ge=1, le=1e12)
    rounds: int | None = Field(ge=1)
    classes: int | None = Field(ge=2)
