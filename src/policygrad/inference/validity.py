"""Invalid inputs to a compiled or exported policy, which cannot raise an `InputError`.

This module uses the array API, so it runs on JAX and writes ONNX nodes.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from policygrad.networks.arrays import Array, get_namespace
from policygrad.spaces.inputs import Input


def replace_invalid_inputs(
    inputs: Sequence[Input], observation: Sequence[Array | None]
) -> tuple[list[Any], Array]:
    """Return a valid batch for `inputs`, and whether each row of `observation` was valid already.

    A non-finite number becomes 0, and a category or a link outside its space becomes its first
    value. The padding of a set may hold anything. An array that the policy does not read is None.
    """
    arrays = list(observation)
    row_flags = []
    for index, (part, x) in enumerate(zip(inputs, observation, strict=True)):
        if x is None or part.kind == "presence":
            continue
        if part.kind not in ("category", "links") and x.dtype.kind != "f":
            is_valid = _is_finite(x.astype(np.float32))  # true, with the batch's size
        else:
            fallback, is_valid = _check_elements(part, x, observation)
            arrays[index] = get_namespace(x).where(is_valid, x, fallback)
        invalid_counts = (~is_valid).astype(np.float32).reshape((-1, part.size)).sum(1)
        if part.presence_index is not None:
            presence: Any = observation[part.presence_index]
            by_row = invalid_counts.reshape((-1, presence.shape[1]))
            invalid_counts = (by_row * presence.astype(np.float32)).sum(1)
        row_flags.append(invalid_counts < 0.5)
    return arrays, functools.reduce(operator.and_, row_flags)


def _check_elements(part: Input, x: Array, observation: Sequence[Any]) -> tuple[np.ndarray, Array]:
    """Return the value that replaces an invalid element of `x`, and which elements are valid."""
    if part.kind == "category":
        starts = np.array(part.starts, x.dtype).reshape(part.shape)
        stops = starts + np.array(part.counts, x.dtype).reshape(part.shape)
        return starts, (x > starts - 1) & (x < stops)
    zero = np.zeros((), x.dtype)
    if part.node_index is None:
        return zero, _is_finite(x)
    node_counts = observation[part.node_index].astype(x.dtype).sum(1).reshape((-1, 1, 1))
    return zero, (x > -1) & (x - node_counts < 0)


def replace_non_finite_actions(action: Array) -> Array:
    """Return `action` with 0, which is within every bound, where the network has overflowed."""
    if action.dtype.kind != "f":
        return action
    return get_namespace(action).where(_is_finite(action), action, 0.0)


def _is_finite(x: Array) -> Array:
    """Return whether each element of `x` is finite, by comparisons that ONNX has too."""
    return (x > -np.inf) & (x < np.inf)
