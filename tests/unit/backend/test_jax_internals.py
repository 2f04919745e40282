"""The replacements for JAX's internals."""

import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from policygrad.backend.jax_internals import compute_high_word


@given(st.sampled_from(["uint32", "int32"]), st.data())
def test_high_word_equals_the_shifted_product(dtype, data):
    x, y = (data.draw(st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max)) for _ in range(2))
    assert int(compute_high_word(jnp.array(x, dtype), jnp.array(y, dtype))) == x * y >> 32
