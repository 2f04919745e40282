"""Building networks from a `NetworkSpec`."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import create_network

from policygrad.maths.arithmetic import with_arithmetic
from policygrad.networks.initializers import sample_orthogonal
from policygrad.networks.layers import Arithmetic
from policygrad.networks.models import ImageEncoder
from policygrad.spaces.inputs import Input


@pytest.mark.parametrize("shape", [(3, 8), (8, 8), (100, 4)])
def test_initial_weights_are_orthogonal(shape):
    weight = sample_orthogonal(np.random.default_rng(0), *shape, gain=2.0)
    np.testing.assert_allclose(np.linalg.svd(weight, compute_uv=False), 2, rtol=1e-5)


@pytest.mark.parametrize("as_array", [np.asarray, jnp.asarray], ids=["numpy", "jax"])
def test_category_acts_as_its_one_hot_vector(as_array):
    inputs = Input("number", (2,)), Input("category", (2,), "int32", (2, -1), (3, 2))
    observation = np.array([[0.5, -1]], np.float32), np.array([[4, -1]], np.int32)
    one_hot = np.array([[0.5, -1, 0, 0, 1, 1, 0]], np.float32)
    actual = create_network(inputs, (6,), 2)(tuple(map(as_array, observation)))
    expected = create_network([Input("number", (7,))], (6,), 2)((one_hot,))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("input_size", [3, 200])
def test_input_spread_sets_the_std_of_the_first_hidden_layer(input_size):
    network = create_network([Input("number", (input_size,))], (64,), 1, input_spread=1.5)
    inputs = np.random.default_rng(1).normal(size=(4000, input_size))
    assert network.layers[0](inputs).std() == pytest.approx(1.5, 0.03)


@pytest.mark.parametrize("side", [10, 21, 45])
def test_gpu_convolutions_use_xla_and_give_the_same_features(side):
    image = Input("image", (side, side + 3, 3), "uint8", height_axis=-3)
    (encoder,) = create_network([image], (), 1).encoders
    gpu_encoder = with_arithmetic(encoder, Arithmetic(is_on_gpu=True))
    x = np.random.default_rng(0).random((2, *image.shape), np.float32)
    encode = jax.jit(ImageEncoder.__call__)
    assert "convolution" in encode.lower(gpu_encoder, x).as_text()
    np.testing.assert_allclose(encode(gpu_encoder, x), encoder(x), atol=1e-4)


def test_builder_imports_without_jax():
    code = "import sys, policygrad.networks.builder; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
