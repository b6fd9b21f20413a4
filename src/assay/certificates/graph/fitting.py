"""Training the classifier on graphs and their subgraphs, and an explainer that learns."""

import math
import warnings
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from assay.certificates.graph.explainers import build_explainer, learns
from assay.certificates.graph.networks import Classifier, Shape, build_classifier
from assay.certificates.graph.partition import Partition, Subgraph
from assay.certificates.graph.settings import Training
from assay.certificates.graph.voter import Voter
from assay.certificates.graph.voting import Rules, VotingModel
from assay.core.errors import InputError, RunError
from assay.core.functions import blamed
from assay.core.progress import Tell
from assay.data.graph_features import Features
from assay.data.graphs import Graph
from assay.models.local.randomness import own_randomness

_SUBGRAPHS_AN_EPOCH = 3
_EXPLAINER_LESSONS = 200


def fit(
    graphs: Sequence[Graph],
    classes: tuple[str, ...],
    features: Features | None,
    settings: Training,
    device: torch.device,
    tell: Tell,
    *,
    model: object = None,
    explainer: object = "gradient",
) -> tuple[VotingModel, Classifier]:
    """The voting model, and a plain one trained from the same start on whole graphs only."""
    rng = np.random.default_rng([settings.seed, 1])
    partition = Partition.draw(settings.subgraphs, settings.filler, rng)
    rules = Rules(
        partition=partition,
        share=settings.share,
        size=settings.size,
        classes=classes,
        features=features,
    )
    shape = Shape(
        features=graphs[0].nodes.shape[1],
        edge_features=graphs[0].edges.shape[1],
        classes=len(classes),
        whole=(False, False) if model is None else graphs[0].whole,
    )
    labels = np.array([classes.index(str(graph.label)) for graph in graphs])
    with own_randomness(device, settings.seed), torch.enable_grad():
        classifier = build_classifier(model, shape)
        if settings.weights is not None:
            load_weights(classifier.module, read_weights(settings.weights), settings.weights)
        classifier.to(device).eval()
        with torch.no_grad():  # Lazy layers take their shapes.
            classifier(**classifier.inputs(graphs[:2]))
        plain = deepcopy(classifier)
        voter = Voter(classifier, build_explainer(explainer, classifier))
        if not learns(voter.explainer):  # Find its faults before training is paid for.
            voter.importance(next(partition.divide(graphs[0])), 0)
        _train(plain, graphs, labels, None, settings, rng, tell)
        _train(classifier, graphs, labels, partition, settings, rng, tell)
        if learns(voter.explainer):
            _train_explainer(voter, graphs, partition, rng, tell)
    return VotingModel(voter, rules), plain


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Cannot read {path} as safetensors ({error}). Pickles are not read: save weights "
            "with safetensors.torch.save_file(model.state_dict(), path)."
        ) from None


def load_weights(module: torch.nn.Module, weights: dict[str, torch.Tensor], path: Path) -> None:
    with blamed(f"Loading {path} into the model"):
        module.load_state_dict(weights)


def _train(
    classifier: Classifier,
    graphs: Sequence[Graph],
    labels: np.typing.NDArray[np.int64],
    partition: Partition | None,
    settings: Training,
    rng: np.random.Generator,
    tell: Tell,
) -> None:
    """Each epoch shows every graph whole and, given a partition, a few of its subgraphs."""
    weights = [each for each in classifier.parameters() if each.requires_grad]
    if not (settings.epochs and weights):
        return
    optimiser = torch.optim.Adam(weights)
    classifier.train()
    for epoch in range(settings.epochs):
        fall = (1 + math.cos(math.pi * epoch / settings.epochs)) / 2
        optimiser.param_groups[0]["lr"] = settings.learning_rate * fall
        order = rng.permutation(len(graphs))
        for batch in np.array_split(order, math.ceil(len(order) / settings.batch_size)):
            shown: list[Graph | Subgraph] = []
            for at in batch:
                shown.append(graphs[at])
                if partition is not None:
                    drawn = rng.integers(partition.subgraphs, size=_SUBGRAPHS_AN_EPOCH)
                    shown += partition.divide(graphs[at], drawn)
            scores = classifier(**classifier.inputs(shown))
            wanted = torch.tensor(labels[batch].repeat(len(shown) // len(batch)))
            loss = torch.nn.functional.cross_entropy(scores, wanted.to(scores.device))
            if not loss.isfinite():
                raise RunError(
                    "The loss is not finite. Scale large features down, or lower --learning-rate."
                )
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
        tell("plain model" if partition is None else "voting model", epoch + 1, settings.epochs)
    optimiser.zero_grad()
    classifier.eval()


def _train_explainer(
    voter: Voter,
    graphs: Sequence[Graph],
    partition: Partition,
    rng: np.random.Generator,
    tell: Tell,
) -> None:
    algorithm = voter.explainer.algorithm
    for epoch in range(algorithm.epochs):
        for at in rng.permutation(len(graphs))[:_EXPLAINER_LESSONS]:
            (subgraph,) = partition.divide(graphs[at], rng.integers(partition.subgraphs, size=1))
            lesson: Graph | Subgraph = subgraph if len(subgraph.pairs) else graphs[at]
            if len(lesson.pairs):
                inputs = voter.classifier.inputs([lesson])
                with blamed("Training the explainer"), warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")
                    target = voter.classifier(**inputs).argmax(1)
                    algorithm.train(epoch, voter.classifier, **inputs, target=target)
        tell("explainer", epoch + 1, algorithm.epochs)
