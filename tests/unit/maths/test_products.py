"""The primitive of a layer's matrix product."""

from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policygrad.maths.products import compute_product

pytestmark = pytest.mark.optimized
SIDES = st.sampled_from([1, 2, 16, 17, 64, 300])


@given(SIDES, SIDES, SIDES, st.sampled_from(["float32", "bfloat16"]), st.booleans(), st.booleans())
def test_product_and_derivatives_equal_those_of_tensordot(m, k, n, dtype, flip_a, flip_b):
    """Small whole numbers are exact in either dtype."""
    rng = np.random.default_rng(0)
    axes = (1 - flip_a, int(flip_b))
    shapes = (m, k)[:: 1 - 2 * flip_a], (k, n)[:: 1 - 2 * flip_b], (m, n)
    a, b, g = (rng.integers(-3, 4, shape).astype("f") for shape in shapes)

    def create_env_arguments(f, a, b):
        batched = jax.vmap(f, (0, None))(jax.numpy.stack([a, -a]), b)
        return jax.jvp(f, (a, b), (a * a, -b)), jax.vjp(f, a, b)[1](g), batched

    ours = partial(compute_product, dtype=dtype, axes=axes)
    plain = partial(jax.numpy.tensordot, axes=([axes[0]], [axes[1]]))
    actual, expected = jax.jit(lambda *x: [create_env_arguments(f, *x) for f in (ours, plain)])(
        a, b
    )
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
