"""Random permutations that can be evaluated at any index, without a sort.

On a CPU, `jax.random.permutation` sorts, which can take as long as the gradient steps that it
feeds.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

ROUND_COUNT = 4


def shuffle_into_grids(key: Array, count: int, height: int, width: int) -> Array:
    """Return `count` permutations of a `height` × `width` grid from `key`, stacked by rows."""
    round_keys = draw_round_keys(key, count)[..., None, None]
    rows, columns = jnp.indices((height, width))
    order = map_grid_index(round_keys, rows, columns, height, width)
    return order.reshape(count * height, width)


def draw_round_keys(key: Array, count: int) -> Array:
    """Return [round, 2, permutation], the Feistel keys of `count` permutations from `key`."""
    first, second = jax.random.key_data(key)[:2]
    counters = jnp.arange(2 * ROUND_COUNT * count, dtype=jnp.uint32)
    return _hash(_hash(counters + first) + second).reshape(ROUND_COUNT, 2, count)


def map_grid_index(
    round_keys: Array, row: Array, column: Array, height: ArrayLike, width: ArrayLike
) -> Array:
    """Return the flat index to which a permutation of a `height` × `width` grid maps a cell.

    The cell is (`row`, `column`). For each of `round_keys`, this Feistel network rotates every
    column, and then every row, by a hashed amount.
    """
    row = jnp.asarray(row, jnp.uint32)
    column = jnp.asarray(column, jnp.uint32)
    height = jnp.asarray(height, jnp.uint32)
    width = jnp.asarray(width, jnp.uint32)
    for keys in round_keys:
        row = jax.lax.rem(row + (_hash(column + keys[0]) >> 4), height)
        column = jax.lax.rem(column + (_hash(row + keys[1]) >> 4), width)
    return (row * width + column).astype(jnp.int32)


def _hash(x: Array) -> Array:
    """Return MurmurHash3's finaliser of the uint32 array `x`."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
