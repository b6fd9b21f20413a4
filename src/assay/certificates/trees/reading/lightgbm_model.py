"""LightGBM's saved models. A value goes left when, as a double, it is at most the threshold."""

import json
import math
import re
from importlib.util import find_spec
from typing import Any

import numpy as np

from assay.certificates.trees.ensemble import (
    Ensemble,
    Label,
    Predictor,
    Split,
    Tree,
    category_edges,
    check_size,
    checked_labels,
    one_class,
    rounds_used,
    set_bits,
)
from assay.core.errors import InputError
from assay.stats.arguments import Floats

_OBJECTIVES = ("binary", "cross_entropy", "multiclass")
# LightGBM reads whatever is this near to zero as zero.
_ZERO = float(np.float32(1e-35))
_BELOW_ZERO = math.nextafter(-_ZERO, -math.inf)
_ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2


def from_lightgbm(model: Any, rounds: int | None) -> Ensemble:
    """A `Booster` or an `LGBMClassifier`, with the rounds that its own `predict` would use."""
    booster = getattr(model, "booster_", model)
    ensemble = read_lightgbm(booster.model_to_string(-1 if rounds else None), rounds)
    if hasattr(model, "classes_"):
        ensemble.classes = [str(label) for label in model.classes_]
    return ensemble


