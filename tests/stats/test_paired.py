import copy
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from assay import InputError
from assay.stats import PairedTest
from assay.stats.betting import bettor
from assay.stats.planning import forecast, more_items_needed
from benchmarks import gate_statistics as simulation

score = st.one_of(st.none(), st.sampled_from([0, 1]), st.floats(0, 1))
streams = st.lists(st.tuples(score, score), max_size=80)
horizons = st.one_of(st.none(), st.integers(1, 100))


def fed(pairs, **settings):
    test = PairedTest(**settings)
    for pair in pairs:
        test.update(*pair)
    return test


@pytest.mark.parametrize("horizon", [None, 4, 7, 500])
def test_expected_wealth_is_exactly_one_at_the_null(horizon):
    chances = {-1.0: 0.3, 0.2: 0.5, 1.0: 0.2}

    def expected(player, steps):
        if not steps:
            return math.exp(player.log_wealth)
        total = 0
        for value, chance in chances.items():
            branch = copy.copy(player)
            vars(branch).update(
                {k: v.copy() for k, v in vars(player).items() if hasattr(v, "copy")}
            )
            branch.observe(value)
            total += chance * expected(branch, steps - 1)
        return total

    mean = sum(value * chance for value, chance in chances.items())
    assert expected(bettor(mean, 0.05, horizon), 7) == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("size", [400, 5000])
@pytest.mark.parametrize("draw", simulation.NULLS)
def test_wrong_verdicts_at_the_tolerance_stay_within_alpha(draw, size):
    """A verdict needs its bettor at the threshold to reject, so these counts bound the test's."""
    rng = np.random.default_rng(1)
    least, most = np.array([draw(rng, size) for _ in range(2000)]).transpose(1, 2, 0)
    assert least.mean() <= -0.05 + 0.002
    assert most.mean() >= -0.05 - 0.002
    passing = bettor(np.full(2000, -0.05), 0.05, size)
    failing = bettor(np.full(2000, 0.05), 0.05, size)
    for low, high in zip(least, most, strict=True):
        passing.observe(low)
        failing.observe(-high)
    assert passing.rejected.sum() <= 120
    assert failing.rejected.sum() <= 120


def test_the_whole_test_keeps_alpha_and_uses_most_of_it():
    counts = simulation.verdict_counts(simulation.many_flips, 400, 2000)
    assert 50 <= counts["pass"] <= 120
    assert 50 <= counts["fail"] <= 120


def test_eight_checks_share_one_alpha_for_failing():
    assert simulation.wrong_fails_of_eight_checks(100, 1000) <= 65


def test_an_equal_model_usually_passes_on_400_items():
    assert simulation.equal_model_pass_rate(1000) >= 0.85


def test_without_a_horizon_verdicts_come_near_the_bound():
    rng = np.random.default_rng(0)
    ratios = []
    for worse, better, bound in simulation.SPEED_CASES:
        sign = 1 if worse - better < 0.02 else -1
        player = bettor(np.full(1000, -0.02 * sign), 0.05, None)
        items = 0
        while np.mean(player.rejected) < 0.5:
            player.observe(sign * simulation.flips(rng, 1000, worse, better))
            items += 1
        ratios.append(items / bound)
    assert max(ratios) <= 1.45
    assert np.exp(np.mean(np.log(ratios))) <= 1.2


@pytest.mark.parametrize("horizon", [None, 120])
def test_the_interval_holds_the_mean_at_all_times(horizon):
    rng = np.random.default_rng(2)
    misses = 0
    for _ in range(150):
        test = fed(zip(rng.beta(4, 1, 120), rng.random(120) < 0.5337, strict=True), horizon=horizon)
        misses += not test.interval[0] <= 0.5337 - 0.8 <= test.interval[1]
    assert misses <= 22  # A level of 0.9, plus two standard errors.


@pytest.mark.parametrize("horizon", [None, 40])
def test_forty_unchanged_answers_settle_nothing(horizon):
    assert fed([(1, 1)] * 40, tolerance=0.02, horizon=horizon).verdict == "undecided"


def test_errors_give_neither_verdict():
    assert fed([(1, None)] * 500).verdict == "undecided"
    assert fed([(None, 0)] * 500).verdict == "undecided"
    assert fed([(None, None)] * 500).errors == 500


def test_an_error_changes_only_its_own_model():
    assert fed([(0, None)] * 500).verdict == "pass"


def test_the_first_verdict_is_final():
    test = fed([(1, 0)] * 20 + [(0, 1)] * 500)
    assert test.verdict == "fail"
    assert test.decided_at < 20


@given(streams, horizons, st.floats(0, 0.6))
def test_a_verdict_is_reached_exactly_when_the_interval_clears(pairs, horizon, tolerance):
    tolerance = round(tolerance, 4)
    test = PairedTest(tolerance, horizon=horizon)
    for pair in pairs:
        test.update(*pair)
        low, high = test.interval
        assert (test.verdict == "pass") == (low >= -tolerance)
        assert (test.verdict == "fail") == (high <= -tolerance)
        if test.verdict != "undecided":
            break


@given(streams, horizons)
def test_units_and_direction_change_nothing(pairs, horizon):
    def mirrored(value):
        return None if value is None else 8 - 8 * value

    plain = fed(pairs, horizon=horizon)
    other = fed(
        [map(mirrored, pair) for pair in pairs], horizon=horizon, range=(0, 8), lower_is_better=True
    )
    assert other.verdict == plain.verdict
    assert other.interval == pytest.approx([-8 * end for end in plain.interval[::-1]], abs=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"alpha": 5},
        {"alpha": math.nan},
        {"tolerance": 5},
        {"tolerance": -1},
        {"range": (1, 0)},
        {"horizon": 0},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        PairedTest(**settings)


@pytest.mark.parametrize("value", [1.5, -0.1, math.nan, math.inf])
def test_a_score_out_of_range_is_refused_and_not_counted(value):
    test = PairedTest()
    with pytest.raises(InputError, match="outside the range"):
        test.update(1, value)
    assert test.items == 0


def test_the_forecast_matches_real_runs():
    predicted = forecast(0.12, 0.02, tolerance=0.05, alpha=0.05, checks=1, items=200)
    counts = simulation.verdict_counts(
        lambda rng, size: simulation.exact(simulation.flips(rng, size, 0.12, 0.02)), 200, 400
    )
    assert predicted.fails == pytest.approx(counts["fail"] / 400, abs=0.07)


def test_the_items_still_needed_do_settle_it():
    more = more_items_needed(np.zeros(40), np.zeros(40), 0.02, (0.05, 0.05))
    assert fed([(1, 1)] * (40 + more), tolerance=0.02, horizon=40 + more).verdict == "pass"
    assert more < 200
    at_the_tolerance = np.array([-1.0] + [0.0] * 49)
    assert more_items_needed(at_the_tolerance, at_the_tolerance, 0.02, (0.05, 0.05)) is None
