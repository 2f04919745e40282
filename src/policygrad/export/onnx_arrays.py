"""Symbolic arrays, whose operations add nodes to an ONNX graph.

The networks use the array API, so running them on these gives the graph without a second
description of each layer. Only the operations that they use are implemented.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from policygrad.extras import import_extra

onnx = import_extra("onnx", "onnx")
OPSET = 17
IR_VERSION = 8
END = np.iinfo(np.int64).max


class _AxisSize(int):
    """The size of `axis` in the example of `symbol`. With entity sets, the real one may differ."""

    symbol: Symbol
    axis: int


class Symbol:
    """A value of the graph. `example`, for a batch of one, gives its shape and dtype."""

    __array_ufunc__ = None  # so that NumPy hands `array + symbol` to us

    def __init__(self, graph: Graph, name: str, example: np.ndarray) -> None:
        self.graph = graph
        self.name = name
        self.example = example
        self.shape: tuple[Any, ...] = tuple(map(_AxisSize, example.shape))
        for axis, size in enumerate(self.shape):
            size.symbol = self
            size.axis = axis
        self.ndim = example.ndim
        self.dtype = example.dtype

    def __array_namespace__(self) -> Graph:
        return self.graph

    def __add__(self, other: Any) -> Symbol:
        return self.graph.add_promoted_node("Add", np.add, self, other)

    def __sub__(self, other: Any) -> Symbol:
        return self.graph.add_promoted_node("Sub", np.subtract, self, other)

    def __mul__(self, other: Any) -> Symbol:
        return self.graph.add_promoted_node("Mul", np.multiply, self, other)

    def __truediv__(self, other: Any) -> Symbol:
        return self.graph.add_promoted_node("Div", np.divide, self, other)

    def __matmul__(self, other: Symbol) -> Symbol:
        return self.graph.add_promoted_node("MatMul", np.matmul, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __gt__(self, other: float) -> Symbol:
        return self._add_node("Greater", self.example > other, np.array(other, self.dtype))

    def __lt__(self, other: float) -> Symbol:
        return self._add_node("Less", self.example < other, np.array(other, self.dtype))

    def __and__(self, other: Symbol) -> Symbol:
        return self._add_node("And", self.example & other.example, other)

    def __or__(self, other: Symbol) -> Symbol:
        return self._add_node("Or", self.example | other.example, other)

    def __invert__(self) -> Symbol:
        return self._add_node("Not", ~self.example)

    def __getitem__(self, slices: tuple[slice, ...]) -> Symbol:
        starts = [part.start or 0 for part in slices]
        stops = [END if part.stop is None else part.stop for part in slices]
        return self._add_node("Slice", self.example[slices], starts, stops)

    def dot(self, other: np.ndarray) -> Symbol:
        """Return the matrix product with the constant `other`."""
        return self.graph.add_promoted_node("MatMul", np.dot, self, other)

    def reshape(self, shape: tuple[int, ...]) -> Symbol:
        """Return this value with `shape`, whose first size must be -1."""
        assert shape[0] == -1, "the batch's size must stay free"
        example = self.example.reshape(shape)
        if not self.graph.has_rows or not any(isinstance(size, _AxisSize) for size in shape):
            return self._add_node("Reshape", example, shape)
        sizes = [self.graph.get_size(size) for size in shape]
        return self._add_node(
            "Reshape", example, self.graph.add_node("Concat", np.array(shape), *sizes, axis=0)
        )

    def add_rows_at(self, indices: Symbol, rows: Symbol) -> Symbol:
        """Return `arrays.add_rows_at` of this matrix, `indices` and `rows`."""
        columns = indices.astype(np.int64).reshape((-1, 1))
        return self._add_node("ScatterND", self.example, columns, rows, reduction="add")

    def sum(self, axis: int, keepdims: bool = False) -> Symbol:
        """Return the sum over `axis`, which stays with size 1 if `keepdims`."""
        example = np.add.reduce(self.example, axis, self.dtype, keepdims=keepdims)
        return self._add_node("ReduceSum", example, [axis], keepdims=int(keepdims))

    def max(self, axis: int, keepdims: bool) -> Symbol:
        """Return the maximum over `axis`, which stays with size 1 if `keepdims`."""
        example = np.maximum.reduce(self.example, axis, keepdims=keepdims)
        return self._add_node("ReduceMax", example, axes=[axis], keepdims=int(keepdims))

    def argmax(self, axis: int) -> Symbol:
        """Return the index of the maximum along `axis`."""
        return self._add_node("ArgMax", self.example.argmax(axis), axis=axis, keepdims=0)

    def astype(self, dtype: Any) -> Symbol:
        """Return this value cast to `dtype`."""
        if dtype == self.dtype:
            return self
        return self._add_node("Cast", self.example.astype(dtype), to=_get_tensor_type(dtype))

    def _add_node(
        self, operator: str, example: np.ndarray, *others: Any, **attributes: Any
    ) -> Symbol:
        """Add a node whose first input is this value."""
        return self.graph.add_node(operator, example, self, *others, **attributes)


class Graph:
    """An ONNX graph under construction, which is also the array namespace of its symbols.

    Attributes:
        has_rows: Whether an input has an axis of any number of rows, besides that of the batch.
    """

    def __init__(self) -> None:
        self.has_rows = False
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []

    def add_input(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: Any,
        row_axis: str | None = None,
        example_rows: int = 1,
    ) -> Symbol:
        """Add an input, and return it.

        Args:
            name: The input's name.
            shape: Its shape after the batch axis and any `row_axis`.
            dtype: Its dtype.
            row_axis: The name of an axis of any size that follows the batch axis, or None.
            example_rows: The size of that axis in the example.
        """
        row_axes = [row_axis] if row_axis else []
        self.has_rows |= bool(row_axes)
        symbol = Symbol(self, name, np.zeros((1, *[example_rows] * len(row_axes), *shape), dtype))
        self._inputs.append(_describe_value(name, symbol, [*row_axes, *shape]))
        return symbol

    def get_size(self, size: int) -> Any:
        """Return `size` as a vector of one element. A symbol's is read when the graph runs."""
        if not isinstance(size, _AxisSize):
            return [size]
        return self.add_node(
            "Shape", np.array([size]), size.symbol, start=size.axis, end=size.axis + 1
        )

    def to_bytes(self, outputs: dict[str, Symbol]) -> bytes:
        """Return the serialised model with the named `outputs`."""
        helper = onnx.helper
        names = [helper.make_node("Identity", [x.name], [name]) for name, x in outputs.items()]
        output_infos = []
        for name, x in outputs.items():
            is_variable = self.has_rows and name.startswith("probabilities")
            sizes = [None if is_variable else int(size) for size in x.shape[1:]]
            output_infos.append(_describe_value(name, x, sizes))
        graph = helper.make_graph(
            self._nodes + names, "policy", self._inputs, output_infos, self._constants
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="policygrad"
        )
        return model.SerializeToString()

    def add_node(
        self, operator: str, example: np.ndarray, *inputs: Any, **attributes: Any
    ) -> Symbol:
        """Add `operator` on `inputs` with `attributes`, and return its output, which is like
        `example`.
        """
        name = f"value{len(self._nodes)}"
        names = [self._get_name(x) for x in inputs]
        self._nodes.append(onnx.helper.make_node(operator, names, [name], **attributes))
        return Symbol(self, name, example)

    def add_promoted_node(
        self, operator: str, function: Callable[..., Any], *inputs: Any
    ) -> Symbol:
        """Add `operator` on `inputs`, cast to the dtype of NumPy's `function`, and return its
        output.
        """
        example = function(*map(_get_example, inputs))
        return self.add_node(operator, example, *(_cast(x, example.dtype) for x in inputs))

    def tanh(self, x: Symbol) -> Symbol:
        """Return the hyperbolic tangent of `x`."""
        return self.add_promoted_node("Tanh", np.tanh, x)

    def exp(self, x: Symbol) -> Symbol:
        """Return the exponential of `x`."""
        return self.add_promoted_node("Exp", np.exp, x)

    def log(self, x: Symbol) -> Symbol:
        """Return the natural logarithm of `x`."""
        return self.add_promoted_node("Log", np.log, x)

    def cumsum(self, x: Symbol, axis: int) -> Symbol:
        """Return the cumulative sum of `x` along `axis`."""
        return self.add_node("CumSum", x.example, x, axis)

    def sqrt(self, x: Symbol) -> Symbol:
        """Return the square root of `x`."""
        return self.add_promoted_node("Sqrt", np.sqrt, x)

    def round(self, x: Symbol) -> Symbol:
        """Return `x` rounded to the nearest integer."""
        return self.add_promoted_node("Round", np.round, x)

    def minimum(self, x: Symbol, y: Any) -> Symbol:
        """Return the elementwise minimum of `x` and `y`."""
        return self.add_promoted_node("Min", np.minimum, x, y)

    def maximum(self, x: Symbol, y: Any) -> Symbol:
        """Return the elementwise maximum of `x` and `y`."""
        return self.add_promoted_node("Max", np.maximum, x, y)

    def where(self, condition: Symbol, x: Symbol, y: Any) -> Symbol:
        """Return `x` where `condition` is true, and `y` elsewhere."""
        return self.add_node("Where", x.example, condition, x, _cast(y, x.dtype))

    def take(self, table: Any, indices: Any, axis: int) -> Symbol:
        """Return the entries of `table` at `indices` along `axis`."""
        example = _get_example(table).take(_get_example(indices), axis, mode="clip")
        return self.add_node("Gather", example, table, indices, axis=axis)

    def permute_dims(self, x: Symbol, axes: tuple[int, ...]) -> Symbol:
        """Return `x` with its axes in the order `axes`."""
        return self.add_node("Transpose", x.example.transpose(axes), x, perm=axes)

    def concat(self, pieces: Sequence[Symbol], axis: int) -> Symbol:
        """Return `pieces` concatenated along `axis`."""
        example = np.concat([piece.example for piece in pieces], axis=axis)
        return self.add_node(
            "Concat", example, *(x.astype(example.dtype) for x in pieces), axis=axis
        )

    def trim_like(self, x: Symbol, other: Symbol) -> Symbol:
        """Return as many first columns of the matrix `x` as `other` has. Fewer are an error."""
        shape = self.add_node("Shape", np.array(other.shape), other)
        trimmed = self.add_node("Slice", other.example, x, [0, 0], shape)
        return self.add_node("Reshape", other.example, trimmed, shape)

    def require_rows(self, condition: Symbol, x: Symbol, node_name: str) -> Symbol:
        """Return `x`, of shape [batch, n], behind a node `node_name` that fails where `condition`
        is false.

        ONNX has no assertion, but an out-of-range index of `Gather` is an error.
        """
        zeros = self.take(np.zeros((1, 1), x.dtype), (~condition).astype(np.int64), axis=0)
        self._nodes[-1].name = node_name
        return x + zeros

    def _get_name(self, x: Any) -> str:
        """Return the name of `x` in the graph. An array is added as a constant."""
        if isinstance(x, Symbol):
            return x.name
        name = f"constant{len(self._constants)}"
        self._constants.append(onnx.numpy_helper.from_array(np.asarray(x), name))
        return name


def _get_example(x: Any) -> Any:
    """Return the example of a symbol, or `x` itself if it is a constant."""
    return x.example if isinstance(x, Symbol) else x


def _cast(x: Any, dtype: np.dtype) -> Any:
    """Return the symbol or constant `x` in `dtype`."""
    return x.astype(dtype) if isinstance(x, Symbol) else np.asarray(x, dtype)


def _get_tensor_type(dtype: Any) -> int:
    """Return ONNX's code for `dtype`."""
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _describe_value(name: str, x: Symbol, sizes: list[Any]) -> Any:
    """Return the declaration of `x` as an input or output `name`, with `sizes` after the batch."""
    return onnx.helper.make_tensor_value_info(name, _get_tensor_type(x.dtype), ["batch", *sizes])
