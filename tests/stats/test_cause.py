import numpy as np
import pytest

from assay.stats.cause import CauseTest


def verdict(rng, baseline, cleaned, control, items=120):
    test = CauseTest(0.05, 1.0, items, lower_is_better=False)
    for b, s, r in (rng.random((items, 3)) < (baseline, cleaned, control)).astype(float):
        if test.verdict == "undecided":
            test.update((r - b,) * 2, (s - (b + r) / 2,) * 2)
    return test.verdict


@pytest.mark.parametrize(
    "means", [(0.9, 0.55, 0.2), (0.4, 1.0, 0.4)], ids=["half", "no regression"]
)
def test_wrong_confirmations_stay_within_alpha_at_each_boundary(means):
    rng = np.random.default_rng(0)
    # Alpha allows 15 of 300, give or take 8 by chance.
    assert sum(verdict(rng, *means) == "confirmed" for _ in range(300)) <= 23


def test_clear_cases_are_decided():
    rng = np.random.default_rng(0)
    assert verdict(rng, 0.9, 0.9, 0.3) == "confirmed"
    assert verdict(rng, 0.9, 0.3, 0.3) == "not these rows"
