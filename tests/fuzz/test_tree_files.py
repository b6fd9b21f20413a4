"""Damaged XGBoost and LightGBM files give a report or an `InputError`, and nothing else.

For a long run under caps on time and memory: python tests/fuzz/test_tree_files.py FIRST LAST
"""

import json
import random
import re
import resource
import signal
import struct
import sys
from contextlib import chdir
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import assay
from assay.certificates.trees.reading.opening import open_ensemble

NUMBERS = [0, 1, -1, 2, 3, 7, 64, -5, 255, 70_000, 2**24, 2**31 - 1, -(2**31), 2**32, 2**63 - 1]
NUMBERS += [0.5, 1e-46, 1e38, 1e300, float("nan"), float("inf"), -float("inf")]
ODD = [None, True, "", "x", "c", "é", [], {}, [[]], [0], ["a"], {"a": 1}]


def ubjson(value):
    if isinstance(value, dict):
        return b"{" + b"".join(ubjson(k)[1:] + ubjson(v) for k, v in value.items()) + b"}"
    if isinstance(value, list):
        return b"[#" + ubjson(len(value)) + b"".join(map(ubjson, value))
    if isinstance(value, str):
        return b"S" + ubjson(len(value.encode())) + value.encode()
    if value is None or isinstance(value, bool):
        return {None: b"Z", True: b"T", False: b"F"}[value]
    if isinstance(value, int):
        return b"L" + struct.pack(">q", min(max(value, -(2**63)), 2**63 - 1))
    return b"d" + struct.pack(">f", value if abs(value) < 3e38 else value * float("inf"))


@cache
def valid_files():
    """By form and number of classes. The last feature is a category."""
    rng, found = np.random.default_rng(0), {}
    rows = np.column_stack([rng.normal(size=(120, 2)), rng.integers(4, size=120)])
    frame = pd.DataFrame(rows, columns=["0", "1", "2"])
    frame["2"] = pd.Categorical.from_codes(rows[:, 2].astype(int), list("abcd"))
    for classes in (2, 3):
        labels = ((rows[:, 0] > 0) + (rows[:, 2] % 2 == 1) * 1).clip(max=classes - 1)
        many = {"num_class": 3, "booster": "dart"} if classes == 3 else {}
        objective = "multi:softprob" if many else "binary:logistic"
        fitted = xgboost.train(
            {"objective": objective, "max_depth": 2, "nthread": 1, "verbosity": 0, **many},
            xgboost.DMatrix(rows, labels, feature_types=["q", "q", "c"], enable_categorical=True)
            if many
            else xgboost.DMatrix(frame, labels, enable_categorical=True),
            2,
        )
        trees = (f"booster[{at}]:\n{each}" for at, each in enumerate(fitted.get_dump()))
        options = {"objective": "multiclass", "num_class": 3} if many else {"objective": "binary"}
        options |= {"min_data_per_group": 5, "cat_smooth": 1}
        light = lightgbm.train(
            {"num_leaves": 3, "min_data_in_leaf": 5, "num_threads": 1, "verbose": -1, **options},
            lightgbm.Dataset(rows, labels, categorical_feature=[2]),
            2,
        ).model_to_string()
        light = re.sub(r"^\[(?!categorical_feature).*\n", "", light, flags=re.MULTILINE)
        found |= {
            ("json", classes): bytes(fitted.save_raw("json")),
            ("ubj", classes): bytes(fitted.save_raw("ubj")),
            ("dump-text", classes): "".join(trees).encode(),
            ("dump-json", classes): f"[{','.join(fitted.get_dump(dump_format='json'))}]".encode(),
            ("dump-list", classes): json.dumps(fitted.get_dump()).encode(),
            ("lightgbm", classes): light.replace(":null", ':[["a", "b", "c", "d"]]').encode(),
        }
    return found


def as_bytes(content, rng):
    at, size = rng.randrange(len(content)), rng.choice([1, 1, 1, 4, 40])
    start = rng.randrange(len(content))
    put = [b"", rng.randbytes(size), content[start : start + size], bytes([content[at] ^ 1])]
    return content[:at] + rng.choice(put) + content[at + rng.choice([0, size, size]) :]


def as_text(content, rng):
    """Another number or word, or a line dropped, repeated or cut."""
    pattern = rng.choice([rb"-?\d[\d.e+-]*"] * 4 + [rb"[A-Za-z_]+", rb".*\n?", rb"[ =,][^ =,\n]*"])
    found = rng.choice(list(re.finditer(pattern, content)))
    other = str(rng.choice(NUMBERS if rng.random() < 0.8 else ODD)).encode()
    put = rng.choice([other, other, other, b"", found[0] * 2])
    return content[: found.start()] + put + content[found.end() :]


