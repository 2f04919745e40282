"""The replay buffer, with rollouts whose rewards identify each step."""

from dataclasses import replace

import jax
import numpy as np
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from policygrad.collectors.replay import ReplayBuffer
from policygrad.maths.raw_rollout import RawRollout
from policygrad.normalization.normalizers import create_normalizer
from policygrad.spaces import Spaces

SLOT_COUNT = 3
ROW_COUNT = 4
ENV_COUNT = 2
SPACES = Spaces.create(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2), masked=False)
INPUTS = SPACES.observations.get_stacked_inputs(1)
add_rollout = jax.jit(ReplayBuffer.add)
sample_buffer = jax.jit(ReplayBuffer.sample, static_argnums=(2, 4))


def create_statistics(origin):
    (scaling,) = create_normalizer(INPUTS, True, False)
    return (replace(scaling, origin=np.full(1, origin, np.float32)),)


def fill_buffer(rollout_count):
    """Rollout i has the origin i. A step's reward and observation are 100·i + 10·env + row."""
    carries = {"policy": np.zeros((ENV_COUNT, 1), np.float32)}
    shape = SLOT_COUNT, ROW_COUNT, ENV_COUNT
    buffer = ReplayBuffer.create_empty(shape, SPACES, INPUTS, create_statistics(0), carries, ())
    flags = np.zeros(shape[1:], bool)
    for index in range(1, rollout_count + 1):
        reward = np.float32(100 * index + 10 * np.arange(ENV_COUNT) + np.arange(ROW_COUNT)[:, None])
        observation = (reward[..., None] - index,)
        rollout = RawRollout(
            observation=observation,
            mask=None,
            action=np.zeros((*reward.shape, 1), np.int32),
            reward=reward,
            terminated=flags,
            truncated=flags,
            next_observation=observation,
            lengths=np.array([ROW_COUNT, 1], np.int32),
            signals={},
            log_prob=-reward,
        )
        carries = {"policy": reward[0, :, None]}
        buffer = add_rollout(buffer, rollout, carries, create_statistics(index))
    return buffer


def draw_sample(rollout_count, origin=0):
    buffer = fill_buffer(rollout_count)
    return sample_buffer(buffer, jax.random.key(0), 50, create_statistics(origin), True)


@given(rollout_count=st.integers(1, 8))
def test_sample_has_the_newest_rollout_first_and_then_any_kept_one(rollout_count):
    sample, _ = draw_sample(rollout_count)
    indices = (np.asarray(sample.reward[0]) // 100).tolist()
    assert indices[:ENV_COUNT] == [rollout_count] * ENV_COUNT
    assert set(indices) == set(range(1, rollout_count + 1)[-SLOT_COUNT:])


def test_a_column_keeps_its_order_length_carry_and_log_probabilities():
    sample, carries = draw_sample(5)
    reward = np.asarray(sample.reward)
    assert (np.diff(reward, axis=0) == 1).all()
    np.testing.assert_array_equal(sample.lengths, np.where(reward[0] % 100, 1, ROW_COUNT))
    np.testing.assert_array_equal(carries["policy"][:, 0], reward[0])
    np.testing.assert_array_equal(sample.log_prob, -reward)


def test_observations_are_measured_from_the_current_origin():
    sample, _ = draw_sample(5, origin=70)
    np.testing.assert_array_equal(sample.observation[0][..., 0], sample.reward - 70)
    np.testing.assert_array_equal(sample.next_observation[0][..., 0], sample.reward - 70)
