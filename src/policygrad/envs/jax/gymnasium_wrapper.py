"""A compiled env, stepped from Python as a Gymnasium env."""

from typing import Any, override

import gymnasium as gym
import jax
import numpy as np

from policygrad.envs.jax import CompiledEnv
from policygrad.fork_guard import check_not_forked


def split_episode_key(key: jax.Array) -> jax.Array:
    """Return the episode's next key, and the key for this reset or step, both split from `key`.

    Compiled evaluation and `as_gymnasium` share this, so a seed gives the same episode in both.
    """
    return jax.random.split(key)[::-1]


def as_gymnasium(env: CompiledEnv) -> gym.Env:
    """Wrap a compiled env in Gymnasium's interface.

    Args:
        env: The compiled env.

    Returns:
        A Gymnasium env with the same time limit, action masks and `info`.
    """
    time_limit = getattr(env, "max_episode_steps", None)
    host_env = _OnHost(env)
    return gym.wrappers.TimeLimit(host_env, time_limit) if time_limit else host_env


class _OnHost(gym.Env):
    """Holds the state and key of a compiled env. Checkpoints store this class's name."""

    def __init__(self, env: Any) -> None:
        check_not_forked()
        self.observation_space = env.observation_space
        self.action_space = env.action_space

        def run(method: Any, result_count: int, key: jax.Array, *inputs: Any) -> Any:
            key, call_key = split_episode_key(key)
            state, *results = method(call_key, *inputs)
            info = dict(*results[result_count:])
            if hasattr(env, "action_mask"):
                info["action_mask"] = env.action_mask(state)
            return key, state, (*results[:result_count], info)

        self._reset = jax.jit(lambda seed: run(env.reset, 1, jax.random.key(seed)))
        self._step = jax.jit(lambda *inputs: run(env.step, 4, *inputs))

    @override
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        key_seed = self.np_random.integers(2**31) if seed is None else seed % 2**32
        return self._store_and_convert(*self._reset(np.uint32(key_seed)))

    @override
    def step(self, action: Any) -> Any:
        return self._store_and_convert(*self._step(self._key, self._state, action))

    def _store_and_convert(self, key: jax.Array, state: Any, results: Any) -> Any:
        """Keep `key` and `state` for the next step, and return `results` as NumPy values."""
        self._key = key
        self._state = state
        return jax.tree.map(lambda leaf: np.array(leaf)[()], results)
