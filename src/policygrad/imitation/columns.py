"""Finding the columns of a table that hold each field of a recording."""

import difflib
import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policygrad.errors import InputError, create_unknown_name_error
from policygrad.imitation.cells import parse_column
from policygrad.imitation.tables import Table
from policygrad.spaces.nesting import Path, RowError, as_rows, format_path, get_part

# The conventional names of each field, by priority. Case, separators and a plural s are ignored.
ALIASES = {
    "observations": ("observation", "obs", "state"),
    "actions": ("action", "act"),
    "action_masks": ("action_mask", "info_action_mask", "infos_action_mask", "mask"),
    "episode_starts": ("episode_start", "is_first"),
    "terminations": ("termination", "terminated", "terminal", "done", "is_terminal", "is_last"),
    "truncations": ("truncation", "truncated", "timeout"),
    "episode_ids": ("episode_id", "episode", "episode_index", "ep", "ep_id", "trajectory_id"),
    "timesteps": ("timestep", "step", "t"),
}
# An unused column whose name is this similar to an alias, by `difflib`, may be a misspelling.
MIN_SIMILARITY = 0.85
MASK_NAME_PATTERN = r"(?<!next_)(action_?mask|legal|valid_?action)"
WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")

# By field, or by a part of one as in "observations.stock": a name or prefix, names, or None.
ColumnNames = dict[str, str | list[str] | None]
# The shape of each leaf of a space, by its path.
Shapes = Mapping[Path, tuple[int, ...]]


def normalize_column_names(columns: Any) -> ColumnNames:
    """Validate the `columns` argument of `imitate`.

    Returns:
        A flat dict whose keys start with the canonical names of fields.

    Raises:
        InputError: `columns` is not a mapping, a field is unknown, or its names are in a set.
    """
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise InputError(f"columns must map fields to column names; got {columns!r:.80}.")
    fields = {
        _normalize_name(alias): field for field, aliases in ALIASES.items() for alias in aliases
    }
    normalized: ColumnNames = {}
    for key, names in _flatten_mapping(columns):
        alias, dot, part = key.partition(".")
        if _normalize_name(alias) not in fields:
            raise create_unknown_name_error("field in columns:", alias, ALIASES)
        name = fields[_normalize_name(alias)] + dot + part
        if isinstance(names, set | frozenset):
            raise InputError(
                f"columns[{key!r}] must be a list, since a set has no order; got {names!r:.80}."
            )
        if hasattr(names, "__len__") and not isinstance(names, str):
            normalized[name] = list(map(str, names))
        else:
            normalized[name] = None if names is None else str(names)
    return normalized


class _Match(NamedTuple):
    """The columns that hold one leaf of a space, possibly together with other leaves.

    Attributes:
        indices: The indices of the columns.
        path: The path from the value in those columns to the leaf.
        shapes: The shapes of all leaves in that value.
    """

    indices: tuple[int, ...]
    path: Path
    shapes: Shapes


