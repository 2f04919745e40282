"""Jumanji's envs as compiled envs. A named tuple becomes a `Dict` with the same names."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces


class JumanjiEnv:
    """A Jumanji env as a `CompiledEnv`, without its autoreset and batching wrappers."""

    # All extras, such as the solved fraction of a puzzle, describe the episode so far.
    episode_info = ("",)

    def __init__(self, env: Any) -> None:
        """Unwrap `env`, and convert its specs. A joint action mask gives one `Discrete` action."""
        while type(env).__name__ in ("JumanjiToGymWrapper", "AutoResetWrapper", "VmapWrapper"):
            env = env._env
        self.inner_env = env
        self.name = type(env.unwrapped).__name__
        action_spec = env.action_spec
        mask_spec = getattr(env.observation_spec, "action_mask", None)
        self.observation_space: Any = _convert_spec(env.observation_spec)
        self._joint_shape = None
        self.action_space: spaces.Space
        if not hasattr(action_spec, "num_values"):
            self.action_space = _convert_spec(action_spec)
            is_integer = np.issubdtype(action_spec.dtype, np.integer)
            # MultiCVRP declares only bounds. Its mask has the actual number of options.
            if is_integer and mask_spec is not None and mask_spec.shape[:-1] == action_spec.shape:
                self.action_space = spaces.MultiDiscrete(
                    np.full(action_spec.shape, mask_spec.shape[-1])
                )
        elif not action_spec.shape:
            self.action_space = spaces.Discrete(int(action_spec.num_values))
        else:
            counts = np.asarray(action_spec.num_values)
            self.action_space = spaces.MultiDiscrete(counts)
            # A mask over all combinations, as in Sudoku, needs a single Discrete action.
            if mask_spec is not None and mask_spec.shape == tuple(counts.flat):
                self._joint_shape = mask_spec.shape
                self.action_space = spaces.Discrete(counts.prod())

    def reset(self, key: Any) -> tuple[Any, Any]:
        """Return the initial state and observation for `key`."""
        state, time_step = self.inner_env.reset(key)
        return state, self._convert_observation(time_step.observation)

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        """Apply `action` to `state`, and return the transition. `key` is unused."""
        if self._joint_shape:
            action = jnp.stack(jnp.unravel_index(action, self._joint_shape))
        action = action.astype(self.inner_env.action_spec.dtype)
        state, time_step = self.inner_env.step(state, action)
        terminated = time_step.last() & jnp.all(time_step.discount == 0)
        truncated = time_step.last() & ~terminated
        observation = self._convert_observation(time_step.observation)
        reward = time_step.reward.sum()
        return state, observation, reward, terminated, truncated, time_step.extras or {}

    def _convert_observation(self, observation: Any) -> Any:
        """Return `observation` with each empty action mask replaced by one that allows everything.

        The env then determines the effect of the illegal action.
        """
        mask = getattr(observation, "action_mask", None)
        if mask is None:
            return observation
        is_empty = ~mask.any(None if self._joint_shape else -1, keepdims=True)
        fields = observation._asdict() if hasattr(observation, "_asdict") else vars(observation)
        return {**fields, "action_mask": mask.astype(bool) | is_empty}


def _convert_spec(spec: Any) -> spaces.Space:
    """Return the Gymnasium equivalent of the Jumanji `spec`."""
    if not hasattr(spec, "shape"):
        parts: Mapping[str, Any] = spec._specs
        return spaces.Dict({name: _convert_spec(part) for name, part in parts.items()})
    dtype = np.dtype(spec.dtype)
    if dtype.kind == "b":
        return spaces.Box(0, 1, spec.shape, np.bool_)
    limits = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low = np.broadcast_to(getattr(spec, "minimum", limits[0]), spec.shape).astype(dtype)
    high = np.broadcast_to(getattr(spec, "maximum", limits[1]), spec.shape).astype(dtype)
    return spaces.Box(low, high, spec.shape, dtype.type)
