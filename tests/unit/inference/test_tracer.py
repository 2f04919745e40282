"""Policies traced into NumPy calls."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from policygrad.inference.tracer import get_block_size, trace


@given(st.sampled_from([1, 6, 8, 13, 48, 100]), st.sampled_from([1, 3, 64, 300]), st.data())
def test_blocks_of_a_batch_get_the_same_bits_as_in_the_whole_batch(n_envs, width, data):
    rng = np.random.default_rng(0)
    block = get_block_size(n_envs)
    depth = data.draw(st.sampled_from([1, 5, 700]))
    first = data.draw(st.integers(0, n_envs - 1))
    rows = slice(
        first // block * block, first // block * block + data.draw(st.integers(1, 3)) * block
    )
    weight = rng.standard_normal((width, depth), "f")
    x = rng.standard_normal((n_envs, depth), "f")
    whole, part = (
        trace(lambda w, _, x: (None, x.dot(w.T)), weight, None, inputs, n_envs)()
        for inputs in (x, x[rows].copy())
    )
    assert whole[rows].tobytes() == part.tobytes()
    np.testing.assert_allclose(whole, x @ weight.T, atol=1e-3)
