import json
import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from assay import InputError
from assay.gate.watching.network import NetworkWitness
from assay.stats import ShiftTest
from assay.stats.shift import HistogramWitnesses, calibrated_tolerance
from benchmarks import watch_statistics as simulation

KINDS = [HistogramWitnesses, NetworkWitness]


def copied(test, kind):
    copy = ShiftTest(test.tolerance, math.exp(-test.threshold), witnesses=kind())
    copy.restore(json.loads(json.dumps(test.state())))
    return copy


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seen", [200, 207])
def test_the_next_pair_is_at_best_a_fair_bet_at_the_nulls_boundary(kind, seen):
    """By enumeration, after a history that tempts the bettor; also across a refit."""
    test = ShiftTest(0.2, 1e-30, witnesses=kind())
    test.update(*simulation.coins(0.2, 0.8)(np.random.default_rng(0), seen))
    expected = 0
    for (baseline, p), (candidate, q) in product([(0, 0.7), (1, 0.3)], [(0, 0.5), (1, 0.5)]):
        branch = copied(test, kind)
        branch.update(baseline, candidate)
        expected += p * q * math.exp(branch.log_wealth - test.log_wealth)
    assert test.log_wealth > 2
    assert 0.9 < expected <= 1 + 1e-9


def test_the_networks_wealth_is_the_published_product():
    pairs = np.column_stack(simulation.coins(0.2, 0.8)(np.random.default_rng(0), 150)).astype(float)
    witness = NetworkWitness()
    witness.fit(pairs[:100])
    baseline, candidate = (witness.values(side)[0] for side in pairs[100:].T)
    test = ShiftTest(0.01, 1e-30, witnesses=NetworkWitness())
    test.update(*pairs.T)
    published = np.prod((1 + baseline - candidate) * math.exp(-0.01))
    assert math.exp(test.log_wealth) == pytest.approx(published / 2 + 1 / 2, rel=1e-5)


@pytest.mark.parametrize("case", simulation.NULLS, ids=lambda case: case[0])
def test_long_null_streams_stay_within_alpha(case):
    assert len(simulation.alarms(*case[1:], runs=40)) <= 4


@pytest.mark.parametrize("case", simulation.SHIFTS, ids=lambda case: case[0])
def test_shifts_are_found(case):
    assert len(simulation.alarms(*case[1:], runs=20)) == 20


def test_the_network_finds_what_a_test_of_means_misses_and_tolerates_what_it_should():
    def raised(draw, tolerance):
        return len(simulation.alarms(draw, 400, tolerance, 3, NetworkWitness))

    assert raised(simulation.constant_against_coin, 0) == 3
    assert raised(simulation.coins(0.3, 0.5), 0.2) == 0


def test_errors_on_one_kind_of_score_raise_no_alarm():
    baseline, candidate = np.random.default_rng(0).integers(0, 2, (2, 5000)).astype(float)
    test = ShiftTest()
    test.update(baseline, np.where(candidate == 0, np.nan, candidate))
    assert (test.alarm_at, test.errors) == (None, np.sum(candidate == 0))


@given(st.lists(st.integers(0, 160), max_size=5), st.integers(0, 9))
def test_splitting_and_restarting_change_nothing(cuts, seed):
    pairs = np.random.default_rng(seed).beta([2, 1], 2, (160, 2))
    whole, pieces = ShiftTest(), ShiftTest()
    whole.update(*pairs.T)
    for part in np.split(pairs, sorted(cuts)):
        pieces = copied(pieces, HistogramWitnesses)
        pieces.update(*part.T)
    assert (pieces.alarm_at, pieces.log_wealth) == (whole.alarm_at, pytest.approx(whole.log_wealth))


def test_calibration_recovers_a_known_distance():
    pairs = np.column_stack(simulation.coins(0.3, 0.5)(np.random.default_rng(0), 4000)).astype(
        float
    )
    tolerance, distance = calibrated_tolerance(pairs, HistogramWitnesses)
    assert distance == pytest.approx(0.2, abs=0.03)
    assert 0.2 < tolerance < 0.25
    # The network's witness is Kelly's, which spans 0.2 / 0.5 of its range.
    assert calibrated_tolerance(pairs[:1500], NetworkWitness)[1] == pytest.approx(0.08, abs=0.03)
    with pytest.raises(InputError, match="at least 100"):
        calibrated_tolerance(pairs[:50], HistogramWitnesses)
