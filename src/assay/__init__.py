"""Tell whether a changed model is worse, with a statistical guarantee."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from assay.checks.spec import CheckSpec
    from assay.core.errors import AssayError, InputError, RunError
    from assay.core.report import Finding, Guarantee, Report
    from assay.gate.catalogue import catalogue
    from assay.gate.commands import audit, profile, report
    from assay.gate.comparing.command import compare
    from assay.gate.watching.command import watch
    from assay.models.spec import ModelSpec

__version__ = "0.1.0"

__all__ = [
    "AssayError",
    "CheckSpec",
    "Finding",
    "Guarantee",
    "InputError",
    "ModelSpec",
    "Report",
    "RunError",
    "audit",
    "catalogue",
    "compare",
    "profile",
    "report",
    "watch",
]

# Names load on first use, so that `assay --help` starts quickly.
_HOMES = {
    "assay.checks.spec": ["CheckSpec"],
    "assay.core.errors": ["AssayError", "InputError", "RunError"],
    "assay.core.report": ["Finding", "Guarantee", "Report"],
    "assay.gate.catalogue": ["catalogue"],
    "assay.gate.commands": ["audit", "profile", "report"],
    "assay.gate.comparing.command": ["compare"],
    "assay.gate.watching.command": ["watch"],
    "assay.models.spec": ["ModelSpec"],
}


def __getattr__(name: str) -> Any:
    if name in ("render", "stats", "testing"):
        return import_module(f"assay.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'assay' has no attribute {name!r}")
