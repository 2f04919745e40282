"""gymnax's envs as compiled envs. They are recognized by duck typing, to include wrappers."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from policygrad.envs.layers import find_inner_attribute
from policygrad.errors import InputError

# These keys of `info` repeat what the step returns.
STEP_KEYS = ("discount", "final_observation", "terminated", "truncated")


class GymnaxEnv:
    """A gymnax env as a `CompiledEnv`, without its autoreset."""

    def __init__(self, env: Any, params: Any = None) -> None:
        self.inner_env = env
        self.env_params = env.default_params if params is None else params
        self._without_autoreset = _remove_autoreset(env)
        self.name = str(getattr(env, "name", type(env).__name__))
        self.observation_space = as_space(env.observation_space(self.env_params))
        self.action_space = as_space(env.action_space(self.env_params))
        self.max_episode_steps = int(self.env_params.max_steps_in_episode)

    def reset(self, key: Any) -> tuple[Any, Any]:
        """Return the initial state and observation for `key`."""
        observation, state = self.inner_env.reset(key, self.env_params)
        return state, observation

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        """Apply `action` to `state` with the random `key`, and return the transition."""
        result = self._without_autoreset.step(key, state, action, self.env_params)
        observation, state, reward, terminated, truncated, info = result
        info = {key: value for key, value in info.items() if key not in STEP_KEYS}
        return state, observation, reward, terminated, truncated, info


class _WithoutAutoreset:
    """A base env whose `step` returns the final observation, so that wrappers transform it too."""

    def __init__(self, env: Any) -> None:
        self._base_env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_base_env"), name)

    def step(self, key: Any, state: Any, action: Any, params: Any = None) -> tuple[Any, ...]:
        """Step like gymnax's `Environment.step`, but return the final observation of an episode."""
        env = self._base_env
        params = env.default_params if params is None else params
        if type(env).step.__qualname__ != "Environment.step" or not hasattr(env, "is_truncated"):
            _, *rest, info = env.step(key, state, action, params)
            if len(rest) != 4:
                raise InputError(
                    "this gymnax hides the final observation and why an episode ended. "
                    "Run: pip install 'gymnax>=1.1'"
                )
            return info["final_observation"], *rest, info
        step_key = jax.random.split(key)[0]
        observation, state, reward, terminated, info = env.step_env(step_key, state, action, params)
        truncated = env.is_truncated(state, params)
        info = {
            **info,
            "terminated": terminated,
            "truncated": truncated,
            "final_observation": observation,
        }
        return observation, state, reward, terminated, truncated, info


def _remove_autoreset(env: Any) -> Any:
    """Return a copy of the wrappers of `env` around `_WithoutAutoreset`."""
    attribute = find_inner_attribute(env)
    if attribute is None:
        return _WithoutAutoreset(env)
    # `copy.copy` would recurse in a wrapper's `__getattr__`.
    wrapper = object.__new__(type(env))
    vars(wrapper).update(vars(env), **{attribute: _remove_autoreset(getattr(env, attribute))})
    return wrapper


def as_space(space: Any) -> spaces.Space:
    """Return the Gymnasium equivalent of the gymnax `space`."""
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "low"):
        shape = tuple(np.atleast_1d(space.shape).astype(int).tolist())
        low = np.broadcast_to(space.low, shape).astype(space.dtype)
        high = np.broadcast_to(space.high, shape).astype(space.dtype)
        return spaces.Box(low, high, shape, np.dtype(space.dtype).type)
    if isinstance(space.spaces, Mapping):
        return spaces.Dict({key: as_space(part) for key, part in space.spaces.items()})
    return spaces.Tuple([as_space(part) for part in space.spaces])
