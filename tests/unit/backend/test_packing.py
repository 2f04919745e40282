"""Pytrees as few flat arrays."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from policygrad.backend.packing import Packed, PackedScalars

pack_scalars = jax.jit(PackedScalars.from_tree)


def test_packed_tree_has_one_array_per_dtype_and_unpacks_unchanged():
    tree = {"a": np.ones((2, 3), np.float32), "b": np.arange(4), "c": np.zeros((), np.float32)}
    packed = Packed.from_tree(tree)
    assert len(packed.arrays) == 2
    np.testing.assert_equal(packed.on_host(), tree)


@given(st.floats(width=32), st.integers(-(2**31), 2**31 - 1), st.booleans())
def test_packed_scalars_keep_each_value_exactly(number, count, flag):
    tree = np.float32(number), np.int32(count), np.bool_(flag)
    np.testing.assert_equal([x[()] for x in pack_scalars(tree).on_host()], list(tree))


def test_stacked_words_give_one_column_per_leaf():
    first, second = (pack_scalars({"count": jnp.int32(n), "flag": n > 1}) for n in (1, 2))
    columns = first.with_words(np.array([first.words, second.words])).on_host()
    assert columns["count"].tolist() == [1, 2]
    assert columns["flag"].tolist() == [False, True]
