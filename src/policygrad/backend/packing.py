"""Pytrees as few flat arrays.

A call into a compiled program costs microseconds for each array that goes in or out. With the
fifty small arrays of an agent, that would be more than a short update takes.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.networks.arrays import Array, pytree, static

# The dtype and shape of each leaf.
type LeafTypes = tuple[tuple[Any, tuple[int, ...]], ...]


@jax.tree_util.register_pytree_node_class
class Packed[T]:
    """A pytree whose leaves are concatenated into `arrays`, one for each dtype."""

    def __init__(self, arrays: tuple[Array, ...], treedef: Any, leaf_types: LeafTypes) -> None:
        self.arrays = arrays
        self._treedef = treedef
        self._leaf_types = leaf_types

    @classmethod
    def from_tree(cls, tree: T) -> Packed[T]:
        """Return `tree` packed.

        If all its leaves are NumPy's, the arrays are read-only NumPy arrays.
        """
        leaves, treedef = jax.tree.flatten(tree)
        xp: Any = jnp if any(isinstance(leaf, jax.Array) for leaf in leaves) else np
        leaves_by_dtype: dict[Any, list[Array]] = {}
        for leaf in leaves:
            leaves_by_dtype.setdefault(leaf.dtype, []).append(leaf.reshape(-1))
        arrays = tuple(xp.concat(group) for group in leaves_by_dtype.values())
        if xp is np:
            for array in arrays:
                array.flags.writeable = False
        return cls(arrays, treedef, tuple((leaf.dtype, leaf.shape) for leaf in leaves))

    def unpack(self) -> T:
        """Return the tree, in the same kind of array as `arrays`."""
        return self._split(self.arrays)

    def on_host(self) -> T:
        """Return the tree as read-only NumPy views, after waiting for its computation."""
        return self._split([np.asarray(array) for array in self.arrays])

    def _split(self, arrays: Any) -> T:
        """Return the tree of slices of `arrays`."""
        offsets = _compute_offsets(self._leaf_types)
        leaves = [arrays[index][part].reshape(shape) for index, part, shape in offsets]
        return self._treedef.unflatten(leaves)

    def tree_flatten(self) -> tuple[tuple[Array, ...], Any]:
        """Return the children and the static data, for JAX."""
        return self.arrays, (self._treedef, self._leaf_types)

    @classmethod
    def tree_unflatten(cls, static_data: Any, arrays: tuple[Array, ...]) -> Packed[T]:
        """Return the instance of the `static_data` and `arrays` that `tree_flatten` gave."""
        return cls(arrays, *static_data)


@pytree
class PackedScalars[T]:
    """A pytree of float32, int32 and boolean scalars, as their bits in one array.

    Attributes:
        words: [..., leaf] uint32. Leading axes hold several trees, such as one for each update.
        treedef: The structure of a tree.
        record_dtype: A structured NumPy dtype that reads one row of `words`.
    """

    words: Array
    treedef: Any = static()
    record_dtype: Any = static()

    @classmethod
    def from_tree(cls, tree: T) -> PackedScalars[T]:
        """Return the JAX scalars of `tree` packed."""
        leaves, treedef = jax.tree.flatten(tree)
        words = [x.astype(jnp.uint32) if x.dtype == bool else x.view(jnp.uint32) for x in leaves]
        # On a little-endian host, a boolean is the first byte of its word.
        fields: Any = {
            "names": [str(index) for index in range(len(leaves))],
            "formats": [leaf.dtype for leaf in leaves],
            "offsets": range(0, 4 * len(leaves), 4),
            "itemsize": 4 * len(leaves),
        }
        return cls(jnp.stack(words), treedef, np.dtype(fields))

    def with_words(self, words: Array) -> PackedScalars[T]:
        """Return trees of the same structure from other `words`."""
        return PackedScalars(words, self.treedef, self.record_dtype)

    def on_host(self) -> T:
        """Return a tree of NumPy arrays, each with the leading axes of `words`."""
        records = np.ascontiguousarray(self.words).view(self.record_dtype)[..., 0]
        return self.treedef.unflatten([records[name] for name in self.record_dtype.names])


@functools.lru_cache(maxsize=256)
def _compute_offsets(leaf_types: LeafTypes) -> list[tuple[int, slice, tuple[int, ...]]]:
    """Return for each leaf the index of its array, its slice of that array, and its shape."""
    sizes: dict[Any, int] = {}
    offsets = []
    for dtype, shape in leaf_types:
        start = sizes.setdefault(dtype, 0)
        sizes[dtype] += math.prod(shape)
        offsets.append((list(sizes).index(dtype), slice(start, sizes[dtype]), shape))
    return offsets
