"""Returns and advantages, against hand computations."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import create_rollout

from policygrad.maths import returns

pytestmark = pytest.mark.quick


def flatten_array(x):
    return np.asarray(x).ravel()


@jax.jit
def compute_estimates(rollout, gamma, gae_lambda):
    by_lambda = [returns.generalized_advantages(rollout, gamma, x) for x in (0.0, 1.0, gae_lambda)]
    return *by_lambda, returns.rewards_to_go(rollout, gamma)


def test_returns_and_discounts_restart_with_each_episode():
    rollout = create_rollout([1, 2, 4, 10, 20], terminated=[0, 0, 1, 0, 1])
    assert flatten_array(returns.rewards_to_go(rollout, 0.5)) == pytest.approx([3, 4, 4, 20, 20])
    assert flatten_array(returns.episode_returns(rollout, 0.5)) == pytest.approx([3, 3, 3, 20, 20])
    assert flatten_array(returns.discounts(rollout, 0.5)) == pytest.approx([1, 0.5, 0.25, 1, 0.5])


def test_truncation_is_bootstrapped_and_termination_is_not():
    rollout = create_rollout([1, 1], [1, 0], [0, 1], value=[0, 0], next_value=[7, 7])
    assert flatten_array(returns.rewards_to_go(rollout, 0.9)) == pytest.approx([1, 1 + 0.9 * 7])


def test_advantages_do_not_cross_a_truncation():
    values = {"value": [0] * 4, "next_value": [0] * 4}
    rollout = create_rollout([0, 0, 1000, 1000], truncated=[0, 1, 0, 1], **values)
    assert flatten_array(returns.generalized_advantages(rollout, 0.99, 0.95))[:2].tolist() == [0, 0]


def test_mean_baseline_excludes_the_current_episode():
    rollout = create_rollout([[1, 10], [3, 99]], terminated=[[0, 1], [1, 0]], lengths=[2, 1])
    baseline = np.asarray(returns.mean_of_other_episodes(rollout, rollout.reward))
    assert baseline[:, 0].tolist() == [10, 10]
    assert baseline[0, 1] == 2


def test_standardize_ignores_padding_and_zeroes_constants():
    rollout = create_rollout([[1, 3], [1e9, 1e9]], lengths=[1, 1])
    assert flatten_array(returns.standardize(rollout, rollout.reward)[0]) == pytest.approx([-1, 1])
    constant = create_rollout([0.1] * 7)
    assert not returns.standardize(constant, constant.reward).any()


@given(st.integers(0, 2**32 - 1), st.floats(0, 1), st.floats(0, 1))
def test_gae_equals_the_discounted_sum_of_td_errors(seed, gamma, gae_lambda):
    rng = np.random.default_rng(seed)
    shape = (12, 3)
    reward, value, final_value = rng.normal(size=(3, *shape))
    terminated, truncated = rng.random((2, *shape)) < 0.15
    lengths = rng.integers(1, 13, 3)
    ends = terminated | truncated | (np.arange(12)[:, None] == lengths - 1)
    next_value = np.where(ends, final_value, np.roll(value, -1, 0))
    rollout = create_rollout(
        reward, terminated, truncated, lengths, value=value, next_value=next_value
    )
    at_0, at_1, between, to_go = map(np.asarray, compute_estimates(rollout, gamma, gae_lambda))

    td_error = reward + gamma * ~terminated * next_value - value
    for env, length in enumerate(lengths):
        for time in range(length):
            errors = td_error[time : time + ends[time:, env].argmax() + 1, env]
            expected = errors @ (gamma * gae_lambda) ** np.arange(len(errors))
            assert between[time, env] == pytest.approx(expected, abs=1e-4)
            assert at_0[time, env] == pytest.approx(td_error[time, env], abs=1e-4)
            assert at_1[time, env] == pytest.approx(to_go[time, env] - value[time, env], abs=1e-4)
