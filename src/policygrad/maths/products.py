"""A layer's matrix product as a JAX primitive, whose derivatives are the same primitive.

JAX's derivatives of `dot_general` are slower in two ways. They multiply in float32 whatever the
operands' dtype. And they read an operand transposed, which on a CPU takes several times as long as
to transpose it first. A custom VJP could fix both, but TRPO needs forward mode too.

Throughout, `axes` holds the contracted axis of `a` and that of `b`.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

PRODUCT = Primitive("layer_product")
# A product with fewer rows or columns stays in float32 on a CPU.
MIN_BFLOAT16_SIZE = 16

type Axes = tuple[int, int]


def compute_product(a: Array, b: Array, dtype: str, axes: Axes = (1, 0)) -> Array:
    """Return the product of the float32 matrices `a` and `b`, contracted over `axes`.

    The operands may be rounded to `dtype`; the sums stay in float32.
    """
    return PRODUCT.bind(a, b, dtype=dtype, axes=axes)


def _compute_with_dot_general(a: Array, b: Array, *, dtype: str, axes: Axes) -> Array:
    """Return the product by XLA's general operation."""
    precision = "BF16_BF16_F32" if dtype == "bfloat16" else None  # which a CPU ignores
    return jax.lax.dot_general(a, b, ((axes[:1], axes[1:]), ((), ())), precision=precision)


def _compute_on_cpu(a: Array, b: Array, *, dtype: str, axes: Axes) -> Array:
    """Return the product from row-major operands, transposing as few elements as possible."""
    if dtype == "bfloat16" and min(*a.shape, *b.shape) < MIN_BFLOAT16_SIZE:
        return _compute_with_dot_general(a, b, dtype=dtype, axes=axes)
    transposed_size = a.size * (axes[0] == 0) + b.size * (axes[1] == 1)
    result_size = _infer_shape(a, b, dtype=dtype, axes=axes).size
    if a.size + b.size - transposed_size + result_size < transposed_size:
        return _transpose(_compute_on_cpu(b, a, dtype=dtype, axes=axes[::-1]))
    a = a.astype(dtype)
    b = b.astype(dtype)
    if axes[0] == 0:
        a = _transpose(a)
    if axes[1] == 1:
        b = _transpose(b)
    if dtype == "float32":
        return a @ b
    # Only the plain form has a bfloat16 kernel, so XLA must not fuse it with another operation.
    result = jnp.dot(_make_row_major(a), _make_row_major(b), preferred_element_type=jnp.float32)
    return _make_row_major(result)


def _transpose(x: Array) -> Array:
    """Return the transpose of `x`, materialised in memory."""
    return _make_row_major(x.T)


def _make_row_major(x: Array) -> Array:
    """Force a row-major copy of `x`, where XLA would only change its layout."""
    return jax.lax.optimization_barrier(x.ravel()).reshape(x.shape)


def _infer_shape(a: Any, b: Any, *, dtype: str, axes: Axes) -> Any:
    """Return the abstract value of the product."""
    return jax.core.ShapedArray((a.shape[1 - axes[0]], b.shape[1 - axes[1]]), jnp.float32)


def _compute_a_cotangent(cotangent: Array, _: Any, b: Array, *, dtype: str, axes: Axes) -> Array:
    """Return the cotangent of the first operand."""
    if axes[0] == 1:
        return compute_product(cotangent, b, dtype, (1, 1 - axes[1]))
    return compute_product(b, cotangent, dtype, (1 - axes[1], 1))


def _compute_b_cotangent(cotangent: Array, a: Array, _: Any, *, dtype: str, axes: Axes) -> Array:
    """Return the cotangent of the second operand."""
    if axes[1] == 0:
        return compute_product(a, cotangent, dtype, (1 - axes[0], 0))
    return compute_product(cotangent, a, dtype, (0, 1 - axes[0]))


def _compute_batched(
    _: Any, operands: Any, batch_axes: Any, **options: Any
) -> tuple[Array, int | None]:
    """Return the product under `vmap`, and its batch axis."""
    if all(axis is None for axis in batch_axes):
        return PRODUCT.bind(*operands, **options), None
    compute = partial(_compute_with_dot_general, **options)
    return jax.vmap(compute, tuple(batch_axes))(*operands), 0


PRODUCT.def_impl(_compute_with_dot_general)
PRODUCT.def_abstract_eval(_infer_shape)
ad.defbilinear(PRODUCT, _compute_a_cotangent, _compute_b_cotangent)
batching.fancy_primitive_batchers[PRODUCT] = _compute_batched
mlir.register_lowering(PRODUCT, mlir.lower_fun(_compute_with_dot_general, multiple_results=False))
mlir.register_lowering(
    PRODUCT, mlir.lower_fun(_compute_on_cpu, multiple_results=False), platform="cpu"
)
