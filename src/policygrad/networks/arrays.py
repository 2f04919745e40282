"""Array types and pytree classes for code that runs on NumPy and JAX. It does not import JAX."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any, dataclass_transform

import numpy as np

if TYPE_CHECKING:
    import jax

# For code that runs on both NumPy and JAX. Other code uses `np.ndarray` or `jax.Array`.
type Array = np.ndarray | jax.Array
# A setting's value: a Python float outside a compiled program, and a traced array inside one.
type Scalar = float | Array
# One array for each leaf of the observation space, with the same leading axes.
type Observation = tuple[Array, ...]

_unregistered_classes: list[type] = []


def static(**options: Any) -> Any:
    """Return a `pytree` field that is no leaf, so that a change of it recompiles.

    The `options` are those of `dataclasses.field`.
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Return `cls` as a frozen dataclass that JAX can transform.

    An Equinox module intercepts each attribute access, which takes longer than a small network's
    arithmetic in NumPy.
    """
    _unregistered_classes.append(dataclasses.dataclass(frozen=True)(cls))
    register_pytrees()
    return cls


def register_pytrees() -> None:
    """Register the pending `pytree` classes with JAX, if another module has imported it."""
    jax = sys.modules.get("jax")
    while jax and _unregistered_classes:
        jax.tree_util.register_dataclass(_unregistered_classes.pop())


def get_namespace(x: Array) -> Any:
    """Return the array API namespace of `x`: NumPy, `jax.numpy` or an ONNX graph."""
    return x.__array_namespace__()


def concatenate_features(pieces: list[Array]) -> Array:
    """Return `pieces` concatenated along the last axis. A single piece is not copied."""
    if len(pieces) == 1:
        return pieces[0]
    return get_namespace(pieces[0]).concat(pieces, axis=-1)


def add_rows_at(base: Any, indices: Any, rows: Any) -> Array:
    """Return the matrix `base`, with each of `rows` added to the row at its one of `indices`."""
    if hasattr(base, "at"):  # JAX
        return base.at[indices].add(rows)
    if not isinstance(base, np.ndarray):  # a traced or an ONNX array
        return base.add_rows_at(indices, rows)
    # NumPy's fast path is only for vectors.
    positions = indices[:, None] * base.shape[1] + np.arange(base.shape[1])
    result = base.copy()
    np.add.at(result.reshape(-1), positions.reshape(-1), rows.reshape(-1))
    return result


def log_softmax(x: Array) -> Array:
    """Return the log-softmax of `x` over its last axis. Only training calls this."""
    import jax  # whose version has the cheaper gradient

    return jax.nn.log_softmax(x)


def log_gamma(x: Array) -> Array:
    """Return the logarithm of the gamma function at `x`."""
    import jax  # only training calls this

    return jax.lax.lgamma(x)


def digamma(x: Array) -> Array:
    """Return the derivative of `log_gamma` at `x`."""
    import jax  # only training calls this

    return jax.lax.digamma(x)


def attach_gamma_gradient(sample: Array, shape_parameter: Array) -> Array:
    """Return a Gamma `sample`, with the exact derivative with respect to its `shape_parameter`.

    That of a rejection sampler's arithmetic is biased (Figurnov et al., 2018).
    """
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(sample, jax.Array):
        return sample

    def compute_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        value, parameter = primals
        return value, jax.lax.random_gamma_grad(parameter, value) * tangents[1]

    get_sample = jax.custom_jvp(lambda value, parameter: value)
    get_sample.defjvp(compute_jvp)
    return get_sample(jax.lax.stop_gradient(sample), shape_parameter)


def convolve(image: Array, weight: Array, stride: int) -> Array:
    """Return XLA's unpadded convolution of an NHWC `image` with an HWIO `weight` at `stride`."""
    import jax  # only training on a GPU calls this

    return jax.lax.conv_general_dilated(
        jax.numpy.asarray(image),
        jax.numpy.asarray(weight),
        window_strides=(stride, stride),
        padding="VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
