"""Activations and convolutions, against JAX's."""

import jax
import numpy as np
import pytest

from policygrad.networks.initializers import sample_orthogonal
from policygrad.networks.layers import ACTIVATIONS, Convolution, Linear


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_equals_that_of_jax(name):
    x = np.linspace(-100, 100, 401, dtype=np.float32)
    np.testing.assert_allclose(ACTIVATIONS[name](np, x), getattr(jax.nn, name)(x), atol=1e-5)


@pytest.mark.parametrize(("kernel", "stride"), [(8, 4), (4, 2), (3, 1)])
def test_convolution_equals_that_of_xla(kernel, stride):
    image = np.random.default_rng(0).normal(size=(2, 21, 18, 3)).astype(np.float32)
    weight = sample_orthogonal(np.random.default_rng(1), kernel * kernel * 3, 20, 1.0)
    span = kernel // stride
    filters = weight.reshape(span, span, stride, stride, 3, 20).transpose(0, 2, 1, 3, 4, 5)
    expected = jax.lax.conv_general_dilated(
        image,
        filters.reshape(kernel, kernel, 3, 20),
        (stride, stride),
        "VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    np.testing.assert_allclose(
        Convolution(Linear.from_weight(weight), kernel, stride)(image), expected, atol=1e-4
    )
