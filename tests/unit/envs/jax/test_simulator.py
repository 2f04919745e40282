"""Validating and resetting a compiled env."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support import Scripted

from policygrad import EnvError
from policygrad.envs.jax import simulator as simulator_module
from policygrad.envs.source import find_env


def test_a_step_that_changes_the_state_dtype_is_rejected():
    class FloatAfterStep(Scripted):
        def step(self, key, time, action):
            return time + 0.5, *super().step(key, time, action)[1:]

    with pytest.raises(EnvError, match=r"state is float32\[\] here but int32\[\] after reset"):
        find_env(FloatAfterStep())


def test_an_observation_of_the_wrong_shape_is_rejected():
    class WrongShape(Scripted):
        observation_space = spaces.Box(0, 1, (2,))

    with pytest.raises(EnvError, match=r"in reset\(\): observation has shape \(1,\)"):
        find_env(WrongShape())


def test_precomputed_and_on_demand_resets_give_the_same_episodes(monkeypatch):
    class LoopInReset(Scripted):
        def reset(self, key):
            start = jax.lax.fori_loop(0, 3, lambda _, value: value + 1, jax.random.uniform(key))
            return start, start[None]

        def step(self, key, state, action):
            return state, state[None], 1.0, jax.random.uniform(key) < 0.3, False

    env_count = 130  # several groups of resets, and a padded last one
    simulator = find_env(LoopInReset()).create_simulator()
    keys = jax.random.split(jax.random.key(0), (3, env_count))

    def run_step():
        def reset_and_step(keys):
            resets = jax.tree.map(lambda rows: rows[0], simulator.prepare_resets(keys[2:]))
            is_precomputed = isinstance(resets, simulator_module.Episodes)
            action = jnp.zeros((env_count, 1), jnp.int32)
            return is_precomputed, simulator.step(simulator.reset(keys[0]), action, keys[1], resets)

        return jax.jit(reset_and_step)(keys)

    is_precomputed, on_demand = run_step()
    assert not is_precomputed
    assert on_demand[1].terminated.any()
    monkeypatch.setattr(simulator_module, "EXPENSIVE_PRIMITIVES", ())
    is_precomputed, precomputed = run_step()
    assert is_precomputed
    jax.tree.map(np.testing.assert_array_equal, on_demand, precomputed)
