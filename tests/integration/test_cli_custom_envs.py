"""Envs that the command line imports from a file or a module."""

import contextlib
import shutil
from pathlib import Path

import pytest
from integration.commands import SMALL_FLAGS, run_command

from policygrad import Trainer

FLAGS = f"{SMALL_FLAGS} --total-timesteps 64"
ENV_SOURCE = """
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Pole(CartPoleEnv):
    def __init__(self, length=0.5, render_mode=None):
        super().__init__(render_mode=render_mode)
        self.length = length

class Broken(Pole):
    def step(self, action):
        raise KeyError("a bug in the env")

gym.register("CliPole-v0", f"{__name__}:Pole", max_episode_steps=5)
"""


@pytest.fixture(autouse=True, scope="module")
def working_directory(tmp_path_factory):
    """Change to a directory with the env's file, and a `run` that used it in worker processes."""
    with contextlib.chdir(tmp_path_factory.mktemp("project")):
        Path("cli_env.py").write_text(ENV_SOURCE)
        flags = f"{FLAGS} --env-kwargs length=2e-1 --run-dir run --n-workers 2"
        run_command(f"train a2c cli_env.py:Pole {flags}")
        yield


def test_resume_requires_the_env_again():
    assert "--env" in run_command("resume run --total-timesteps 128", expected_status=2).stderr


def test_resume_keeps_the_env_kwargs(tmp_path):
    run_directory = shutil.copytree("run", tmp_path / "run")
    run_command(f"resume {run_directory} --total-timesteps 128 --env ./cli_env.py:Pole")
    with Trainer.from_checkpoint(run_directory, "cli_env.py:Pole") as trainer:
        assert trainer.timesteps == 128
        assert trainer.call_envs("get_wrapper_attr", "length") == [0.2] * 4


def test_a_settings_file_may_not_name_code():
    assert "may not do" in run_command("train --config run/config.yaml", expected_status=2).stderr


def test_the_env_flag_completes_a_settings_file():
    line = "train --config run/config.yaml --env cli_env.py:CliPole-v0 --run-dir none --n-workers 0"
    assert "mean length 5" in run_command(line).stdout


def test_a_module_may_register_an_id():
    output = run_command(f"train a2c cli_env:CliPole-v0 {FLAGS} --run-dir none")
    assert "mean length 5" in output.stdout
    assert not Path("runs").exists()
    assert not Path("none").exists()


def test_check_passes_a_valid_env():
    assert "steps/s" in run_command("check cli_env.py:Pole").stdout


def test_check_fails_an_env_that_raises():
    assert "failed at step 1" in run_command("check cli_env.py:Broken", expected_status=1).stdout


def test_train_prints_the_traceback_of_an_env_that_raises(tmp_path):
    line = f"train a2c cli_env.py:Broken {FLAGS} --run-dir {tmp_path}"
    assert 'raise KeyError("a bug in the env")' in run_command(line, expected_status=1).stderr
