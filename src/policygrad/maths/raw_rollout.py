"""The data that a collector records. This module does not import JAX, so workers can use it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from policygrad.maths.episode_tracker import Timeline
from policygrad.networks.arrays import Array, Observation, get_namespace, pytree
from policygrad.networks.scaling import Normalizer, subtract_origins

# The default of a field that training fills in before an algorithm reads it.
UNSET: Any = None


@pytree
class RawRollout:
    """Consecutive steps of several envs, in NumPy or JAX arrays that start with [time, env].

    Attributes:
        observation: What the policy acted on.
        mask: The legal actions, or None.
        action: As sampled, before clipping to the env's bounds.
        reward: The reward for the action.
        terminated: Whether the episode reached a terminal state.
        truncated: Whether a time limit ended the episode.
        next_observation: At an episode's end, its true final observation.
        lengths: [env], each env's number of real steps, or None if there is no padding.
        outcome: What the env reported at each episode's end; see `episode_tracker.py`.
        signals: Numbers from each step's `info`, by key.
        timeline: The steps in the order of time, if rows have been moved.
        log_prob: Of `action`. Host collectors leave it None.
        value: V(observation), or None.
        next_value: V(next_observation) except where terminated, or None.
    """

    observation: Observation
    mask: Array | None
    action: Array
    reward: Array
    terminated: Array
    truncated: Array
    next_observation: Observation
    lengths: Array | None = None
    outcome: Array | None = None
    signals: Mapping[str, Array] | None = None
    timeline: Timeline | None = None
    log_prob: Array = UNSET
    value: Array = UNSET
    next_value: Array = UNSET

    @property
    def real(self) -> Array:
        """False on padding."""
        return self._time < self._lengths

    @property
    def done(self) -> Array:
        """True on a real step that ended an episode."""
        return (self.terminated | self.truncated) & self.real

    @property
    def is_last(self) -> Array:
        """True where the next row does not continue the same episode."""
        return self.terminated | self.truncated | (self._time + 1 >= self._lengths)

    @property
    def is_first(self) -> Array:
        """True on the first row and after each episode's end."""
        follows_end = self._xp.pad(self.is_last[:-1], ((1, 0), (0, 0)), constant_values=True)
        return follows_end & self.real

    @property
    def last_rows(self) -> Array:
        """[env], the row of each env's last real step, or 0 if it has none."""
        return self._xp.maximum(self._lengths - 1, 0)

    @property
    def n_steps(self) -> Array:
        """The number of real steps."""
        return self._lengths.sum()

    @property
    def n_episodes(self) -> Array:
        """The number of episodes that ended."""
        return self.done.sum()

    @property
    def _xp(self) -> Any:
        """The namespace of the arrays."""
        return get_namespace(self.reward)

    @property
    def _time(self) -> Array:
        """[time, 1], the index of each row."""
        return self._xp.arange(len(self.reward))[:, None]

    @property
    def _lengths(self) -> Array:
        """`lengths`, also if there is no padding."""
        if self.lengths is not None:
            return self.lengths
        row_count, env_count = self.reward.shape
        return self._xp.full(env_count, row_count, "int32")


def subtract_rollout_origins[T: RawRollout](rollout: T, normalizer: Normalizer) -> T:
    """Return `rollout` with its observations relative to the origins in `normalizer`."""
    return replace(
        rollout,
        observation=subtract_origins(normalizer, rollout.observation),
        next_observation=subtract_origins(normalizer, rollout.next_observation),
    )
