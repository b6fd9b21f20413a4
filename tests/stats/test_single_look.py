import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from assay import InputError
from assay.stats import mean_interval
from assay.stats.single_look import t_interval


@pytest.mark.parametrize("alpha", [0.05, 1e-4])
@pytest.mark.parametrize(
    ("ones", "size"), [(0, 1), (1, 1), (3, 40), (40, 40), (700, 2000), (1, 10**6)]
)
def test_on_zeros_and_ones_it_is_clopper_pearson(ones, size, alpha):
    exact = stats.binomtest(ones, size).proportion_ci(1 - alpha)
    found = mean_interval(np.arange(size) < ones, alpha=alpha)
    assert found == pytest.approx(tuple(exact), abs=1e-10)
    # Scores a hair inside the range take the numerical path.
    nudged = mean_interval(np.clip(np.arange(size) < ones, 1e-12, 1 - 1e-12), alpha=alpha)
    assert nudged == pytest.approx(tuple(exact), rel=1e-4, abs=1e-10)


@pytest.mark.parametrize("size", [2, 30, 1500])
def test_it_matches_sampled_dirichlet_weights(size):
    rng = np.random.default_rng(size)
    scores = rng.beta(0.4, 3, size)
    weights = rng.dirichlet(np.ones(size + 1), 10_000)
    low, high = mean_interval(scores, alpha=0.1)
    assert np.mean(weights @ np.append(scores, 0) < low) == pytest.approx(0.05, abs=0.008)
    assert np.mean(weights @ np.append(scores, 1) > high) == pytest.approx(0.05, abs=0.008)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_it_holds_the_mean_and_ignores_order_and_units(scores):
    low, high = mean_interval(scores)
    assert 0 <= low <= np.mean(scores) + 1e-12
    assert np.mean(scores) - 1e-12 <= high <= 1
    assert mean_interval(scores[::-1]) == (low, high)
    scaled = mean_interval([1 + 4 * score for score in scores], range=(1, 5))
    assert scaled == pytest.approx((1 + 4 * low, 1 + 4 * high), abs=1e-6)


def test_a_missing_score_counts_against_both_ends():
    low, high = mean_interval([1, 0, 1, np.nan])
    assert (low, high) == (mean_interval([1, 0, 1, 0])[0], mean_interval([1, 0, 1, 1])[1])


def test_no_data_rules_nothing_out():
    assert mean_interval([]) == (0, 1)


def test_scores_outside_the_range_are_refused():
    with pytest.raises(InputError, match="true range"):
        mean_interval([0.5, 85])


def test_the_t_interval_matches_scipy_and_never_claims_certainty():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    assert t_interval(values, (0.05, 0.05)) == pytest.approx(tuple(expected))
    assert t_interval(np.ones(12), (0.05, 0.05)) is None
