"""Reading recorded observations that have entity sets, and so no fixed columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from policygrad.errors import InputError
from policygrad.imitation.columns import ColumnSelector
from policygrad.imitation.tables import check_byte_count
from policygrad.spaces import Spaces, get_mask_entry
from policygrad.spaces.nesting import RowError


def read_steps_with_sets(
    selector: ColumnSelector, spaces: Spaces, row_count: int
) -> tuple[tuple[np.ndarray, ...], np.ndarray | None]:
    """Return the arrays of the first `row_count` observations, and the masks of any pointer.

    Args:
        selector: Its table has one column with each step's observation, as the env gave it.
        spaces: The env's spaces.
        row_count: The number of recorded actions.

    Raises:
        InputError: If an observation or a mask does not fit `spaces`.
    """
    observations = spaces.observations
    recorded = _read_column(selector, "observations", row_count)
    if recorded is None:
        raise InputError(
            "an observation has an entity set, so they need a field 'observations' that lists "
            "each step's observation as the env gave it"
        )
    rows = []
    for row, observation in enumerate(recorded):
        try:
            rows.append(observations.split(observation))
        except InputError as error:
            raise RowError(row, str(error)) from None
    # Each step is padded to the largest sets, in at most float64.
    padded_size = sum(max(map(np.size, column)) for column in zip(*rows, strict=True))
    check_byte_count(8 * row_count * padded_size)
    arrays = observations.stack(rows, range(len(observations.inputs)))
    invalid_row = observations.find_invalid_row(arrays)
    if invalid_row:
        raise RowError(*invalid_row)
    if not spaces.actions.has_pointer:
        return tuple(arrays), None
    masks = _read_column(selector, "action_masks", row_count) if spaces.masked else None
    if spaces.mask_source == "key":
        masks = list(map(get_mask_entry, recorded))
    return tuple(arrays), spaces.create_pointer_masks(masks or [None] * row_count, arrays)


def _read_column(selector: ColumnSelector, field: str, row_count: int) -> list[Any] | None:
    """Return the first `row_count` values of `field`, or None if there is no such column."""
    columns = list(selector.select_scalars(field, use_aliases=True).values())
    if len(columns) != 1 or isinstance(columns[0], Mapping):
        return None
    values = list(columns[0])
    if len(values) not in (row_count, row_count + 1):
        raise InputError(f"{field} has {len(values)} rows, but there are {row_count} actions")
    return values[:row_count]
