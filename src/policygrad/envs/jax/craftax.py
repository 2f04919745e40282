"""Craftax's envs as compiled envs."""

from typing import Any

from policygrad.envs.jax.gymnax import as_space


class CraftaxEnv:
    """A Craftax env as a `CompiledEnv`, without its autoreset."""

    # The prefixes of the `info` keys that describe the episode so far instead of one step.
    episode_info = ("Achievements/",)

    def __init__(self, env: Any, params: Any = None) -> None:
        self.env = env
        self.name = env.name
        self.env_params = env.default_params if params is None else params
        self.observation_space = as_space(env.observation_space(self.env_params))
        self.action_space = as_space(env.action_space(self.env_params))
        self.max_episode_steps = int(self.env_params.max_timesteps)

    def reset(self, key: Any) -> tuple[Any, Any]:
        """Return the initial state and observation for `key`."""
        observation, state = self.env.reset_env(key, self.env_params)
        return state, observation

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        """Apply `action` to `state` with the random `key`, and return the transition."""
        observation, state, reward, done, info = self.env.step_env(
            key, state, action, self.env_params
        )
        truncated = state.timestep >= self.env_params.max_timesteps
        info = {name: value for name, value in info.items() if name.startswith(self.episode_info)}
        return state, observation, reward, done & ~truncated, truncated, info
