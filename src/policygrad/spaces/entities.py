"""Entity sets: the parts of an observation that have a varying number of rows.

A set is stored as one array for each of its features, and a boolean *presence* array that is false
on padding. A graph is two sets, its nodes and its edges.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from policygrad.errors import InputError
from policygrad.spaces.nesting import Path, format_path, get_part

MAX_ENTITIES = 2**14
MAX_EDGES = 2**17
MIN_CAPACITY = 8
TYPICAL_ROWS = 32
# The key that a setting uses for an observation that is not nested.
ROOT_KEY = "observation"
# A graph of a fixed size, as in a compiled env, marks unused edges by links to this node.
PADDING_LINK = -1
# "elements": a `Sequence` of single values. "stacked": one with an array for each feature.
# "rows": the rows of a `Box`. "nodes" and "edges": the two sets of a `Graph`.
type Form = Literal["elements", "stacked", "rows", "nodes", "edges"]


class EntitySettings(NamedTuple):
    """The settings that change how spaces are read. See `Config` for each."""

    entity_inputs: tuple[str, ...] = ()
    pointer_input: str | None = None
    pointer_action: str | None = None

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> EntitySettings:
        """Return those of a config's `settings`."""
        return cls(
            entity_inputs=tuple(settings.get("entity_inputs") or ()),
            pointer_input=settings.get("pointer_input"),
            pointer_action=settings.get("pointer_action"),
        )


@dataclass(frozen=True, kw_only=True)
class EntitySet:
    """Where an observation has one set, and which of its arrays hold that set.

    Attributes:
        path: The keys that lead to the `Sequence`, `Graph` or `Box`.
        form: How the env gives the rows.
        features: The path and shape of each feature within one entity.
        first_index: The index of the first feature's array. The other features follow, then any
            links, and then the presence array.
        max_rows: The most rows that the env may give.
        limit_reason: Explains `max_rows` in an error.
        mask_path: The keys that lead to the flags of the valid rows of a `Box`, if there are any.
    """

    path: Path
    form: Form
    features: tuple[tuple[Path, tuple[int, ...]], ...]
    first_index: int
    max_rows: int
    limit_reason: str = "the limit"
    mask_path: Path | None = None

    @cached_property
    def presence_index(self) -> int:
        """The index of the presence array."""
        return self.first_index + len(self.features) + (self.form == "edges")

    @cached_property
    def indices(self) -> range:
        """The indices of all arrays of the set."""
        return range(self.first_index, self.presence_index + 1)

    @cached_property
    def rows_path(self) -> Path:
        """The keys that lead to the rows."""
        return (*self.path, self.form) if self.form in ("nodes", "edges") else self.path

    @cached_property
    def typical_rows(self) -> int:
        """A guess of the number of rows, for estimates that precede any observation."""
        return min(self.max_rows, TYPICAL_ROWS)

    @cached_property
    def name(self) -> str:
        """The set's name in error messages."""
        return format_path("observation", self.rows_path)

    def split(self, observation: Any) -> list[Any]:
        """Return the arrays of this set in one `observation`, each with one row for each entity.

        Raises:
            InputError: If a part is missing, or has another shape than its space.
        """
        if self.form == "edges":
            return self._split_edges(observation)
        arrays = self._read_features(observation)
        row_count = len(arrays[0])
        if self.mask_path is None:
            return [*arrays, np.ones(row_count, bool)]
        flags = _as_array(get_part(observation, self.mask_path, "observation"))
        if flags.shape != (row_count,):
            raise InputError(
                f"{format_path('observation', self.mask_path)} has shape {flags.shape}; expected "
                f"({row_count},), one flag for each row of {self.name}"
            )
        (rows,) = arrays
        presence = flags != 0
        xp = (rows if isinstance(flags, np.ndarray) else flags).__array_namespace__()
        # The padding may be anything, NaN included.
        return [xp.where(presence.reshape((-1,) + (1,) * (rows.ndim - 1)), rows, 0), presence]

    def check_row_count(self, row_count: int) -> None:
        """Raise an `InputError` if an env's `row_count` exceeds `max_rows`."""
        if row_count > self.max_rows:
            raise InputError(
                f"{self.name} has {row_count:,} rows; expected at most {self.max_rows:,}, "
                f"{self.limit_reason}"
            )

    def compute_capacity(self, row_count: int) -> int:
        """Return the padded size for `row_count` rows. XLA compiles once for each such size."""
        capacity = max(1 << (row_count - 1).bit_length(), MIN_CAPACITY)
        return min(capacity, self.max_rows) if row_count <= self.max_rows else capacity

    def _read_features(self, observation: Any) -> list[Any]:
        """Return an array of each feature, and check that all have the same number of rows."""
        value = get_part(observation, self.rows_path, "observation")
        arrays = [self._read_feature(value, path, shape) for path, shape in self.features]
        if len(arrays) > 1 and len(counts := {len(array) for array in arrays}) > 1:
            raise InputError(
                f"the parts of {self.name} have {sorted(counts)} rows; expected one number for all"
            )
        return arrays

    def _read_feature(self, value: Any, path: Path, shape: tuple[int, ...]) -> Any:
        """Return the rows of the feature at `path`, from the `value` of the whole set."""
        try:
            if path and self.form == "elements" and not isinstance(value, Mapping):
                value = [get_part(element, path, f"an element of {self.name}") for element in value]
            elif path:
                value = get_part(value, path, self.name)
            array = _as_array(value)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            name = format_path(self.name, path)
            raise InputError(f"{name} is not rows of shape {shape}: {error}") from None
        if array.shape == (0,):
            return array.reshape((0, *shape))
        if not array.ndim or array.shape[1:] != shape or array.dtype.kind not in "biuf":
            expected = ", ".join(map(str, ("n", *shape)))
            raise InputError(
                f"{format_path(self.name, path)} is {array.dtype} of shape {array.shape}; expected "
                f"numbers of shape ({expected}), for any number n of entities"
            )
        return array

    def _split_edges(self, observation: Any) -> list[Any]:
        """Return the edges' features, their links and their presence."""
        path = (*self.path, "edge_links")
        value = get_part(observation, path, "observation")
        links = _as_array(() if value is None else value)
        if not links.size:
            empty = [np.zeros((0, *shape), np.int32) for _, shape in self.features]
            return [*empty, np.zeros((0, 2), np.int32), np.zeros(0, bool)]
        arrays = self._read_features(observation) if self.features else []
        edge_count = len(arrays[0]) if arrays else links.size // 2
        if links.shape != (edge_count, 2):
            raise InputError(
                f"{format_path('observation', path)} has shape {links.shape}; expected "
                f"({edge_count}, 2), two node indices for each edge"
            )
        presence = (links[:, 0] != PADDING_LINK) | (links[:, 1] != PADDING_LINK)
        return [*arrays, links * presence[:, None], presence]


