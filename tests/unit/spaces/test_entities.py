"""Reading entity sets and pointers from spaces, and the errors for invalid ones."""

import numpy as np
import pytest
from entity_support import MIXED_ACTIONS, OBSERVATIONS, create_observation
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from policygrad import InputError
from policygrad.checkpoint.stored_spaces import load_space, store_space
from policygrad.collectors.replay import ReplayBuffer
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.spaces import Spaces
from policygrad.spaces.entities import MAX_ENTITIES, EntitySettings

ROW = spaces.Box(-9, 9, (2,))
MISNAMED = spaces.Dict(rows=spaces.Box(0, 1, (3, 2)), row_mask=spaces.MultiBinary(3))
TWO_CHOICES = spaces.Dict(machine=spaces.Discrete(2), task=spaces.Discrete(9))


def create_spaces(observation_space=OBSERVATIONS, action_space=MIXED_ACTIONS, **settings):
    base = Spaces.create(observation_space, action_space, masked=False)
    return base.with_entities(EntitySettings(**settings))


def encode(interface, observation):
    observations = interface.observations
    return observations.encode(observation, range(len(observations.inputs)))


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize(
    "element",
    [ROW, spaces.Discrete(3), spaces.Dict(a=ROW), spaces.Tuple([ROW, spaces.Discrete(2)])],
)
@given(seed=st.integers(0, 2**16), count=st.integers(1, 20))
def test_each_sample_of_a_sequence_gives_one_row_for_each_element(element, stack, seed, count):
    space = spaces.Sequence(element, stack=stack, seed=seed)
    arrays, batch_shape = encode(create_spaces(space), space.sample((count, None)))
    assert batch_shape == ()
    assert arrays[-1].sum() == count
    assert all(array.shape[:2] == arrays[-1].shape for array in arrays)


def test_a_stored_space_has_the_same_sets():
    tensors = {}
    loaded = load_space(store_space(OBSERVATIONS, tensors, "space"), tensors, "space")
    assert create_spaces(loaded).observations.sets == create_spaces().observations.sets


def test_a_set_that_grows_to_the_limit_has_twelve_capacities():
    (entity_set,) = create_spaces(spaces.Sequence(ROW)).observations.sets
    capacities = [entity_set.compute_capacity(count) for count in range(MAX_ENTITIES + 1)]
    assert len(set(capacities)) == 12
    assert all(count <= capacity <= max(2 * count, 8) for count, capacity in enumerate(capacities))


def test_a_step_buffer_shrinks_with_its_set_and_keeps_no_old_rows():
    buffer = StepBuffer.from_spaces(create_spaces(spaces.Sequence(ROW)), 1)
    for count, capacity in (1000, 1024), (3, 8):
        buffer.store_observation(0, np.ones((count, 2)))
        buffer.fit_to_sets()
        rows, presence = buffer.observation
        assert presence.shape == (1, capacity)
        assert (rows.sum(), presence.sum()) == (2 * count, count)


def test_a_replay_buffer_keeps_the_rows_of_its_largest_stored_set():
    interface = create_spaces(spaces.Sequence(ROW))
    inputs = interface.observations.inputs
    replay = ReplayBuffer.create_empty((2, 1, 1), interface, inputs, (None, None), {}, ())
    small, large = (encode(interface, np.ones((count, 2)))[0] for count in (3, 40))
    replay = replay.fit_to_sets(interface, large)
    presence = replay.steps["observation"][1]
    assert presence.shape[-1] == 64
    presence[0, 0, 0, :20] = True
    assert replay.fit_to_sets(interface, small).steps["observation"][1].shape[-1] == 32
    presence[...] = False
    assert replay.fit_to_sets(interface, small).steps["observation"][1].shape[-1] == 8


def test_a_set_beyond_the_limit_is_refused():
    interface = create_spaces(spaces.Sequence(ROW))
    rows = np.zeros((MAX_ENTITIES + 1, 2))
    with pytest.raises(InputError, match="16,385 rows; expected at most 16,384"):
        StepBuffer.from_spaces(interface, 1).store_observation(0, rows)
    with pytest.raises(InputError, match="the limit is 16,384"):
        encode(interface, rows)


def test_an_env_may_not_have_more_entities_than_its_action_can_index():
    interface = create_spaces(spaces.Sequence(ROW), spaces.Discrete(4), pointer_input="observation")
    with pytest.raises(InputError, match="at most 4, the size of the Discrete action"):
        StepBuffer.from_spaces(interface, 1).store_observation(0, np.zeros((5, 2)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"jobs": ({"kind": 0, "size": [0, 0]},)}, r"\['jobs'\]\['kind'\]\[0\] is 0"),
        ({"jobs": ({"kind": 1.5, "size": [0, 0]},)}, "whole numbers"),
        ({"jobs": ({"kind": 1, "size": [0, 0, 0]},)}, r"expected numbers of shape \(n, 2\)"),
        ({"jobs": ({"kind": 1},)}, r"\['size'\] is missing"),
        ({"jobs": None}, "is not rows of shape"),
        ({"rows": np.full((3, 2), np.inf)}, "is inf"),
        ({"rows_mask": [1, 1]}, "one flag for each row"),
        ({"graph": spaces.GraphInstance(np.ones((2, 2)), [0], [[0, 2]])}, "index of a node"),
        ({"graph": spaces.GraphInstance(np.ones((2, 2)), [0], [[0], [1]])}, r"expected \(1, 2\)"),
    ],
)
def test_an_invalid_set_is_named(change, message):
    observation = create_observation(np.random.default_rng(0), 3) | change
    with pytest.raises(InputError, match=message):
        encode(create_spaces(entity_inputs=("rows",)), observation)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pointer_input": "job"}, "jobs"),
        ({"entity_inputs": ("rows",), "observation_space": MISNAMED}, "called 'rows_mask'"),
        ({"entity_inputs": ("clock",)}, "a Box of shape"),
        ({"pointer_input": "jobs", "action_space": ROW}, "needs a Discrete action"),
        ({"pointer_input": "jobs", "action_space": TWO_CHOICES}, "Set pointer_action"),
        ({"pointer_input": "jobs", "observation_space": ROW}, "needs an entity set"),
    ],
)
def test_settings_that_do_not_fit_the_spaces_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        create_spaces(**arguments)


def test_a_mask_of_a_mixed_action_has_the_pointer_s_flags_last():
    interface = create_spaces(pointer_input="jobs")
    nested = {"index": [0, 1, 1], "mode": ([1, 0], [0, 0, 1])}
    flat = interface.create_pointer_mask(nested, np.arange(4) < 3)
    assert flat.tolist() == [1, 0, 0, 0, 1, 0, 1, 1, 0]
    assert interface.actions.to_env_mask(flat).tolist() == [0, 1, 1] + [0] * 9 + [1, 0, 0, 0, 1]
    with pytest.raises(InputError, match="one for each of the 4 entities"):
        interface.create_pointer_mask(nested, np.ones(4, bool))


def test_pointer_action_chooses_among_discrete_actions():
    interface = create_spaces(
        action_space=TWO_CHOICES, pointer_input="jobs", pointer_action="machine"
    )
    assert interface.actions.decode_rows(np.array([[7, 1]])) == [{"machine": 1, "task": 7}]
