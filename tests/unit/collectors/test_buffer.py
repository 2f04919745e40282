"""Recording the steps of host envs."""

import contextlib

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from support import Scripted, create_wrapped_vector_env

from policygrad.collectors.buffer import play_steps
from policygrad.envs.source import find_env

ENV = Scripted(lambda xp, time: time, length=2)


def play(env, n_steps):
    with contextlib.closing(find_env(env).open_batch(2)) as envs:
        envs.reset([0, 1])
        return play_steps(envs, lambda: np.zeros((2, 1), np.int32), n_steps)


def test_rollout_keeps_the_final_observation_and_then_resets():
    rollout = play(ENV.make, 3)
    assert rollout.observation[0][:, 0, 0].tolist() == [0, 1, 0]
    assert rollout.next_observation[0][:, 0, 0].tolist() == [1, 2, 1]
    assert rollout.terminated[:, 0].tolist() == [False, True, False]
    assert rollout.lengths is None


@pytest.mark.quick
def test_steps_that_only_reset_are_moved_behind_the_real_ones():
    rollout = play(create_wrapped_vector_env(ENV.make, 2, AutoresetMode.NEXT_STEP), 5)
    assert rollout.lengths.tolist() == [4, 4]
    assert rollout.observation[0][:4, 0, 0].tolist() == [0, 1, 0, 1]
    assert rollout.timeline.is_step[:, 0].tolist() == [True, True, False, True, True]
