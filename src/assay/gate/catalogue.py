"""What can be named: scorers and kinds of model."""

import inspect

from assay.checks.spec import SCORERS
from assay.core.report import Finding, Report
from assay.models.loading import LOADERS


def first_paragraph(part: object) -> str:
    return " ".join((inspect.getdoc(part) or "").partition("\n\n")[0].split())


def catalogue() -> Report:
    """Every scorer with its options, and every kind of model, plug-ins included."""
    findings = []
    for name in SCORERS.names():
        scorer = SCORERS.get(name)
        notes = [
            f"{field.alias or option}{' (required)' if field.is_required() else ''}: "
            + " ".join((field.description or "").split())
            for option, field in scorer.model_fields.items()
        ]
        findings.append(
            Finding(
                name=name, summary=first_paragraph(scorer), notes=notes, details={"kind": "scorer"}
            )
        )
    findings += [
        Finding(name=name, summary=first_paragraph(LOADERS.get(name)), details={"kind": "model"})
        for name in LOADERS.names()
    ]
    return Report(command="list", findings=findings)
