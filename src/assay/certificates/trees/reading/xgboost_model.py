"""XGBoost's saved models. A value goes left when, as a float32, it is below the threshold."""

import json
import math
from collections.abc import Iterable
from importlib.util import find_spec
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.special import expit, logit, softmax

from assay.certificates.trees.blanks import with_missing_value
from assay.certificates.trees.ensemble import (
    Ensemble,
    Label,
    Predictor,
    Split,
    Tree,
    category_edges,
    check_size,
    checked_labels,
    float32_edges,
    one_class,
    rounds_used,
)
from assay.core.errors import InputError
from assay.stats.arguments import Floats

_LOGISTIC = ("binary:logistic", "reg:logistic")
_OBJECTIVES = (*_LOGISTIC, "binary:logitraw", "multi:softprob", "multi:softmax")
_FEATURE_TYPES = {"int", "float", "i", "q", "c"}
_CATEGORY_CODES = 2**24


def from_xgboost(model: Any, rounds: int | None) -> Ensemble:
    """A `Booster` or an `XGBClassifier`, with the rounds that its own `predict` would use."""
    wrapped = hasattr(model, "get_booster")
    booster = model.get_booster() if wrapped else model
    content = bytes(booster.save_raw("json"))
    rounds = rounds if wrapped else rounds or booster.num_boosted_rounds()
    ensemble = read_xgboost(json.loads(content), content, rounds)
    # NaN is also what a model says that was trained on a sparse matrix.
    if wrapped and not math.isnan(model.missing):
        return with_missing_value(ensemble, model.missing)
    return ensemble


def read_xgboost(saved: dict[str, Any], content: bytes, rounds: int | None) -> Ensemble:
    """`saved` is `content`, parsed."""
    learner = saved["learner"]
    sizes, booster = learner["learner_model_param"], learner["gradient_booster"]
    objective = learner["objective"]["name"]
    if booster["name"] == "gblinear":
        raise InputError("This XGBoost model is linear, and has no trees. Give a tree model.")
    if objective not in _OBJECTIVES or int(sizes.get("num_target", 1)) > 1:
        raise InputError(
            f"The objective {objective!r} gives no single decision with a probability. Give a "
            f"classifier of one label, trained with one of {', '.join(_OBJECTIVES)}."
        )
    model = booster.get("gbtree", booster)["model"]
    stored, outputs = model["trees"], max(int(sizes["num_class"]), 1)
    classes, count = max(outputs, 2), int(sizes["num_feature"])
    check_size(sum(len(each["left_children"]) for each in stored), classes, count)
    if len(stored) != int(model["gbtree_model_param"]["num_trees"]):
        raise ValueError("some trees are missing")
    a_round = outputs * int(model["gbtree_model_param"].get("num_parallel_tree", 1))
    starts = model.get("iteration_indptr") or range(0, len(stored) + 1, a_round)
    weights = booster.get("weight_drop", [1.0] * len(stored))
    if starts[0] != 0 or starts[-1] != len(stored) or sorted(starts) != list(starts):
        raise ValueError("its rounds do not match its trees")
    if not len(weights) == len(model["tree_info"]) == len(stored):
        raise ValueError("its trees, their classes and their weights differ in number")
    owners = set(model["tree_info"])
    if objective.startswith("multi:") != (outputs > 1) or (
        stored and not (len(owners) == outputs and _below(owners, outputs))
    ):
        raise ValueError("its trees do not match its classes")
    for at, each in enumerate(stored):
        _check_links(each, at)
    best = learner.get("attributes", {}).get("best_iteration")
    rounds, warnings = rounds_used(len(starts) - 1, rounds, None if best is None else int(best) + 1)
    trees = [
        _tree(stored[at], weights[at], model["tree_info"][at] + classes - outputs, classes)
        for at in range(starts[rounds])
    ]
    base, base_error = _base(sizes["base_score"], objective, classes)
    names = learner.get("feature_names")
    if names and len(names) != count:
        raise ValueError("its features and their names differ in number")
    types = learner.get("feature_types") or []
    if types and (len(types) != count or not _FEATURE_TYPES.issuperset(types)):
        raise ValueError("its features do not have a known type each")
    categorical = {at for at, x in enumerate(types) if x == "c"}
    categorical |= {
        int(tree["split_indices"][node])
        for tree in stored
        for node in tree.get("categories_nodes", [])
    }
    listed = model.get("cats", {}).get("enc")
    ensemble = Ensemble(
        library="XGBoost",
        features=[str(name) for name in names or [f"f{at}" for at in range(count)]],
        named=bool(names),
        classes=[str(at) for at in range(classes)],
        trees=trees,
        base=base,
        base_error=base_error,
        inputs=np.float32,
        sums=np.float32,
        missing_value=None,
        categories={at: _labels(listed[at]) if listed else [] for at in sorted(categorical)},
        warnings=warnings,
    )
    if find_spec("xgboost"):
        ensemble.native = _native(content, objective, rounds)
    return ensemble


