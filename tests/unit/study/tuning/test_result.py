import pytest
from hypothesis import given
from hypothesis import strategies as st
from unit.study.factories import create_entry

from policygrad.study.tuning.result import is_significantly_better


@pytest.mark.parametrize(
    ("winner", "defaults", "expected"),
    [
        ([10, 11, 12, 13, 14], [1, 2, 3, 4, 5], True),
        ([2, 3, 4, 5, 6], [1, 2, 3, 4, 5], False),
        ([10, 11, 12, 13, None], [1, 2, 3, 4, 5], False),
        ([10, 11, 12], [1, 3, 2], True),
        ([10, 2, 12], [1, 3, 2], False),
        ([10], [1], False),
        ([10, 11], [None, None], True),
    ],
)
def test_a_winner_must_be_significantly_better(winner, defaults, expected):
    assert is_significantly_better(create_entry(winner), create_entry(defaults)) is expected


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=8))
def test_equal_scores_are_never_significantly_better(scores):
    assert not is_significantly_better(create_entry(scores), create_entry(scores))
