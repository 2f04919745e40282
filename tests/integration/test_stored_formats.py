"""What a release wrote opens, whole, in every later one."""

import json
import runpy
import shutil

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from support import DATA, EXAMPLES, create_small_config

from policygrad import Trainer, compare
from policygrad.monitoring.logs import read_rows

pytestmark = [pytest.mark.optimized, pytest.mark.quick]
FORMATS = pytest.mark.parametrize("directory", sorted(DATA.iterdir()), ids=lambda path: path.name)
# Format 1's arrays that are no longer stored as they were: where each is now, and in what form.
MIGRATED_TENSORS = {
    "variance": ("std", np.sqrt),
    "mean_square": ("rms", np.sqrt),
    "recent": ("recent", lambda x: np.pad(x, ((0, 0), (0, 1)))),
}


def get_load_options(name):
    """What no file can hold."""
    custom = runpy.run_path(str(EXAMPLES / "lagrangian.py"))
    return {"algorithm": custom["Lagrangian"]} if name.startswith("lagrangian") else {}


@FORMATS
def test_stored_checkpoints_act_as_they_did(directory):
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        trainer = Trainer.from_checkpoint(directory / name, **get_load_options(name))
        observation = expected["observation"]
        assert trainer.timesteps == expected["timesteps"]
        assert trainer.value(observation, episode_start=True) == pytest.approx(
            expected["value"], rel=1e-4
        )
        action = trainer.predict(observation, **expected["options"])
        assert np.hstack(jax.tree.leaves(action)) == pytest.approx(expected["action"], rel=1e-4)


@FORMATS
@pytest.mark.filterwarnings("error")
def test_every_stored_array_survives_a_round_trip(directory, tmp_path):
    for path in directory.rglob("*.safetensors"):
        trainer = Trainer.from_checkpoint(path, **get_load_options(path.name))
        if path.parent.name == "run":
            trainer.train(0)  # which puts the env's state in its place too
        trainer.save(tmp_path / "again.safetensors")
        again = load_file(tmp_path / "again.safetensors")
        for name, array in load_file(path).items():
            place, _, last = name.rpartition("/")
            last, convert = (
                MIGRATED_TENSORS.get(last, (last, None))
                if directory.name == "format-1"
                else (last, None)
            )
            np.testing.assert_array_equal(
                again[f"{place}/{last}"], convert(array) if convert else array, name
            )


@FORMATS
def test_stored_run_resumes_in_its_episodes(directory, tmp_path):
    run = shutil.copytree(directory / "run", tmp_path / "run")
    before = read_rows(run)
    elapsed = load_file(run / "latest.safetensors")["envs/5"]
    with Trainer.resume(run) as trainer:
        assert (trainer.timesteps, trainer.remaining_timesteps) == (2048, 2048)
        trainer.train(0)
        assert trainer.runner.state.envs[0].on_host().episodes.elapsed.tolist() == elapsed.tolist()
        trainer.train(trainer.remaining_timesteps)
    rows = read_rows(run)
    assert rows[: len(before)] == before
    assert [row["timesteps"] for row in rows] == [1024, 2048, 3072, 4096]


def test_format_2_study_is_read_and_left_intact(tmp_path):
    """Its runs were made by other source than today's, so they are repeated beside the old ones."""
    study = shutil.copytree(DATA / "format-2" / "study", tmp_path / "study")
    old = {path: path.read_bytes() for path in study.glob("runs/*/[0-9].json")}
    options = {
        "total_timesteps": 256,
        "seeds": 2,
        "config": create_small_config("ppo"),
        "eval_episodes": 2,
    }
    actual = compare("ppo", "CartPole-v1", folder=study, **options)
    assert len(actual.entries[0].scores) == len(old) == 2
    assert old == {path: path.read_bytes() for path in old}


def test_credential_of_a_format_2_checkpoint_is_not_written_again(tmp_path):
    path = DATA / "format-2" / "board.safetensors"
    assert b"not-a-real-key" in path.read_bytes()
    Trainer.from_checkpoint(path).save(tmp_path / "again.safetensors")
    assert b"not-a-real-key" not in (tmp_path / "again.safetensors").read_bytes()


def test_stored_episodes_move_into_a_longer_window(tmp_path):
    path = DATA / "format-2" / "board.safetensors"
    Trainer.from_checkpoint(path, config={"n_envs": 4}).save(tmp_path / "again.safetensors")
    window = load_file(tmp_path / "again.safetensors")["tally/recent"]
    assert not window[:4].any()
    np.testing.assert_array_equal(window[4:], load_file(path)["tally/recent"])
