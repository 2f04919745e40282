"""Conversion of an env's observations to network inputs."""

import copy
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from policygrad.errors import InputError, create_unknown_name_error
from policygrad.spaces.entities import MAX_EDGES, MAX_ENTITIES, EntitySet, EntitySettings
from policygrad.spaces.inputs import Input, InputSelection
from policygrad.spaces.kinds import Space, get_space_kind
from policygrad.spaces.layout import ObservationLayout, format_key
from policygrad.spaces.nesting import Path, format_path, get_part, list_leaves, rebuild

MAX_NUMBER = float(np.finfo(np.float32).max)
NO_ENTITY_SETTINGS = EntitySettings()
_OMITTED = object()
# The batch shape of a user's input: (batch size,), or () for a single observation.
BatchShape = tuple[int, ...]


class Observations:
    """The layout of an observation as one array for each non-empty leaf of its space.

    Attributes:
        space: The observation space.
        paths: The keys that lead to each leaf.
        leaves: The space of each leaf. In an entity set, that of one row.
        inputs: The description of each leaf as a network input.
        sets: The entity sets, each of which has several leaves.
        ordinary_indices: The indices of the leaves outside those sets.
        pointer_set: The set that the action indexes, or None.
        has_mask_key: Whether the observation has a pointer's action mask, which is no leaf.
        dtypes: The dtype in which the host stores each leaf.
        is_plain: Whether the observation is a single array, without nesting.
        max_numeric_size: The size of the largest leaf of the kind "number".
        has_integer_grid: Whether such a leaf is an integer array with several axes, like a grid of
            tile ids.
    """

    def __init__(
        self,
        space: Space,
        example: Any = None,
        settings: EntitySettings = NO_ENTITY_SETTINGS,
        pointer_size: int = MAX_ENTITIES,
        example_dtypes: Mapping[Path, Any] | None = None,
    ) -> None:
        """Describe `space`.

        Args:
            space: The observation space.
            example: An observation, which may have wider dtypes than `space` declares.
            settings: Which parts are entity sets, and which set the action indexes.
            pointer_size: The number of entities that the action can index.
            example_dtypes: Replaces `example`: the dtypes that one had, by path.
        """
        self.space = space

        layout = ObservationLayout(space, settings)
        if not layout.inputs:
            raise InputError("The observation space is empty. Give it at least Discrete(1).")
        self.paths = tuple(layout.paths)
        self.leaves = tuple(layout.leaves)
        self.inputs = tuple(layout.inputs)
        self.ordinary_indices = [i for i, part in enumerate(self.inputs) if not part.is_in_set]
        self.has_mask_key = layout.has_mask_key
        self.pointer_set = _find_pointer_set(layout.sets, settings.pointer_input, pointer_size)
        self.sets = tuple(
            self.pointer_set if self.pointer_set and self.pointer_set.indices == x.indices else x
            for x in layout.sets
        )
        self.is_plain = self.paths == ((),)
        self._example_dtypes = example_dtypes or self._get_example_dtypes(example)
        dtypes = []
        numeric_leaves = []
        for index, leaf in enumerate(self.leaves):
            dtype = np.dtype(self.inputs[index].dtype)
            if self.inputs[index].kind == "number":
                # The host keeps full precision until the normalizer has subtracted any offset.
                dtype = np.result_type(
                    dtype, leaf.dtype, self._example_dtypes.get(self.paths[index], dtype)
                )
                numeric_leaves.append(leaf)
            dtypes.append(dtype)
        self.dtypes = tuple(dtypes)
        self.max_numeric_size = max((math.prod(leaf.shape) for leaf in numeric_leaves), default=0)
        self.has_integer_grid = any(
            leaf.dtype.kind in "iu" and len(leaf.shape) > 1 for leaf in numeric_leaves
        )
        self._inputs_to_validate = [
            (index, input_spec)
            for index, input_spec in enumerate(self.inputs)
            if input_spec.dtype not in ("uint8", "bool")
        ]

    @property
    def height_axes(self) -> list[int]:
        """The `Input.height_axis` of each leaf."""
        return [input_spec.height_axis for input_spec in self.inputs]

    def with_entities(self, settings: EntitySettings, pointer_size: int) -> Observations:
        """Return the layout under `settings`, for an action that indexes `pointer_size` rows."""
        return Observations(self.space, None, settings, pointer_size, self._example_dtypes)

    def with_height_axes(self, axes: Sequence[int]) -> Observations:
        """Return a copy in which each three-dimensional image has its height axis from `axes`."""
        inputs = list(self.inputs)
        for index, (input_spec, axis) in enumerate(zip(self.inputs, axes, strict=False)):
            if input_spec.kind == "image" and len(input_spec.shape) == 3 and axis in (-2, -3):
                inputs[index] = replace(input_spec, height_axis=axis)
        observations = copy.copy(self)
        observations.inputs = tuple(inputs)
        return observations

    def get_stacked_inputs(self, frame_count: int) -> tuple[Input, ...]:
        """Return `inputs` with `frame_count` stacked frames. A count of 1 adds no axis."""
        return (
            self.inputs
            if frame_count == 1
            else tuple(input_spec.with_frame_stack(frame_count) for input_spec in self.inputs)
        )

    def select_inputs(
        self, setting: str, keys: Sequence[str] | None, frame_count: int
    ) -> InputSelection:
        """Return the selection of the leaves under `keys`.

        Args:
            setting: The name of the setting that holds `keys`, for error messages.
            keys: Keys of a Dict observation, with nested keys joined by dots. None selects all.
            frame_count: The number of stacked frames.

        Raises:
            InputError: If the observation is not nested, or lacks one of `keys`.
        """
        inputs = self.get_stacked_inputs(frame_count)
        if keys is None:
            return InputSelection.select_all(inputs)
        if self.is_plain:
            raise InputError(
                f"{setting} names keys of a Dict observation, and this env's is {self.space!s:.200}"
                ". Leave it out, or make the observation a Dict."
            )
        prefixes_by_leaf = [
            [".".join(map(str, path[: depth + 1])) for depth in range(len(path))]
            for path in self.paths
        ]
        valid_keys = dict.fromkeys(name for prefixes in prefixes_by_leaf for name in prefixes)
        for key in keys:
            if key not in valid_keys:
                raise create_unknown_name_error(f"key in {setting}:", key, valid_keys)
        selected = {i for i, prefixes in enumerate(prefixes_by_leaf) if set(prefixes) & set(keys)}
        set_paths = {each.path for each in self.sets if selected.intersection(each.indices)}
        selected.update(*(each.indices for each in self.sets if each.path in set_paths))
        indices = tuple(sorted(selected))
        return InputSelection(indices, tuple(inputs[index] for index in indices))

    def split(self, observation: Any, required_indices: Collection[int] | None = None) -> list[Any]:
        """Return the leaves of `observation`, with None for any that `required_indices` omits."""
        if self.is_plain:
            return [observation]
        parts: list[Any] = [None] * len(self.paths)
        for index in self.ordinary_indices:
            if required_indices is None or index in required_indices:
                parts[index] = get_part(observation, self.paths[index], "observation")
        for each in self.sets:
            if required_indices is None or each.first_index in required_indices:
                parts[each.first_index : each.presence_index + 1] = each.split(observation)
        return parts

    def join(self, parts: Iterable[Any], indices: Sequence[int]) -> Any:
        """Return a nested observation with `parts` as its leaves at `indices`.

        The other leaves are left out of a dict, and are None in a tuple. Empty leaves are None.
        """
        parts_by_path = dict.fromkeys(self.paths, _OMITTED)
        parts_by_path |= {
            self.paths[index]: part for index, part in zip(indices, parts, strict=True)
        }
        all_leaves = list_leaves(self.space, "observation", allows_sets=True)
        leaves = (parts_by_path.get(path) for path, _ in all_leaves)
        return _remove_omitted(rebuild(self.space, leaves), self.space)

    def create_shape_error(self, index: int, part: Any) -> InputError:
        """Return the error for a `part` whose shape differs from that of the leaf at `index`."""
        name = format_path("observation", self.paths[index])
        expected = self.inputs[index].shape
        return InputError(f"{name} has shape {np.shape(part)}, but its space has shape {expected}")

    def check_cast(self, index: int, part: Any, stored: Any) -> None:
        """Raise `InputError` if casting `part`, the leaf at `index`, to `stored` changed it.

        Assignment to an integer array silently truncates values such as 0.7 and NaN.
        """
        if stored.dtype.kind == "f" or getattr(part, "dtype", None) == stored.dtype:
            return
        is_equal = np.array_equal(stored, part) if stored.ndim else stored == part
        if not is_equal:
            name = format_path("observation", self.paths[index])
            raise InputError(f"{name} should hold whole numbers within its space; got {part!r:.80}")

    def find_invalid_row(self, parts: Sequence[np.ndarray]) -> tuple[int, str] | None:
        """Return the first invalid row of the batched `parts` with a message, or else None.

        A row is invalid if a number is not finite in float32, or a category is outside its space.
        """
        for index, input_spec in self._inputs_to_validate:
            part = parts[index]
            if part is None:
                continue
            if input_spec.is_in_set and input_spec.dtype == "int32":
                is_valid = input_spec.is_valid_in_set(part, parts)
            elif input_spec.kind == "category":
                is_valid = input_spec.is_in_range(part)
            elif part.itemsize == 4:
                is_valid = np.isfinite(part)
            else:
                is_valid = np.abs(part) <= MAX_NUMBER
            if 0 in is_valid.tobytes():  # much faster than `all` on a small array
                position = tuple(np.argwhere(~is_valid)[0].tolist())
                name = format_path("observation", self.paths[index] + position[1:])
                reason = ", which is outside its space" if input_spec.kind == "category" else ""
                if input_spec.kind == "links":
                    reason = ", which is not the index of a node"
                return position[0], f"{name} is {part[position]}{reason}"
        return None

    def encode(
        self, observation: Any, required_indices: Collection[int]
    ) -> tuple[tuple[Any, ...], BatchShape]:
        """Validate a user's observation, or batch of observations, and convert it to arrays.

        Args:
            observation: One observation, a list of them, or one with a batch axis at each leaf.
            required_indices: The indices of the leaves to convert.

        Returns:
            The arrays, each with a batch axis or None if not required, and the input's batch shape.

        Raises:
            InputError: If a leaf is missing, has the wrong shape or has an invalid value.
        """
        if self.sets:
            return self._encode_with_sets(observation, required_indices)
        is_list = not self.is_plain and _is_list_of(observation, (Mapping, tuple))
        if self.is_plain:
            parts = [observation]
        elif is_list:
            rows = (self.split(row, required_indices) for row in observation)
            parts = [list(part) for part in zip(*rows, strict=True)]
        else:
            parts = self.split(observation, required_indices)
        arrays: list[Any] = [None] * len(self.inputs)
        batch_shape: Any = None
        for index in required_indices:
            input_spec = self.inputs[index]
            array = self._convert_part(index, parts[index])
            if not array.ndim and input_spec.size == 1:
                array = array.reshape(input_spec.shape)
            part_batch_shape = () if array.shape == input_spec.shape else array.shape[:1]
            has_expected_shape = array.shape[len(part_batch_shape) :] == input_spec.shape
            if not has_expected_shape or batch_shape not in (None, part_batch_shape):
                raise InputError(
                    f"{self.create_shape_error(index, array)}. A batch adds one first axis"
                )
            arrays[index] = array if part_batch_shape else array[None]
            batch_shape = part_batch_shape
        if not self.is_plain and get_space_kind(self.space) == "Tuple" and not is_list:
            # The rows of a 2D array would be misread as the parts of the tuple.
            is_table = batch_shape and not isinstance(observation, tuple)
            if is_table or len(observation) != len(self.space):
                raise InputError(
                    f"observation should be a tuple of {len(self.space)} parts, and a batch a list "
                    "of such tuples or one tuple of batches"
                )
        if invalid_row := self.find_invalid_row(arrays):
            raise InputError(invalid_row[1])
        return tuple(arrays), batch_shape

    def stack(self, rows: Sequence[Sequence[Any]], required_indices: Collection[int]) -> list[Any]:
        """Return the results of `split` in `rows` as one batch, with each set padded.

        The arrays that `required_indices` omits are None.

        Raises:
            InputError: If a leaf has the wrong shape or dtype, or a set is beyond the limit.
        """
        capacities = {}
        for each in self.sets:
            if each.presence_index in required_indices:
                row_count = max(len(parts[each.presence_index]) for parts in rows)
                limit = MAX_EDGES if each.form == "edges" else MAX_ENTITIES
                if row_count > limit:
                    raise InputError(f"{each.name} has {row_count:,} rows; the limit is {limit:,}")
                capacities[each.presence_index] = each.compute_capacity(row_count)
        arrays: list[Any] = [None] * len(self.inputs)
        for index in required_indices:
            part = self.inputs[index]
            values = [self._convert_part(index, parts[index]) for parts in rows]
            if part.presence_index is None:
                for value in values:
                    if value.shape != part.shape and not value.size == part.size == 1:
                        raise self.create_shape_error(index, value)
                arrays[index] = np.array(values).reshape((-1, *part.shape))
                continue
            shape = len(rows), capacities[part.presence_index], *part.shape
            dtype = (
                values[0].dtype if len(values) == 1 else np.result_type(*{x.dtype for x in values})
            )
            arrays[index] = np.zeros(shape, dtype)
            for row, value in enumerate(values):
                arrays[index][row, : len(value)] = value
        return arrays

    def _encode_with_sets(
        self, observation: Any, required_indices: Collection[int]
    ) -> tuple[tuple[Any, ...], BatchShape]:
        """Implement `encode` for a space with entity sets, whose batch is a list."""
        batch_shape: BatchShape = ()
        try:
            rows = [self.split(observation, required_indices)]
        except InputError:
            is_dict = get_space_kind(self.space) == "Dict"
            if is_dict and type(observation) in (list, tuple):
                if not observation:
                    raise InputError("A batch needs at least one observation") from None
            elif not _is_list_of(observation, (Mapping, tuple, list, np.ndarray)):
                raise
            rows = [self.split(row, required_indices) for row in observation]
            batch_shape = (len(rows),)
        arrays = self.stack(rows, required_indices)
        if invalid_row := self.find_invalid_row(arrays):
            raise InputError(invalid_row[1])
        return tuple(arrays), batch_shape

    def _get_example_dtypes(self, example: Any) -> dict[Path, Any]:
        """Return the numeric dtype of each non-empty leaf of `example`, by its path."""
        try:
            arrays = [np.asarray(part) for part in self.split(example)]
        except ValueError:  # the first step reports the invalid observation
            return {}
        return {
            path: array.dtype
            for path, array in zip(self.paths, arrays, strict=True)
            if array.size and array.dtype.kind in "iuf" and array.itemsize <= 8
        }

    def _convert_part(self, index: int, part: Any) -> np.ndarray:
        """Return the leaf at `index` of a user's observation as an array, at full precision."""
        input_spec = self.inputs[index]
        needs_float64 = input_spec.kind == "number" and getattr(part, "dtype", None) != np.float32
        try:
            array = np.asarray(part, float if needs_float64 else input_spec.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            name = format_path("observation", self.paths[index])
            raise InputError(
                f"{name} is not an array of shape {input_spec.shape}: {error}"
            ) from None
        if array is not part:
            self.check_cast(index, part, array)
        return array


def _find_pointer_set(sets: list[EntitySet], key: str | None, size: int) -> EntitySet | None:
    """Return the set that `pointer_input=key` names, limited to the `size` of the action."""
    if key is None:
        return None
    sets_by_key = {format_key(each.path): each for each in sets if each.form != "edges"}
    if not sets_by_key:
        raise InputError(
            f"pointer_input={key!r} needs an entity set, and the observation has none. Give it a "
            "Sequence or Graph, or name a Box of rows in entity_inputs."
        )
    if key not in sets_by_key:
        raise create_unknown_name_error("entity set in pointer_input:", key, sets_by_key)
    pointer_set = sets_by_key[key]
    if size >= pointer_set.max_rows:
        return pointer_set
    reason = "the size of the Discrete action that indexes it"
    return replace(pointer_set, max_rows=size, limit_reason=reason)


def _remove_omitted(value: Any, space: Space) -> Any:
    """Remove the `_OMITTED` leaves of a nested value, and any container that has only those."""
    if get_space_kind(space) == "Tuple":
        parts = list(map(_remove_omitted, value, space, strict=True))
        remaining: Any = tuple(None if part is _OMITTED else part for part in parts)
    elif get_space_kind(space) == "Dict":
        parts = list(map(_remove_omitted, value.values(), space.values(), strict=True))
        remaining = {
            key: part for key, part in zip(value, parts, strict=True) if part is not _OMITTED
        }
    else:
        return value
    return _OMITTED if parts and all(part is _OMITTED for part in parts) else remaining


def _is_list_of(items: Any, item_types: tuple[type, ...]) -> bool:
    """Return whether `items` is a non-empty list of instances of `item_types`."""
    return (
        isinstance(items, list)
        and bool(items)
        and all(isinstance(item, item_types) for item in items)
    )
