"""Turning array code into a `TracedFunction`, which runs without its Python.

Between two env steps, the Python around a small network takes as long as its arithmetic. So the
code runs once on tracers that record each NumPy call, and after that only those calls are made,
into the same arrays.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from policygrad.inference.traced_function import TracedFunction
from policygrad.networks.arrays import add_rows_at

# Past this many multiplications OpenBLAS starts threads, and rounds by how many it has.
MAX_MULTIPLICATIONS = 2**18
MAX_BLOCK_ROWS = 8
MAX_TILE_ROWS = 32


def get_block_size(n_envs: int) -> int:
    """Return the rows of a block: the unit in which workers compute a batch of `n_envs`."""
    return _find_largest_divisor(n_envs, MAX_BLOCK_ROWS)


def trace(
    function: Callable[..., Any], weights: Any, carry: Any, inputs: Any, n_envs: int | None = None
) -> TracedFunction:
    """Return the recorded NumPy calls of a function.

    Args:
        function: Takes the next three arguments, and returns the next carry and a result.
        weights: A pytree of arrays, which is copied.
        carry: An array, which is copied, or None.
        inputs: A pytree of arrays, which the result reads in place.
        n_envs: If `inputs` are whole blocks of a batch of this size, each row gets the same bits as
            in the whole batch.
    """
    weights, carry = jax.tree.map(np.array, (weights, carry))
    traced = TracedFunction(jax.tree.leaves((weights, carry)), jax.tree.leaves(inputs), carry=carry)
    traced.n_envs = n_envs
    next_carry, result = function(
        jax.tree.map(lambda x: _Tracer(traced, x, is_varying=False), weights),
        *jax.tree.map(lambda x: _Tracer(traced, x, is_varying=True), (carry, inputs)),
    )
    traced.result = result.array
    if carry is not None:
        traced.on_call.append(partial(np.copyto, carry, next_carry.array))
    return traced


class _Tracer(NDArrayOperatorsMixin):
    """An array that records its operations. It is no ndarray, so a missing one raises an error."""

    def __init__(self, traced: TracedFunction, array: np.ndarray, is_varying: bool) -> None:
        self.traced = traced
        self.array = array
        self.is_varying = is_varying
        self.shape = array.shape
        self.ndim = array.ndim
        self.dtype = array.dtype

    def __array_namespace__(self) -> Any:
        return np

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> _Tracer:
        out = getattr(ufunc, method)(*_unwrap_tracers(operands))
        if _is_any_varying(operands) and out.size <= 4096 and ufunc is not np.matmul:
            # Broadcasting takes longer than the arithmetic on a small array.
            operands = tuple(self._broadcast_constant(x, out) for x in operands)
        return self._record_call(partial(ufunc, *_unwrap_tracers(operands), out=out), out, operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> _Tracer:
        return self._apply(partial(function, **kwargs), *args)

    def __getitem__(self, index: Any) -> _Tracer:
        return self._apply(lambda x: x[index], self)

    @property
    def T(self) -> _Tracer:
        """The transpose."""
        return self._apply(np.transpose, self)

    def reshape(self, shape: tuple[int, ...]) -> _Tracer:
        """Return a tracer with `shape`."""
        return self._apply(lambda x: x.reshape(shape), self)

    def astype(self, dtype: Any) -> _Tracer:
        """Return a tracer with `dtype`."""
        return self._apply(lambda x: x.astype(dtype), self)

    def sum(self, axis: int, keepdims: bool = False) -> _Tracer:
        """Return the sum over `axis`, which stays with size 1 if `keepdims`."""
        return self._reduce(np.add, axis, keepdims)

    def max(self, axis: int, keepdims: bool) -> _Tracer:
        """Return the maximum over `axis`, which stays with size 1 if `keepdims`."""
        return self._reduce(np.maximum, axis, keepdims)

    def add_rows_at(self, indices: _Tracer, rows: _Tracer) -> _Tracer:
        """Return `arrays.add_rows_at` of this matrix, `indices` and `rows`."""
        return self._apply(add_rows_at, self, indices, rows)

    def argmax(self, axis: int) -> _Tracer:
        """Return the index of the maximum along `axis`."""
        return self._call_method("argmax", axis)

    def dot(self, other: _Tracer) -> _Tracer:
        """Return the matrix product.

        BLAS rounds by a product's shape, so a batch's uses equal tiles.
        """
        height, depth = self.shape
        width = other.shape[1]
        n_envs = self.traced.n_envs
        if n_envs is None:
            return self._call_method("dot", other)
        rows_per_env = height // len(self.traced.inputs[0])
        rows = _find_largest_divisor(rows_per_env * get_block_size(n_envs), MAX_TILE_ROWS)
        columns = _find_largest_divisor(width, MAX_MULTIPLICATIONS // (rows * depth))
        if (rows, columns) == (rows_per_env * n_envs, width):
            return self._call_method("dot", other)
        out = np.empty((height, width), np.result_type(self.array, other.array))
        call = partial(
            np.matmul,
            self.array.reshape((-1, 1, rows, depth), copy=False),
            other.array.reshape((depth, -1, columns), copy=False).swapaxes(0, 1),
            out.reshape((height // rows, rows, -1, columns)).swapaxes(1, 2),
        )
        call()
        return self._record_call(call, out, (self, other))

    def _reduce(self, ufunc: Any, axis: int, keepdims: bool) -> _Tracer:
        """Record the reduction of `axis` by `ufunc`."""
        out = ufunc.reduce(self.array, axis, keepdims=keepdims)
        return self._record_call(
            partial(ufunc.reduce, self.array, axis, None, out, keepdims), out, self
        )

    def _call_method(self, name: str, *arguments: Any) -> _Tracer:
        """Record the ndarray method `name`, whose argument after `arguments` is `out`."""
        method = partial(getattr(self.array, name), *_unwrap_tracers(arguments))
        out = method()
        return self._record_call(partial(method, out), out, (self, *arguments))

    def _apply(self, function: Callable[..., Any], *arguments: Any) -> _Tracer:
        """Record a `function` that has no `out` argument."""
        arrays = _unwrap_tracers(arguments)
        out = function(*arrays)
        if arguments[0] is self and np.may_share_memory(out, self.array):
            return _Tracer(self.traced, out, self.is_varying)  # a view needs no call
        return self._record_call(lambda: np.copyto(out, function(*arrays)), out, arguments)

    def _broadcast_constant(self, x: Any, result: np.ndarray) -> Any:
        """Return `x` in the shape of `result` from load time on, unless it depends on an input."""
        if type(x) is float and result.dtype.kind == "f":
            return np.full_like(result, x)
        if not isinstance(x, _Tracer) or x.is_varying or x.shape == result.shape:
            return x
        out = np.broadcast_to(x.array, result.shape).copy()
        return self._record_call(partial(np.copyto, out, x.array), out, x)

    def _record_call(self, call: Callable[[], Any], out: np.ndarray, operands: Any) -> _Tracer:
        """Record `call`, which writes `out` from `operands`, and return the tracer of `out`."""
        is_varying = _is_any_varying(operands)
        (self.traced.on_call if is_varying else self.traced.on_load).append(call)
        return _Tracer(self.traced, out, is_varying)


def _find_largest_divisor(number: int, limit: int) -> int:
    """Return the largest divisor of `number` that is at most `limit`, or 1."""
    return next(x for x in range(max(min(number, limit), 1), 0, -1) if number % x == 0)


def _unwrap_tracers(operands: Any) -> Any:
    """Return `operands` with each tracer replaced by its array."""
    return jax.tree.map(lambda x: x.array if isinstance(x, _Tracer) else x, operands)


def _is_any_varying(operands: Any) -> bool:
    """Return whether any of `operands` depends on the inputs or the carry."""
    return any(isinstance(x, _Tracer) and x.is_varying for x in jax.tree.leaves(operands))
