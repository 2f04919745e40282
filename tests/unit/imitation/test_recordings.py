"""Reading recordings from mappings, data frames and files."""

import json
import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from integration.imitation_tasks import CueEnv, create_cue_episodes

from policygrad import InputError, PolicygradWarning
from policygrad.imitation.config import ImitationConfig
from policygrad.imitation.recordings import read_recordings
from policygrad.spaces import Spaces

VECTOR_SPACE = spaces.Box(-10, 10, (2,))
DISCRETE_SPACE = spaces.Discrete(3)
DICT_SPACE = spaces.Dict(stock=spaces.Discrete(9), position=VECTOR_SPACE)
OBSERVATIONS = [[0.5, 1.0], [1.5, -2.0], [2.5, 3.0], [3.5, 4.0]]
ACTIONS = [0, 1, 2, 1]
FRAME = pd.DataFrame(OBSERVATIONS, columns=["obs_0", "obs_1"]).assign(action=ACTIONS)
WRITERS = {
    "log.csv": lambda frame, path: frame.to_csv(path),
    "log.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "log.tsv": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-8-sig"),
    "log.parquet": lambda frame, path: frame.to_parquet(path),
    "log.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def read_stream(
    data, observation_space=VECTOR_SPACE, action_space=DISCRETE_SPACE, memory=False, columns=None
):
    env_spaces = Spaces.create(observation_space, action_space, masked=True)
    indices = tuple(range(len(env_spaces.observations.paths)))
    config = ImitationConfig.from_argument({"teacher": data, "columns": columns})
    return read_recordings(config.teacher, env_spaces, indices, memory, 1, columns=config.columns)


def get_observations(stream):
    return [part[:, 0].tolist() for part in stream.observation]


def get_episode_ends(stream):
    return np.flatnonzero(stream.truncated).tolist()


def write_file(frame, path):
    WRITERS[path.name](frame, path)
    return path


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("has_array_cells", [False, True])
def test_each_format_gives_the_same_steps(name, has_array_cells, tmp_path):
    frame = pd.DataFrame({"obs": list(np.array(OBSERVATIONS)), "action": ACTIONS})
    frame = (frame if has_array_cells else FRAME).assign(done=[False, True, False, True])
    stream = read_stream(write_file(frame, tmp_path / name), memory=True)
    assert get_observations(stream) == [OBSERVATIONS]
    assert stream.action.ravel().tolist() == ACTIONS
    assert get_episode_ends(stream) == [1, 3]


def read_cue_stream(recordings):
    """Read only the `visible` key of `CueEnv`, with a stack of two frames."""
    env_spaces = Spaces.create(CueEnv.observation_space, CueEnv.action_space, masked=True)
    return read_recordings(recordings, env_spaces, (0,), needs_episodes=True, frame_stack=2)


def test_a_frame_stack_does_not_cross_the_start_of_an_episode():
    stream = read_cue_stream(create_cue_episodes())
    assert stream.observation[0][3:6, 0].tolist() == [[2, 2], [1, 1], [1, 2]]


@pytest.mark.parametrize("form", ["npz path", "loaded npz", "list of dicts", "record array"])
def test_each_form_of_arrays_gives_the_steps_of_a_list_of_episodes(form, tmp_path):
    episodes = create_cue_episodes()
    visible = np.concat([episode["observations"]["visible"][:4] for episode in episodes])
    actions = np.repeat([0, 1] * 20, 4)
    starts = np.arange(160) % 4 == 0
    path = tmp_path / "steps.npz"
    arrays = {"observations.visible": visible, "actions": actions, "episode_starts": starts}
    np.savez(path, **arrays, infos=[{}])
    with np.load(path) as loaded:
        recordings = {
            "npz path": path,
            "loaded npz": loaded,
            "list of dicts": {
                "observations": [{"visible": value} for value in visible],
                "actions": actions[:, None] * 1.0,
                "truncations": np.roll(starts, -1),
            },
            "record array": {
                "observations": np.rec.fromarrays([visible], names="visible"),
                "actions": list(actions),
                "episode_starts": starts,
            },
        }
        stream = read_cue_stream(recordings[form])
    jax.tree.map(np.testing.assert_array_equal, stream, read_cue_stream(episodes))


def test_a_semicolon_file_has_decimal_commas(tmp_path):
    FRAME.to_csv(tmp_path / "log.csv", sep=";", decimal=",")
    assert get_observations(read_stream(tmp_path / "log.csv")) == [OBSERVATIONS]


