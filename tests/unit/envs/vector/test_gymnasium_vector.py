"""Stepping a user's vector env."""

import gymnasium as gym
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from support import Scripted, create_wrapped_vector_env
from unit.envs.helpers import ReuseObservationArray, step_batch

from policygrad import EnvError, InputError
from policygrad.envs.source import find_env


class SameStepVectorEnv(VectorEnv):
    """Resets in the same step, whatever its `metadata` declares."""

    def __init__(self, metadata):
        inner = create_wrapped_vector_env(Scripted(length=3).make, 2, AutoresetMode.SAME_STEP)
        self.num_envs = 2
        self.metadata = metadata
        self.single_observation_space = inner.single_observation_space
        self.single_action_space = inner.single_action_space
        self.reset = inner.reset
        self.step = inner.step


def open_batch(vector_env):
    envs = find_env(vector_env).open_batch(vector_env.num_envs)
    envs.reset(list(range(envs.size)))
    return envs


def test_an_undeclared_autoreset_mode_is_rejected():
    with pytest.raises(InputError, match="autoreset_mode"):
        find_env(SameStepVectorEnv({}))


def test_a_wrongly_declared_autoreset_mode_is_detected():
    envs = open_batch(SameStepVectorEnv({"autoreset_mode": AutoresetMode.NEXT_STEP}))
    with pytest.raises(EnvError, match="SAME_STEP"):
        step_batch(envs, 4)


def test_same_step_autoreset_keeps_a_final_observation_in_a_reused_array():
    def make_env():
        return ReuseObservationArray(Scripted(lambda xp, time: time, time_limit=3).make())

    envs = open_batch(create_wrapped_vector_env(make_env, 2, AutoresetMode.SAME_STEP))
    step_batch(envs, 3)
    assert envs.buffer.final_observation[0].tolist() == [[3], [3]]
    assert envs.buffer.observation[0].tolist() == [[0], [0]]


def test_stepping_leaves_the_inner_envs_of_a_vector_env_in_place():
    vector_env = create_wrapped_vector_env(Scripted(length=3).make, 4, AutoresetMode.SAME_STEP)
    inner_envs = list(vector_env.unwrapped.envs)
    step_batch(open_batch(vector_env), 4)
    assert vector_env.unwrapped.envs == inner_envs


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_reset_cancels_a_pending_autoreset_in_a_worker_without_shared_memory():
    factories = [lambda: gym.make("CartPole-v1", max_episode_steps=4)] * 2
    vector_env = AsyncVectorEnv(factories, shared_memory=False, context="fork")
    envs = open_batch(vector_env)
    for _ in range(2):
        step_batch(envs, 3)
        assert not envs.buffer.flags.any()
        step_batch(envs)
        assert envs.buffer.truncated.all()
        envs.reset([0, 1])
    vector_env.close()
