import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax

import assay
from assay.certificates.trees import proving
from assay.certificates.trees.ensemble import Ensemble
from assay.certificates.trees.question import tangent
from assay.certificates.trees.reading.opening import open_ensemble
from assay.certificates.trees.search import Search
from claims import _random_ensembles as oracle
from tests.support.trees import leaf, split, write_dump


@pytest.fixture
def solver_alone(monkeypatch):
    for name in ("anneal", "settle"):
        monkeypatch.setattr(Search, name, lambda *_, **__: iter(()))


def agrees_with_enumeration(library, seed, widths=(1, 1, 2), **options):
    rng = np.random.default_rng(seed)
    subject = oracle.sample(library, rng)
    free = rng.choice(3, rng.choice(widths), replace=False).tolist()
    largest = oracle.largest_flip(subject, free)
    confidence = oracle.confidence_to_ask(rng, largest, len(subject.model.classes_))
    report = assay.certify_trees(subject.model, features=free, confidence=confidence, **options)
    assert report.verdict == ("fail" if largest >= confidence else "pass"), seed
    if report.verdict == "fail":
        assert oracle.witness_holds([subject] * 2, report.findings[0].witness, free, confidence)
    return report.verdict


@pytest.mark.parametrize("library", oracle.LIBRARIES)
def test_verdicts_equal_enumeration(library):
    assert {agrees_with_enumeration(library, seed) for seed in range(10)} == {"pass", "fail"}


@pytest.mark.parametrize("library", oracle.LIBRARIES)
def test_the_solver_alone_is_right_from_the_coarsest_precision(library, solver_alone):
    for seed in range(10, 20):
        agrees_with_enumeration(library, seed, resolution=1)


@pytest.mark.parametrize("library", oracle.LIBRARIES)
def test_splitting_into_cases_loses_no_rows(library, solver_alone, monkeypatch):
    monkeypatch.setattr(proving, "_LEAVES_AT_ONCE", 0)
    solve = proving.Encoding.solve

    def stalls_while_wide(encoding, effort, **options):
        widths = [encoding.domains[at, 1].bit_count() for at in encoding.question.free]
        return "unknown" if max(widths) > 3 else solve(encoding, effort, **options)

    monkeypatch.setattr(proving.Encoding, "solve", stalls_while_wide)
    for seed in range(20, 25):
        agrees_with_enumeration(library, seed, widths=[1])


