"""The JAX classic-control envs against Gymnasium's, step by step."""

import gymnasium as gym
import jax
import numpy as np
import pytest

from policygrad.envs.jax.built_in import CLASSIC_CONTROL
from policygrad.envs.source import find_env

pytestmark = pytest.mark.optimized

# Wide enough to reach every wall, velocity limit and goal.
STATE_BOUNDS = {
    "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
    "Acrobot-v1": ([-3.14, -3.14, -9, -18], [3.14, 3.14, 9, 18]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Pendulum-v1": ([-20, -8], [20, 8]),
}


@pytest.mark.parametrize("name", CLASSIC_CONTROL)
def test_the_spaces_match_gymnasium(name):
    jax_env = find_env(name).compiled
    env = gym.make(name)
    assert jax_env.observation_space == env.observation_space
    assert jax_env.action_space == env.action_space


@pytest.mark.parametrize("name", CLASSIC_CONTROL)
def test_transitions_match_gymnasium(name):
    env = gym.make(name).unwrapped
    env.action_space.seed(0)
    low, high = STATE_BOUNDS[name]
    states = np.random.default_rng(0).uniform(low, high, (1500, len(low))).astype(np.float32)
    actions = np.array([env.action_space.sample() for _ in states])
    expected_steps = []
    for state, action in zip(states, actions, strict=True):
        env.reset()
        env.state = state.astype(float)
        expected_steps.append(env.step(action)[:4])
    observation, reward, terminated, truncated = map(np.array, zip(*expected_steps, strict=True))
    assert terminated.any() or name == "Pendulum-v1"

    step = jax.jit(jax.vmap(find_env(name).compiled.step, (None, 0, 0)))
    _, *actual = step(jax.random.key(0), tuple(states.T), actions)
    np.testing.assert_allclose(actual[0], observation, atol=1e-3 if name == "Acrobot-v1" else 1e-5)
    np.testing.assert_allclose(actual[1], reward, atol=1e-4)
    np.testing.assert_array_equal(actual[2], terminated)
    np.testing.assert_array_equal(actual[3], truncated)