def as_structure(value, rng):
    def places(each):
        for key in each if isinstance(each, dict) else range(len(each)):
            yield each, key
            if isinstance(each[key], dict | list):
                yield from places(each[key])

    for holder, key in rng.sample(list(places(value)), rng.choice([1, 1, 2])):
        if key not in (holder if isinstance(holder, dict) else range(len(holder))):
            continue
        old, draw = holder[key], rng.random()
        if draw < 0.15:
            del holder[key]
        elif draw < 0.35:
            holder[key] = json.loads(json.dumps(rng.choice(ODD)))
        elif isinstance(old, list):
            holder[key] = rng.choice([old * 2, old[::-1], [*old, rng.choice(NUMBERS)]])
        else:
            holder[key] = (str if isinstance(old, str) else lambda x: x)(rng.choice(NUMBERS))
    return value


def mutant(seed):
    rng = random.Random(seed)
    (form, classes), content = rng.choice(list(valid_files().items()))
    if rng.random() < 0.25:
        content = as_bytes(content, rng)
    elif form == "ubj":
        content = ubjson(as_structure(json.loads(valid_files()["json", classes]), rng))
    elif form in ("json", "dump-json") and rng.random() < 0.8:
        content = json.dumps(as_structure(json.loads(content), rng)).encode()
    else:
        content = as_text(content, rng)
    return form, classes, content


def certify(form, classes, content):
    Path("model").write_bytes(content)
    options = {"classes": classes} if form.startswith("dump") else {}
    return assay.certify_trees("model", features="2", confidence=0.5, timeout=0.01, **options)


def try_one(seed):
    try:
        certify(*mutant(seed)).to_json()
    except assay.InputError as error:
        return str(error)


def test_seeded_damage_gives_a_report_or_a_refusal():
    outcomes = [try_one(seed) for seed in range(60)]
    assert 0 < outcomes.count(None) < len(outcomes)


def test_the_undamaged_files_are_certified():
    for (form, classes), content in valid_files().items():
        assert certify(form, classes, content).findings


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("parents", -5, "do not form a tree"),
        ("parents", 2**24, "do not form a tree"),
        ("categories", -1, "categories"),
        ("categories", 2**31 - 1, "categories"),
        ("categories_nodes", 1, "categories"),
        ("categories_segments", -(2**31), "categories"),
        ("categories_sizes", 64, "categories"),
        ("split_type", 1, "categories"),
        ("id", 0, "number or size"),
        ("size_leaf_vector", "-5", "number or size"),
        ("iteration_indptr", 64, "rounds"),
        ("tree_info", -1, "classes"),
        ("num_class", "70000", "classes"),
        ("feature_types", "x", "known type"),
        ("default_left", [], "Invalid cast"),
        ("tree_param", 0, "wrong kind of value"),
    ],
)
def test_numbers_that_would_crash_xgboost_are_refused_even_in_unused_trees(field, value, cause):
    saved = json.loads(valid_files()["json", 2])
    learner = saved["learner"]
    model = learner["gradient_booster"]["model"]
    tree = model["trees"][-1]
    holders = (tree, tree["tree_param"], model, learner, learner["learner_model_param"])
    holder = next(each for each in holders if field in each)
    holder[field] = [*holder[field][:-1], value] if isinstance(holder[field], list) else value
    Path("model").write_text(json.dumps(saved))
    with pytest.raises(assay.InputError, match=cause):
        open_ensemble("model", rounds=1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("num_class=3", "num_class=11", "classes"),
        ("num_class:3", "num_class:11", "classes"),
        ("num_tree_per_iteration=3", "num_tree_per_iteration=0", "classes"),
        (r"(left_child=.*)-1", r"\g<1>2", "do not form a tree"),
        ("num_cat=1", "num_cat=0", "categories"),
        (r"cat_boundaries=0 \d+", "cat_boundaries=0 2147483647", "categories"),
        ("Tree=1", "Tree=x", "no number"),
        (r'\["a", ', "[[], ", "label"),
    ],
)
def test_numbers_that_would_crash_or_hang_lightgbm_are_refused(old, new, cause):
    Path("model").write_text(re.sub(old, new, valid_files()["lightgbm", 3].decode(), count=1))
    with pytest.raises(assay.InputError, match=cause):
        open_ensemble("model")


def test_a_name_given_twice_in_ubjson_is_refused():
    with pytest.raises(assay.InputError, match="twice"):
        certify("ubj", 2, ubjson({"learner": {}})[:-1] + valid_files()["ubj", 2][1:])


def test_pruned_trees_with_deleted_nodes_are_still_read():
    rng = np.random.default_rng(0)
    rows = xgboost.DMatrix(rng.normal(size=(100, 3)), rng.integers(2, size=100))
    options = {"objective": "binary:logistic", "tree_method": "exact", "gamma": 2, "nthread": 1}
    fitted = xgboost.train(options, rows, 3)
    assert re.search(rb'"num_deleted":"[1-9]', fitted.save_raw("json"))
    assert len(open_ensemble(fitted[1:]).trees) == 2


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    with TemporaryDirectory() as folder, chdir(folder):
        for seed in range(*map(int, sys.argv[1:])):
            print(seed, end="\r", flush=True)
            signal.alarm(30)
            try_one(seed)
