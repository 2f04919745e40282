"""Descriptions of the arrays of an observation, as network inputs. This module needs no JAX."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

# From about this pixel count, convolutions dominate the cost of inference and training.
LARGE_IMAGE_PIXEL_COUNT = 4096


@dataclass(frozen=True)
class Input:
    """One array of an observation.

    Attributes:
        kind: A "number" may be normalized. A "flag" is 0 or 1, and is not normalized. A "category"
            is one-hot encoded, and an "image" goes through convolutions. "presence" marks the
            entities of a set, and "links" has the two nodes of each edge.
        shape: The shape, without batch axes and without the axis of a set's rows.
        dtype: The dtype in which networks receive it.
        starts: The lowest value of each element of a category.
        counts: The number of values of each element of a category.
        height_axis: The negative index of an image's height axis. The width axis follows it.
        pixel_range: The minimum and maximum pixel value of an image.
        presence_index: For an array of an entity set, the index of the set's presence array.
        node_index: For links, the index of the nodes' presence array.
    """

    kind: Literal["number", "flag", "category", "image", "presence", "links"]
    shape: tuple[int, ...]
    dtype: str = "float32"
    starts: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()
    height_axis: int = 0
    pixel_range: tuple[float, float] = (0.0, 1.0)
    presence_index: int | None = None
    node_index: int | None = None

    @property
    def is_in_set(self) -> bool:
        """Whether the array has an axis of entities after its batch axes."""
        return self.presence_index is not None

    @cached_property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @cached_property
    def n_categories(self) -> int:
        """The total length of the one-hot encodings of all elements."""
        return sum(self.counts)

    @property
    def n_dense(self) -> int:
        """The number of elements that are not one-hot encoded."""
        return 0 if self.kind == "category" else self.size

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The (height, width, channels) of an image. Stacked frames count as channels."""
        height = self.shape[self.height_axis]
        width = self.shape[self.height_axis + 1]
        return height, width, self.size // (height * width)

    @property
    def channel_shape(self) -> tuple[int, ...]:
        """The shape of an image's per-channel statistics: `shape` with a height and width of 1."""
        shape = list(self.shape)
        shape[self.height_axis] = shape[self.height_axis + 1] = 1
        return tuple(shape)

    def with_frame_stack(self, frame_count: int) -> Input:
        """Return this input with a new first axis of `frame_count` stacked frames."""
        return replace(
            self,
            shape=(frame_count, *self.shape),
            starts=self.starts * frame_count,
            counts=self.counts * frame_count,
        )

    def scale_pixels(self, values: Any) -> Any:
        """Return the pixel `values` as floats from 0 to 1."""
        low, high = self.pixel_range
        return (values.astype(np.float32) - low) * (1 / (high - low))

    def to_channels_last(self, values: Any) -> Any:
        """Return the images in `values` as [batch, height, width, channels], scaled to 0 to 1."""
        height_axis = values.ndim + self.height_axis
        channel_axes = [
            axis for axis in range(1, values.ndim) if axis not in (height_axis, height_axis + 1)
        ]
        values = values.__array_namespace__().permute_dims(
            values, (0, height_axis, height_axis + 1, *channel_axes)
        )
        return self.scale_pixels(values.reshape((-1, *self.image_shape)))

    def get_one_hot_positions(self, values: Any) -> Any:
        """Return the indices of the ones in the concatenated one-hot encodings of `values`."""
        return values.reshape((-1, self.size)) + self._offsets

    def is_in_range(self, values: Any) -> Any:
        """Return whether each element of the batched categorical `values` is in its space."""
        starts, stops = self._limits
        return (values >= starts) & (values < stops)

    def is_valid_in_set(self, values: Any, observation: Sequence[Any]) -> Any:
        """Return whether each element of a set's `values` is valid, or is padding.

        `values` are categories or links, and `observation` has all arrays with the same batch axes.
        """
        assert self.presence_index is not None
        presence = observation[self.presence_index]
        if self.node_index is None:
            is_valid = self.is_in_range(values)
        else:
            node_counts = observation[self.node_index].sum(-1)
            is_valid = (values >= 0) & (values < node_counts[..., None, None])
        return is_valid | ~presence.reshape(presence.shape + (1,) * len(self.shape))

    @cached_property
    def _offsets(self) -> np.ndarray:
        """For each element, the offset from its value to its index in the one-hot encoding."""
        return (np.cumsum([0, *self.counts[:-1]]) - self.starts).astype(np.int32)

    @cached_property
    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The inclusive lower and exclusive upper bound of each categorical element."""
        starts = np.array(self.starts, np.int32).reshape(self.shape)
        return starts, starts + np.array(self.counts, np.int32).reshape(self.shape)


@dataclass(frozen=True)
class InputSelection:
    """The arrays of an observation that one network receives.

    Attributes:
        indices: Their indices among all arrays of the observation.
        inputs: Their descriptions.
    """

    indices: tuple[int, ...]
    inputs: tuple[Input, ...]

    @classmethod
    def select_all(cls, inputs: tuple[Input, ...]) -> InputSelection:
        """Return the selection of every array in `inputs`."""
        return cls(tuple(range(len(inputs))), inputs)

    @cached_property
    def has_sets(self) -> bool:
        """Whether any selected array belongs to an entity set."""
        return any(part.is_in_set for part in self.inputs)

    def filter(self, is_kept: Callable[[Input], bool]) -> InputSelection:
        """Return the selection of the arrays for which `is_kept` is true."""
        pairs = zip(self.indices, self.inputs, strict=True)
        kept = {index: part for index, part in pairs if is_kept(part)}
        return InputSelection(tuple(kept), tuple(kept.values()))

    def take(self, observation: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the selected arrays of `observation`."""
        return tuple([observation[index] for index in self.indices])


def count_pixels(inputs: tuple[Input, ...]) -> int:
    """Return the total number of elements of the images among `inputs`."""
    return sum(input_spec.size for input_spec in inputs if input_spec.kind == "image")
