"""The rollout that an algorithm gets: a raw rollout's data, and operations on it in JAX."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from policygrad.maths import sharding
from policygrad.maths.arrays import align
from policygrad.maths.batches import Batch
from policygrad.maths.history import SCAN_STRIDE
from policygrad.maths.layout import BatchLayout
from policygrad.maths.raw_rollout import UNSET, RawRollout
from policygrad.maths.recurrence import solve_in_parallel, solve_sequentially
from policygrad.networks.arrays import Array, Observation, Scalar, get_namespace, pytree, static

# Up to this many envs, comparing with every boundary is faster than a binary search.
MAX_LINEAR_SEARCH_SIZE = 32


@pytree
class Rollout(RawRollout):
    """Consecutive steps of several envs, with the fields of `RawRollout`.

    When an algorithm gets it, observations and rewards are normalised as the config specifies.
    `log_prob` is set, and so are the values if there is a critic.

    Attributes:
        reward_scale: The divisor that was applied to the env's rewards.
        replay: If the algorithm asks for `replay_steps`, a rollout with more columns: these, and
            then a random sample of recent ones. Its `log_prob` is that of the policy that acted.
        layout: How the work on its batches is divided.
    """

    reward_scale: Scalar = UNSET
    replay: Rollout = UNSET
    layout: BatchLayout = static(default=BatchLayout())

    @classmethod
    def from_raw(cls, raw: RawRollout, layout: BatchLayout) -> Rollout:
        """Return the data of `raw` as a rollout with `layout`."""
        fields: dict[str, Any] = {**vars(raw), "layout": layout}
        return cls(**fields)

    def batch(self, **columns: Any) -> Batch:
        """Return the real steps as a flat batch, with the [time, env] arrays in `columns` too."""
        for name in ("observation", "mask", "action", "log_prob"):
            columns.setdefault(name, getattr(self, name))
        columns = jax.tree.map(lambda x: x.reshape(self.reward.size, *x.shape[2:]), columns)
        indices = jnp.arange(self.reward.size, dtype=jnp.int32)
        if self.layout.window > 1:
            return self._split_into_windows(columns, indices.reshape(self.reward.shape))
        if self.lengths is None:
            return Batch(columns, indices, None, self.layout)
        # The real steps come first, env by env.
        stops = jnp.cumsum(self.lengths)
        method = "compare_all" if len(stops) <= MAX_LINEAR_SEARCH_SIZE else "scan_unrolled"
        env = jnp.searchsorted(stops, indices, side="right", method=method)
        time = indices - jnp.take(stops - self.lengths, env, mode="clip")
        rows = jnp.where(indices < stops[-1], time * len(stops) + env, -1)
        return Batch(columns, rows, stops[-1], self.layout)

    def with_reward(self, reward: Array) -> Rollout:
        """Return this rollout with another [time, env] `reward`."""
        return replace(self, reward=reward)

    def with_values(self, value: Array) -> Rollout:
        """Return this rollout with another `value` for each step, such as `Batch.map` gives.

        `next_value` is the next row's `value`, and stays where no row continues the episode.
        """
        value = value.reshape(self.reward.shape)
        next_value = jnp.where(self.is_last, self.next_value, jnp.roll(value, -1, axis=0))
        return replace(self, value=value, next_value=next_value)

    def valued_by(self, critic: Callable[[Observation], Array]) -> Rollout:
        """Return this rollout with `value` and `next_value` from `critic`.

        V(s′) is the next row's V(s), so `critic` runs again only where an episode is truncated.
        """
        row_count, env_count = self.reward.shape
        mesh = self.layout.mesh
        batch = replace(self, layout=replace(self.layout, has_custom_loss=False)).batch()
        value = batch.map(lambda steps: critic(steps.observation)).reshape(row_count, env_count)

        # For each row, the distance from the next truncation to the buffer's end; 0 without one.
        is_truncated = self.is_last & ~self.terminated
        rows_left = jnp.arange(row_count, 0, -1, dtype=jnp.float32)[:, None]
        distance = self.solve_recurrence(is_truncated * rows_left, ~is_truncated, reverse=True)
        distance = distance.astype(jnp.int32)
        envs = jnp.arange(env_count)

        def has_truncation(carry: tuple[jax.Array, jax.Array]) -> jax.Array:
            return (carry[0] < row_count).any()

        def evaluate_truncation(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            row, next_value = carry
            final = jax.tree.map(lambda x: x.at[row, envs].get(mode="clip"), self.next_observation)
            final_value = sharding.replicate(mesh, critic(sharding.split(mesh, final)))
            next_row = row_count - distance.at[row + 1, envs].get(mode="fill", fill_value=0)
            return next_row, next_value.at[row, envs].set(final_value, mode="drop")

        initial = row_count - distance[0], jnp.roll(value, -1, axis=0)
        _, next_value = jax.lax.while_loop(has_truncation, evaluate_truncation, initial)
        return replace(self, value=value, next_value=next_value)

    def sum_backward(self, x: Array, decay: Scalar) -> jax.Array:
        """Return yₜ = `x`ₜ + `decay`·yₜ₊₁, within each episode."""
        return self.solve_recurrence(x, jnp.where(self.is_last, 0, decay), reverse=True)

    def sum_forward(self, x: Array, decay: Scalar) -> jax.Array:
        """Return yₜ = `x`ₜ + `decay`·yₜ₋₁, within each episode."""
        return self.solve_recurrence(x, jnp.where(self.is_first, 0, decay), reverse=False)

    def solve_recurrence(self, x: Array, factor: Array, reverse: bool) -> jax.Array:
        """Return yₜ = `x`ₜ + `factor`ₜ·yₜ₋₁, or with yₜ₊₁ if `reverse`. Padding gets 0."""
        row_count = len(x) if self.lengths is None else self.lengths.max()
        is_real = align(self.real, x.ndim)
        terms = jnp.where(is_real, x, 0)
        if self.layout.is_on_gpu:  # where one iteration costs more than a pass over all rows
            return jnp.where(is_real, solve_in_parallel(terms, factor, reverse), 0)
        return solve_sequentially(terms, factor, reverse, row_count)

    def _split_into_windows(self, columns: dict[str, Any], indices: jax.Array) -> Batch:
        """Return a batch whose rows are as few equal windows of each env as the layout allows."""
        window_count = -(-len(indices) // self.layout.window)
        length = -(-len(indices) // window_count)
        padding = window_count * length - len(indices)
        indices = jnp.where(self.real, indices, -1)
        indices = jnp.pad(indices, ((0, padding), (0, 0)), constant_values=-1)
        windows = indices.T.reshape(-1, length)
        rows = jnp.arange(len(windows), dtype=jnp.int32)
        extent = None
        if self.lengths is not None:
            is_used = windows[:, 0] >= 0
            rows = jnp.flatnonzero(is_used, size=len(rows), fill_value=-1)
            extent = is_used.sum()
        block_size = max(self.layout.block_size // min(length, SCAN_STRIDE), 1)
        return Batch(
            columns=columns,
            rows=rows,
            extent=extent,
            layout=replace(self.layout, block_size=block_size),
            is_padded=bool(padding) or extent is not None,
            windows=windows,
        )


def merge_envs[T: RawRollout](rollouts: Sequence[T]) -> T:
    """Return the `rollouts` of several groups of envs as one, concatenated along the env axis."""
    if len(rollouts) == 1:
        return rollouts[0]
    xp = get_namespace(rollouts[0].reward)
    return jax.tree.map(lambda *parts: xp.concat(parts, axis=min(1, parts[0].ndim - 1)), *rollouts)
