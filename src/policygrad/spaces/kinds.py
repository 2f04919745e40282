"""Identifying the type of a space without importing Gymnasium, which a deployed policy may lack.

Spaces that are loaded from a checkpoint are instances of the minimal classes defined here.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

# A Gymnasium space, or an instance of one of the classes below.
type Space = Any
NESTS = ("Dict", "Tuple")
LISTED = ("Discrete", "MultiDiscrete")
SETS = ("Sequence", "Graph")
LEAVES = ("Box", *LISTED, "MultiBinary")


def get_space_kind(space: Space) -> str | None:
    """Return the name of the supported class that `space` is an instance of, or None."""
    space_class: type = type(space)
    return _get_class_kind(space_class)


@functools.cache
def _get_class_kind(space_class: type) -> str | None:
    """Return the name of the first supported class among the bases of `space_class`."""
    for base in space_class.__mro__:
        is_known_module = base.__module__.startswith(("gymnasium.", __name__))
        if is_known_module and base.__name__ in (*NESTS, *SETS, *LEAVES):
            return base.__name__
    return None


class Dict(dict):
    """Subspaces by key, in place of `gymnasium.spaces.Dict`."""


class Tuple(tuple):
    """Subspaces by index, in place of `gymnasium.spaces.Tuple`."""


@dataclass(frozen=True)
class Sequence:
    """Any number of values of `feature_space`, as one array for each feature if `stack`."""

    feature_space: Space
    stack: bool


@dataclass(frozen=True)
class Graph:
    """Nodes in `node_space`, and edges whose features are in `edge_space` unless it is None."""

    node_space: Space
    edge_space: Space | None


@dataclass(frozen=True, repr=False, eq=False)
class _Leaf:
    """A space whose values are single arrays."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __repr__(self) -> str:
        limits = ""
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                is_uniform = value.size and value.min() == value.max()
                limits += f"{value.flat[0] if is_uniform else value}, "
        return f"{type(self).__name__}({limits}{self.shape}, {self.dtype})"


class MultiBinary(_Leaf):
    """An array of zeros and ones."""


@dataclass(frozen=True, repr=False, eq=False)
class Box(_Leaf):
    """An array with elements from `low` to `high`."""

    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, repr=False, eq=False)
class Discrete(_Leaf):
    """One of `n` consecutive integers from `start`."""

    n: np.ndarray
    start: np.ndarray


@dataclass(frozen=True, repr=False, eq=False)
class MultiDiscrete(_Leaf):
    """An array in which each element is one of `nvec` consecutive integers from `start`."""

    nvec: np.ndarray
    start: np.ndarray
