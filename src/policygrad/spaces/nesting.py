"""Traversal of nested `Tuple` and `Dict` spaces, and helpers for their leaves.

A `path` is the sequence of keys that leads to a leaf. A `role` is the name of the whole value in
error messages, such as "observation" or "action".
"""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from policygrad.errors import InputError
from policygrad.spaces.kinds import LEAVES, LISTED, NESTS, SETS, Space, get_space_kind

Path = tuple[Any, ...]
MAX_ELEMENTS = 2**25
MAX_CATEGORIES = 2**22


class RowError(InputError):
    """One row of a user's batch is invalid. The caller adds its location to the message."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def get_part(value: Any, path: Path, role: str) -> Any:
    """Return the part of the nested `value` at `path`. A named tuple may replace a dict.

    Raises:
        InputError: If the part is missing. The message calls the value `role`.
    """
    try:
        for key in path:
            is_field = isinstance(key, str) and not hasattr(value, "keys")
            value = getattr(value, key) if is_field else value[key]
    except LookupError, TypeError, AttributeError:
        raise InputError(f"{format_path(role, path)} is missing") from None
    return value


def as_rows(values: Any, name: str, size: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return `values` as a numeric array of `size` rows with the given `shape`.

    A row with a single element may have any shape.

    Raises:
        RowError: If a row is not numeric or has another shape. The message calls it `name`.
    """

    def convert(value: Any, expected_shape: tuple[int, ...]) -> np.ndarray | None:
        with contextlib.suppress(ValueError, TypeError):
            array = np.asarray(value)
            has_scalar_rows = math.prod(shape) == 1 and array.size == math.prod(expected_shape)
            if (array.shape == expected_shape or has_scalar_rows) and array.dtype.kind in "biuf":
                return array.reshape(expected_shape)
        return None

    batch = convert(values, (size, *shape))
    if batch is not None:
        return batch
    rows = [convert(value, shape) for value in values]
    for index, row in enumerate(rows):
        if row is None:
            message = f"{name} is {values[index]!r:.80}, but should be numbers of shape {shape}"
            raise RowError(index, message)
    return np.array(rows)


def list_leaves(
    space: Space, role: str, path: Path = (), allows_sets: bool = False
) -> list[tuple[Path, Any]]:
    """Return the (path, leaf) pairs of `space`, depth first.

    Args:
        space: Any nesting of `Tuple` and `Dict` spaces, or a single leaf.
        role: The name of the space's values in error messages.
        path: The path of `space` itself.
        allows_sets: Whether a `Sequence` or `Graph` counts as a leaf.

    Raises:
        InputError: If a key or a leaf has an unsupported type, or a leaf is too large.
    """
    if path and not isinstance(path[-1], str | int | np.integer):
        raise InputError(f"The key of {format_path(role, path)} should be text or a whole number.")
    if get_space_kind(space) in NESTS:
        leaves = []
        for key, child in _get_children(space):
            leaves += list_leaves(child, role, (*path, key), allows_sets)
        return leaves
    if allows_sets and get_space_kind(space) in SETS:
        return [(path, space)]
    if get_space_kind(space) not in LEAVES:
        kind = f"{type(space).__module__.partition('.')[0]}'s {type(space).__name__}"
        raise InputError(
            f"The space of {format_path(role, path)} is {kind}, which policygrad cannot learn on. "
            "Wrap the env to give Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, or a "
            "Tuple or Dict of those. An observation may also have a Sequence or Graph of them."
        )
    size = math.prod(space.shape or ())
    is_categorical = get_space_kind(space) in LISTED
    category_count = get_options(space)[1].sum(dtype=float) if is_categorical else 0
    if size > MAX_ELEMENTS or category_count > MAX_CATEGORIES:
        raise InputError(
            f"The space of {format_path(role, path)} is too large: the limits are {MAX_ELEMENTS:,} "
            f"elements and {MAX_CATEGORIES:,} discrete values. Describe it with fewer numbers."
        )
    return [(path, space)]


def rebuild(space: Space, values: Iterator[Any]) -> Any:
    """Return `values`, one for each leaf, nested like `space`."""
    if get_space_kind(space) == "Dict":
        return {key: rebuild(part, values) for key, part in space.items()}
    if get_space_kind(space) == "Tuple":
        return tuple(rebuild(part, values) for part in space)
    return next(values)


def format_path(role: str, path: Path) -> str:
    """Return the expression for the part of `role` at `path`, such as `observation['goal']`."""
    return role + "".join(f"[{key!r}]" for key in path)


def get_options(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest value, and the number of values, of each element of the discrete `leaf`."""
    if get_space_kind(leaf) == "Discrete":
        first = leaf.start
        count = leaf.n
    elif get_space_kind(leaf) == "MultiDiscrete":
        first = leaf.start
        count = leaf.nvec
    elif get_space_kind(leaf) == "MultiBinary":
        first = np.zeros(leaf.shape)
        count = np.full(leaf.shape, 2)
    else:
        first = leaf.low
        count = leaf.high.astype(np.int64) - leaf.low + 1
    return np.asarray(first, np.int64), np.asarray(count, np.int64)


def collapse_if_uniform(array: np.ndarray) -> np.ndarray:
    """Return `array` as a scalar if all elements are equal, to save space and time."""
    return np.asarray(array.flat[0]) if array.size and (array == array.flat[0]).all() else array


def _get_children(space: Any) -> Iterable[tuple[Any, Space]]:
    """Return the (key, subspace) pairs of a `Dict` or `Tuple` space."""
    return space.items() if get_space_kind(space) == "Dict" else enumerate(space)
