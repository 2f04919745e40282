"""The JAX tabular envs against Gymnasium's transition tables."""

from collections import Counter

import gymnasium as gym
import jax
import numpy as np
import pytest

from policygrad.envs.source import find_env


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLake-v1", {"is_slippery": False, "map_name": "8x8"}),
        ("CliffWalking-v1", {}),
        ("Taxi-v4", {}),
        ("Taxi-v4", {"is_rainy": True}),
    ],
)
def test_outcome_frequencies_match_the_table(name, kwargs):
    env = gym.make(name, **kwargs).unwrapped
    step = jax.jit(jax.vmap(find_env(name, kwargs).compiled.step, (0, None, None)))
    keys = jax.random.split(jax.random.key(0), 3000)
    rng = np.random.default_rng(0)
    for _ in range(40):
        state = int(rng.integers(len(env.P)))
        action = int(rng.integers(env.action_space.n))
        _, observations, rewards, terminations, _ = map(np.asarray, step(keys, state, action))
        probabilities = Counter()
        for probability, *outcome in env.P[state][action]:
            probabilities[tuple(outcome)] += probability
        for (next_state, reward, terminated), probability in probabilities.items():
            matches = (observations == next_state) & (rewards == reward)
            matches &= terminations == terminated
            assert matches.mean() == pytest.approx(probability, abs=0.04)


@pytest.mark.parametrize("kwargs", [{}, {"is_rainy": True}])
def test_taxi_masks_match_gymnasium(kwargs):
    env = gym.make("Taxi-v4", **kwargs).unwrapped
    states = np.arange(len(env.P))
    expected = [env.action_mask(state) for state in states]
    np.testing.assert_array_equal(
        find_env("Taxi-v4", kwargs).compiled.action_mask(states), expected
    )
