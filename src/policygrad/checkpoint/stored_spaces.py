"""Spaces as JSON, with their arrays among a checkpoint's tensors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from policygrad.spaces import kinds
from policygrad.spaces.kinds import Space, get_space_kind
from policygrad.spaces.nesting import MAX_ELEMENTS, collapse_if_uniform

MAX_LEAVES = 10_000


def store_space(space: Any, tensors: dict[str, np.ndarray], name: str) -> dict[str, Any]:
    """Return `space` as JSON data, and add its arrays to `tensors` under `name`."""
    if get_space_kind(space) == "Dict":
        stored = store_space(kinds.Tuple(space.values()), tensors, name)
        return stored | {
            "type": "Dict",
            "keys": [key if isinstance(key, str) else int(key) for key in space],
        }
    if get_space_kind(space) == "Tuple":
        parts = [store_space(part, tensors, f"{name}/{index}") for index, part in enumerate(space)]
        return {"type": "Tuple", "parts": parts}
    if get_space_kind(space) == "Sequence":
        stored = store_space(kinds.Tuple([space.feature_space]), tensors, name)
        return stored | {"type": "Sequence", "stack": bool(space.stack)}
    if get_space_kind(space) == "Graph":
        edge_spaces = [] if space.edge_space is None else [space.edge_space]
        stored = store_space(kinds.Tuple([space.node_space, *edge_spaces]), tensors, name)
        return stored | {"type": "Graph"}
    kind = str(get_space_kind(space))
    for attribute in _ARRAYS[kind]:
        tensors[f"{name}/{attribute}"] = collapse_if_uniform(np.asarray(getattr(space, attribute)))
    return {"type": kind, "shape": list(map(int, space.shape)), "dtype": space.dtype.name}


def load_space(data: Mapping[str, Any], tensors: Mapping[str, np.ndarray], name: str) -> Space:
    """Return the space that `store_space` stored as `data`, with `tensors` under `name`.

    Raises:
        ValueError: If `data` is invalid or too large. It may also be a `TypeError` or
            `LookupError`.
    """
    sizes = list(_list_sizes(data))
    if len(sizes) > MAX_LEAVES or sum(sizes) > MAX_ELEMENTS:
        raise ValueError(f"it declares a space of {sum(sizes):,} elements in {len(sizes):,} parts")
    return _load_validated_space(data, tensors, name)


_ARRAYS = {
    "Box": ("low", "high"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": (),
}


def _list_sizes(data: Mapping[str, Any]) -> list[int]:
    """Return the number of elements in each leaf of a stored space."""
    if "parts" in data:
        return [size for part in data["parts"] for size in _list_sizes(part)]
    return [math.prod(abs(int(side)) for side in data["shape"])]


def _load_validated_space(
    data: Mapping[str, Any], tensors: Mapping[str, np.ndarray], name: str
) -> Space:
    """Return a stored space whose size has been checked."""
    if "parts" in data:
        parts = [
            _load_validated_space(part, tensors, f"{name}/{i}")
            for i, part in enumerate(data["parts"])
        ]
        if data["type"] == "Tuple":
            return kinds.Tuple(parts)
        if data["type"] == "Sequence":
            return kinds.Sequence(parts[0], data["stack"])
        if data["type"] == "Graph":
            return kinds.Graph(parts[0], parts[1] if len(parts) > 1 else None)
        return kinds.Dict(zip(data["keys"], parts, strict=True))
    kind = data["type"]
    shape = tuple(data["shape"])
    dtype = np.dtype(data["dtype"])
    arrays = [np.broadcast_to(tensors[f"{name}/{key}"], shape) for key in _ARRAYS[kind]]
    is_empty = arrays and not np.all(arrays[0] <= arrays[1] if kind == "Box" else arrays[0] > 0)
    if is_empty or dtype.kind not in "biuf":
        raise ValueError(f"it declares a {kind} that holds no numbers")
    return getattr(kinds, kind)(shape, dtype, *arrays)
