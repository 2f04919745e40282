"""Layers, written against the array API, so that JAX, NumPy and the ONNX export all run them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from policygrad.networks.arrays import Array, convolve, get_namespace, pytree, static

# Each takes an array namespace and an array.
ACTIVATIONS: dict[str, Callable[[Any, Array], Array]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: xp.where(x > 0, x, 0.0),
    "silu": lambda xp, x: x * (0.5 + 0.5 * xp.tanh(0.5 * x)),
    "elu": lambda xp, x: xp.where(x > 0, x, xp.exp(xp.minimum(x, 0.0)) - 1.0),
}
LAYER_NORM_EPSILON = 1e-5
# A narrower product gains nothing from fewer bits, and the first and last layers need theirs.
MIN_LOW_PRECISION_WIDTH = 32
# A layer with fewer outputs than this, and than its inputs, stores its weight transposed.
MIN_UNTRANSPOSED_WIDTH = 16


class Arithmetic(NamedTuple):
    """How training computes a layer. Inference uses the default, which NumPy can run too.

    Attributes:
        matmul: Replaces the plain matrix product; see `maths/products.py`.
        dtype: The dtype to which the operands of a product are rounded.
        is_on_gpu: Whether to use XLA's convolution.
    """

    matmul: Callable[..., Array] | None = None
    dtype: str = "float32"
    is_on_gpu: bool = False


@pytree
class Linear:
    """x·W + b.

    A layer with few outputs stores W transposed: on a CPU, XLA computes the gradient of a
    thin matrix several times faster when its short side comes first.
    """

    weight: Array
    bias: Array
    transposed: bool = static()
    arithmetic: Arithmetic = static(default=Arithmetic())

    @classmethod
    def from_weight(cls, weight: np.ndarray) -> Linear:
        """Return a layer with the [input, output] matrix `weight` and a zero bias."""
        input_size, output_size = weight.shape
        transposed = output_size < min(input_size, MIN_UNTRANSPOSED_WIDTH)
        stored = np.ascontiguousarray(weight.T) if transposed else weight
        return cls(stored, np.zeros(output_size, np.float32), transposed)

    def __call__(self, x: Array) -> Array:
        return self.apply_weight(x, self.weight, self.transposed) + self.bias

    def apply_weight(self, x: Array, weight: Array, transposed: bool = False) -> Array:
        """Return `x` times `weight` (its transpose if `transposed`) at this precision."""
        if self.arithmetic.matmul is None:
            return x.dot(weight.T if transposed else weight)
        is_wide = min(self.weight.shape) >= MIN_LOW_PRECISION_WIDTH
        dtype = self.arithmetic.dtype if is_wide else "float32"
        return self.arithmetic.matmul(x, weight, dtype, (1, int(transposed)))


@pytree
class Convolution:
    """A square convolution without padding, computed as one matrix product."""

    linear: Linear
    kernel: int = static()
    stride: int = static()  # divides `kernel`

    def __call__(self, image: Array) -> Array:
        """Return the feature map of `image`. Both are [batch, height, width, channel]."""
        if self.linear.arithmetic.is_on_gpu:
            return self._convolve_in_xla(image)
        cells = self._fold_stride(image)
        _, rows, columns, depth = cells.shape
        span = self.kernel // self.stride
        height = rows - span + 1
        width = columns - span + 1
        shifts = [
            (slice(i, i + height), slice(j, j + width)) for i in range(span) for j in range(span)
        ]
        output_size = self.linear.bias.shape[0]
        # Moving memory is most of the cost, so shift whichever is thinner: inputs or products.
        if depth <= output_size:
            shifted = [cells[:, down, across] for down, across in shifts]
            patches = get_namespace(image).concat(shifted, axis=-1)
            features = self.linear(patches.reshape((-1, len(shifts) * depth)))
            return features.reshape((-1, height, width, output_size))
        weight = self.linear.weight.reshape((-1, depth, output_size))
        weight = get_namespace(weight).permute_dims(weight, (1, 0, 2))
        products = self.linear.apply_weight(cells.reshape((-1, depth)), weight.reshape((depth, -1)))
        products = products.reshape((-1, rows, columns, len(shifts) * output_size))
        features = self.linear.bias
        for index, (down, across) in enumerate(shifts):
            channels = slice(index * output_size, (index + 1) * output_size)
            features = features + products[:, down, across, channels]
        return features

    def _fold_stride(self, image: Array) -> Array:
        """Move each stride × stride cell into the channels, which leaves a stride of 1."""
        stride = self.stride
        rows = image.shape[1] // stride
        columns = image.shape[2] // stride
        channels = image.shape[3]
        cells = image[:, : rows * stride, : columns * stride]
        cells = cells.reshape((-1, rows, stride, columns, stride * channels))
        cells = get_namespace(image).permute_dims(cells, (0, 1, 3, 2, 4))
        return cells.reshape((-1, rows, columns, stride * stride * channels))

    def _convolve_in_xla(self, image: Array) -> Array:
        """Use XLA's convolution, which is cuDNN's on a GPU and does not copy the image."""
        span = self.kernel // self.stride
        channels = image.shape[3]
        by_cell = self.linear.weight.reshape((span, span, self.stride, self.stride, channels, -1))
        weight = by_cell.swapaxes(1, 2).reshape((self.kernel, self.kernel, channels, -1))
        dtype = self.linear.arithmetic.dtype
        features = convolve(image.astype(dtype), weight.astype(dtype), self.stride)
        return features.astype("float32") + self.linear.bias


def apply_layers(
    layers: tuple[Linear, ...], x: Array, activation: str, has_layer_norm: bool
) -> Array:
    """Return the output of a multilayer perceptron, from the output `x` of its first layer.

    Args:
        layers: The later layers.
        x: [batch, width], before any activation.
        activation: A key of `ACTIVATIONS`.
        has_layer_norm: Whether each activation's input is normalised.
    """
    xp = get_namespace(x)
    activate = ACTIVATIONS[activation]
    for layer in layers:
        if has_layer_norm:
            x = normalize_layer(x)
        x = layer(activate(xp, x))
    return x


def normalize_layer(x: Array) -> Array:
    """Return each row of `x` with mean 0 and variance 1 (Ba et al., 2016), with no learned gain."""
    share = 1 / x.shape[1]
    centered = x - share * x.sum(1).reshape((-1, 1))
    variance = share * (centered * centered).sum(1).reshape((-1, 1))
    return centered / get_namespace(x).sqrt(variance + LAYER_NORM_EPSILON)
