"""Envs made of pure JAX functions, which run inside the compiled training loop."""

from typing import Any, Protocol, runtime_checkable

from gymnasium import Space


@runtime_checkable
class CompiledEnv(Protocol):
    """One env as pure JAX functions. policygrad batches it, resets it and applies its time limit.

    Optional members are `max_episode_steps`, `action_mask(state)`, `env_params` and `episode_info`.
    """

    @property
    def observation_space(self) -> Space:
        """The Gymnasium space of one observation."""

    @property
    def action_space(self) -> Space:
        """The Gymnasium space of one action."""

    def reset(self, key: Any) -> tuple[Any, Any]:
        """Start an episode.

        Args:
            key: A JAX random key.

        Returns:
            `(state, observation)`, where the state is any pytree of arrays.
        """

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        """Advance an episode by one step.

        Args:
            key: A JAX random key.
            state: The state from `reset` or from the previous step.
            action: An element of `action_space`.

        Returns:
            `(state, observation, reward, terminated, truncated)`, optionally followed by an `info`
                dict. The state must keep its structure, shapes and dtypes.
        """