def _below(numbers: Iterable[Any], end: int, start: int = 0) -> bool:
    return all(isinstance(each, int) and start <= each < end for each in numbers)


def _check_links(stored: dict[str, Any], number: int) -> None:
    """XGBoost follows these numbers unchecked, in unused trees too, and a wrong one crashes it."""
    if (width := int(stored["tree_param"].get("size_leaf_vector", 1))) > 1:
        raise InputError(
            "Leaves that hold a vector are not modelled. Train with "
            "multi_strategy='one_output_per_tree'."
        )
    size = len(stored["left_children"])
    if width < 0 or stored["id"] != number or int(stored["tree_param"]["num_nodes"]) != size:
        raise ValueError("a tree has a wrong number or size")
    children = [*stored["left_children"], *stored["right_children"]]
    if not (_below(children, size, -1) and _below(stored["parents"][1:], size)):
        raise ValueError("a tree's nodes do not form a tree")
    codes, kinds = stored.get("categories", []), stored.get("split_type", [0] * size)
    nodes, starts, sizes = (
        stored.get(f"categories_{x}", []) for x in ("nodes", "segments", "sizes")
    )
    if not (
        len(kinds) == size
        and _below(kinds, 2)
        and nodes == [at for at, kind in enumerate(kinds) if kind]
        and len(sizes) == len(nodes)
        and _below(sizes, len(codes) + 1, 1)
        and [*starts, len(codes)] == list(accumulate(sizes, initial=0))
        and _below(codes, _CATEGORY_CODES)
    ):
        raise ValueError("a tree's categories do not match its splits")


def _tree(stored: dict[str, Any], weight: float, position: int, classes: int) -> Tree:
    numbers = np.array(stored["split_conditions"], np.float32)
    edges: list[tuple[float, ...]] = [(edge,) for edge in float32_edges(numbers, strict=True)]
    spans = (stored.get(f"categories_{name}", []) for name in ("nodes", "segments", "sizes"))
    for node, start, size in zip(*spans, strict=True):
        edges[node] = category_edges(stored["categories"][start : start + size], left=False)
    splits = [
        None if child == -1 else Split(int(feature), edge, bool(default))
        for child, feature, edge, default in zip(
            stored["left_children"],
            stored["split_indices"],
            edges,
            stored["default_left"],
            strict=True,
        )
    ]
    scores = one_class(numbers.astype(np.float64) * np.float32(weight), position, classes)
    return Tree(splits, stored["left_children"], stored["right_children"], scores)


def _base(text: str, objective: str, classes: int) -> tuple[Floats, float]:
    """The classes' starting scores, and how far XGBoost's float32 logit of one may be off."""
    stored = np.array(str(text).strip("[]").split(","), np.float32).astype(np.float64)
    if objective.startswith("multi:"):
        return np.broadcast_to(stored, classes).copy(), 0.0
    [start] = stored
    if objective not in _LOGISTIC:
        return np.array([0.0, start]), 0.0
    if not 0 < start < 1:
        raise ValueError("its base score is not a probability")
    return np.array([0.0, logit(start)]), float(2**-21 / (1 - start))


def _labels(stored: dict[str, Any]) -> list[Label]:
    values = stored["values"]
    if "offsets" not in stored:
        return checked_labels(values)
    if min(values, default=0) < 0:  # XGBoost counts letters as bytes, so only ASCII survives.
        return []
    return [bytes(values[start:end]).decode() for start, end in pairwise(stored["offsets"])]


def _native(content: bytes, objective: str, rounds: int) -> Predictor:
    import xgboost

    booster = xgboost.Booster(model_file=bytearray(content))
    raw = objective in ("binary:logitraw", "multi:softmax")

    def predict(rows: Floats) -> Floats:
        table = xgboost.DMatrix(
            rows.astype(np.float32), feature_types=booster.feature_types, enable_categorical=True
        )
        found = booster.predict(
            table, output_margin=raw, iteration_range=(0, rounds), validate_features=False
        )
        # In float32 throughout, as `XGBClassifier.predict_proba` is.
        if found.ndim == 1:
            second = expit(found) if raw else found
            found = np.column_stack([1 - second, second])
        elif raw:
            found = softmax(found, axis=1)
        return np.asarray(found, np.float64)

    return predict
