import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policygrad.study.compare import statistics

pytestmark = pytest.mark.quick

SCORE_ARRAYS = st.lists(st.integers(0, 5), min_size=5, max_size=9).map(np.array)


def test_the_interquartile_mean_ignores_the_outer_quarters():
    scores = np.array([100, 3, 1, 2, 4, 5, 6, -100])
    assert statistics.compute_interquartile_mean(scores) == 3.5


def test_an_estimate_from_four_seeds_has_no_interval():
    estimate = statistics.estimate(np.arange(4.0))
    assert estimate.value == 1.5
    assert np.isnan([estimate.low, estimate.high]).all()


def test_a_tie_counts_as_half_an_improvement():
    estimate = statistics.estimate_improvement_probability(np.array([1, 3]), np.array([1, 2]))
    assert estimate.value == 0.625


def test_intervals_have_their_nominal_coverage():
    scores = np.random.default_rng(0).normal(size=(300, 20))
    _, low, high = statistics.estimate(scores)
    assert 0.9 <= ((low < 0) & (high > 0)).mean() <= 0.98


def test_improvement_intervals_have_their_nominal_coverage():
    scores = np.random.default_rng(0).normal(size=(300, 20))
    estimates = [statistics.estimate_improvement_probability(row[:10], row[10:]) for row in scores]
    assert 0.87 <= np.mean([low < 0.5 < high for _, low, high in estimates]) <= 0.98


@given(SCORE_ARRAYS, SCORE_ARRAYS)
def test_opposite_improvement_probabilities_sum_to_one(first, second):
    forward = statistics.estimate_improvement_probability(first, second)
    backward = statistics.estimate_improvement_probability(second, first)
    assert forward.value + backward.value == pytest.approx(1)
    assert forward.low - 1e-9 <= forward.value <= forward.high + 1e-9


def test_stratified_intervals_have_their_coverage_and_ignore_differences_between_envs():
    def compute_mean(scores_by_env):
        return (scores_by_env[0].mean(-1) + scores_by_env[1].mean(-1)) / 2

    rng = np.random.default_rng(0)
    scores_by_env = [rng.normal(-50, 1, (200, 15)), rng.normal(50, 1, (200, 25))]
    _, low, high = statistics.estimate_stratified(scores_by_env, compute_mean)
    assert 0.88 <= ((low < 0) & (high > 0)).mean() <= 0.98
    assert (high - low).mean() == pytest.approx(1.96 * (1 / 15 + 1 / 25) ** 0.5, rel=0.1)
