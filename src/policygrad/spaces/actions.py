"""Conversion of a policy's samples to an env's actions, and of an env's masks to flat arrays.

A policy samples one flat vector: the option index of each discrete component, followed by each
continuous component, scaled so that its bounds are -1 and 1. A pointer, which indexes an entity
set, is the last discrete component. Its part of a mask has one flag for each row of the set.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from policygrad.errors import InputError, create_unknown_name_error
from policygrad.spaces.entities import EntitySettings, resize_axis
from policygrad.spaces.kinds import LEAVES, Space, get_space_kind
from policygrad.spaces.nesting import (
    Path,
    RowError,
    as_rows,
    collapse_if_uniform,
    format_path,
    get_options,
    list_leaves,
    rebuild,
)

# An integer Box with at most this many values per element is discrete. A larger one is treated as
# continuous, and rounded.
MAX_BOX_OPTIONS = 32
# Envs often use a huge number instead of infinity. A bound counts as infinite beyond this value,
# multiplied by the opposite bound if that is large and has the same sign.
UNBOUNDED_THRESHOLD = 1e8


class Actions:
    """The layout of the policy's action vector for an action space.

    Attributes:
        space: The action space.
        paths: The keys that lead to each leaf of `space`.
        option_counts: The number of options of each discrete component.
        pointer_index: The index in `paths` of the pointer, or None.
        groups: `option_counts` without the pointer's, as runs of (component count, option count).
        n_logits: The sum of `option_counts`. Without a pointer, it is the size of a flat mask.
        n_fixed_logits: The same sum without the pointer's options.
        n_continuous: The number of continuous components.
        is_bounded: Whether every continuous component has two finite bounds.
        width: The length of the action vector.
        dtype: The dtype of the action vector: int32 if all components are discrete, else float32.
    """

    def __init__(self, space: Space, settings: EntitySettings | None = None) -> None:
        """Describe `space`, with the pointer that `settings` ask for."""
        self.space = space
        self._leaves = list_leaves(space, "action")
        self.paths = [path for path, _ in self._leaves]
        self.pointer_index = _find_pointer(self._leaves, settings) if settings else None
        self.option_counts: list[Any] = []
        pointer_counts = []
        for index, (_, leaf) in enumerate(self._leaves):
            if index == self.pointer_index:
                pointer_counts.append(leaf.n)
                self._pointer_offset = int(sum(self.option_counts))  # in an env's flat mask
            elif is_discrete(leaf):
                self.option_counts.extend(get_options(leaf)[1].flat)
        self.groups = tuple(
            (len(list(run)), int(count)) for count, run in itertools.groupby(self.option_counts)
        )
        self.n_fixed_logits = int(sum(self.option_counts))
        self.option_counts += pointer_counts
        self.n_logits = int(sum(self.option_counts))
        self._decoders: list[_DiscreteDecoder | _ContinuousDecoder] = []
        discrete_end = 0
        continuous_end = len(self.option_counts)
        for index, (_, leaf) in enumerate(self._leaves):
            size = math.prod(leaf.shape)
            if index == self.pointer_index:
                columns = slice(len(self.option_counts) - 1, len(self.option_counts))
                self._decoders.append(_DiscreteDecoder(leaf, columns))
            elif is_discrete(leaf):
                columns = slice(discrete_end, discrete_end + size)
                self._decoders.append(_DiscreteDecoder(leaf, columns))
                discrete_end += size
            else:
                columns = slice(continuous_end, continuous_end + size)
                self._decoders.append(_ContinuousDecoder(leaf, columns))
                continuous_end += size
        if continuous_end == 0:
            raise InputError("The action space is empty; expected at least one component.")
        self.width = continuous_end
        self.n_continuous = self.width - len(self.option_counts)
        self.is_bounded = all(
            decoder.is_bounded
            for decoder in self._decoders
            if isinstance(decoder, _ContinuousDecoder)
        )
        self.dtype = np.dtype(np.float32 if self.n_continuous else np.int32)
        # Iterating over a batch of scalars yields NumPy scalars, which suit only Discrete spaces.
        kind = get_space_kind(space)
        self._is_batch_iterable = kind == "Discrete" or (kind in LEAVES and bool(space.shape))
        self._logit_offsets = np.cumsum([0, *self.option_counts[:-1]])

    @property
    def has_pointer(self) -> bool:
        """Whether a component indexes an entity set."""
        return self.pointer_index is not None

    @property
    def pointer_size(self) -> int:
        """The number of options that the space declares for the pointer, or 0."""
        return self.n_logits - self.n_fixed_logits

    def decode(self, action: Any, resolve_dtype: Any = np.dtype) -> list[Any]:
        """Return one batched array for each leaf of the space, clipped to its bounds.

        Args:
            action: Action vectors, [batch, width], in any array namespace.
            resolve_dtype: Maps the dtype of a leaf to one that the array namespace supports.
        """
        return [decoder(action, resolve_dtype) for decoder in self._decoders]

    def decode_batch(self, action: Any, resolve_dtype: Any = np.dtype) -> Any:
        """Return `decode` of `action` and `resolve_dtype`, nested as a vector env expects."""
        return rebuild(self.space, iter(self.decode(action, resolve_dtype)))

    def decode_rows(self, action: np.ndarray) -> Any:
        """Return a sequence with the env action for each row of `action`."""
        if self._is_batch_iterable:
            return self._decoders[0](action, np.dtype)
        decoded = list(zip(self._decoders, self.decode(action), strict=True))
        return [
            rebuild(self.space, (decoder.get_row(part, row) for decoder, part in decoded))
            for row in range(len(action))
        ]

    def encode(self, parts: Sequence[Any], size: int, should_clip: bool) -> np.ndarray:
        """Return the action vectors for a batch of env actions. This is the inverse of `decode`.

        Args:
            parts: One batch of values for each leaf of the space.
            size: The batch size.
            should_clip: Whether to clip continuous values to their bounds instead of rejecting
                them.

        Raises:
            RowError: If a row has the wrong shape, or a value outside the space.
        """
        action = np.zeros((size, self.width), self.dtype)
        for (path, leaf), decoder, part in zip(self._leaves, self._decoders, parts, strict=True):
            name = format_path("action", path)
            values = as_rows(part, name, size, leaf.shape).astype(float)
            encoded, is_valid = decoder.encode(values, should_clip)
            if not is_valid.all():
                row, *element = np.argwhere(~is_valid)[0].tolist()
                value = values[(row, *element)]
                name = format_path(name, tuple(element))
                raise RowError(row, f"{name} is {value:g}, which is outside {leaf!s:.200}")
            action[:, decoder.columns] = encoded.reshape(size, -1)
        return action

    def find_illegal_row(self, action: np.ndarray, mask: np.ndarray) -> int | None:
        """Return the first row of `action` that the flat `mask` forbids, or None."""
        logit_indices = self._logit_offsets + action[:, : len(self.option_counts)].astype(int)
        is_in_mask = logit_indices < mask.shape[1]  # a pointer's may be past the end
        is_legal = (np.take_along_axis(mask, logit_indices * is_in_mask, 1) & is_in_mask).all(1)
        illegal_rows = np.flatnonzero(~is_legal)
        return int(illegal_rows[0]) if illegal_rows.size else None

    def describe_distribution(self, probabilities: Any, mean: Any, std: Any, is_batch: bool) -> Any:
        """Return `describe_leaf_distributions` of `probabilities`, `mean` and `std`, nested like
        the space.

        Unless `is_batch`, the result is that of the first row, without a batch axis.
        """
        rows = slice(None) if is_batch else 0

        def select_rows(part: Any) -> Any:
            if isinstance(part, dict):
                return {name: values[rows] for name, values in part.items()}
            return part[rows]

        parts = self.describe_leaf_distributions(probabilities, mean, std)
        return rebuild(self.space, map(select_rows, parts))

    def describe_leaf_distributions(self, probabilities: Any, mean: Any, std: Any) -> list[Any]:
        """Return the action distribution of each leaf of the space, in the env's units.

        Args:
            probabilities: The probability of each discrete option, [batch, n_logits].
            mean: The means of the continuous components, [batch, n_continuous].
            std: Their standard deviations.

        Returns:
            For a discrete leaf, its probabilities along a new last axis, padded with zeros. For a
            continuous leaf, a dict with "mean" and "std".
        """
        parts: list[Any] = []
        discrete_count = len(self.option_counts)
        for index, decoder in enumerate(self._decoders):
            columns = decoder.columns
            if index == self.pointer_index:
                parts.append(probabilities[:, self.n_fixed_logits :])
                continue
            if isinstance(decoder, _ContinuousDecoder):
                columns = slice(columns.start - discrete_count, columns.stop - discrete_count)
                scaled_mean = mean[:, columns].reshape(decoder.shape) * decoder.radius
                scaled_std = std[:, columns].reshape(decoder.shape) * decoder.radius
                parts.append({"mean": scaled_mean + decoder.center, "std": scaled_std})
                continue
            counts = np.array(self.option_counts[columns])[:, None]
            option = np.arange(counts.max(initial=1))
            indices = np.minimum(
                self._logit_offsets[columns, None] + option, self.n_fixed_logits - 1
            )
            table = probabilities.__array_namespace__().take(probabilities, indices, axis=1)
            parts.append((table * (option < counts)).reshape((*decoder.shape, len(option))))
        return parts

    def flatten_mask(self, mask: Any, batch_shape: tuple[int, ...] = (), xp: Any = np) -> Any:
        """Return `mask` as a boolean array of shape (*batch_shape, n_logits).

        A pointer may have any number of flags. They are moved to the end.

        Args:
            mask: A flat mask, or one nested like the space. None allows every option.
            batch_shape: The leading axes of `mask`.
            xp: The array namespace of the result.

        Raises:
            InputError: If `mask` does not have one flag for each option.
        """
        pieces = [xp.asarray(piece) for piece in _split_mask(self.space, mask, batch_shape)]
        if all(piece.shape[: len(batch_shape)] == batch_shape for piece in pieces):
            flat = xp.concat([piece.reshape((*batch_shape, -1)) for piece in pieces], axis=-1)
            if self.has_pointer and flat.shape[-1] >= self.n_fixed_logits:
                pieces = self.split_env_mask(flat.reshape((math.prod(batch_shape), -1)))
                return xp.concat(pieces, axis=1).reshape(flat.shape) != 0
            if flat.shape[-1] == self.n_logits:
                return flat != 0
        raise InputError(
            f"action_mask has shape {', '.join(str(piece.shape) for piece in pieces)}, but needs "
            f"shape {(*batch_shape, self.n_logits)}: one flag for each option of each discrete "
            "choice"
        )

    def split_env_mask(self, masks: Any) -> list[Any]:
        """Return the flags before the pointer's, those after, and its own, of an env's `masks`."""
        start = self._pointer_offset
        later_count = self.n_fixed_logits - start
        if not later_count:
            return [masks[:, :start], masks[:, start:]]
        return [masks[:, :start], masks[:, -later_count:], masks[:, start:-later_count]]

    def to_env_mask(self, mask: np.ndarray) -> np.ndarray:
        """Return a copy of one flat `mask`, with a pointer's flags where the space has them."""
        if not self.has_pointer:
            return mask.copy()
        flags = resize_axis(mask[self.n_fixed_logits :], 0, self.pointer_size)
        return np.insert(mask[: self.n_fixed_logits], self._pointer_offset, flags)

    def limit_to_entities(self, mask: Any, presence: Any) -> Any:
        """Return the flat `mask`, with a pointer that can choose only what `presence` marks.

        In an empty set it chooses index 0. Both arrays have a batch axis and the same entities.
        """
        xp = presence.__array_namespace__()
        flags = mask[:, self.n_fixed_logits :] & presence
        is_empty = presence.astype(np.float32).sum(1, keepdims=True) < 0.5
        pieces = [mask[:, : self.n_fixed_logits], flags[:, :1] | is_empty, flags[:, 1:]]
        return xp.concat(pieces, axis=1)

    def choose_first_legal(self, size: int, mask: np.ndarray | None) -> np.ndarray:
        """Return `size` action vectors of the first options that `mask` allows, and zeros."""
        action = np.zeros((size, self.width), self.dtype)
        if mask is not None:
            for index, flags in enumerate(np.split(mask, self._logit_offsets[1:], axis=1)):
                action[:, index] = flags.argmax(1)
        return action

    def sample_uniform(
        self, rng: np.random.Generator, size: int, mask: np.ndarray | None
    ) -> np.ndarray:
        """Return `size` action vectors, sampled uniformly by `rng` from what `mask` allows.

        Continuous components are uniform between -1 and 1.
        """
        noise = rng.uniform(1, 2, (size, self.n_logits if mask is None else mask.shape[1]))
        scores = noise if mask is None else noise * mask
        # `choose_first_legal` takes the argmax, which is the legal option with the highest noise.
        action = self.choose_first_legal(size, scores if self.option_counts else None)
        action[:, len(self.option_counts) :] = rng.uniform(-1, 1, (size, self.n_continuous))
        return action

    def find_invalid_row(self, mask: np.ndarray) -> tuple[int, str] | None:
        """Return the first row of `mask` that allows no option of a component, with a message.

        The result is None if every row is valid.
        """
        has_option = np.logical_or.reduceat(mask, self._logit_offsets, axis=1)
        if np.count_nonzero(has_option) == has_option.size:
            return None
        row = int(np.argwhere(~has_option)[0, 0])
        return row, "action_mask allows no action; allow at least one"


