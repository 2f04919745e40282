"""Rejecting wrappers and masks that would give wrong results."""

import gymnasium as gym
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import SyncVectorEnv
from support import Sampled

from policygrad import InputError
from policygrad.envs.source import find_env


class SubtractMovingAverage(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean += 1e-3 * (observation - self.mean)
        return observation - self.mean


class ScaleByEnvAttribute(SubtractMovingAverage):
    def observation(self, observation):
        return super().observation(observation) / self.unwrapped.max_torque


class DivideByLargestReward(gym.RewardWrapper):
    largest = 1e-8

    def reward(self, reward):
        self.largest = max(self.largest, abs(reward))
        return reward / self.largest


def make_masked_env(flag_count):
    observation = spaces.Dict(state=spaces.Box(0, 1), action_mask=spaces.MultiBinary(flag_count))
    return Sampled(observation, spaces.Discrete(3))


@pytest.mark.parametrize("form", ["factory", "instance", "inside_vector", "vector_wrapper"])
@pytest.mark.parametrize(
    ("name", "setting"),
    [("NormalizeObservation", "normalize_obs"), ("NormalizeReward", "normalize_rewards")],
)
def test_gymnasium_normalizers_are_rejected(name, setting, form):
    def make_env():
        return getattr(wrappers, name)(gym.make("Pendulum-v1"))

    envs = {
        "factory": make_env,
        "instance": make_env(),
        "inside_vector": SyncVectorEnv([make_env]),
        "vector_wrapper": getattr(wrappers.vector, name)(gym.make_vec("Pendulum-v1", 2)),
    }
    with pytest.raises(InputError, match=f"{name}.*Remove it: {setting}"):
        find_env(envs[form])


@pytest.mark.parametrize(
    ("wrapper", "setting"),
    [
        (SubtractMovingAverage, "normalize_obs"),
        (ScaleByEnvAttribute, "normalize_obs"),
        (DivideByLargestReward, "normalize_rewards"),
    ],
)
def test_custom_wrappers_with_running_statistics_are_rejected(wrapper, setting):
    with pytest.raises(InputError, match=f"{wrapper.__name__}.*{setting}"):
        find_env("Pendulum-v1", wrappers=[wrapper])


def test_a_mask_of_the_wrong_size_is_rejected():
    with pytest.raises(InputError, match="has 4 flags; expected 3"):
        find_env(make_masked_env(4))


def test_a_flattened_mask_is_rejected():
    with pytest.raises(InputError, match="hides the action_mask"):
        find_env(wrappers.FlattenObservation(make_masked_env(3)))
