"""Seeds for PyTorch's generators."""

from assay.core.text import digest


def seed_of(*parts: object) -> int:
    """The same on every machine, and unrelated to that of other `parts`."""
    return int(digest(*parts), 16) % 2**63