@pytest.mark.parametrize("seed", range(9))
def test_disagreement_equals_enumeration_across_libraries(seed, solver_alone):
    rng, classes = np.random.default_rng(seed), 2 + seed % 2
    pair = []
    for library in (oracle.LIBRARIES[seed % 3], oracle.LIBRARIES[seed // 3]):
        while None in (subject := oracle.sample(library, rng, classes)).thresholds:
            pass
        pair.append(subject)
    largest = oracle.largest_disagreement(*pair)
    for confidence in np.clip([largest, largest + 1e-3], 0.5, 0.999):
        report = assay.certify_trees(pair[1].model, against=pair[0].model, confidence=confidence)
        assert report.verdict == ("fail" if largest >= confidence else "pass")
        if report.verdict == "fail":
            assert oracle.witness_holds(pair, report.findings[0].witness, [], confidence)


@pytest.mark.parametrize("library", oracle.LIBRARIES)
def test_a_model_never_disagrees_with_itself(library):
    model = oracle.sample(library, np.random.default_rng(3), 2).model
    assert assay.certify_trees(model, against=model, confidence=0.5).verdict == "pass"


@pytest.mark.parametrize("seed", range(6))
def test_the_largest_flip_is_bracketed_tightly(seed, solver_alone):
    subject = oracle.sample(oracle.LIBRARIES[seed % 3], np.random.default_rng(seed))
    truth = oracle.largest_flip(subject, [0])
    found = assay.certify_trees(subject.model, features="0", largest=True).findings[0]
    if truth < 0:
        assert "No decision flips, at any confidence." in found.notes
    else:
        assert found.interval[0] <= truth <= found.interval[1] <= found.interval[0] + 0.0021
        assert oracle.witness_holds([subject] * 2, found.witness, [0], found.value)


def narrow_cell(depth=12):
    """`f0` matters only where each of the other features lies within a millionth of 3."""
    tree = split(0, 0.5, leaf(-4), leaf(4))
    for feature in range(1, depth):
        tree = split(feature, 3, leaf(1), split(feature, 3.000001, tree, leaf(1)))
    return write_dump([tree])


def test_a_cell_that_sampling_misses_is_found():
    [finding] = assay.certify_trees(
        narrow_cell(), classes=2, features="f0", base_score=0.5
    ).findings
    assert finding.verdict == "fail"
    assert all(3 <= np.float32(finding.witness[0][f"f{at}"]) < 3.000001 for at in range(1, 12))


def test_a_time_out_is_undecided():
    report = assay.certify_trees(
        narrow_cell(), classes=2, features="f0", base_score=0.5, timeout=1e-9
    )
    assert report.verdict == "undecided"
    assert "--timeout" in report.summary
    assert report.findings[0].guarantee is None


def test_a_model_too_large_to_encode_is_undecided(monkeypatch, solver_alone):
    monkeypatch.setattr("assay.certificates.trees.pairing.MAX_NODES", 5)
    report = assay.certify_trees(narrow_cell(), classes=2, features="f0", base_score=0.5)
    assert report.verdict == "undecided"
    assert "the limit" in report.summary


def test_the_base_score_moves_the_boundary_and_an_unknown_one_proves_less():
    path = write_dump([split(0, 1, leaf(0), leaf(3))])

    def verdict(**options):
        return assay.certify_trees(path, classes=2, features="f0", **options).verdict

    assert verdict(base_score=0.5) == "pass"
    assert verdict(base_score=expit(-1.5)) == "fail"
    assert verdict() == "undecided"
    assert verdict(confidence=0.9) == "pass"


def test_a_flip_through_a_missing_value_is_found_unless_ruled_out():
    path = write_dump(
        [split(0, 1, leaf(-3), leaf(1), missing="right"), split(0, 1, leaf(1), leaf(-3))]
    )
    [finding] = assay.certify_trees(path, classes=2, features="f0", base_score=0.5).findings
    assert {"f0": None} in json.loads(finding.model_dump_json(exclude_none=True))["witness"]
    assert (
        assay.certify_trees(path, classes=2, features="f0", base_score=0.5, missing=False).verdict
        == "pass"
    )


def test_a_spurious_witness_raises_the_precision(solver_alone):
    small = [split(0, 1, leaf(-0.01), leaf(0.01))] * 5
    path = write_dump([*small, split(1, 1, leaf(0), split(0, 1, leaf(-0.2), leaf(0.9)))])
    report = assay.certify_trees(
        path, classes=2, features="f0", base_score=0.5, confidence=0.6, resolution=1
    )
    assert report.verdict == "pass"
    assert report.findings[0].details["resolution"] > 1


def test_rows_within_rounding_of_a_flip_decide_nothing_without_the_library():
    gap = float(np.float32(logit(0.75)))
    path = write_dump([split(0, 1, leaf(-gap), leaf(gap))])
    report = assay.certify_trees(path, classes=2, features="f0", base_score=0.5)
    assert report.verdict == "undecided"
    assert "within rounding" in report.summary


def test_a_model_that_its_library_reads_otherwise_is_refused(monkeypatch):
    model = oracle.sample("xgboost", np.random.default_rng(0), 2).model
    monkeypatch.setattr(Ensemble, "probabilities", lambda _, scores: softmax(1.01 * scores, -1))
    with pytest.raises(assay.InputError, match="read this model differently"):
        assay.certify_trees(model, features="f0")


@pytest.fixture(scope="module")
def four_classes():
    return open_ensemble(oracle.sample("lightgbm", np.random.default_rng(0), 4).model)


@settings(max_examples=40)
@given(st.lists(st.floats(-6, 6), min_size=8, max_size=8), st.integers(0, 3))
def test_a_tangent_never_cuts_off_a_confident_row(four_classes, numbers, winner):
    touching, scores = np.reshape(numbers, (2, 4))
    confidence = math.exp(scores[winner]) / np.exp(scores).sum()
    weights, bound = tangent(four_classes, winner, confidence, touching)
    assert weights @ scores >= bound
    weights, bound = tangent(four_classes, winner, confidence, scores)
    assert weights @ scores == pytest.approx(bound, abs=1e-6)
