"""The user's PyTorch Geometric explainer, and the default one."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.explain import Explainer, Explanation, GNNExplainer, PGExplainer
from torch_geometric.explain.algorithm import ExplainerAlgorithm
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from assay.certificates.graph.networks import Classifier
from assay.core.errors import InputError, suggest
from assay.core.functions import blamed, load_function


class GradientExplainer(ExplainerAlgorithm):  # type: ignore[misc]
    """An edge matters as much as the class's log-odds rise with the strength of its messages."""

    def forward(
        self, model: nn.Module, x: Tensor, edge_index: Tensor, *, target: Tensor, **inputs: Any
    ) -> Any:
        inputs.pop("index", None)
        mask = next(model.parameters(), x.float()).new_ones(edge_index.shape[1]).requires_grad_()
        set_masks(model, mask, edge_index, apply_sigmoid=False)
        try:
            scores = model(x, edge_index, **inputs)[0]
        finally:
            clear_masks(model)
        own = torch.arange(len(scores), device=x.device) == target
        odds = scores[own].sum() - scores[~own].logsumexp(0)
        slope = (
            torch.autograd.grad(odds, mask, allow_unused=True)[0] if odds.requires_grad else None
        )
        if slope is None:
            raise InputError(
                "The classifier passes no messages that an explainer could weigh. Build it from "
                "PyTorch Geometric's MessagePassing layers, or give an explainer that suits it."
            )
        return Explanation(edge_mask=slope)

    def supports(self) -> bool:
        return True


BUILT_IN = {
    "gradient": GradientExplainer,
    "pg": lambda: PGExplainer(epochs=5),
    "gnn": lambda: GNNExplainer(epochs=30),
}


def build_explainer(explainer: object, classifier: Classifier) -> Any:
    """An `Explainer` of `classifier`, with a copy of the algorithm that was named or given."""
    if isinstance(explainer, str):
        if ":" not in explainer and explainer not in BUILT_IN:
            raise InputError(
                f"There is no explainer {explainer!r}. {suggest(explainer, BUILT_IN)} "
                "Your own is FILE.py:NAME."
            )
        explainer = BUILT_IN.get(explainer) or load_function(explainer)
    with blamed("The explainer"):
        if callable(explainer) and not isinstance(explainer, (Explainer, ExplainerAlgorithm)):
            explainer = explainer()
        algorithm = getattr(explainer, "algorithm", explainer)
        if not isinstance(algorithm, ExplainerAlgorithm):
            raise InputError(
                f"The explainer is a {type(algorithm).__name__}. Give an Explainer of PyTorch "
                "Geometric or its algorithm, such as GNNExplainer()."
            )
        return Explainer(
            classifier,
            deepcopy(algorithm).to(next(classifier.parameters(), torch.zeros(1)).device),
            explanation_type="phenomenon",
            model_config={
                "mode": "multiclass_classification",
                "task_level": "graph",
                "return_type": "raw",
            },
            edge_mask_type="object",
        )


def learns(explainer: Any) -> bool:
    """Whether the algorithm has weights that are trained once, for all graphs."""
    return isinstance(explainer.algorithm, PGExplainer)
