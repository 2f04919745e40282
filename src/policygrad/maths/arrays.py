"""Small operations on JAX arrays and pytrees."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.networks.arrays import Array, register_pytrees

register_pytrees()


def select[T](condition: Array, if_true: T, if_false: T) -> T:
    """Return the pytree `if_true` where `condition` holds on its leading axes, else `if_false`."""

    def select_leaf(first: Array, second: Array) -> jax.Array:
        return jnp.where(align(condition, jnp.ndim(first)), first, second)

    return jax.tree.map(select_leaf, if_true, if_false)


def align(leading: Array, ndim: int) -> Array:
    """Return `leading` with trailing axes, so that it broadcasts against `ndim` axes."""
    return leading.reshape(leading.shape + (1,) * (ndim - leading.ndim))


def is_key(x: Array) -> bool:
    """Return whether `x` is a typed JAX random key."""
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def as_stored(x: Any) -> Array:
    """Return `x` in a dtype that every file and device supports: uint32 for keys, float32 for
    floats.
    """
    if is_key(x):
        return jax.random.key_data(x)
    return x.astype(np.float32) if jnp.issubdtype(x.dtype, jnp.floating) else x


def from_stored(x: Array, template: Any) -> Array:
    """Return `x` in the dtype of `template`. It is the inverse of `as_stored`."""
    if is_key(template):
        return jax.random.wrap_key_data(jnp.asarray(x), impl=jax.random.key_impl(template))
    return x.astype(jax.dtypes.canonicalize_dtype(template.dtype))


def is_all_finite(tree: Any) -> jax.Array:
    """Return whether every float in `tree` is finite."""
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.all(jnp.array([jnp.isfinite(x).all() for x in floats], bool))


def compute_masked_mean(x: Array, mask: Array) -> jax.Array:
    """Return the mean of `x` over the leading axes of `mask`, where that is true."""
    masked = jnp.where(align(mask, x.ndim), x, 0)
    return masked.sum(tuple(range(mask.ndim))) / jnp.maximum(mask.sum(), 1)


def compute_moments(x: Array, mask: Array) -> tuple[jax.Array, jax.Array]:
    """Return the mean and variance of `x` where `mask` is true.

    Shifting by one sample makes both exact for constant data.
    """
    origin = x[(0,) * mask.ndim]
    shift = compute_masked_mean(x - origin, mask)
    return shift + origin, compute_masked_mean((x - origin - shift) ** 2, mask)


def append_to_window(window: Array, done: Array, values: Array) -> jax.Array:
    """Return a sliding window after new entries, which displace the oldest of their column.

    Args:
        window: [entry, column, ...], oldest first.
        done: [time, column], true where there is a new entry.
        values: [time, column, ...], the new entries.
    """
    size = len(window)
    columns = jnp.arange(done.shape[1])
    rank = jnp.cumsum(done, 0, dtype=jnp.int32)
    rows = size - 1 - (rank[-1] - rank)
    rows = jnp.where(done & (rows >= 0), rows, size)
    kept_rows = jnp.arange(size)[:, None] + rank[-1]
    shifted = jnp.asarray(window).at[kept_rows, columns].get(mode="clip")
    return shifted.at[rows, columns].set(values, mode="drop")