def read_lightgbm(text: str, rounds: int | None) -> Ensemble:
    body, ended, tail = re.sub(r"\r\n?", "\n", text).partition("\nend of trees")
    if not ended:
        raise ValueError("it is cut short")
    header, *stored = map(_fields, re.split(r"^Tree=\d+$", body, flags=re.MULTILINE))
    objective, *options = header.get("objective", "custom").split()
    if objective not in _OBJECTIVES:
        raise InputError(
            f"The objective {objective!r} gives no single decision with a probability. Give a "
            f"classifier trained with one of {', '.join(_OBJECTIVES)}."
        )
    features, outputs = header["feature_names"].split(" "), int(header["num_tree_per_iteration"])
    classes, settings = max(outputs, 2), dict(each.partition(":")[::2] for each in options)
    stated = {header["num_class"], settings.get("num_class", "1"), header["num_tree_per_iteration"]}
    if stated != {str(classes if objective == "multiclass" else 1)}:
        raise ValueError("its trees do not match its classes")
    check_size(sum(2 * int(each["num_leaves"]) for each in stored), classes, len(features))
    if len(stored) % outputs or len(stored) != len(header.get("tree_sizes", "").split() or stored):
        raise ValueError("some trees are missing")
    if len(features) != int(header["max_feature_idx"]) + 1:
        raise ValueError("its features and their names differ in number")
    rounds, _ = rounds_used(len(stored) // outputs, rounds, None)
    stored = stored[: rounds * outputs]
    scale = float(settings.get("sigmoid", 1))
    scale /= rounds if "average_output" in header else 1
    ranges = header["feature_infos"].split(" ")
    placed, unplaced = _labels(tail)
    ensemble = Ensemble(
        library="LightGBM",
        features=features,
        named=features != [f"Column_{at}" for at in range(len(features))],
        classes=[str(at) for at in range(classes)],
        trees=[
            _tree(fields, scale, at % outputs + classes - outputs, classes)
            for at, fields in enumerate(stored)
        ],
        base=np.zeros(classes),
        categories={at: [] for at, x in enumerate(ranges) if x != "none" and x[0] != "["} | placed,
        unplaced=unplaced,
    )
    if find_spec("lightgbm"):
        ensemble.native = _native(header, stored)
    return ensemble


def _fields(block: str) -> dict[str, str]:
    fields = dict(line.partition("=")[::2] for line in block.split("\n") if line)
    if "Tree" in fields:
        raise ValueError("a tree has no number")
    return fields


def _labels(tail: str) -> tuple[dict[int, list[Label]], list[list[Label]]]:
    """The labels of a pandas frame's categories: by feature, or else in order.

    An ordered category is listed too, though LightGBM splits its codes as numbers.
    """
    columns = re.search(r"^\[categorical_feature: ([\d,]+)\]$", tail, re.MULTILINE)
    stored = re.search(r"^pandas_categorical:(\[.*\])$", tail, re.MULTILINE)
    positions = sorted(map(int, columns[1].split(","))) if columns else []
    labels = list(map(checked_labels, json.loads(stored[1]))) if stored else []
    if len(positions) != len(labels):
        return {}, labels
    return dict(zip(positions, labels, strict=True)), []


def _tree(fields: dict[str, str], scale: float, position: int, classes: int) -> Tree:
    if fields.get("is_linear", "0") != "0":
        raise InputError("Linear leaves are not modelled. Train without linear_tree.")

    def whole(name: str) -> list[int]:
        if not re.fullmatch(r"[-0-9 ]*", text := fields.get(name, "")):
            raise ValueError(f"a tree's {name} is not whole numbers")
        return [int(each) for each in text.split()]

    [count], [sets] = whole("num_leaves"), whole("num_cat")
    inner = count - 1
    leaves = [scale * float(each) for each in fields["leaf_value"].split()]
    bounds, words = whole("cat_boundaries"), whole("cat_threshold")
    # LightGBM follows these numbers unchecked, and a wrong one crashes it or never ends.
    sides = whole("left_child"), whole("right_child")
    if len(leaves) != count or not all(-count <= x < inner for side in sides for x in side):
        raise ValueError("a tree's nodes do not form a tree")
    ends = bounds or [0]
    if (len(ends), ends[0], ends[-1]) != (sets + 1, 0, len(words)) or ends != sorted(ends):
        raise ValueError("a tree's categories do not match its splits")
    splits: list[Split | None] = []
    thresholds = map(float, fields.get("threshold", "").split())
    for feature, threshold, kind in zip(
        whole("split_feature"), thresholds, whole("decision_type"), strict=True
    ):
        if kind & 1:
            if not 0 <= threshold < sets:
                raise ValueError("a tree's categories do not match its splits")
            codes = set_bits(words[bounds[int(threshold)] : bounds[int(threshold) + 1]])
            splits.append(Split(feature, category_edges(codes, left=True), False))
        else:
            splits.append(_numeric(feature, threshold, bool(kind & 2), kind >> 2 & 3))
    left, right = (
        [child if child >= 0 else inner + ~child for child in side] + [-1] * count for side in sides
    )
    splits += [None] * count
    return Tree(splits, left, right, one_class([0.0] * inner + leaves, position, classes))


def _numeric(feature: int, threshold: float, default_left: bool, missing: int) -> Split:
    zero_left = threshold >= 0
    edges = {max(threshold, _ZERO) if zero_left else min(threshold, _BELOW_ZERO)}
    if missing == _ZERO_IS_MISSING and default_left != zero_left:
        edges ^= {_BELOW_ZERO, _ZERO}
    takes_default = missing in (_ZERO_IS_MISSING, _NAN_IS_MISSING)
    return Split(feature, tuple(sorted(edges)), default_left if takes_default else zero_left)


def _native(header: dict[str, str], trees: list[dict[str, str]]) -> Predictor:
    """LightGBM is given the fields as they were checked, since it parts lines in its own way."""
    import lightgbm

    # Sizes in bytes would be stale, and LightGBM then aborts.
    plain = "\n".join(
        "".join(f"{name}={value}\n" for name, value in block.items() if name != "tree_sizes")
        for block in (header, *({"Tree": str(at), **each} for at, each in enumerate(trees)))
    )
    booster = lightgbm.Booster(model_str=plain + "\nend of trees\n\npandas_categorical:null\n")

    def predict(rows: Floats) -> Floats:
        found = np.asarray(booster.predict(rows))
        return found if found.ndim == 2 else np.column_stack([1 - found, found])

    return predict