def count_rows(presence: np.ndarray) -> int:
    """Return the rows up to the last entity, along the last axis of `presence`."""
    is_used = presence.any(tuple(range(presence.ndim - 1))) if presence.ndim > 1 else presence
    return is_used.tobytes().rfind(1) + 1


def resize_axis(array: Any, axis: int, size: int) -> Any:
    """Return `array` trimmed, or padded with zeros, to `size` along `axis`."""
    if array.shape[axis] >= size:
        return array[(slice(None),) * axis + (slice(size),)]
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return array.__array_namespace__().pad(array, widths)


def get_corner(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the view of `array` that has `shape` and starts at index 0 of each axis."""
    return array[tuple(slice(size) for size in shape)]


def concatenate_padded(arrays: Sequence[np.ndarray], length: int | None = None) -> np.ndarray:
    """Return `arrays` joined along their first axis, and padded with zeros to any `length`.

    An array that has fewer entities than another is padded too.
    """
    row_shape = [max(sizes) for sizes in zip(*(x.shape[1:] for x in arrays), strict=True)]
    dtype = np.result_type(*{array.dtype for array in arrays})
    shape: list[int] = [length or sum(map(len, arrays)), *row_shape]
    joined = np.zeros(shape, dtype)
    start = 0
    for array in arrays:
        get_corner(joined[start:], array.shape)[...] = array
        start += len(array)
    return joined


def _as_array(value: Any) -> Any:
    """Return `value` as an array. One of JAX stays one, since it may be traced."""
    return value if hasattr(value, "__array_namespace__") else np.asarray(value)