class ColumnSelector:
    """Assigns the columns of one table to fields. No column serves two fields.

    Args:
        table: The table.
        columns: The user's explicit column names, which take priority over conventional ones.
    """

    def __init__(self, table: Table, columns: ColumnNames) -> None:
        self._table = table
        self._columns = columns
        self._unused_indices = set(range(len(table.names)))
        self._read_columns_cached = functools.cache(self._read_columns)
        self._indices_by_name = defaultdict[str, list[int]](list)
        # For names that end in numbers, such as obs_0: those numbers, and the column's index.
        self._numbered_by_prefix = defaultdict[str, list[tuple[list[int], int]]](list)
        for index, name in enumerate(table.names):
            self._indices_by_name[_normalize_name(name)].append(index)
            words = WORD.findall(name)
            numbers: list[int] = []
            while words and words[-1].isdecimal():
                numbers = [int(words.pop()), *numbers]
                self._numbered_by_prefix[_normalize_name(" ".join(words))].append((numbers, index))

    def select_parts(
        self, field: str, role: str, shapes: Shapes, paths: Sequence[Path]
    ) -> list[Any]:
        """Read the columns of a field that has a space, and mark them as used.

        Args:
            field: "observations" or "actions".
            role: The name of the space in errors.
            shapes: The shapes of all leaves of the space.
            paths: The leaves to read.

        Returns:
            The rows of each of `paths`.

        Raises:
            InputError: A leaf has no columns or the wrong number, or columns match two leaves.
        """
        self._check_explicit_parts(field, shapes)
        explicit = {path: self._match_explicit(field, path, shapes) for path in paths}
        # The empty prefix finds columns that are named after the keys of a Dict.
        prefixes = [field, *ALIASES[field], ""]
        # An alias that is also such a key is tried last.
        dict_keys = {_normalize_name(str(path[0])) for path in shapes if path}
        prefixes.sort(key=lambda prefix: _normalize_name(prefix) in dict_keys)
        if field in self._table.names:
            prefixes = [field]
        matches = list(explicit.values())
        for prefix in prefixes:
            if all(matches):
                break
            candidates = [
                explicit[path] or self._match_prefix(prefix, path, shapes) for path in paths
            ]
            if candidates.count(None) < matches.count(None):
                matches = candidates
        parts = []
        for path, match in zip(paths, matches, strict=True):
            if match is None:
                raise self._create_missing_field_error(_join_path(field, path), any(matches))
            if matches.count(match) > 1:
                names = [self._table.names[index] for index in match.indices]
                raise InputError(f"the columns {names!s:.200} match two parts of the {role}")
            parts.append(self._read_leaf(match, role, path))
        self._unused_indices -= {index for match in matches if match for index in match.indices}
        return parts

    def select_masks(self, size: int) -> Any:
        """Return the rows of flat action masks with `size` flags, or None if the table has none."""
        field = "action_masks"
        shapes: Shapes = {(): (size,)}
        if field in self._columns:
            match = self._match_explicit(field, (), shapes)
        else:
            matches = (self._match_prefix(name, (), shapes) for name in (field, *ALIASES[field]))
            match = next(filter(None, matches), None)
            if match is None:
                self._reject_similar_names(field, MASK_NAME_PATTERN)
        return match and self._read_leaf(match, field, ())

    def select_scalars(self, field: str, use_aliases: bool) -> dict[str, Any]:
        """Read the columns of a field that has one value in each row, and mark them as used.

        Args:
            field: The field's canonical name.
            use_aliases: Whether its other conventional names count too.

        Returns:
            The values of each matching column, by the column's name.
        """
        if field in self._columns:
            names = self._columns[field] or []
            if isinstance(names, str):
                names = [names]
            indices = [self._require_column(name) for name in names]
        elif use_aliases:
            candidates = (self._find_column(alias) for alias in (field, *ALIASES[field]))
            indices = [index for index in candidates if index is not None]
            if field != "timesteps":
                self._reject_similar_names(field)
        else:
            indices = [index for index in self._unused_indices if self._table.names[index] == field]
        self._unused_indices -= set(indices)
        return {self._table.names[index]: self._table.read_column(index) for index in indices}

    def _check_explicit_parts(self, field: str, shapes: Shapes) -> None:
        """Raise if a key of `columns` names a part of `field` that its space does not have."""
        parts = {
            _join_path(field, path[:depth]) for path in shapes for depth in range(len(path) + 1)
        }
        for key in self._columns:
            if key.partition(".")[0] == field and key not in parts:
                raise create_unknown_name_error("field in columns:", key, sorted(parts))

    def _match_explicit(self, field: str, path: Path, shapes: Shapes) -> _Match | None:
        """Match by the most specific entry of `columns` that covers `path`."""
        for depth in reversed(range(len(path) + 1)):
            key = _join_path(field, path[:depth])
            names = self._columns.get(key)
            if names is None:
                continue
            inner_path = path[depth:]
            inner_shapes = _select_subtree(shapes, path[:depth])
            if isinstance(names, str):
                match = self._match_prefix(names, inner_path, inner_shapes)
                return match or _Match((self._require_column(names),), inner_path, inner_shapes)
            indices = tuple(self._require_column(name) for name in names)
            match = self._match_prefix("", inner_path, inner_shapes)
            if match and set(match.indices) <= set(indices):
                return match
            if len(indices) == 1 or _has_positional_order(inner_shapes):
                return _Match(indices, inner_path, inner_shapes)
            raise InputError(
                f"columns[{key!r}] is a list, but the space is a Dict. Give the columns of each "
                f"key, as in {{'{_join_path(field, path)}': [...]}}"
            )
        return None

    def _match_prefix(self, prefix: str, path: Path, shapes: Shapes) -> _Match | None:
        """Match a column PREFIX or PREFIX.KEY, or numbered columns such as PREFIX_0, PREFIX_1."""
        if not prefix and not (path and isinstance(path[0], str)):
            return None
        for depth in range(0 if prefix else 1, len(path) + 1):
            name = _join_path(prefix, path[:depth]).removeprefix(".")
            subtree = _select_subtree(shapes, path[:depth])
            index = self._find_column(name)
            if index is not None:
                return _Match((index,), path[depth:], subtree)
            numbered = sorted(self._numbered_by_prefix.get(_normalize_name(name), ()))
            indices = tuple(index for _, index in numbered if index in self._unused_indices)
            is_flat = _has_positional_order(subtree) and len(indices) == _count_elements(subtree)
            if indices and (is_flat or depth == len(path)):
                return _Match(indices, path[depth:], subtree)
        return None

    def _find_column(self, name: str) -> int | None:
        """Return the index of the unused column that matches `name`, preferring an exact match."""
        names = self._table.names
        indices = [
            index
            for index in self._indices_by_name.get(_normalize_name(name), ())
            if index in self._unused_indices
        ]
        indices = [index for index in indices if names[index] == name] or indices
        if len(indices) > 1:
            raise InputError(
                f"the columns {[names[index] for index in indices]} could each be {name!r}. "
                "Rename or drop all but one"
            )
        return indices[0] if indices else None

    def _require_column(self, name: str) -> int:
        """Return the index of the column `name`, or raise if it is missing or already used."""
        if name.strip() not in map(str.strip, self._table.names):
            raise create_unknown_name_error("column", name, self._table.names)
        index = self._find_column(name)
        if index is None:
            raise InputError(f"the column {name!r} is given for two fields")
        return index

    def _reject_similar_names(self, field: str, pattern: str | None = None) -> None:
        """Raise if an unused column's name resembles an alias of `field`, or has `pattern`."""
        all_aliases = {_normalize_name(alias) for aliases in ALIASES.values() for alias in aliases}
        field_aliases = [_normalize_name(alias) for alias in ALIASES[field]]
        for name in (self._table.names[index] for index in sorted(self._unused_indices)):
            key = _normalize_name(name)
            is_close = difflib.get_close_matches(key, field_aliases, cutoff=MIN_SIMILARITY)
            has_pattern = pattern and re.search(pattern, name, re.IGNORECASE)
            if key not in all_aliases and (is_close or has_pattern):
                raise InputError(
                    f"{name!r} looks like {field}. To use it, pass columns={{{field!r}: {name!r}}} "
                    f"(--imitate-columns {field}={name}); to ignore it, map {field} to None"
                )

    def _read_columns(self, indices: tuple[int, ...]) -> Any:
        """Return the values of one column, or a matrix of several that each hold numbers."""
        if len(indices) == 1:
            return self._table.read_column(indices[0])
        columns = []
        for index in indices:
            name = f"column {self._table.names[index]!r}"
            values = parse_column(self._table.read_column(index))
            columns.append(as_rows(values, name, len(values), ()))
            is_nan = np.isnan(columns[-1])
            if is_nan.any():
                raise RowError(int(is_nan.argmax()), f"{name} is empty or nan")
            if len(values) != len(columns[0]):
                raise InputError(f"{name} has {len(values)} rows; expected {len(columns[0])}")
        return np.stack(columns, axis=1)

    def _read_leaf(self, match: _Match, role: str, path: Path) -> Any:
        """Return the rows of the leaf at `path` from the columns of `match`."""
        width = _count_elements(match.shapes)
        if len(match.indices) not in (1, width):
            names = [self._table.names[index] for index in match.indices]
            raise InputError(
                f"{format_path(role, path)} needs {width} columns, but has {len(names)}: "
                f"{names!s:.200}"
            )
        values = _extract_leaf(self._read_columns_cached(match.indices), match, role)
        is_rows = isinstance(values, list | tuple) or np.ndim(values)
        if isinstance(values, Mapping) or not is_rows:
            raise InputError(f"{format_path(role, path)} should have one row for each step")
        return values if isinstance(values, list | tuple) else np.asarray(values)

    def _create_missing_field_error(self, part: str, has_other_parts: bool) -> InputError:
        """Return the error for a missing field, or with `has_other_parts` for one leaf of it."""
        name = part if has_other_parts else part.partition(".")[0]
        return InputError(
            f"they need a field {name!r}, and have {self._table.names!s:.300}. Name its columns, "
            f"as in columns={{{part!r}: ['x', 'y']}} or --imitate-columns {part}=x,y"
        )


