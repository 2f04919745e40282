"""Grouping recorded rows into episodes, by flags and by episode ids."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from policygrad.errors import InputError
from policygrad.imitation.cells import parse_column
from policygrad.imitation.columns import ColumnSelector
from policygrad.spaces.nesting import RowError, as_rows

# By field: how many rows after a true flag an episode starts.
FLAG_OFFSETS = {"episode_starts": 0, "terminations": 1, "truncations": 1}
MISSING_IDS = ("", "nan", "None", "<NA>", "NaT")
NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?", re.ASCII)


def find_episodes(
    selector: ColumnSelector, row_count: int, needs_episodes: bool, is_one_episode: bool
) -> tuple[np.ndarray | slice, np.ndarray]:
    """Find the episodes of a table.

    Args:
        selector: The columns that observations and actions have not used.
        row_count: The number of steps.
        needs_episodes: Whether the policy depends on earlier steps. If not, only columns with the
            canonical names of flags are read.
        is_one_episode: Whether the table is an item in a list of episodes.

    Returns:
        The row order that makes episodes contiguous, and which rows then start one.

    Raises:
        InputError: Episodes are needed and no column marks them, or such a column is invalid.
    """
    order: np.ndarray | slice = slice(None)
    is_first = np.arange(row_count) == 0
    flags = [
        (offset, _read_flags(values, name, row_count))
        for field, offset in FLAG_OFFSETS.items()
        for name, values in selector.select_scalars(field, needs_episodes).items()
    ]
    must_split = needs_episodes and not is_one_episode
    ids = selector.select_scalars("episode_ids", use_aliases=True) if must_split else {}
    if ids:
        episode_indices = _get_episode_indices(ids, row_count)
        order = np.argsort(episode_indices, kind="stable")
        is_first = np.diff(episode_indices[order], prepend=-1) != 0
    for offset, flag in flags:
        is_first |= np.roll(flag[order], offset)
    if must_split and not (ids or is_first[1:].any()):
        raise InputError(
            "the policy uses memory or frame_stack, but no field says where a second episode "
            "begins. Give episode_ids, or name the flags episode_starts, terminations or "
            "truncations; or give a list of episodes, even of one"
        )
    timesteps = selector.select_scalars("timesteps", use_aliases=True) if must_split else {}
    for name, values in timesteps.items():
        _check_length(values, name, row_count)
        _check_time_order(np.asarray(values), name, np.arange(row_count)[order], is_first)
    return order, is_first


def _check_time_order(times: np.ndarray, name: str, rows: np.ndarray, is_first: np.ndarray) -> None:
    """Raise if numeric `times`, in the order of `rows`, decrease within an episode."""
    if times.ndim != 1 or times.dtype.kind not in "iufM":
        return
    is_reversed = (times[rows[1:]] < times[rows[:-1]]) & ~is_first[1:]
    if is_reversed.any():
        raise RowError(
            int(rows[1:][is_reversed][0]),
            f"{name} decreases within its episode. Sort the rows by time, give every column that "
            "identifies an episode as episode_ids, or map timesteps to None",
        )


def _read_flags(values: Any, name: str, row_count: int) -> np.ndarray:
    """Return a column as booleans, or raise if a value is neither 0 nor 1."""
    _check_length(values, name, row_count)
    flags = as_rows(parse_column(values), name, row_count, ())
    is_invalid = (flags != 0) & (flags != 1)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise RowError(row, f"{name} is {flags[row]}; expected true or false")
    return flags != 0


def _get_episode_indices(ids: Mapping[str, Any], row_count: int) -> np.ndarray:
    """Return each row's episode index. Combinations of `ids` are numbered as they first appear."""
    columns = []
    for name, values in ids.items():
        _check_length(values, name, row_count)
        columns.append([str(value).strip() for value in values])
        _check_ids(columns[-1], name)
    indices: dict[tuple[str, ...], int] = {}
    return np.array([indices.setdefault(key, len(indices)) for key in zip(*columns, strict=True)])


def _check_ids(texts: list[str], name: str) -> None:
    """Reject missing ids, and text in a column of mostly numbers, which would split an episode."""
    is_number = [bool(NUMBER.fullmatch(text)) for text in texts]
    is_numeric = 2 * sum(is_number) > len(texts)
    for row, text in enumerate(texts):
        if text in MISSING_IDS:
            raise RowError(row, f"{name} is empty; expected the id of an episode")
        if is_numeric and not is_number[row]:
            raise RowError(row, f"{name} is {text!r:.80}, but the other ids are numbers")


def _check_length(values: Any, name: str, row_count: int) -> None:
    """Raise unless the column `name` has `row_count` values."""
    is_scalar = not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0
    count = "no" if is_scalar else len(values)
    if count != row_count:
        raise InputError(f"{name} has {count} rows, but there are {row_count} actions")
