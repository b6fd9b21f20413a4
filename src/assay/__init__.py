"""Tell whether a changed model is worse, with a statistical guarantee."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from assay.certificates.distribution.command import certify_distribution
    from assay.certificates.domain.command import certify_domain
    from assay.certificates.graph.command import certify_graph
    from assay.certificates.trees.command import certify_trees
    from assay.checks.spec import CheckSpec
    from assay.core.errors import AssayError, InputError, RunError
    from assay.core.report import Finding, Guarantee, Report
    from assay.explanations.command import explain_data, explain_drift, explain_layers
    from assay.explanations.features.command import explain_features
    from assay.explanations.gap.command import explain_gap
    from assay.explanations.heads.command import explain_heads
    from assay.explanations.relations.command import explain_relations
    from assay.explanations.scale.command import explain_scale
    from assay.gate.commands import audit, profile, report
    from assay.gate.comparing.command import compare
    from assay.gate.lessons import training_data
    from assay.gate.watching.command import watch
    from assay.judges.calibrating.command import judge_calibrate
    from assay.judges.explaining.command import judge_explain
    from assay.judges.fitting.command import judge_fit
    from assay.judges.ranking.command import judge_rank
    from assay.judges.stressing.command import judge_stress
    from assay.listing import catalogue
    from assay.models.spec import ModelSpec
    from assay.privacy.budget.command import privacy_budget
    from assay.privacy.canaries.command import privacy_canaries
    from assay.privacy.counts.command import privacy_counts
    from assay.privacy.membership.command import privacy_membership
    from assay.privacy.usage.command import privacy_usage
    from assay.repairs.classifier.command import forget
    from assay.repairs.command import repair
    from assay.scans.inputs.command import scan_inputs
    from assay.scans.margin.command import scan_margin
    from assay.scans.phrases.command import scan_phrases
    from assay.scans.purifier.command import scan_purifier
    from assay.scans.trigger.command import scan_trigger
    from assay.scans.watermark.command import scan_watermark
    from assay.training.classifiers.commands import (
        train_on_poisoned_graph,
        train_on_poisoned_images,
        train_purifier,
        train_robust,
    )
    from assay.training.command import train
    from assay.training.contrastive.command import train_contrastive
    from assay.training.recipe import Recipe

__version__ = "0.1.0"

__all__ = [
    "AssayError",
    "CheckSpec",
    "Finding",
    "Guarantee",
    "InputError",
    "ModelSpec",
    "Recipe",
    "Report",
    "RunError",
    "audit",
    "catalogue",
    "certify_distribution",
    "certify_domain",
    "certify_graph",
    "certify_trees",
    "compare",
    "explain_data",
    "explain_drift",
    "explain_features",
    "explain_gap",
    "explain_heads",
    "explain_layers",
    "explain_relations",
    "explain_scale",
    "forget",
    "judge_calibrate",
    "judge_explain",
    "judge_fit",
    "judge_rank",
    "judge_stress",
    "privacy_budget",
    "privacy_canaries",
    "privacy_counts",
    "privacy_membership",
    "privacy_usage",
    "profile",
    "repair",
    "report",
    "scan_inputs",
    "scan_margin",
    "scan_phrases",
    "scan_purifier",
    "scan_trigger",
    "scan_watermark",
    "train",
    "train_contrastive",
    "train_on_poisoned_graph",
    "train_on_poisoned_images",
    "train_purifier",
    "train_robust",
    "training_data",
    "watch",
]

# Names load on first use, so that `assay --help` starts quickly.
_HOMES = {
    "assay.checks.spec": ["CheckSpec"],
    "assay.core.errors": ["AssayError", "InputError", "RunError"],
    "assay.core.report": ["Finding", "Guarantee", "Report"],
    "assay.explanations.command": ["explain_data", "explain_drift", "explain_layers"],
    "assay.explanations.heads.command": ["explain_heads"],
    "assay.explanations.features.command": ["explain_features"],
    "assay.explanations.scale.command": ["explain_scale"],
    "assay.explanations.relations.command": ["explain_relations"],
    "assay.explanations.gap.command": ["explain_gap"],
    "assay.scans.watermark.command": ["scan_watermark"],
    "assay.scans.inputs.command": ["scan_inputs"],
    "assay.scans.phrases.command": ["scan_phrases"],
    "assay.gate.commands": ["audit", "profile", "report"],
    "assay.gate.comparing.command": ["compare"],
    "assay.gate.lessons": ["training_data"],
    "assay.gate.watching.command": ["watch"],
    "assay.judges.calibrating.command": ["judge_calibrate"],
    "assay.judges.explaining.command": ["judge_explain"],
    "assay.judges.fitting.command": ["judge_fit"],
    "assay.judges.ranking.command": ["judge_rank"],
    "assay.judges.stressing.command": ["judge_stress"],
    "assay.certificates.trees.command": ["certify_trees"],
    "assay.certificates.graph.command": ["certify_graph"],
    "assay.certificates.domain.command": ["certify_domain"],
    "assay.certificates.distribution.command": ["certify_distribution"],
    "assay.privacy.usage.command": ["privacy_usage"],
    "assay.privacy.membership.command": ["privacy_membership"],
    "assay.privacy.budget.command": ["privacy_budget"],
    "assay.privacy.canaries.command": ["privacy_canaries"],
    "assay.privacy.counts.command": ["privacy_counts"],
    "assay.listing": ["catalogue"],
    "assay.models.spec": ["ModelSpec"],
    "assay.repairs.classifier.command": ["forget"],
    "assay.repairs.command": ["repair"],
    "assay.scans.trigger.command": ["scan_trigger"],
    "assay.scans.margin.command": ["scan_margin"],
    "assay.scans.purifier.command": ["scan_purifier"],
    "assay.training.classifiers.commands": [
        "train_on_poisoned_graph",
        "train_on_poisoned_images",
        "train_purifier",
        "train_robust",
    ],
    "assay.training.command": ["train"],
    "assay.training.contrastive.command": ["train_contrastive"],
    "assay.training.recipe": ["Recipe"],
}


def __getattr__(name: str) -> Any:
    if name in ("checks", "models", "render", "stats", "testing"):
        return import_module(f"assay.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'assay' has no attribute {name!r}")
