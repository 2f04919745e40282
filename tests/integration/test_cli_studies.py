"""The `compare` and `tune` commands."""

import contextlib
import csv
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from integration.commands import SMALL_SETTINGS, run_command
from integration.studies import skip_figures
from support import create_small_config

from policygrad import Trainer
from policygrad.settings.files import read_settings
from policygrad.study.backends import cluster

WRAPPER_SOURCE = """
import gymnasium as gym

def limit_steps(env):
    return gym.wrappers.TimeLimit(env, 3)
"""
TUNE_FLAGS = "--n-fresh-seeds 1 --eval-episodes 1 --total-timesteps 64"


@pytest.fixture(autouse=True)
def working_directory(tmp_path):
    with contextlib.chdir(tmp_path), skip_figures():
        yield


def get_train_arguments(output):
    return output.stdout.split("To train: policygrad ")[1]


def test_compare_runs_varied_values_and_a_baseline():
    Path("rules.py").write_text("def push_left(observation):\n    return 0\n")
    output = run_command(
        "compare a2c --env CartPole-v1 --seeds 1 --total-timesteps 64 --rule rules.py:push_left "
        f"--set {SMALL_SETTINGS} --vary ent_coef=1e-1,linear:0.2:0 --n-jobs 1"
    )
    with open("study/runs.csv", newline="") as file:
        labels = [row["label"] for row in csv.DictReader(file)]
    assert labels == ["a2c ent_coef=0.1", "a2c ent_coef=linear:0.2:0", "rules.py:push_left"]
    assert "Probability of improvement" in output.stdout


def test_tune_writes_a_settings_file_that_train_reads():
    output = run_command(
        f"tune a2c FrozenLake-v1 --env-kwargs is_slippery=false {TUNE_FLAGS} --n-trials 3 "
        f"--n-jobs 1 --set {SMALL_SETTINGS} --search learning_rate=1e-3:2e-3 vf_coef=0.1,0.2"
    )
    winner = read_settings("tuning/winner.yaml")
    assert winner["vf_coef"] in (0.1, 0.2)
    assert 1e-3 <= winner["learning_rate"] <= 2e-3
    run_command(f"{get_train_arguments(output)} --run-dir run")
    trainer = Trainer.from_checkpoint("run")
    assert trainer.timesteps == 64
    assert (
        trainer.config == Trainer("a2c", "FrozenLake-v1", config=create_small_config("a2c")).config
    )


def test_tune_prints_the_flags_that_a_settings_file_cannot_hold(monkeypatch):
    Path("limit.py").write_text(WRAPPER_SOURCE)
    code_flags = "--wrappers limit.py:limit_steps --eval-env CartPole-v0"
    with ThreadPoolExecutor(1) as executor:  # which spares starting a process
        monkeypatch.setattr(cluster, "_create_dask_client", lambda address: executor)
        output = run_command(
            f"tune a2c CartPole-v1 {code_flags} {TUNE_FLAGS} --n-trials 1 --set {SMALL_SETTINGS} "
            "--scheduler unused"
        )
    assert read_settings("tuning/best.yaml")["also_needs"] == ["wrappers", "eval_env"]
    assert shlex.split(get_train_arguments(output))[3:] == code_flags.split()
