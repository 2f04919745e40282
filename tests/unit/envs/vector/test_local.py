"""Stepping Gymnasium envs in this process."""

import gymnasium as gym
import pytest
from unit.envs.helpers import INVALID_RESULTS, FaultyEnv, step_batch

from policygrad import EnvError, InputError
from policygrad.envs.source import find_env


def open_faulty_batch(create_result=None):
    envs = find_env(FaultyEnv, {"create_result": create_result}).open_batch(2)
    envs.reset([0, 1])
    return envs


@pytest.mark.parametrize("message", INVALID_RESULTS)
def test_an_invalid_step_names_the_copy_the_step_and_the_problem(message):
    envs = open_faulty_batch(INVALID_RESULTS[message])
    with pytest.raises(EnvError, match=rf"FaultyEnv \(copy 0\) failed at step 20: {message}"):
        step_batch(envs, 20)


def test_the_exception_of_an_env_is_the_cause_of_the_error():
    envs = open_faulty_batch(lambda observation: 1 / 0)
    with pytest.raises(EnvError) as caught:
        step_batch(envs, 20)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_only_numeric_info_values_are_averaged():
    envs = open_faulty_batch()
    step_batch(envs, 3)
    assert envs.take_info() == {"score": 2}


def test_a_factory_that_returns_one_env_twice_is_rejected():
    env = gym.make("CartPole-v1")
    with pytest.raises(InputError, match="same env twice"):
        find_env(lambda: env).open_batch(2)
