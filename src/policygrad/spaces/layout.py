"""Listing the arrays of an observation space, as network inputs."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from policygrad.errors import InputError, create_unknown_name_error
from policygrad.spaces import kinds
from policygrad.spaces.entities import (
    MAX_EDGES,
    MAX_ENTITIES,
    ROOT_KEY,
    EntitySet,
    EntitySettings,
    Form,
)
from policygrad.spaces.inputs import Input
from policygrad.spaces.kinds import LISTED, SETS, Space, get_space_kind
from policygrad.spaces.nesting import Path, format_path, get_options, list_leaves

MIN_IMAGE_SIDE = 8
MASK_KEYS = ("action_mask", "action_masks")
_PRESENCE_SPACE = kinds.MultiBinary((), np.dtype(bool))
_LINKS_SPACE = kinds.MultiBinary((2,), np.dtype(np.int64))


class ObservationLayout:
    """The arrays of `space`, with the rows of each `Box` in `settings` read as an entity set.

    Attributes:
        paths: The keys that lead to each array.
        leaves: The space of each array. In a set, that of one row.
        inputs: The description of each array as a network input.
        sets: The entity sets, in the order of their arrays.
        has_mask_key: Whether an action mask at the top level was left out. A pointer's mask has
            no fixed size, so no network reads it.

    Raises:
        InputError: If the space is not supported, or `entity_inputs` names no `Box` of rows.
    """

    def __init__(self, space: Space, settings: EntitySettings) -> None:
        self.paths: list[Path] = []
        self.leaves: list[Space] = []
        self.inputs: list[Input] = []
        self.sets: list[EntitySet] = []
        parts = dict(list_leaves(space, "observation", allows_sets=True))
        paths_by_key = {format_key(path): path for path in parts}
        mask_paths = {}
        for key in settings.entity_inputs:
            if key not in paths_by_key:
                raise create_unknown_name_error("key in entity_inputs:", key, paths_by_key)
            if get_space_kind(parts[paths_by_key[key]]) not in SETS:
                mask_paths[paths_by_key[key]] = paths_by_key.get(f"{key}_mask")
        _reject_misnamed_masks(parts, mask_paths)
        omitted_paths = set(mask_paths.values())
        action_mask_paths = {path for path in parts if path and path[0] in MASK_KEYS}
        self.has_mask_key = bool(settings.pointer_input and action_mask_paths)
        if self.has_mask_key:
            omitted_paths |= action_mask_paths
        for path, part in parts.items():
            if path in mask_paths:
                self._add_rows(path, part, mask_paths[path])
            elif path not in omitted_paths:
                self._add_part(path, part)

    def _add_part(self, path: Path, part: Space) -> None:
        """Add a `Sequence`, a `Graph`, or a single array."""
        if get_space_kind(part) == "Sequence":
            self._add_set(path, "stacked" if part.stack else "elements", part.feature_space)
        elif get_space_kind(part) == "Graph":
            self._add_set(path, "nodes", part.node_space)
            self._add_set(path, "edges", part.edge_space, max_rows=MAX_EDGES)
        elif math.prod(part.shape):
            self._add_array(path, part, _create_input(part))

    def _add_rows(self, path: Path, box: Space, mask_path: Path | None) -> None:
        """Add the rows of `box` as a set, whose valid rows the array at `mask_path` marks."""
        if (
            get_space_kind(box) != "Box"
            or len(box.shape) < 2
            or not 0 < len(box.low) <= MAX_ENTITIES
        ):
            raise InputError(
                f"entity_inputs names {format_key(path)!r}, whose space is {box!s:.200}; expected "
                f"a Box of shape (entities, features), with at most {MAX_ENTITIES:,} entities."
            )
        row_space = kinds.Box(box.shape[1:], box.dtype, box.low.min(0), box.high.max(0))
        limit = {"max_rows": len(box.low), "limit_reason": "the rows of its space"}
        self._add_set(path, "rows", row_space, mask_path=mask_path, **limit)

    def _add_set(self, path: Path, form: Form, row_space: Space | None, **fields: Any) -> None:
        """Add a set whose entities are in `row_space`, with any further `fields` of `EntitySet`."""
        role = f"an entity of {format_path('observation', path)}"
        leaves = [] if row_space is None else list_leaves(row_space, role)
        leaves = [(keys, leaf) for keys, leaf in leaves if math.prod(leaf.shape)]
        if not leaves and form != "edges":
            raise InputError(f"The space of {role} is empty. Give it at least Discrete(1).")
        features = tuple((keys, tuple(map(int, leaf.shape))) for keys, leaf in leaves)
        fields = {"max_rows": MAX_ENTITIES} | fields
        entity_set = EntitySet(
            path=path, form=form, features=features, first_index=len(self.inputs), **fields
        )
        index = entity_set.presence_index
        for keys, leaf in leaves:
            part = replace(_create_input(leaf, allows_image=False), presence_index=index)
            self._add_array((*entity_set.rows_path, *keys), leaf, part)
        if form == "edges":
            node_index = self.sets[-1].presence_index
            links = Input("links", (2,), "int32", presence_index=index, node_index=node_index)
            self._add_array((*path, "edge_links"), _LINKS_SPACE, links)
        presence = Input("presence", (), "bool", presence_index=index)
        mask_path = entity_set.mask_path or (*entity_set.rows_path, "mask")
        self._add_array(mask_path, _PRESENCE_SPACE, presence)
        self.sets.append(entity_set)

    def _add_array(self, path: Path, leaf: Space, part: Input) -> None:
        """Add one array."""
        self.paths.append(path)
        self.leaves.append(leaf)
        self.inputs.append(part)


def format_key(path: Path) -> str:
    """Return the key by which a setting names the part of an observation at `path`."""
    return ".".join(map(str, path)) or ROOT_KEY


def _reject_misnamed_masks(parts: dict[Path, Space], mask_paths: dict[Path, Path | None]) -> None:
    """Raise an `InputError` if a `Box` of rows has no mask, beside an array that looks like one."""
    for path, mask_path in mask_paths.items():
        if mask_path is not None:
            continue
        for other_path, other in parts.items():
            name = str(other_path[-1]) if other_path else ""
            is_free = other_path not in mask_paths.values() and name not in MASK_KEYS
            is_named_so = re.search("mask|valid|present", name, re.IGNORECASE)
            if is_free and is_named_so and getattr(other, "shape", None) == parts[path].shape[:1]:
                key = format_key(path)
                raise InputError(
                    f"{format_key(other_path)!r} looks like the mask of the rows of {key!r}, which "
                    f"must be called '{key}_mask'. Rename it: to that, or if it is no mask, to a "
                    "name without 'mask', 'valid' or 'present'."
                )


def _create_input(leaf: Any, allows_image: bool = True) -> Input:
    """Classify a leaf of an observation space as a category, flag, image or number."""
    shape = tuple(map(int, leaf.shape))
    if get_space_kind(leaf) in LISTED:
        starts, counts = (tuple(array.ravel().tolist()) for array in get_options(leaf))
        return Input("category", shape, "int32", starts, counts)
    if get_space_kind(leaf) == "MultiBinary":
        return Input("flag", shape)
    low = float(leaf.low.min())
    high = float(leaf.high.max())
    is_bytes = leaf.dtype in (np.uint8, np.bool_)
    looks_like_pixels = low < high and (is_bytes or (low, high) in ((0, 1), (0, 255)))
    min_axis_count = 2 if is_bytes else 3
    if allows_image and looks_like_pixels and min_axis_count <= len(shape) <= 4:
        axis = _find_height_axis(shape)
        if min(shape[axis], shape[axis + 1]) >= MIN_IMAGE_SIDE:
            dtype = "uint8" if is_bytes else "float32"
            return Input("image", shape, dtype, height_axis=axis, pixel_range=(low, high))
    return Input("flag" if leaf.dtype == np.bool_ else "number", shape)


def _find_height_axis(shape: tuple[int, ...]) -> int:
    """Return -3 if the channels come last, as in a stack of colour frames, and -2 otherwise."""
    if len(shape) != 3:
        return -3 if len(shape) == 4 else -2
    first, middle, last = shape
    if min(first, last) < MIN_IMAGE_SIDE:
        return -3 if last <= first else -2
    # Either end could be the channel axis, as on a board with many feature planes. Take the two
    # axes of the more similar size as height and width.
    is_last_alike = abs(math.log(last / middle)) < abs(math.log(first / middle))
    return -2 if is_last_alike else -3