def _extract_leaf(values: Any, match: _Match, role: str) -> Any:
    """Take one leaf from a flat matrix, from a list of rows, or from nested batches."""
    is_keyed = match.path and isinstance(match.path[0], str) and hasattr(values, "columns")
    if hasattr(values, "to_numpy") and not is_keyed:
        values = values.to_numpy()
    is_matrix = getattr(values, "shape", ())[1:] == (_count_elements(match.shapes),)
    if is_matrix and not is_keyed and _has_positional_order(match.shapes):
        paths = list(match.shapes)
        start = sum(math.prod(match.shapes[path]) for path in paths[: paths.index(match.path)])
        shape = match.shapes[match.path]
        part = values[:, start : start + math.prod(shape)]
        return parse_column(part.reshape(len(values), *shape))
    if not is_keyed:
        values = parse_column(values)
    if match.path and isinstance(values, np.ndarray) and values.ndim == 2:
        raise InputError(
            f"a matrix with {values.shape[1]} columns does not fit the {role} space. A Tuple "
            "needs one column for each number, and a Dict needs each key by name"
        )
    if not match.path:
        return values
    if not isinstance(values, list):
        return parse_column(get_part(values, match.path, role))
    rows = []
    for row, cell in enumerate(values):
        try:
            rows.append(get_part(cell, match.path, role))
        except InputError as error:
            raise RowError(row, str(error)) from None
    return parse_column(rows)


