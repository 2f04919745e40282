"""The errors of `find_env` for envs that do not follow a supported API."""

import re

import gymnasium as gym
import pytest
from gymnasium import spaces
from mpe2 import simple_adversary_v3

from policygrad import EnvError, InputError
from policygrad.envs.source import find_env


class OldGymEnv:
    observation_space = action_space = spaces.Discrete(2)

    def reset(self):
        return 0

    def step(self, action):
        return 0, 1.0, True, {}


class ResetWithoutSeed(gym.Env):
    observation_space = action_space = spaces.Discrete(2)

    def reset(self):
        return 0, {}


class ResetWithoutInfo(ResetWithoutSeed):
    def reset(self, seed=None):
        return 0


def test_an_object_that_is_no_env_is_rejected():
    with pytest.raises(InputError, match="env should be"):
        find_env(42)


def test_an_env_for_the_old_gym_is_rejected():
    with pytest.raises(InputError, match=r"subclass of gymnasium\.Env"):
        find_env(OldGymEnv())


def test_a_reset_without_a_seed_parameter_gets_the_correct_signature():
    with pytest.raises(EnvError, match=re.escape("def reset(self, *, seed=None, options=None)")):
        find_env(ResetWithoutSeed)


def test_a_reset_without_info_is_rejected():
    with pytest.raises(EnvError, match="reset should return two values"):
        find_env(ResetWithoutInfo)


def test_agents_with_different_spaces_are_rejected():
    with pytest.raises(InputError, match=r"observation_space of agent_0 is .* pad_observations"):
        find_env(simple_adversary_v3.parallel_env())
