"""navix's envs as compiled envs."""

from typing import Any

import jax
import numpy as np
from gymnasium import spaces


class NavixEnv:
    """A navix env as a `CompiledEnv`, whose state is navix's time step."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.name = type(env).__name__
        self.max_episode_steps = int(env.max_steps)
        self.action_space = spaces.Discrete(len(env.action_set))
        # navix's own space understates the range of its symbols, and may have another shape.
        observation = jax.eval_shape(env.reset, jax.random.key(0)).observation
        is_image = env.observation_fn.__name__.startswith("rgb")
        keeps_dtype = is_image or observation.dtype.kind == "f"
        dtype = observation.dtype if keeps_dtype else np.dtype(np.int32)
        low, high = (0, 255) if is_image else (-1, 2**15)
        self.observation_space = spaces.Box(low, high, observation.shape, dtype.type)

    def reset(self, key: Any) -> tuple[Any, Any]:
        """Return the initial state and observation for `key`."""
        state = self.env.reset(key)
        return state, state.observation

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        """Apply `action` to `state`, and return the transition. `key` is unused."""
        state = self.env._step(state, action)  # the public `step` also computes a reset each time
        return state, state.observation, state.reward, state.is_termination(), state.is_truncation()