def _normalize_name(name: str) -> str:
    """Reduce a name to lower-case letters and numbers, without a plural s."""
    words = [f".{int(word)}" if word.isdecimal() else word.lower() for word in WORD.findall(name)]
    key = "".join(words)
    # Short names such as "eps" and "ts" are not plurals.
    return key.removesuffix("s") if len(key) > len("eps") else key


def _join_path(prefix: str, path: Path) -> str:
    """Return a dotted name such as "observations.stock"."""
    return ".".join(map(str, (prefix, *path)))


def _flatten_mapping(mapping: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the leaves of a nested mapping, with their keys joined by dots."""
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{name}", inner) for name, inner in _flatten_mapping(value))
        else:
            yield str(key), value


def _select_subtree(shapes: Shapes, prefix: Path) -> Shapes:
    """Return the shapes under `prefix`, by their paths relative to it."""
    depth = len(prefix)
    return {path[depth:]: shape for path, shape in shapes.items() if path[:depth] == prefix}


def _count_elements(shapes: Shapes) -> int:
    """Return the total number of scalars in all leaves."""
    return sum(map(math.prod, shapes.values()))


def _has_positional_order(shapes: Shapes) -> bool:
    """Return whether the leaves have an obvious order, which a Dict with several keys lacks."""
    return len(shapes) == 1 or not any(isinstance(key, str) for path in shapes for key in path)
