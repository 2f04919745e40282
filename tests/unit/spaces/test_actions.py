"""Scaling actions, and flattening masks."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from policygrad.spaces.actions import Actions

MIXED_SPACE = Dict(a=MultiDiscrete([2, 3]), b=Box(0, 1), c=Discrete(2))
FLAT_MASK = [True, False, False, True, True, True, True]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(1e9, 5e9, 4e9), (-1e10, 1e10, 0.5), (1e3, np.inf, 1150)],
    ids=["large_bounds", "huge_bounds_count_as_infinite", "one_bound"],
)
def test_a_continuous_action_is_scaled_to_its_bounds(low, high, expected):
    actions = Actions(Box(low, high, (1,), np.float64))
    assert actions.decode_rows(np.float32([[0.5]]))[0] == pytest.approx([expected])


@pytest.mark.parametrize(
    "mask",
    [FLAT_MASK, {"a": (np.array([1, 0]), np.array([0, 1, 1])), "b": None}],
    ids=["flat", "nested"],
)
def test_a_mask_may_be_flat_or_nested_like_the_space(mask):
    assert Actions(MIXED_SPACE).flatten_mask(mask).tolist() == FLAT_MASK


def test_a_mask_must_allow_an_option_of_every_component():
    masks = np.array([FLAT_MASK, [0, 0, 1, 1, 1, 1, 1]], bool)
    row, _ = Actions(MIXED_SPACE).find_invalid_row(masks)
    assert row == 1
