"""Labels and explanations of graphs that provably survive changes to their edges."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from assay.certificates.graph.saving import open_voting_model

__all__ = ["open_voting_model"]


def __getattr__(name: str) -> Any:
    """PyTorch is imported only once a model is wanted."""
    if name not in __all__:
        raise AttributeError(name)
    from assay.core.errors import require_extra

    require_extra("graphs", "A voting model", "torch_geometric")
    return getattr(import_module(f"{__name__}.saving"), name)
