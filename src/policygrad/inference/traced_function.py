"""A recorded sequence of NumPy calls, replayed into the same arrays. This module needs no JAX."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, override

import cloudpickle
import numpy as np


@dataclass
class TracedFunction:
    """A function as a list of NumPy calls, each with preallocated arguments and output.

    Attributes:
        weights: The arrays that `load` replaces.
        inputs: The arrays that callers change in place between calls.
        on_load: The calls that depend only on `weights`.
        on_call: All other calls.
        result: The array that holds the result.
        carry: None, or the last of `weights`, which each call updates for the next.
        n_envs: The rows of the whole batch, if workers may each compute a part of it.
    """

    weights: list[np.ndarray]
    inputs: list[np.ndarray]
    on_load: list[Callable[[], Any]] = field(default_factory=list)
    on_call: list[Callable[[], Any]] = field(default_factory=list)
    result: Any = None
    carry: Any = None
    n_envs: int | None = None

    def load(self, weights: Iterable[Any]) -> None:
        """Copy in new `weights`, and recompute what depends only on them. None keeps an array."""
        for target, new in zip(self.weights, weights, strict=True):
            if new is not None:
                target[...] = np.asarray(new)
        for call in self.on_load:
            call()

    def __call__(self) -> np.ndarray:
        """Return the result, in an array that the next call overwrites."""
        for call in self.on_call:
            call()
        return self.result

    def call_on_rows(self, rows: slice, inputs: Sequence[Any]) -> np.ndarray:
        """Return `rows` of the result, after writing `inputs` to those rows of the inputs.

        The other rows are computed too, since BLAS may round a smaller product differently.
        """
        for target, x in zip(self.inputs, inputs, strict=True):
            target[rows] = x
        return self()[rows]

    def serialize(self) -> bytes:
        """Return this function pickled, for a worker."""
        file = io.BytesIO()
        _ViewPickler(file).dump(self)
        return file.getvalue()


class _ViewPickler(cloudpickle.Pickler):
    """Pickles views so that they still share memory. NumPy would pickle each as a copy."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._memory: dict[int, bytearray] = {}

    @override
    def reducer_override(self, x: Any) -> Any:
        if not isinstance(x, np.ndarray) or not x.size:
            return super().reducer_override(x)
        owner = x.base if isinstance(x.base, np.ndarray) else x
        if id(owner) not in self._memory:
            self._memory[id(owner)] = bytearray(owner.ravel("K").tobytes())
        offset = x.ctypes.data - owner.ctypes.data
        return np.ndarray, (x.shape, x.dtype, self._memory[id(owner)], offset, x.strides)
