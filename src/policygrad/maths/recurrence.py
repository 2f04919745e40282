"""Solvers of the linear recurrence yₜ = xₜ + factorₜ·yₜ₋₁, which gives returns and advantages."""

import jax
import jax.numpy as jnp

from policygrad.networks.arrays import Array

type AffineMap = tuple[jax.Array, jax.Array]  # y ↦ factor·y + x, as (factor, x)


def solve_sequentially(x: Array, factor: Array, reverse: bool, row_count: int | Array) -> jax.Array:
    """Return y for `x` and `factor` by a loop over the first `row_count` rows; the rest are 0.

    With `reverse`, yₜ₊₁ takes the place of yₜ₋₁.
    """

    def solve_row(count: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
        time = row_count - 1 - count if reverse else count
        solution, previous = carry
        y = get_row(x, time) + get_row(factor, time) * previous
        return jax.lax.dynamic_update_index_in_dim(solution, y, time, 0), y

    initial = jnp.zeros_like(x), jnp.zeros_like(x[0])
    return jax.lax.fori_loop(0, row_count, solve_row, initial)[0]


def solve_in_parallel(x: jax.Array, factor: Array, reverse: bool) -> jax.Array:
    """Return y for `x` and `factor` by an associative scan, backwards in time if `reverse`."""
    maps = jnp.broadcast_to(factor, x.shape).astype(x.dtype), x
    return jax.lax.associative_scan(_combine_maps, maps, reverse)[1]


def get_row(x: Array, index: Array) -> jax.Array:
    """Return the row of `x` at the traced, non-negative `index`."""
    return jax.lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)


def _combine_maps(first: AffineMap, second: AffineMap) -> AffineMap:
    """Return the map that applies `first` and then `second`."""
    return second[0] * first[0], second[0] * first[1] + second[1]
