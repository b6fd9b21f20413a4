"""A voting model as a folder: its rules as JSON, and its weights as safetensors."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import save_file

from assay.certificates.graph.explainers import BUILT_IN, build_explainer, learns
from assay.certificates.graph.fitting import load_weights, read_weights
from assay.certificates.graph.networks import Shape, build_classifier
from assay.certificates.graph.partition import Subgraph, all_pairs
from assay.certificates.graph.voter import Voter
from assay.certificates.graph.voting import Rules, VotingModel
from assay.core.errors import InputError
from assay.core.files import user_path, write_text, writing
from assay.core.functions import function_name
from assay.core.options import Options
from assay.models.local.hardware import choose_device
from assay.models.local.randomness import own_randomness
from assay.models.manifests import stored_manifest

FORMAT = 1
RULES_FILE, WEIGHTS_FILE = "voting-model.json", "voting-model.safetensors"


class _Stored(Options):
    format: int
    rules: Rules
    shape: Shape
    model: str | None
    """What the user called the architecture; `None` for the default. It is never run."""
    explainer: str
    landmark: list[float]
    """The voter's answers on a made-up graph, by which other code is told from the same."""


def describe(given: object) -> str:
    return given if isinstance(given, str) else function_name(given)


def save_voting_model(folder: Path, voting: VotingModel, model: object, explainer: object) -> None:
    weights = {
        f"{part}.{name}": tensor.detach().cpu().clone().contiguous()
        for part, module in _parts(voting.voter).items()
        for name, tensor in module.state_dict().items()
    }
    with writing(folder):
        save_file(weights, folder / WEIGHTS_FILE)
    stored = _Stored(
        format=FORMAT,
        rules=voting.rules,
        shape=voting.voter.classifier.shape,
        model=None if model is None else describe(model),
        explainer=describe(explainer) if isinstance(explainer, str) else f"{describe(explainer)}()",
        landmark=_landmark(voting.voter),
    )
    write_text(folder / RULES_FILE, stored.model_dump_json(indent=2) + "\n")


def open_voting_model(
    folder: str | Path, model: object = None, explainer: object = None, *, device: str = "auto"
) -> VotingModel:
    """Open what `certify_graph` saved. Its `predict` and `certify` take one `Data` each.

    A folder holds no code. Give the `model` and the `explainer` again unless they were built in;
    ones that answer differently from those that were saved are refused.
    """
    folder = user_path(folder)
    stored = _read(folder / RULES_FILE)
    if model is None and stored.model is not None:
        raise InputError(f"{folder} holds weights for {stored.model}. Name it again with --model.")
    if explainer is None and stored.explainer not in BUILT_IN:
        raise InputError(f"{folder} needs {stored.explainer}. Name it again with --explainer.")
    place = choose_device(device)
    with own_randomness(place):
        classifier = build_classifier(model, stored.shape).to(place)
        chosen = stored.explainer if explainer is None else explainer
        voter = Voter(classifier, build_explainer(chosen, classifier))
    weights = read_weights(folder / WEIGHTS_FILE)
    for part, module in _parts(voter).items():
        own = {
            name.partition(".")[2]: tensor
            for name, tensor in weights.items()
            if name.startswith(f"{part}.")
        }
        load_weights(module, own, folder / WEIGHTS_FILE)
    if learns(voter.explainer):  # It refuses to explain until it has counted its epochs.
        voter.explainer.algorithm._curr_epoch = voter.explainer.algorithm.epochs
    found = _landmark(voter)
    if len(found) != len(stored.landmark) or not np.allclose(found, stored.landmark, 1e-3, 1e-4):
        raise InputError(
            f"This model and explainer answer differently from those saved in {folder}. Give the "
            "same code and, for an explainer that draws random numbers, the same kind of device."
        )
    return VotingModel(voter, stored.rules)


def _read(path: Path) -> _Stored:
    content = stored_manifest(
        path, FORMAT, "`assay certify graph`", "If it was cut short, copy it again."
    )
    stored = _Stored.parse(content, str(path))
    if stored.shape.classes != len(stored.rules.classes):
        raise InputError(f"{path} disagrees with itself on the classes. Copy it again.")
    return stored


def _parts(voter: Voter) -> dict[str, Any]:
    explainer = {"explainer": voter.explainer.algorithm} if learns(voter.explainer) else {}
    return {"classifier": voter.classifier.module, **explainer}


def _landmark(voter: Voter) -> list[float]:
    shape, pairs = voter.classifier.shape, all_pairs(5)[[1, 3, 4, 8, 13]]

    def made_up(rows: int, width: int) -> Any:
        return (np.arange(rows * width).reshape(rows, width) * 0.618 % 1).astype(np.float32)

    graph = Subgraph(made_up(5, shape.features), pairs, made_up(5, shape.edge_features))
    return [*voter.scores(graph).tolist(), *voter.importance(graph, 0).tolist()]