class _Decoder:
    """Converts between some `columns` of the action vector and one leaf of the action space."""

    def __init__(self, leaf: Any, columns: slice) -> None:
        self.columns = columns
        self.shape = (-1, *leaf.shape)
        self.dtype = leaf.dtype
        self.is_scalar = get_space_kind(leaf) == "Discrete"

    def get_row(self, batch: np.ndarray, index: int) -> Any:
        """Return the action at `index` of `batch`: a scalar for Discrete, else an array."""
        return batch[index] if self.is_scalar else batch[index, ...]


class _DiscreteDecoder(_Decoder):
    """Converts between option indices and the values of a discrete leaf."""

    def __init__(self, leaf: Any, columns: slice) -> None:
        super().__init__(leaf, columns)
        starts, self.counts = get_options(leaf)
        self.starts = starts if starts.any() else None

    def __call__(self, action: Any, resolve_dtype: Any) -> Any:
        index = action[:, self.columns].reshape(self.shape)
        if self.starts is not None:
            index = index.astype(resolve_dtype(np.int64)) + self.starts
        return index.astype(resolve_dtype(self.dtype))

    def encode(self, values: np.ndarray, should_clip: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the option indices of `values`, and whether each value is in the space."""
        index = values if self.starts is None else values - self.starts
        return index, (index >= 0) & (index < self.counts) & (index == index.round())


class _ContinuousDecoder(_Decoder):
    """Converts between scaled values and those of a Box, as `center + radius * value`.

    Two finite bounds map to -1 and 1. A single finite bound maps to -1 if it is the lower, and to 1
    if it is the upper.
    """

    def __init__(self, leaf: Any, columns: slice) -> None:
        super().__init__(leaf, columns)
        low = leaf.low.astype(float)
        high = leaf.high.astype(float)
        has_low = low > -UNBOUNDED_THRESHOLD * np.maximum(-high, 1)
        has_high = high < UNBOUNDED_THRESHOLD * np.maximum(low, 1)
        low = np.where(has_low, low, 0)
        high = np.where(has_high, high, 0)
        is_bounded = has_low & has_high
        radius = np.where(is_bounded, (high - low) / 2, np.maximum(abs(low + high) / 10, 1))
        center = np.where(has_low, low + radius, has_high * (high - radius))
        self.is_bounded = bool(is_bounded.all())
        self.center = center.astype(np.float32)
        self.radius = radius.astype(np.float32)
        self.is_integer = leaf.dtype.kind != "f"
        self.is_identity = bool((self.center == 0).all() and (self.radius == 1).all())
        self.low = self._convert_bound(leaf.low)
        self.high = self._convert_bound(leaf.high)

    def _convert_bound(self, bound: np.ndarray) -> np.ndarray:
        """Return a bound of the Box in the form that actions are clipped to."""
        if self.is_integer:
            # Integers are clipped as floats, which are exact up to 2**53, so they cannot overflow.
            bound = np.clip(bound.astype(float), -(2**53), 2**53)
        return collapse_if_uniform(bound)

    def __call__(self, action: Any, resolve_dtype: Any) -> Any:
        xp = action.__array_namespace__()
        values = action[:, self.columns].reshape(self.shape)
        if not self.is_identity:
            values = values * self.radius + self.center
        if self.dtype != np.float32:
            values = values.astype(resolve_dtype(np.float64))
        if self.is_integer:
            values = xp.round(values)
        values = xp.minimum(xp.maximum(values, self.low), self.high)
        return values if values.dtype == self.dtype else values.astype(resolve_dtype(self.dtype))

    def encode(self, values: np.ndarray, should_clip: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the scaled `values`, and whether each is finite and, unless `should_clip`, in
        bounds.
        """
        clipped = np.clip(values, self.low, self.high)
        with np.errstate(invalid="ignore"):
            is_in_bounds = np.abs(values - clipped) <= 1e-3 * self.radius
            is_valid = (np.abs(clipped) < 1e38) & (should_clip | is_in_bounds)
        return (clipped - self.center) / self.radius, is_valid & np.isfinite(values)


def is_discrete(leaf: Any) -> bool:
    """Return whether the action space `leaf` gets a categorical distribution."""
    if get_space_kind(leaf) != "Box":
        return True
    is_integer = leaf.dtype.kind != "f"
    return is_integer and bool((leaf.high.astype(float) - leaf.low < MAX_BOX_OPTIONS).all())


def _find_pointer(leaves: list[tuple[Path, Space]], settings: EntitySettings) -> int | None:
    """Return the index among `leaves` of the action that indexes `pointer_input`, if that is set.

    Raises:
        InputError: If there is no `Discrete` action, or it is ambiguous which one is meant.
    """
    if settings.pointer_input is None:
        return None
    indices_by_key = {
        ".".join(map(str, path)): index
        for index, (path, leaf) in enumerate(leaves)
        if get_space_kind(leaf) == "Discrete"
    }
    if not indices_by_key:
        raise InputError(
            f"pointer_input={settings.pointer_input!r} needs a Discrete action, and the action "
            "space has none. Make the entity's index a Discrete part of a Tuple or Dict action."
        )
    key = settings.pointer_action
    if key is None and len(indices_by_key) > 1:
        key = settings.pointer_input
        if key not in indices_by_key:
            raise InputError(
                f"pointer_input={key!r} could be indexed by any of the Discrete actions "
                f"{', '.join(indices_by_key):.200}. Set pointer_action to one of them."
            )
    if key is not None and key not in indices_by_key:
        raise create_unknown_name_error("Discrete action in pointer_action:", key, indices_by_key)
    return next(iter(indices_by_key.values())) if key is None else indices_by_key[key]


def _split_mask(space: Any, mask: Any, batch_shape: tuple[int, ...]) -> list[Any]:
    """Return the arrays of a nested mask in the order of the space. None allows every option."""
    if mask is None:
        counts = [
            get_options(leaf)[1].sum()
            for _, leaf in list_leaves(space, "action")
            if is_discrete(leaf)
        ]
        return [np.ones((*batch_shape, sum(counts)), bool)]
    # In a batch, a list holds the rows, so only a tuple denotes nesting.
    is_sequence = isinstance(mask, tuple if batch_shape else tuple | list)
    is_nested = is_sequence and not all(map(np.isscalar, mask))
    if isinstance(mask, Mapping) and get_space_kind(space) == "Dict":
        if unknown_keys := mask.keys() - space.keys():
            raise InputError(f"action_mask has keys that the action space lacks: {unknown_keys}")
        children = [(part, mask.get(key)) for key, part in space.items()]
    elif is_nested and get_space_kind(space) == "Tuple" and len(mask) == len(space):
        children = list(zip(space, mask, strict=True))
    elif is_nested:
        children = [(space, piece) for piece in mask]
    else:
        return [mask]
    return [
        piece for part, part_mask in children for piece in _split_mask(part, part_mask, batch_shape)
    ]