def test_empty_rows_of_a_csv_file_are_skipped(tmp_path):
    (tmp_path / "log.csv").write_text("obs_0,obs_1,action\n1,2,0\n,,\n  \n3,4,1\n,,\n")
    assert get_observations(read_stream(tmp_path / "log.csv")) == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("obs_0,obs_1,action\n1,2,0\n,,\n1,(2.5),0", r"line 4\): column 'obs_1' is '\(2.5\)'"),
        ("obs_0;obs_1;action\n1;2;0\n1;1.234;0", r"line 3\): .* may separate thousands"),
        ("obs_0;obs_1;action\n1;2,5;0\n1;x;0", r"line 3\): column 'obs_1' is 'x'"),
        ("obs_0,obs_1,action\n1,2,0\n1,0", "Row #3: Expected 3 columns, got 2"),
        ("Log of Monday\nobs_0,obs_1,action\n1,2,0", "first line should name the columns"),
    ],
)
def test_an_ambiguous_or_malformed_csv_file_is_an_error(text, message, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_stream(tmp_path / "log.csv")


@given(st.permutations(range(12)), st.sampled_from(["obs_{}", "Observation {}", "state[{}]"]))
def test_numbered_columns_are_read_in_numeric_order(order, pattern):
    frame = pd.DataFrame({pattern.format(index): [index] for index in order}).assign(act=0)
    stream = read_stream(frame, spaces.Box(0, 12, (3, 4)))
    assert get_observations(stream) == [[np.arange(12).reshape(3, 4).tolist()]]


def test_explicit_columns_are_read_in_their_order():
    frame = FRAME.set_axis(["y", "x", "gear"], axis=1).assign(action=9)
    stream = read_stream(frame, columns={"observations": ["x", "y"], "action": "gear"})
    assert get_observations(stream) == [[row[::-1] for row in OBSERVATIONS]]
    assert stream.action.ravel().tolist() == ACTIONS


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        (["position_0", "position_1", "stock"], None),
        (["obs.position.0", "obs.position.1", "obs.stock"], None),
        (["x", "y", "stock"], {"observations.position": ["x", "y"]}),
        (["x", "y", "n"], {"observations": {"stock": "n", "position": ["x", "y"]}}),
    ],
)
def test_the_keys_of_a_dict_space_are_found(names, columns):
    frame = pd.DataFrame([[0.5, 1.5, 7]], columns=names).assign(action=0)
    assert get_observations(read_stream(frame, DICT_SPACE, columns=columns)) == [[7], [[0.5, 1.5]]]


def test_nested_json_objects_fill_a_dict_space_and_masks(tmp_path):
    step = {"obs": {"stock": 7, "position": [1, 2]}, "action": 0}
    (tmp_path / "log.jsonl").write_text(json.dumps(step | {"info": {"action_mask": [1, 0, 1]}}))
    stream = read_stream(tmp_path / "log.jsonl", DICT_SPACE)
    assert get_observations(stream) == [[7], [[1, 2]]]
    assert stream.mask.ravel().tolist() == [True, False, True]


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype("category"),
        lambda frame: frame.astype(str),
        lambda frame: {"observations": frame.values[:, :3], "actions": frame.values[:, 3]},
        lambda frame: {"observations": frame.iloc[:, :3], "actions": frame["action"]},
    ],
)
def test_mixed_pandas_dtypes_fill_a_tuple_space(convert):
    frame = pd.DataFrame(
        {"obs_0": [0.5, 1.5], "obs_1": [2, 3], "obs_2": [True, False], "action": [2, 0]},
        index=[8, 4],
    )
    stream = read_stream(convert(frame), spaces.Tuple([VECTOR_SPACE, spaces.Discrete(2)]))
    assert get_observations(stream) == [[[0.5, 2], [1.5, 3]], [1, 0]]
    assert stream.action.ravel().tolist() == [2, 0]


def test_interleaved_episodes_are_grouped_by_id():
    stream = read_stream(
        FRAME.assign(episode=["b", "a", "b", "a"]).set_index("episode"), memory=True
    )
    assert stream.action.ravel().tolist() == [0, 2, 1, 1]
    assert get_episode_ends(stream) == [1, 3]


