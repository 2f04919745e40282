"""Reading recorded episodes as one stream of steps, checked against the env's spaces."""

import json
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from policygrad.errors import InputError, PolicygradWarning
from policygrad.extras import import_extra
from policygrad.imitation.columns import ColumnSelector, normalize_column_names
from policygrad.imitation.entity_recordings import read_steps_with_sets
from policygrad.imitation.episode_order import find_episodes
from policygrad.imitation.tables import Table, check_byte_count, check_row_count, load_table
from policygrad.maths.raw_rollout import RawRollout
from policygrad.spaces import MASK_KEYS, Spaces
from policygrad.spaces.actions import Actions
from policygrad.spaces.entities import concatenate_padded
from policygrad.spaces.inputs import Input
from policygrad.spaces.kinds import get_space_kind
from policygrad.spaces.nesting import RowError, as_rows, format_path, list_leaves
from policygrad.spaces.observations import Observations

# An action that exceeds a bound by at most this relative error is clipped without a warning.
CLIP_TOLERANCE = 1e-3


class _Steps(NamedTuple):
    """Validated rows, with each episode contiguous. `is_first` marks the start of each."""

    observation: tuple[np.ndarray, ...]
    mask: np.ndarray | None
    action: np.ndarray
    is_first: np.ndarray


def read_recordings(
    recordings: Any,
    spaces: Spaces,
    required_indices: tuple[int, ...],
    needs_episodes: bool,
    frame_stack: int,
    *,
    columns: Mapping[str, Any] | None = None,
) -> RawRollout:
    """Read and validate recorded steps. Warn if continuous actions have to be clipped.

    Args:
        recordings: A table or its path, a list with one of those for each episode, or a Minari
            data set.
        spaces: The spaces of the env.
        required_indices: The arrays of the observation to read. The others are set to constants.
        needs_episodes: Whether the policy depends on earlier steps of an episode.
        frame_stack: The number of stacked observations.
        columns: Column names by field, where they are not conventional ones.

    Returns:
        A stream with zero rewards. Its `mask` is None if the recordings have no masks.

    Raises:
        InputError: The recordings cannot be read or do not match `spaces`. The message names the
            episode, the row and the field.
    """
    column_names = normalize_column_names(columns)
    inputs = spaces.observations.get_stacked_inputs(frame_stack)
    row_bytes = sum(leaf.size * np.dtype(leaf.dtype).itemsize for leaf in inputs)
    episodes = []
    row_count = 0
    clipped_count = 0
    for location, table in _iterate_tables(recordings):
        try:
            selector = ColumnSelector(table, column_names)
            action, is_clipped = _read_actions(selector, spaces.actions)
            check_byte_count((row_count + len(action)) * row_bytes)
            observation, mask = _read_policy_inputs(selector, spaces, required_indices, action)
            order, is_first = find_episodes(
                selector, len(action), needs_episodes, is_one_episode=bool(location)
            )
        except RowError as error:
            row_location = table.describe_row(error.row)
            raise InputError(f"The recordings{location}, {row_location}: {error}.") from None
        except InputError as error:
            raise InputError(f"The recordings{location}: {str(error).rstrip('.')}.") from None
        observation, mask, action = _take_rows((observation, mask, action), order)
        episodes.append(_Steps(observation, mask, action, is_first))
        row_count += len(action)
        clipped_count += int(is_clipped.sum())
        check_row_count(row_count)
    if not episodes:
        raise InputError("The recordings hold no episodes.")
    if clipped_count:
        message = (
            f"{clipped_count:,} of {row_count:,} recorded actions are outside "
            f"{spaces.actions.space!s:.200}, and were clipped to its bounds."
        )
        warnings.warn(message, PolicygradWarning, stacklevel=1)
    return _to_stream(_concatenate_episodes(episodes, spaces.actions.n_logits), frame_stack)


def load_minari(name: str) -> Any:
    """Return the local Minari data set `name`. Raise `InputError` if it cannot be opened."""
    minari = import_extra("minari", "minari")
    try:
        text = (minari.storage.get_dataset_path(name) / "data" / "metadata.json").read_bytes()
        # Without the spaces, Minari would import and create the env that the file names.
        if not {"observation_space", "action_space"} <= set(json.loads(text)):
            raise ValueError("it does not record its spaces")
        return minari.load_dataset(name)
    except (OSError, ValueError) as error:
        raise InputError(f"Could not open the Minari data set {name}: {error}.") from None


