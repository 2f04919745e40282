"""JAX implementations of tabular envs, built from the Gymnasium env's transition table."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class TabularEnv:
    """A `CompiledEnv` for a finite MDP whose state is an integer.

    The Gymnasium env's `P[state][action]` lists the outcomes as (probability, next state, reward,
    terminated). The tables here are [state, action, outcome], padded with outcomes of probability
    0.

    Attributes:
        probability: The probability of each outcome.
        next_state: The state that each outcome leads to.
        reward: The reward of each outcome.
        terminated: Whether each outcome ends the episode.
        start_probability: The distribution of the initial state.
        legal: The [state, action] mask of legal actions, or None if the env has no masks.
        observations: The observation of each state.
    """

    def __init__(self, env: Any, max_episode_steps: int | None) -> None:
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.max_episode_steps = max_episode_steps
        n_outcomes = max(len(outcomes) for state in env.P.values() for outcomes in state.values())
        table = np.zeros((len(env.P), env.action_space.n, n_outcomes, 4))
        for state, actions in env.P.items():
            for action, outcomes in actions.items():
                table[state, action, : len(outcomes)] = outcomes
        self.probability = table[..., 0]
        self.reward = table[..., 2]
        self.next_state = table[..., 1].astype(np.int32)
        self.terminated = table[..., 3] != 0
        self.start_probability = np.asarray(env.initial_state_distrib, float)
        states = range(len(table))
        self.legal: np.ndarray | None = None
        if hasattr(env, "action_mask"):
            self.legal = np.array([env.action_mask(state) for state in states], bool)
            self.action_mask = lambda state: jnp.asarray(self.legal)[state]
        # An env whose states share observations lists them. Otherwise the state is observed.
        self.observations = np.array(getattr(env, "observations", states), np.int32)

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return an initial state sampled with `key`, and its observation."""
        thresholds = jnp.asarray(_compute_thresholds(self.start_probability))
        sample = jax.random.uniform(key, dtype=jnp.float32)
        state = jnp.searchsorted(thresholds, sample, side="right", method="scan_unrolled")
        return state, jnp.asarray(self.observations)[state]

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[Any, ...]:
        """Sample an outcome of `action` in `state` with `key`, and return the transition."""
        outcome: jax.Array | int = 0
        if self.probability.shape[-1] > 1:
            thresholds = jnp.asarray(_compute_thresholds(self.probability))[state, action]
            outcome = (jax.random.uniform(key, dtype=jnp.float32) >= thresholds).sum()
        state, reward, terminated = (
            jnp.asarray(table)[state, action, outcome]
            for table in (self.next_state, self.reward.astype(np.float32), self.terminated)
        )
        return state, jnp.asarray(self.observations)[state], reward, terminated, False

    @cached_property
    def _contents(self) -> tuple[Any, ...]:
        """The time limit and the tables in hashable form, so that equal envs share programs."""
        tables = [self.probability, self.next_state, self.reward, self.terminated, self.legal]
        tables += [self.start_probability, self.observations]
        contents = [table is not None and (table.shape, table.tobytes()) for table in tables]
        return self.max_episode_steps, *contents

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TabularEnv) and self._contents == other._contents

    def __hash__(self) -> int:
        return hash(self._contents)


def _compute_thresholds(probability: np.ndarray) -> np.ndarray:
    """Return cumulative probabilities that end at exactly 1, so that every sample selects one."""
    cumulative = probability.cumsum(-1)
    return (cumulative / cumulative[..., -1:]).astype(np.float32)
