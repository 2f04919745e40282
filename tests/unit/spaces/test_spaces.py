"""Properties that hold for every supported space."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from policygrad import InputError
from policygrad.checkpoint.stored_spaces import load_space, store_space
from policygrad.spaces import Spaces

SHAPES = st.lists(st.integers(1, 3), max_size=2).map(tuple)
UNSUPPORTED_SPACES = [
    spaces.Text(5),
    spaces.OneOf([spaces.Discrete(2)]),
    spaces.Sequence(spaces.Sequence(spaces.Discrete(2))),
]


def generate_boxes(dtype, bounds):
    def create_box(first, second, shape):
        return spaces.Box(min(first, second), max(first, second), shape, dtype)

    return st.builds(create_box, bounds, bounds, SHAPES)


def generate_containers(children):
    tuples = st.lists(children, min_size=1, max_size=3).map(spaces.Tuple)
    dicts = st.dictionaries(st.text(max_size=3), children, min_size=1, max_size=3).map(spaces.Dict)
    return tuples | dicts


LEAVES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=4)),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
    generate_boxes(np.float32, st.floats(-1e6, 1e6, width=32)),
    generate_boxes(np.float64, st.floats(-1e12, 1e12)),
    generate_boxes(np.float16, st.floats(-100, 100, width=16)),
    generate_boxes(np.uint8, st.integers(0, 255)),
    generate_boxes(np.int64, st.integers(-(2**40), 2**40)),
)
SPACES = st.recursive(LEAVES, generate_containers, max_leaves=5)


@settings(max_examples=150)
@given(SPACES, st.integers(0, 2**32 - 1))
def test_any_action_vector_decodes_to_a_valid_member_of_the_space(space, seed):
    interface = Spaces.create(space, space, masked=False)
    actions = interface.actions
    rng = np.random.default_rng(seed)
    discrete = rng.integers(0, actions.option_counts or 1, (4, len(actions.option_counts)))
    continuous = rng.normal(size=(4, actions.n_continuous)) * [[0], [1], [3], [1e9]]
    leaf_indices = range(len(interface.observations.paths))
    for action in actions.decode_rows(np.hstack([discrete, continuous]).astype(actions.dtype)):
        assert space.contains(action)
        _, batch_shape = interface.observations.encode(action, leaf_indices)
        assert batch_shape == ()


@settings(max_examples=150)
@given(SPACES)
def test_a_stored_space_equals_the_original(space):
    tensors = {}
    stored = json.loads(json.dumps(store_space(space, tensors, "x")))
    restored = load_space(stored, tensors, "x")
    expected = Spaces.create(space, space, masked=False)
    assert Spaces.create(restored, restored, masked=False) == expected


@pytest.mark.parametrize("space", UNSUPPORTED_SPACES)
def test_an_unsupported_observation_space_is_rejected_by_name(space):
    message = rf"observation\['inner'\] is gymnasium's {type(space).__name__}"
    with pytest.raises(InputError, match=message):
        Spaces.create(spaces.Dict(inner=space), spaces.Discrete(2), masked=False)


@pytest.mark.parametrize("space", UNSUPPORTED_SPACES)
def test_an_unsupported_action_space_is_rejected_by_name(space):
    with pytest.raises(InputError, match=f"action is gymnasium's {type(space).__name__}"):
        Spaces.create(spaces.Discrete(2), space, masked=False)