def _get_episode_fields(episode: Any) -> dict[str, Any]:
    """Return the observations, actions and any action masks of a Minari episode."""
    masks = [episode.infos[key] for key in MASK_KEYS if key in (episode.infos or ())]
    fields = {"observations": episode.observations, "actions": episode.actions}
    if masks:
        fields["action_masks"] = masks[0]
    return fields


def _iterate_tables(recordings: Any) -> Iterator[tuple[str, Table]]:
    """Yield each table with its location for errors, which is empty if it is the only table."""
    episodes: Any = [("", recordings)]
    if hasattr(recordings, "iterate_episodes"):
        episodes = (
            (f", episode {episode.id}", _get_episode_fields(episode))
            for episode in recordings.iterate_episodes()
        )
    elif isinstance(recordings, list):
        episodes = ((f", episode {index}", data) for index, data in enumerate(recordings))
    for location, data in episodes:
        table = load_table(data)
        if table is None:
            raise InputError(
                "teacher must be a function of the observation, a policy, or recordings: a "
                "dict of observations and actions, a DataFrame, a file, a list of those, or a "
                f"Minari data set; got {recordings!r:.80}."
            )
        yield location, table


def _read_actions(selector: ColumnSelector, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
    """Return the encoded actions, and which rows were clipped to the bounds of a Box."""
    spaces = dict(list_leaves(actions.space, "action"))
    shapes = {path: space.shape for path, space in spaces.items()}
    parts = selector.select_parts("actions", "action", shapes, actions.paths)
    row_count = len(parts[0])
    check_row_count(row_count)
    if not row_count:
        raise InputError("there are no actions")
    arrays = []
    is_clipped = np.zeros(row_count, bool)
    for (path, space), part in zip(spaces.items(), parts, strict=True):
        array = _to_rows(part, format_path("action", path), row_count, space.shape).astype(float)
        if get_space_kind(space) == "Box":
            clipped = np.where(np.isfinite(array), array.clip(space.low, space.high), array)
            is_outside = ~np.isclose(array, clipped, rtol=CLIP_TOLERANCE, equal_nan=True)
            is_clipped |= is_outside.reshape(row_count, -1).any(axis=1)
            array = clipped
        arrays.append(array)
    return actions.encode(arrays, row_count, should_clip=False), is_clipped


def _read_policy_inputs(
    selector: ColumnSelector, spaces: Spaces, required_indices: tuple[int, ...], action: np.ndarray
) -> tuple[tuple[np.ndarray, ...], np.ndarray | None]:
    """Return the observations and any masks. Raise if a recorded action is masked out."""
    mask = None
    if spaces.observations.sets:
        observation, mask = read_steps_with_sets(selector, spaces, len(action))
    else:
        observations = spaces.observations
        observation = _read_observations(selector, observations, required_indices, len(action))
    if mask is None:
        mask = _read_masks(selector, spaces, observation, action)
    illegal_row = None if mask is None else spaces.actions.find_illegal_row(action, mask)
    if illegal_row is not None:
        alternative = ", or the index of no entity" if spaces.actions.has_pointer else ""
        raise RowError(illegal_row, f"its action is one that its mask does not allow{alternative}")
    return observation, mask


def _read_observations(
    selector: ColumnSelector,
    observations: Observations,
    required_indices: tuple[int, ...],
    row_count: int,
) -> tuple[np.ndarray, ...]:
    """Return each array of the observation: validated rows if required, or else a constant."""
    paths = observations.paths
    shapes = {path: leaf.shape for path, leaf in zip(paths, observations.inputs, strict=True)}
    required_paths = [paths[index] for index in required_indices]
    parts = selector.select_parts("observations", "observation", shapes, required_paths)
    part_by_index = dict(zip(required_indices, parts, strict=True))
    arrays = []
    for index, leaf in enumerate(observations.inputs):
        dtype = observations.dtypes[index]
        if index in part_by_index:
            name = format_path("observation", paths[index])
            values = _to_rows(part_by_index[index], name, row_count, leaf.shape, allow_final=True)
            arrays.append(_cast_observations(values, leaf, dtype, name))
        else:
            constant = np.reshape(leaf.starts, leaf.shape) if leaf.starts else 0
            arrays.append(np.broadcast_to(np.asarray(constant, dtype), (row_count, *leaf.shape)))
    invalid_row = observations.find_invalid_row(arrays)
    if invalid_row:
        row, problem = invalid_row
        raise RowError(row, problem)
    return tuple(arrays)


def _cast_observations(values: np.ndarray, leaf: Input, dtype: np.dtype, name: str) -> np.ndarray:
    """Cast `values` to `dtype`, or numbers to a wider one. Raise if an integer cast is lossy."""
    target_dtype = np.result_type(values, dtype) if leaf.kind == "number" else dtype
    with np.errstate(invalid="ignore", over="ignore"):
        array = values.astype(target_dtype)
    if dtype.kind != "f":
        is_changed = array != values
        if is_changed.any():
            row, *element = np.argwhere(is_changed)[0].tolist()
            problem = f"is {values[(row, *element)]}, which is outside its space"
            raise RowError(row, f"{format_path(name, tuple(element))} {problem}")
    return array


def _read_masks(
    selector: ColumnSelector, spaces: Spaces, observation: tuple[Any, ...], action: np.ndarray
) -> np.ndarray | None:
    """Return the action masks of the steps that took `action`, or None without any."""
    size = spaces.actions.n_logits
    if spaces.mask_source == "observation":
        mask = np.asarray(spaces.extract_mask(observation))
    else:
        rows = selector.select_masks(size) if spaces.masked else None
        if rows is None:
            return None
        values = _to_rows(rows, "action_masks", len(action), (size,), allow_final=True)
        has_nan = np.isnan(values.max(axis=1))
        if has_nan.any():
            raise RowError(int(has_nan.argmax()), "action_masks has nan; expected true or false")
        mask = values.astype(bool, copy=False)
    return mask


def _to_rows(
    values: Any, name: str, row_count: int, shape: tuple[int, ...], allow_final: bool = False
) -> np.ndarray:
    """Return `values` as a numeric array of `row_count` rows of `shape`.

    With `allow_final`, one extra row is dropped: an episode's last observation has no action.
    """
    if len(values) not in (row_count, row_count + allow_final):
        message = f"{name} has {len(values)} rows, but there are {row_count} actions"
        if allow_final:
            message += ". With each episode's last observation, give a list of episodes"
        raise InputError(message)
    return as_rows(values[:row_count], name, row_count, shape)


def _take_rows(arrays: Any, rows: np.ndarray | slice) -> Any:
    """Index the first axis of each array in the pytree `arrays` with `rows`."""
    return jax.tree.map(lambda array: array[rows], arrays)


def _concatenate_episodes(episodes: list[_Steps], mask_size: int) -> _Steps:
    """Join `episodes`. If any has masks, those without get masks that allow every action."""
    if len(episodes) == 1:
        return episodes[0]
    if any(steps.mask is not None for steps in episodes):
        episodes = [_with_mask(steps, mask_size) for steps in episodes]
    return jax.tree.map(lambda *arrays: concatenate_padded(arrays), *episodes)


def _with_mask(steps: _Steps, mask_size: int) -> _Steps:
    """Return `steps`, with a mask that allows every action if it has none."""
    if steps.mask is not None:
        return steps
    return steps._replace(mask=np.broadcast_to(True, (len(steps.action), mask_size)))


def _to_stream(steps: _Steps, frame_stack: int) -> RawRollout:
    """Return `steps` as a stream, with stacked frames and each episode's end as a truncation."""
    observation = steps.observation
    row_count = len(steps.action)
    if frame_stack > 1:
        rows = np.arange(row_count)
        episode_start_rows = np.maximum.accumulate(rows * steps.is_first)
        frame_rows = rows[:, None] - np.arange(frame_stack)[::-1]
        # An episode's first observation fills the frames before its start.
        observation = _take_rows(observation, np.maximum(frame_rows, episode_start_rows[:, None]))
    stream = RawRollout(
        observation=observation,
        mask=steps.mask,
        action=steps.action,
        reward=np.zeros(row_count, np.float32),
        terminated=np.zeros(row_count, bool),
        truncated=np.roll(steps.is_first, -1),
        next_observation=observation,
    )
    return jax.tree.map(lambda array: array[:, None], stream)
