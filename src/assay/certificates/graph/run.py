"""The steps of `certify graph`, which need PyTorch."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from assay.certificates.graph.findings import (
    Case,
    accuracy_finding,
    explanation_finding,
    label_finding,
)
from assay.certificates.graph.fitting import fit
from assay.certificates.graph.inputs import GraphSource, check_graph, classes_of, gather, hold_out
from assay.certificates.graph.networks import Classifier
from assay.certificates.graph.partition import Subgraph
from assay.certificates.graph.saving import (
    RULES_FILE,
    WEIGHTS_FILE,
    describe,
    open_voting_model,
    save_voting_model,
)
from assay.certificates.graph.settings import Requirement, Training
from assay.certificates.graph.voter import Voter
from assay.certificates.graph.voting import VotingModel
from assay.certificates.graph.witnesses import Decider
from assay.core.errors import InputError
from assay.core.files import write_text
from assay.core.progress import Tell
from assay.core.report import Finding, Report
from assay.core.text import counted
from assay.core.verdict import overall
from assay.data.graph_files import GraphReading
from assay.data.graphs import Graph
from assay.models.local.hardware import choose_device
from assay.render.output import claimed, delivered

CERTIFICATES_FILE = "certificates.jsonl"

_MANY_GRAPHS = 10


def run(
    data: GraphSource,
    reading: GraphReading,
    model: object,
    explainer: object,
    training: Training,
    required: Requirement,
    *,
    load: Path | None,
    device: str,
    folder: Path | None,
    tell: Tell,
) -> Report:
    voting = None if load is None else open_voting_model(load, model, explainer, device=device)
    size = training.size if voting is None else voting.rules.size
    keep = (size + 1) // 2 if required.keep is None else required.keep
    if keep > size:
        raise InputError(f"--keep is {keep}, and an explanation has {size} edges. Lower it.")
    graphs = gather(data, reading, None if voting is None else voting.rules.features)
    held, plain, first = graphs.graphs, None, graphs.graphs[0]
    widths = first.nodes.shape[1], first.edges.shape[1]
    if voting is not None:
        widths = voting.voter.classifier.shape.features, voting.voter.classifier.shape.edge_features
    for graph in held:
        check_graph(graph, *widths)
    claimed(folder, RULES_FILE, WEIGHTS_FILE, CERTIFICATES_FILE)
    if voting is None:
        classes, explainer = classes_of(graphs), "gradient" if explainer is None else explainer
        taught, held = hold_out(held, training.held_out, np.random.default_rng(training.seed))
        voting, plain = fit(
            taught,
            classes,
            graphs.features,
            training,
            choose_device(device),
            tell,
            model=model,
            explainer=explainer,
        )
        if folder is not None:
            save_voting_model(folder, voting, model, explainer)
    cases = []
    for graph in held:
        cases.append(examine(voting, plain, graph, required.changes, keep))
        tell("certificates", len(cases), len(held))
    findings = [
        label_finding(cases, voting.rules, required.changes),
        explanation_finding(cases, voting.rules, required.changes, keep or (size + 1) // 2),
    ]
    warnings = list(graphs.notes)
    if findings[0].details["same without edges"] == len(cases) >= _MANY_GRAPHS:
        warnings.append(
            "No label changes when every edge is deleted: the vote rests on the nodes, which is "
            "why the labels' certificates are large. Edges weigh more with fewer --subgraphs."
        )
    if all(graph.label in voting.rules.classes for graph in held):
        findings.append(accuracy_finding(cases))
        if float(findings[2].details["voting"]) <= float(findings[2].details["commonest"]) < 1:
            warnings.append(
                "The voting model does no better than always giving one label, so its "
                "certificates are of little use. Try more --epochs or fewer --subgraphs."
            )
    elif any(graph.label is not None for graph in held):
        warnings.append("Some labels are missing or new to the model, so no accuracy is given.")
    report = Report(
        command="certify graph",
        verdict=None if required.changes is None else overall(each.verdict for each in findings),
        summary=_summary(findings, required.changes, saved=bool(folder or load)),
        findings=findings,
        warnings=warnings,
        models={
            "voting": {
                "name": "the default network" if model is None else describe(model),
                "explainer": type(voting.voter.explainer.algorithm).__name__,
                "device": str(choose_device(device)),
            }
        },
        settings={
            **({"load": str(load)} if load else training.model_dump(mode="json")),
            "changes": required.changes,
            "keep": keep,
        },
    )
    if folder is not None:
        lines = (json.dumps(case.row()) + "\n" for case in cases)
        write_text(folder / CERTIFICATES_FILE, "".join(lines))
    return delivered(report, folder)


def examine(
    voting: VotingModel, plain: Classifier | None, graph: Graph, changes: int | None, keep: int
) -> Case:
    ballots, answers, plain_label = voting.checked_ballots(graph), {}, None
    if changes is not None:
        decider = Decider(voting, graph, ballots, changes)
        answers["label"] = decider.label()
        if keep:
            answers["explanation"] = decider.explanation(keep)
    if plain is not None:
        scores = Voter(plain, None).scores(Subgraph(graph.nodes, graph.pairs, graph.edges))
        plain_label = voting.rules.classes[scores.argmax()]
    edgeless = voting.predict(replace(graph, pairs=graph.pairs[:0], edges=graph.edges[:0]))
    return Case(graph, voting.count(graph, ballots), edgeless, plain_label, answers)


def _summary(findings: list[Finding], changes: int | None, *, saved: bool) -> str:
    label, explanation = findings[:2]
    if changes is None:
        said = (
            f"On {counted(label.items or 0, 'graph')}, the voting model's label is proved to "
            f"survive {label.value:.1f} changed edges on average, and its explanation "
            f"{explanation.value:.1f}."
        )
    else:
        parts = [
            f"the {each.name} is proved to hold in {each.details['proved']} and shown to break in "
            f"{each.details['refuted']}"
            for each in (label, explanation)
            if each.verdict
        ]
        said = (
            f"With up to {counted(changes, 'changed edge')} in each of "
            f"{counted(label.items or 0, 'graph')}, {'; '.join(parts)}."
        )
    return said if saved else f"{said} The model was not saved; pass --out to keep it."