@pytest.mark.parametrize("name", ["action_mask", "Action Masks", "actionMask", "infos/action_mask"])
def test_other_spellings_of_action_masks_are_used(name):
    data = {"observations": OBSERVATIONS, "actions": ACTIONS, name: [[1, 1, 0]] * 4}
    with pytest.raises(InputError, match="row 2: its action is one that its mask does not allow"):
        read_stream(data)


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
@pytest.mark.parametrize("value", ["oops", None, "__import__('os')"])
def test_an_invalid_cell_is_reported_at_its_row_and_line(name, value, tmp_path):
    path = write_file(FRAME.assign(obs_1=[1, 2, value, 4]), tmp_path / name)
    path.write_text(path.read_text().replace("\n", "\n\n", 1))
    line = 5 if name == "log.csv" else 4
    with pytest.raises(InputError, match=rf"row 2 \(line {line}\): column 'obs_1' is"):
        read_stream(path)


@pytest.mark.parametrize(
    ("data", "columns", "message"),
    [
        (FRAME.assign(action_msk=[[1, 1, 1]] * 4), None, "'action_msk' looks like action_masks"),
        (FRAME.assign(legal_moves=[[1]] * 4), None, "'legal_moves' looks like action_masks"),
        (FRAME.assign(truncatons=0), None, "'truncatons' looks like truncations"),
        (FRAME.assign(mask=[[1, 1, 1]] * 3 + [[1, 1, np.nan]]), None, "row 3: action_masks has"),
        (FRAME.assign(episode=[0, 0, None, 1]), None, "row 2: episode is empty"),
        (FRAME.assign(episode=[0, "#REF!", 1, 1]), None, "row 1: episode is '#REF!'"),
        (FRAME.assign(episode=0, step=[0, 1, 0, 1]), None, "row 2: step decreases"),
        (FRAME.assign(obs_2=0), None, "needs 2 columns, but has 3"),
        (FRAME.assign(action=pd.array([0, None, 1, 1])), None, "row 1: action is"),
        (FRAME.assign(action=[0, 1, 3, 1])[::-1], None, r"row 1 \(index 2\): action is 3"),
        (pd.concat([FRAME, FRAME["action"]], axis=1), None, "could each be"),
        (FRAME, {"actions": "acton"}, "Unknown column 'acton'. Did you mean 'action'"),
        (FRAME, {"actons": "action"}, "Did you mean 'actions'"),
        (FRAME, {"observations.speed": "obs_0"}, "Unknown field in columns"),
        (FRAME, {"observations": ["obs_0", "action"]}, "given for two fields"),
        (lambda observation: 0, {"actions": "gear"}, "columns is for recordings"),
    ],
)
def test_an_invalid_table_is_an_error(data, columns, message):
    with pytest.raises(InputError, match=message):
        read_stream(data, memory=True, columns=columns)


def test_a_column_with_a_similar_name_can_be_ignored():
    stream = read_stream(FRAME.assign(legal_moves=0), columns={"action_masks": None})
    assert stream.mask is None


def test_unnamed_columns_are_not_assigned_to_the_keys_of_a_dict():
    frame = pd.DataFrame({"x": [0], "y": [1], "n": [2], "action": [0]})
    with pytest.raises(InputError, match="Give the columns of each key"):
        read_stream(frame, DICT_SPACE, columns={"observations": ["x", "y", "n"]})


def test_a_pickle_file_is_not_loaded(tmp_path):
    (tmp_path / "log.pkl").write_bytes(pickle.dumps(FRAME))
    with pytest.raises(InputError, match=r"Save recordings as an \.npz file, or as \.csv"):
        read_stream(tmp_path / "log.pkl")


def test_actions_outside_the_bounds_are_clipped_with_one_warning():
    episodes = [FRAME.assign(action=[-7, 0, 1, 2.5])] * 2
    with pytest.warns(PolicygradWarning, match="4 of 8 recorded actions") as caught:
        stream = read_stream(episodes, action_space=spaces.Box(-2, 2, (1,)))
    assert len(caught) == 1
    assert stream.action.ravel().tolist() == [-1, 0, 0.5, 1] * 2


def test_recordings_that_would_not_fit_are_rejected_before_conversion():
    observations = np.broadcast_to(np.int8(0), (300_000, 10**6))
    data = {"observations": observations, "actions": np.zeros(300_000, int)}
    with pytest.raises(InputError, match="GB of steps would not fit in memory"):
        read_stream(data, spaces.MultiBinary(10**6))


def test_recordings_without_masks_use_memory_proportional_to_their_size():
    data = {"observations": np.zeros((300_000, 2)), "actions": np.zeros(300_000, int)}
    tracemalloc.start()
    try:
        read_stream(data, action_space=spaces.Discrete(10_000))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10 * sum(array.nbytes for array in data.values())
